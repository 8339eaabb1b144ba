"""The buttons beside a warning or a refusal. Each one changes some fields of a form."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import urlencode

from app.http.console.forms import Form, column_key, items_text
from app.http.console.words import quoted_values
from models_core.columns.date_parsing import DAY_FIRST, MONTH_FIRST, YEAR_FIRST

DATE_ORDERS = {DAY_FIRST: "Day first", MONTH_FIRST: "Month first", YEAR_FIRST: "Year first"}
MOST_COLUMNS = 8
MOST_NAMED_VALUES = 4

_LINES = re.compile(r"`read\.skip_rows` (?:set )?to \[([\d, ]*)\]")
_LONE_LINE = re.compile(r" \(line (\d+)\)[.,] .* can be listed in `read\.skip_rows`")
_SENTINELS = re.compile(r"the list \[([-+\d.e, ]+)\] if that stands for")
_ADVISED = {
    "`read.header` to false": ("The first row is data", {"header": "false"}),
    "`read.header` to true": ("The first row is the header", {"header": "true"}),
    "`read.keep_totals` to true": ("Keep the row as data", {"keep_totals": "true"}),
}
_OF_ONE_SHEET = dict.fromkeys(("title_lines", "skip_rows", "names", "header", "keep_totals"), "")
_OF_ONE_FORMAT = dict.fromkeys(("sheet", "delimiter", "encoding"), "")
_MAY_BE_LEFT_OUT = {
    *("target_leak", "collinear_columns", "separation", "date_as_number", "mixed_values"),
    *("not_a_number", "not_a_date", "nested_value", "unsaved_formulas", "level_too_long"),
}


@dataclass(frozen=True)
class Remedy:
    label: str
    changes: dict[str, str]

    @property
    def value(self) -> str:
        """What its button sends as `remedy`."""
        return urlencode(self.changes, errors="replace")

    def is_in(self, form: Form) -> bool:
        return all(form[name] == value for name, value in self.changes.items())


def of_reading(code: str, message: str, words: Sequence[str] = ()) -> Iterator[Remedy]:
    """The ways to read the file again. `words` are those found among the column's numbers."""
    if code == "ambiguous_number":
        yield Remedy("Read 1,234.5 as a number", {"decimal": "."})
        yield Remedy("Read 1.234,5 as a number", {"decimal": ","})
    elif code == "wrong_encoding":
        yield Remedy("Read it as Western European", {"encoding": "cp1252"})
        yield Remedy("Read it as UTF-16", {"encoding": "utf-16"})
    elif code == "option_not_applicable" and "`read." in message:
        yield Remedy("Read it with no options", _OF_ONE_SHEET | _OF_ONE_FORMAT)
    elif code in ("other_sheets", "unknown_sheet"):
        yield from map(sheet_remedy, quoted_values(message)[1:])
    elif "`read.date_format`" in message:
        for pattern, label in DATE_ORDERS.items():
            yield Remedy(f"Read the dates {label.lower()}", {"date_format": pattern})
    elif code in ("not_a_number", "mixed_values", "not_a_date"):
        words = words or quoted_values(
            message, " in row|, which is not a|, so it was read|, but the model needs"
        )
        if words:
            named = ", ".join(f"“{word}”" for word in words[:MOST_NAMED_VALUES])
            if (more := len(words) - MOST_NAMED_VALUES) > 0:
                named += f" and {more} more"
            yield Remedy(f"Treat {named} as missing", {"missing_values": items_text(words)})
    advised = dict.fromkeys(_LINES.findall(message))
    # One such cell may be a row of totals or a note, and not a fault of its column.
    if not advised and (lone := _LONE_LINE.search(message)) and message.count(" (line ") == 1:
        yield Remedy(f"Leave out line {lone[1]}", {"skip_also": lone[1]})
    for lines in advised:
        label = "Leave out those lines" if "," in lines else f"Leave out line {lines}"
        # The advice lists every line to leave out, those above the header too.
        changes = {"skip_rows": lines or "none", "title_lines": ""}
        yield Remedy(label if lines else "Keep the row as data", changes)
    if code != "duplicate_column":
        yield from (Remedy(*remedy) for advice, remedy in _ADVISED.items() if advice in message)


def sheet_remedy(sheet: str) -> Remedy:
    return Remedy(f"Read the sheet “{sheet}”", _OF_ONE_SHEET | {"sheet": sheet})


def of_training(code: str, message: str, columns: Sequence[str], target: str) -> Iterator[Remedy]:
    """The changes to the training form. A refusal has no `columns`, and quotes its column first."""
    columns = columns or quoted_values(message)[:1]
    if code == "ambiguous_target":
        use = f"use-{column_key(target)}"
        yield Remedy("They are classes", {use: "category"})
        yield Remedy("It is a number", {use: "number"})
    elif code == "too_many_classes":
        yield Remedy("Predict it as a number", {f"use-{column_key(target)}": "", "algorithm": ""})
    elif code == "random_split_with_dates" and columns:
        yield Remedy(f"Test on the latest rows by {columns[0]}", {"time": column_key(columns[0])})
        yield Remedy("Time does not matter", {"time": "random"})
    elif "`transform.auto`" in message and code != "no_automatic_terms":
        yield Remedy("Use automatic terms", {"auto": "on"})
    for name in columns[:MOST_COLUMNS]:
        yield from _of_column(code, message, name, is_target=name == target)


def _of_column(code: str, message: str, name: str, *, is_target: bool) -> Iterator[Remedy]:
    key = column_key(name)
    if code == "sentinel_value" and (found := _SENTINELS.search(message)):
        if "Training takes that" not in message:
            yield Remedy(f"{found[1]} means missing", {f"codes-{key}": found[1]})
        yield Remedy(f"{found[1]} is a real value", {f"codes-{key}": "none"})
    if code == "ambiguous_date":
        for pattern, label in DATE_ORDERS.items():
            if pattern.lower() in message.lower():
                yield Remedy(label, {f"order-{key}": pattern})
    if is_target:
        return
    if code in _MAY_BE_LEFT_OUT:
        yield Remedy(f"Leave out {name}", {f"use-{key}": "exclude"})
    if code in ("not_a_number", "not_a_date", "pooled_levels"):
        yield Remedy(f"Use {name} as categories", {f"use-{key}": "category"})
    if code == "free_text_column":
        yield Remedy(f"Use {name} as free text", {f"use-{key}": "text"})
