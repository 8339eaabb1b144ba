"""Finds the header among the first rows of a text table or a sheet."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high
from typing import NamedTuple

from app.settings import Settings
from app.tables.names import listed
from app.tables.options import ReadOptions
from app.tables.readers.cells import check_width
from app.tables.readers.text import is_valid, wrong_encoding
from models_core.errors import DataError, Notice, quote
from models_core.inputs.numerals import is_missing, is_number, read_number

SAMPLE_ROWS = 100
MOST_DETAIL_ROWS = 20
MOST_DETAIL_FIELDS = 3
FEWEST_IN_UNEVEN_SERIES = 8

_YEAR = re.compile(r"(19|20)\d\d")


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def span(self) -> int:
        """The fields up to the last that is filled."""
        return next((at for at in range(len(self.cells), 0, -1) if self.cells[at - 1]), 0)

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


@dataclass(frozen=True)
class Header:
    line: int
    names: list[str]
    """Empty for a column with no name, which is left out."""
    notices: list[Notice]

    @property
    def named(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.names) if name}


def find_header(sample: Sequence[Record], read: ReadOptions, settings: Settings) -> Header:
    """`sample` is the first rows that are not blank or skipped."""
    if not sample:
        raise no_rows()
    is_given = isinstance(read.skip_rows, int)
    at = 0 if is_given else _skip_titles(sample)
    if read.skip_rows is None:
        at = _skip_details(sample, at)
    header, data = sample[at], sample[at + 1 :]
    names = header.cells[: header.span]
    check_width(len(names), settings)
    if not all(is_valid(name) and "\0" not in name for name in names):
        raise wrong_encoding(f"The header in line {header.line}", read)
    if not is_given:
        _check_is_not_data(header, data)
    check_unique(filter(None, names), f"The header in line {header.line}")
    notices = []
    if at:
        message = f"The header is in line {header.line}. The lines above it were left out."
        notices.append(Notice(code="title_rows", message=message))
    for column, name in enumerate(names):
        if not name and any(any(row.cells[column : column + 1]) for row in data):
            notices.append(unnamed_notice(f"Column {column + 1}"))
            break
    return Header(header.line, names, notices)


def _skip_titles(sample: Sequence[Record]) -> int:
    """Titles and export details are narrower than the table, or mostly empty."""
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
        # That is data, so the header is above it and lacks some names.
        return max(range(at), key=lambda above: (sample[above].filled, -above))
    return at


def _skip_details(sample: Sequence[Record], at: int) -> int:
    """Export details can be as wide as a narrow table. Then a blank line sets them apart."""
    if sample[at].span > MOST_DETAIL_FIELDS:
        return at
    for below in range(at + 1, min(len(sample) - 2, at + MOST_DETAIL_ROWS)):
        if sample[below].line > sample[below - 1].line + 1:
            is_header = _names_columns(sample[below], sample[below + 1 :])
            return below if is_header and _are_details(sample[at:below]) else at
    return at


def _names_columns(row: Record, data: Sequence[Record]) -> bool:
    """Whether the row is all words, unlike the rows below it."""
    names = row.cells[: row.span]
    if any(is_missing(name) or re.search(r"^\W|^\d| \d", name) for name in names):
        return False
    recurs = any(a == b for other in data for a, b in zip(names, other.cells, strict=False))
    return not recurs and data[0].span == row.span and any(map(is_number, data[0].cells))


def _are_details(rows: Sequence[Record]) -> bool:
    """Each starts with a label, and their values are not a column of numbers under its name."""
    values = [cell for row in rows[1:] for cell in row.cells[1:]]
    has_labels = not any(is_number(row.cells[0]) for row in rows)
    is_table = sum(map(is_number, values)) * 2 > len(values)
    return has_labels and (not is_table or any(map(is_number, rows[0].cells)))


def _check_is_not_data(header: Record, data: Sequence[Record]) -> None:
    numeric = [at for at, name in enumerate(header.cells) if is_number(name)]
    if not numeric or _is_numbered(header, data):
        return
    for at, name in enumerate(header.cells):
        below = [row.cells[at] for row in data if at < len(row.cells)]
        if (
            at not in numeric
            and not is_missing(name)
            and sum(map(is_number, below)) * 2 > len(below)
        ):
            return
    raise DataError(
        "missing_header",
        f"Line {header.line} looks like data, not column names: {listed(header.cells)}. Add a "
        f"header row, or set `read.skip_rows` to {header.line - 1} if these are the names.",
    )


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


def check_unique(names: Iterable[str], place: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(
                "duplicate_column",
                f"{place} names {count} columns {quote(name)}. Give each its own name, or use "
                "`read.skip_rows` if this is not the header.",
            )


def is_skipped(line: int, skip_rows: int | frozenset[int]) -> bool:
    return line <= skip_rows if isinstance(skip_rows, int) else line in skip_rows


def lines_to_skip(read: ReadOptions) -> int | frozenset[int]:
    return frozenset(read.skip_rows) if isinstance(read.skip_rows, list) else read.skip_rows or 0


def unnamed_notice(column: str) -> Notice:
    message = (
        f"{column} has no name, like an exported row index, and was left out. Name it to use it."
    )
    return Notice(code="unnamed_column", message=message)


def no_rows() -> DataError:
    return DataError("no_rows", "The table is empty: it has no rows of data.")


def ragged(record: Record, row: int, header: Header) -> DataError:
    width = len(header.names)
    if record.span > width:
        extra = next(cell for cell in record.cells[width:] if cell)
        fault = (
            f"has {record.span} fields, but the header in line {header.line} has {width}: "
            f"{quote(extra)} lies past the last column, {quote(header.names[-1])}"
        )
        if row == 1:
            fault += ". If all rows are that wide, name the other columns, such as a row index"
    else:
        fault = (
            f"has {len(record.cells)} of the {width} fields that the header in line {header.line} "
            f"names: it starts {quote(record.cells[0])} and ends before the column "
            f"{quote(header.names[len(record.cells)])}"
        )
    return DataError(
        "ragged_rows",
        f"Row {row} (line {record.line}) {fault}. Correct the row, with quotes round any value "
        f"that holds the separator, or leave it out by adding {record.line} to the list "
        "`read.skip_rows`. If the separator or the header is mistaken, set `read.delimiter`, or "
        "set `read.skip_rows` to the number of lines above the header.",
    )
