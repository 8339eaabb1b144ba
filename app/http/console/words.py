"""Rewrites the service's messages and numbers for people at a form.

The service writes for programs: it names fields of the API, `strptime` formats and exponents.
Whatever a message quotes is a user's own text, and is left exactly as it is.
"""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from typing import TYPE_CHECKING

from app.report.wording import day, in_digits
from models_core.errors import EXCERPT_LENGTH

if TYPE_CHECKING:
    from markupsafe import Markup

CONTROLS = {
    "read.delimiter": "Separator",
    "read.decimal": "Decimal mark",
    "read.header": "First row",
    "read.keep_totals": "Last rows like totals",
    "read.missing_values": "Values that mean missing",
    "read.skip_rows": "Lines to leave out",
    "read.names": "Names of the columns",
    "read.encoding": "Encoding",
    "read.sheet": "Sheet",
    "read.date_format": "Date order",
    "target": "Target",
    "algorithm": "Algorithm",
    "positive": "Positive class",
    "weight": "Weight",
    "exposure": "Exposure",
    "sentinels": "Means missing",
    "features": "Use as",
    "columns": "Use as",
    "kind": "Use as",
    "exclude": "Leave out",
    "categorical": "Category",
    "transform.auto": "Automatic terms",
    "transform.joint": "Joint term",
    "validation.time": "Test on",
    "validation.random": "Rows drawn at random",
    "validation.group": "Group",
    "validation.test_fraction": "Share of rows to test on",
    "options.threshold": "Threshold",
    "threshold": "Threshold",
    "quantiles": "Quantiles",
    "by": "Split by",
    "log.id_column": "ID column",
    "log.days": "Days to keep",
    "challenger.share": "Share of IDs",
    "strict": "Strict",
}
"""The label of the control that sets each field."""

# The short names are those that a refusal of the reading options has.
_LABELS = CONTROLS | {field.removeprefix("read."): label for field, label in CONTROLS.items()}
_PHRASES = {
    r"(?<=Training takes that for a blank\.) In the training request's .*? if it is real\.": (
        " If it is real, say so."
    ),
    r"In the training request's `sentinels`, give .*? if it is real\.": (
        "Under “Means missing”, say whether it stands for a missing value or is real."
    ),
    r" For every column, upload the file with [^.]*\.missing_values` set to \[.*?\]\.": "",
    r" GET /\w+ lists them\.| See \S*/docs\.| when you send a file": "",
    r" GET \S+ waits for it\.": " Try again when it is ready.",
    r"`file` is required\. .*": "Choose a file first.",
    r"(, or add|\. To delete both, add) `\?force=true`\.": ". Go back, and look again.",
    r"To begin one, PATCH it with .*": "Turn it on under “Log and challenger”.",
    r"Send some to /aliases/\S+": "Send some under “Live quality”.",
    r"so set `log` too": "so give an “ID column” too",
    r"import it again with `dataset_id`": "import it again with “Rows to measure it on”",
    r"dataset (\d+) of `dataset_id`": r"dataset \1",
    r"(?<=datasets) in `dataset_id`": "",
    r"With no `algorithm` given, (\w+) was chosen": r"The algorithm \1 was chosen",
    r"`dataset_id` lists the same data twice": "The same rows were chosen twice",
    r"give it as `read\.date_format`, such as \S+(?=\.)": "choose a “Date order” for the file",
    r"Set `validation\.time` to insist, or `validation\.random`": (
        "Under “Test on”, choose that column to insist, or “Rows drawn at random”"
    ),
    r"There is no route": "There is no page",
    r"\bList (?=[\w ]{1,30} in `(exclude|categorical)`)": "Set ",
    r"\blist (?=[\w ]{1,30} in `(exclude|categorical)`)": "set ",
    r"name (it|the column) in `(features|categorical)`": r"choose how to use \1 under “Use as”",
    r" in (?=`(exclude|categorical)`)": " to ",
    r"give it the kind `text` in `columns`": "set it to “Free text”",
    r"`read\.skip_rows`(?= to the number of lines above|\.$)(?<=set `read\.skip_rows`)": (
        "“Lines above the header”"
    ),
    r"(?<=`read\.skip_rows` to )\[\]": "“none”",
    r"(?<=`read\.skip_rows` to )\[([\d, ]+)\]": r"\1",
    r"(?<=`read\.header` to )true": "“Is the header”",
    r"(?<=`read\.header` to )false": "“Is data”",
    r"(?<=`read\.keep_totals` to )true": "“Are data”",
    r"Set `columns\..{1,1000}?\.kind` to `category` to predict (.*?) \(logistic\), or .*": (
        r"As classes, the model predicts \1. As a number, its answer may lie between them."
    ),
    r"`columns\..{1,1000}?\.kind`": "its “Use as”",
    r"`columns\..{1,1000}?\.format`": "its “Date order”",
    r" to the column's strptime format, such as \S+(?=\.)": "",
    r"\bSend it as a JSON number, or set": "Write it with no separator of thousands, or set",
    r"\b([Ss]et|[Tt]ry) `transform\.auto`": "choose “Automatic terms”",
    r"The model's `thresholds` show": "The table under “Threshold” shows",
    r"\b[Tt]he model in `like`": "the earlier model",
    r"comes from `like`, the model \w+": "comes from the earlier model",
    r"train with `like`": "use “Retrain”",
    r"(send them to|with POST /models/\{model\})? ?/evaluate": " use “New rows”",
    r"send rows to /drift": "use “New rows”",
    r"Use format=onnx or format=json, or train again with .*": "For SQL, train without it.",
    r" Use (format=onnx or )?format=json\.|, or use format=json or format=sql": "",
    r"(?<=%[a-zA-Z])\[(\d{4}|%u)\]": "",
    r"ISO 8601": "year-month-day",
}
_DATE_FIELDS = {
    **dict.fromkeys("mbB", "month"),
    **dict.fromkeys("UVW", "week"),
    **dict.fromkeys("aAuw", "weekday"),
    **dict.fromkeys("YyG", "year"),
    **dict.fromkeys("HI", "hour"),
    "d": "day",
    "j": "day of the year",
    "M": "minute",
    "S": "second",
    "p": "AM or PM",
    "f": "fraction",
    "z": "offset",
    "Z": "zone",
    "q": "quarter",
}
_DATE_FIELD = re.compile(f"%([{''.join(_DATE_FIELDS)}])(?=(%)?)")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d(?= UTC)")
_RANGE = re.compile(r"from (\d{4}-\d\d-\d\d) to (\d{4}-\d\d-\d\d)(?![T\d])")

