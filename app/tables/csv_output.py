"""Writes CSV that is safe to open in a spreadsheet."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import orjson

from models_core.table import Coded

_PLAIN_TEXT = re.compile(r'(?:\w[^",\r\n]*)?')
"""Such a cell needs no quotes, and cannot be a formula."""
_FORMULA = re.compile(r"[\t\r\n]|[\s\0]*[-=+@＝＋－＠]")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_SIGNED_NUMBER = re.compile(r"[-+](?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")
_LONGEST_NUMBER = 40


def write_csv(header: Sequence[str], columns: Sequence[Any]) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    return csv_lines([name] for name in header) + csv_lines(columns)


def csv_lines(columns: Iterable[Any]) -> bytes:
    """The lines below the header. A column is a list, `Coded`, or an array of finite numbers."""
    fields = list(map(_fields, columns))
    if len(fields) == 1:
        # An empty line would not count as a row.
        fields = [[field or '""' for field in fields[0]]]
    lines = map(",".join, zip(*fields, strict=True))
    return "\r\n".join([*lines, ""]).encode(errors="backslashreplace")


def _fields(column: Any) -> Sequence[str]:
    fields: Sequence[str] = column
    if isinstance(column, Coded):
        fields = np.array(_fields(column.levels), object).take(column.codes).tolist()
    elif isinstance(column, np.ndarray):
        # orjson writes a float's shortest digits ten times as fast as Python does.
        text = orjson.dumps(np.ascontiguousarray(column), option=orjson.OPT_SERIALIZE_NUMPY)
        fields = text[1:-1].decode().split(",")
    elif set(map(type, column)) != {str} or not all(map(_PLAIN_TEXT.fullmatch, column)):
        fields = list(map(_field, column))
    return fields


def _field(value: Any) -> str:
    if value is None or (type(value) is float and not math.isfinite(value)):
        return ""
    if type(value) in (int, float):
        return str(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    is_number = len(text) <= _LONGEST_NUMBER and _SIGNED_NUMBER.fullmatch(text)
    if _FORMULA.match(text) and not is_number:
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
