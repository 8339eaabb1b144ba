"""Finds the header of a text table or a sheet among its titles and data, and names the columns."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from statistics import median_high
from typing import NamedTuple

from app.settings import Settings
from app.tables.names import listed
from app.tables.options import ReadOptions
from app.tables.readers.limits import check_names, check_width
from app.tables.readers.text import MOST_LINES_SHOWN, SkippedLines, is_valid, wrong_encoding
from models_core.columns.parsing import PADDING, is_missing, is_number, read_number
from models_core.errors import DataError, Notice, quote

SAMPLE_ROWS = 100
IF_NO_HEADER = (
    "If the file has no header, set `read.header` to false: its columns are then x1, x2, ... or "
    "`read.names`."
)
MOST_DETAIL_ROWS = 20
MOST_DETAIL_FIELDS = 3
FEWEST_IN_UNEVEN_SERIES = 8

_YEAR = re.compile(r"(19|20)\d\d")
_SURVEY_ANSWERS = {"Response", "Open-Ended Response"}
"""What SurveyMonkey writes below a question."""
_QUALTRICS_ID = '{"ImportId":'


class RawRow(NamedTuple):
    """One row of a text table or a sheet, with its cells trimmed."""

    line: int
    cells: list[str]
    height: int = 1
    """How many lines it takes: more than one if a quoted cell has line breaks."""

    @property
    def lines(self) -> range:
        return range(self.line, self.line + self.height)

    @property
    def span(self) -> int:
        """The number of fields up to the last that is filled."""
        span = len(self.cells)
        while span and not self.cells[span - 1]:
            span -= 1
        return span

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


@dataclass(frozen=True)
class Header:
    names: list[str]
    """A name for each field. A column whose name is empty is left out."""
    data_line: int
    """The first line that can hold data."""
    source: str
    """Where the names came from, for messages."""
    notices: list[Notice] = field(default_factory=list)

    @property
    def named(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.names) if name}


def find_header(sample: Sequence[RawRow], read: ReadOptions, settings: Settings) -> Header:
    """`sample` is the first rows that are neither blank nor skipped."""
    if not sample:
        raise no_rows()
    if not read.has_header:
        return _without_header(sample, read, settings)
    is_placed = isinstance(read.skip_rows, int)
    titles = 0 if is_placed else _count_titles(sample, SkippedLines(read))
    if titles and _survey_rows(sample[titles:]):
        titles -= 1
    row, data = sample[titles], sample[titles + 1 :]
    notices = []
    if titles:
        message = f"The header is in line {row.line}. The lines above it were left out."
        notices.append(Notice(code="title_rows", message=message))
    names, source, data_line = (
        row.cells[: row.span],
        f"the header in line {row.line}",
        row.lines.stop,
    )
    # An empty list is the user's word that no line is to be left out.
    if read.skip_rows != [] and (below := _survey_rows(data)):
        names, data, data_line = (
            _survey_names(row, below[0]),
            data[len(below) :],
            below[-1].lines.stop,
        )
        message = f"Line {below[0].line} goes on with a survey's header, and was not read as data."
        notices.append(Notice(code="title_rows", message=message))
    if read.names:
        _check_order(read.names, names)
        return Header(_given_names(read.names, settings), data_line, "`read.names`", notices)
    check_width(len(names), settings)
    if not all(is_valid(name) and "\0" not in name for name in names):
        raise wrong_encoding(source.capitalize(), read)
    if may_lack_header(read) and _looks_like_data(row, data):
        doubt = missing_header(f"Line {row.line} looks like data: {listed(row.cells)}.")
        if not is_placed:
            raise DataError(doubt.code, doubt.message)
        notices.append(doubt)
    check_names(names, settings, f" {IF_NO_HEADER}")
    hint = f" {IF_NO_HEADER} If the header is further down, set `read.skip_rows`."
    check_unique(filter(None, names), source.capitalize(), hint)
    return Header(names, data_line, source, notices + _unnamed_notices(names, data))


def _check_order(given: Sequence[str], own: Sequence[str]) -> None:
    """Names go by position, and `like` passes them on to a file whose columns may have moved."""
    present = set(own)
    for at, (name, replaced) in enumerate(zip(given, own, strict=False), 1):
        if name and name != replaced and name in present:
            raise DataError(
                "option_not_applicable",
                f"`read.names` calls column {at} {quote(name)}, but the file's header has that "
                "name in another place. Give the names in this file's order. If its header is "
                'wrong, leave that line out with `read.skip_rows`, and set `"header": false`.',
            )


def may_lack_header(read: ReadOptions) -> bool:
    """Whether the first row is taken for the header without the user's word."""
    return read.header is None and read.names is None and read.skip_rows != 0


