"""Tells the header from the titles above it and from the data below it."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_high

from app.tables.readers.records import Record
from app.tables.readers.skipping import SkippedLines
from models_core.inputs.numerals import is_missing, is_number, read_number

MOST_DETAIL_ROWS = 20
MOST_DETAIL_FIELDS = 3
FEWEST_IN_UNEVEN_SERIES = 8

_YEAR = re.compile(r"(19|20)\d\d")


def count_titles(sample: Sequence[Record], skipped: SkippedLines) -> int:
    """How many of the sample's rows come before the header."""
    return _skip_details(sample, _skip_titles(sample), skipped)


def _skip_titles(sample: Sequence[Record]) -> int:
    """Finds the first row that is as wide as the table and more than half filled."""
    width = median_high(row.span for row in sample[len(sample) // 2 :])
    margin = min(next(at for at, cell in enumerate(row.cells) if cell) for row in sample[-3:])
    least = (width - margin) // 2 + 1
    full = (at for at, row in enumerate(sample) if row.span >= width and row.filled >= least)
    at = next(full, 0)
    if (
        at
        and any(map(is_number, sample[at].cells))
        and not _is_numbered(sample[at], sample[at + 1 :])
    ):
        # That row is data, so the header is above it and lacks some names.
        return max(range(at), key=lambda above: (sample[above].filled, -above))
    return at


def _skip_details(sample: Sequence[Record], at: int, skipped: SkippedLines) -> int:
    """Export details can be as wide as a narrow table. Then a blank line sets them apart."""
    if sample[at].span > MOST_DETAIL_FIELDS:
        return at
    for below in range(at + 1, min(len(sample) - 2, at + MOST_DETAIL_ROWS)):
        if not skipped.covers(range(sample[below - 1].lines.stop, sample[below].line)):
            is_header = _names_columns(sample[below], sample[below + 1 :])
            return below if is_header and _are_details(sample[at:below]) else at
    return at


def _names_columns(row: Record, data: Sequence[Record]) -> bool:
    """Whether the row is all words, unlike the rows below it."""
    names = row.cells[: row.span]
    if any(is_missing(name) or re.search(r"^\W|^\d| \d", name) for name in names):
        return False
    recurs = any(a == b for other in data for a, b in zip(names, other.cells, strict=False))
    # Units and descriptions may come before the first row of numbers.
    numbered = next((other for other in data[:3] if any(map(is_number, other.cells))), None)
    return not recurs and numbered is not None and numbered.span == row.span


def _are_details(rows: Sequence[Record]) -> bool:
    """Whether each row is a label and its value, rather than part of a table of numbers."""
    values = [cell for row in rows[1:] for cell in row.cells[1:]]
    has_labels = not any(is_number(row.cells[0]) for row in rows)
    is_table = sum(map(is_number, values)) * 2 > len(values)
    return has_labels and (not is_table or any(map(is_number, rows[0].cells)))


def looks_like_data(row: Record, data: Sequence[Record]) -> bool:
    """Whether the row has numbers, and no word that heads a column of numbers."""
    numeric = {at for at, name in enumerate(row.cells) if is_number(name)}
    if not numeric or _is_numbered(row, data):
        return False
    for at, name in enumerate(row.cells):
        if at not in numeric and not is_missing(name):
            below = [other.cells[at] for other in data if at < len(other.cells)]
            if sum(map(is_number, below)) * 2 > len(below):
                return False
    return True


def _is_numbered(row: Record, data: Sequence[Record]) -> bool:
    """Whether the row's numbers name columns: a count from 0, years, or a series beside a word."""
    numeric = {at: name for at, name in enumerate(row.cells) if is_number(name)}
    names = list(numeric.values())
    if len(names) > 1 and names == [str(count) for count in range(len(names))]:
        return True
    values = [read_number(name).point for name in names]
    steps = [b - a for a, b in pairwise(values)]
    if not (all(step > 0 for step in steps) or all(step < 0 for step in steps)):
        return False
    if all(map(_YEAR.fullmatch, names)):
        below = [cell for other in data for at, cell in enumerate(other.cells) if at in numeric]
        return sum(bool(_YEAR.fullmatch(cell)) for cell in below) * 2 <= len(below)
    # A word that recurs below is a value.
    has_word = any(
        name and at not in numeric and all(other.cells[at : at + 1] != [name] for other in data)
        for at, name in enumerate(row.cells)
    )
    is_even = len(steps) > 1 and all(math.isclose(step, steps[0]) for step in steps)
    return has_word and (is_even or len(names) >= FEWEST_IN_UNEVEN_SERIES)
