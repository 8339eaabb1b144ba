"""Writes CSV that is safe to open in a spreadsheet."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any

_FORMULA = re.compile(r"[\t\r\n]|[\s\0]*[-=+@＝＋－＠]")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_SIGNED_NUMBER = re.compile(r"[-+](?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")
_LONGEST_NUMBER = 40


def write_csv(header: Sequence[str], columns: Sequence[Sequence[Any]]) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(_cells(header))
    writer.writerows(zip(*map(_cells, columns), strict=True))
    return output.getvalue().encode(errors="backslashreplace")


def csv_field(value: Any) -> str:
    """One cell, as `write_csv` writes it among others."""
    text = "" if value is None else str(_cell(value))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _cells(values: Sequence[Any]) -> Sequence[Any]:
    if set(map(type, values)) <= {int, float}:
        return values
    return [_cell(value) for value in values]


def _cell(value: Any) -> Any:
    if isinstance(value, bool | list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    if len(value) <= _LONGEST_NUMBER and _SIGNED_NUMBER.fullmatch(value):
        return value
    return f"'{value}" if _FORMULA.match(value) else value
