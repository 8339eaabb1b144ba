"""The spellings of a date that the exports read: up to three words, and then perhaps a time.

The list comes from asking the service's own reader about each candidate, so the two cannot differ.
"""

import re
from collections import defaultdict
from itertools import product
from typing import NamedTuple

from app.export.parts import cannot_express
from models_core.columns.date import DateCells
from models_core.columns.date_parsing import ABSENT, layout_of
from models_core.errors import quote

MONTH_WORD = "jan"
"""Stands for any month's name in a shape, as 0 does for any digit."""

_WORDS = ("0", "00", "0000", MONTH_WORD)
_SEPARATORS = ("-", "/", ".", " ", ", ")


class Roles(NamedTuple):
    """Which word, counted from 0, holds each field."""

    year: int
    month: int
    day: int | None
    """None where a month stands for its first day."""


def date_shapes(column: DateCells, language: str) -> dict[Roles, list[str]]:
    """The shapes of a date without its time, such as `00/00/0000`, by the roles of their words."""
    reader = column.reader
    if not reader.accepts_iso:
        raise cannot_express(language, f"dates in the format {quote(column.format)}")
    if reader.order is None:
        return {Roles(year=0, month=1, day=2): ["0000-00-00"]}
    two_words = product(_WORDS, _SEPARATORS, _WORDS)
    three_words = product(_WORDS, _SEPARATORS, _WORDS, _SEPARATORS, _WORDS)
    shapes = defaultdict(list)
    for shape in map("".join, [*two_words, *three_words]):
        layout = layout_of(shape, reader.order)
        if layout is None or layout.hour != ABSENT:
            continue
        words = [word.span() for word in re.finditer(r"\w+", shape)]
        month = layout.month
        if layout.named_month:
            month = shape.index(MONTH_WORD), shape.index(MONTH_WORD) + len(MONTH_WORD)
        fields = [span for span in (layout.year, month, layout.day) if span != ABSENT]
        if sorted(fields) == words:
            day = None if layout.day == ABSENT else words.index(layout.day)
            shapes[Roles(words.index(layout.year), words.index(month), day)].append(shape)
    return dict(shapes)