def missing_header(sign: str) -> Notice:
    message = f"{sign} {IF_NO_HEADER} If these are the names, set `read.header` to true."
    return Notice(code="missing_header", message=message)


def refuse_header_options(read: ReadOptions, form: str) -> None:
    if read.header is False or read.names:
        raise DataError(
            "option_not_applicable",
            f"`read.header` and `read.names` do not apply to {form}, which names its own columns.",
        )


def check_unique(names: Iterable[str], place: str, hint: str = "") -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(
                "duplicate_column",
                f"{place} names {count} columns {quote(name)}. Give each its own name.{hint}",
            )


def unnamed_notice(column: str) -> Notice:
    message = (
        f"{column} has no name, like an exported row index, and was left out. Name it to use it."
    )
    return Notice(code="unnamed_column", message=message)


def no_rows() -> DataError:
    return DataError("no_rows", "The table is empty: it has no rows of data.")


def ragged(records: Iterable[RawRow], row: int, header: Header, read: ReadOptions) -> DataError:
    """Describes the first of these records, which is that row, and lists the lines of them all."""
    record, *others = islice(records, MOST_LINES_SHOWN)
    width = len(header.names)
    if record.span > width:
        extra = next(cell for cell in record.cells[width:] if cell)
        fault = (
            f"has {record.span} fields, but {header.source} has {width}: "
            f"{quote(extra)} lies past the last column, {quote(header.names[-1])}"
        )
        if row == 1:
            fault += ". If all rows are that wide, name the other columns, such as a row index"
    else:
        fault = (
            f"has {len(record.cells)} of the {width} fields that {header.source} has: it starts "
            f"{quote(record.cells[0])} and ends before the column "
            f"{quote(header.names[len(record.cells)])}, so any of its fields may be the missing one"
        )
    lines, it = [*record.lines], "them" if others else "it"
    if len(others) + 1 == MOST_LINES_SHOWN:
        fault += f". At least {len(others)} more rows do not fit"
        it = "this one"
    elif others:
        fault += f". {len(others) + 1} rows in all do not fit"
        lines += [line for other in others for line in other.lines]
    return DataError(
        "ragged_rows",
        f"Row {row} (line {record.line}) {fault}. Give each row a field for each column, with "
        f"quotes round any value that holds the separator. To leave {it} out, "
        f"{SkippedLines(read).advice(lines)}. If the separator or the header is mistaken, set "
        "`read.delimiter`, or set `read.skip_rows` to the number of lines above the header.",
    )


def _without_header(sample: Sequence[RawRow], read: ReadOptions, settings: Settings) -> Header:
    """No line is taken for a title here, since it could as well be a row with blanks."""
    if read.names:
        return Header(_given_names(read.names, settings), 1, "`read.names`")
    # The median passes over a ragged row, and the span over a trailing separator.
    fields = median_high(len(row.cells) for row in sample)
    width = min(fields, max(row.span for row in sample))
    check_width(width, settings)
    return Header([f"x{at + 1}" for at in range(width)], 1, "the start of the file")