# A quoted value is its `repr`, which is cut short if it is long. An apostrophe opens none.
QUOTED = (
    rf"(?<!\w)(?:'(?:[^'\\]|\\.){{0,{EXCERPT_LENGTH - 2}}}'"
    rf'|"(?:[^"\\]|\\.){{0,{EXCERPT_LENGTH - 2}}}"'
    rf"""|['"].{{{EXCERPT_LENGTH - 2}}}…)"""
)
_FIRST_STAND_IN = 0xF0000
"""While a message is rewritten, a character of private use stands for each user's text."""
_STAND_IN = re.compile("[\U000f0000-\U0010ffff]")
_USERS_TEXT = re.compile(f"{QUOTED}|“[^”]*”|{_STAND_IN.pattern}")


def prose(message: str, sides: Sequence[str] = ()) -> "Markup":
    """A message as HTML. A field that has no control stays as code, for “More fields”.

    `sides` are what the page calls the first and the second model of a comparison.
    """
    from markupsafe import Markup, escape

    kept: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        kept.append(found[0])
        return chr(_FIRST_STAND_IN + len(kept) - 1)

    text = _USERS_TEXT.sub(set_aside, message)
    for pattern, words in _PHRASES.items():
        text = re.sub(pattern, words, text)
    for ordinal, side in zip(("first", "second"), sides, strict=False):
        text = text.replace(f"{ordinal} model", side)
    text = _MOMENT.sub(lambda m: f"{day(date.fromisoformat(m[0][:10]))},{m[0][10:]}", text)
    text = _RANGE.sub(
        lambda m: "from " + " to ".join(day(date.fromisoformat(d)) for d in m.groups()), text
    )
    text = re.sub(r"`([\w.]+)(?:\[\d+\])?`", _control, in_digits(date_order(text)))
    text = re.sub(r"(^|[.?] )(choose|the earlier)", lambda m: m[1] + m[2].capitalize(), text)
    marked = re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text)))
    return Markup(_STAND_IN.sub(lambda m: escape(kept[ord(m[0]) - _FIRST_STAND_IN]), marked))


def date_order(text: str) -> str:
    """Writes `%d/%m/%Y` as day/month/year."""
    return _DATE_FIELD.sub(lambda m: _DATE_FIELDS[m[1]] + (" " if m[2] else ""), text)


def quoted_values(message: str, followed_by: str = "") -> list[str]:
    """The texts that a message quotes whole, if this pattern comes after them."""
    values = []
    for found in re.finditer(QUOTED, message):
        if re.match(followed_by, message[found.end() :]):
            with suppress(SyntaxError, ValueError):
                values.append(ast.literal_eval(found[0]))
    return list(dict.fromkeys(values))


def _control(field: re.Match[str]) -> str:
    return f"“{_LABELS[field[1]]}”" if field[1] in _LABELS else field[0]
