"""Makes buttons of the advice that the readers' warnings and refusals give."""

import re
from dataclasses import dataclass

_ADVICE = re.compile(r"`read\.(\w+)` (?:set )?to (\[[-+\d.e, ]*\]|true|false)")
_CHOICES = {
    "ambiguous_number": [("decimal", "."), ("decimal", ",")],
    "wrong_encoding": [("encoding", "cp1252"), ("encoding", "utf-16")],
}
_WORDS = {
    ("decimal", "."): "Read 1,234.5 as a number",
    ("decimal", ","): "Read 1.234,5 as a number",
    ("encoding", "cp1252"): "Read it as Western European",
    ("encoding", "utf-16"): "Read it as UTF-16",
    ("header", "true"): "The first row is the header",
    ("header", "false"): "The first row is data",
    ("keep_totals", "true"): "Keep the row as data",
}


@dataclass(frozen=True)
class Remedy:
    label: str
    value: str
    """A field of the form that sends a file, as `name=text`."""


def remedies(code: str, message: str) -> list[Remedy]:
    """The ways to read the file again that a reader's warning or refusal offers."""
    offers = _CHOICES.get(code) or [
        # An empty list of lines to skip is the readers' older way to say `keep_totals`.
        ("keep_totals", "true") if offer == ("skip_rows", "[]") else offer
        for offer in _ADVICE.findall(message)
    ]
    found = []
    for name, advised in dict.fromkeys(offers):
        value = advised.strip("[]")
        if label := _WORDS.get((name, value)) or _label(name, value):
            found.append(Remedy(label, f"{name}={value}"))
    return found


def _label(name: str, value: str) -> str | None:
    if name == "missing_values":
        return f"Treat {value} as missing"
    if name == "skip_rows":
        return "Leave out those lines" if "," in value else f"Leave out line {value}"
    return None