def _given_names(given: Sequence[str], settings: Settings) -> list[str]:
    names = [name.strip(PADDING).replace("\0", " ") for name in given]
    check_width(len(names), settings)
    check_names(names, settings)
    check_unique(filter(None, names), "`read.names`")
    return names


def _unnamed_notices(names: Sequence[str], data: Sequence[RawRow]) -> list[Notice]:
    for at, name in enumerate(names):
        if not name and any(any(row.cells[at : at + 1]) for row in data):
            return [unnamed_notice(f"Column {at + 1}")]
    return []


def _survey_rows(data: Sequence[RawRow]) -> Sequence[RawRow]:
    """The further rows of a header that Qualtrics or SurveyMonkey wrote."""
    for at, row in enumerate(data[:2]):
        if row.cells[0].startswith(_QUALTRICS_ID):
            return data[: at + 1]
    if not data or _SURVEY_ANSWERS.isdisjoint(cells := data[0].cells):
        return []
    marked = [at for at, cell in enumerate(cells) if cell in _SURVEY_ANSWERS]
    # In a clinical trial, Response is an outcome. It recurs, and shares its row with other values.
    recurs = any(row.cells[at : at + 1] == [cells[at]] for row in data[1:] for at in marked)
    is_bare = not cells[0] or (len(marked) > 1 and not any(map(is_number, cells)))
    return data[:1] if len(data) > 1 and is_bare and not recurs else []


def _survey_names(row: RawRow, below: RawRow) -> list[str]:
    """A question with several boxes is written once, over a label for each: `question.label`."""
    width = max(row.span, below.span)
    questions, labels = ((record.cells + [""] * width)[:width] for record in (row, below))
    names, question = list(questions), ""
    for at, label in enumerate(labels):
        question = questions[at] or question
        is_shared = not questions[at] or (questions[at + 1 : at + 2] == [""] and labels[at + 1])
        if question and label and is_shared and label not in _SURVEY_ANSWERS:
            names[at] = f"{question}.{label}"
    return names


def _count_titles(sample: Sequence[RawRow], skipped: SkippedLines) -> int:
    """How many of the sample's rows come before the header."""
    return _skip_details(sample, _skip_titles(sample), skipped)


def _skip_titles(sample: Sequence[RawRow]) -> int:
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


def _skip_details(sample: Sequence[RawRow], at: int, skipped: SkippedLines) -> int:
    """Export details can be as wide as a narrow table. Then a blank line sets them apart."""
    if sample[at].span > MOST_DETAIL_FIELDS:
        return at
    for below in range(at + 1, min(len(sample) - 2, at + MOST_DETAIL_ROWS)):
        if not skipped.covers(range(sample[below - 1].lines.stop, sample[below].line)):
            is_header = _names_columns(sample[below], sample[below + 1 :])
            return below if is_header and _are_details(sample[at:below]) else at
    return at


def _names_columns(row: RawRow, data: Sequence[RawRow]) -> bool:
    """Whether the row is all words, unlike the rows below it."""
    names = row.cells[: row.span]
    if any(is_missing(name) or re.search(r"^\W|^\d| \d", name) for name in names):
        return False
    recurs = any(a == b for other in data for a, b in zip(names, other.cells, strict=False))
    # Units and descriptions may come before the first row of numbers.
    numbered = next((other for other in data[:3] if any(map(is_number, other.cells))), None)
    return not recurs and numbered is not None and numbered.span == row.span


def _are_details(rows: Sequence[RawRow]) -> bool:
    """Whether each row is a label and its value, rather than part of a table of numbers."""
    values = [cell for row in rows[1:] for cell in row.cells[1:]]
    has_labels = not any(is_number(row.cells[0]) for row in rows)
    is_table = sum(map(is_number, values)) * 2 > len(values)
    return has_labels and (not is_table or any(map(is_number, rows[0].cells)))


def _looks_like_data(row: RawRow, data: Sequence[RawRow]) -> bool:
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


def _is_numbered(row: RawRow, data: Sequence[RawRow]) -> bool:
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
