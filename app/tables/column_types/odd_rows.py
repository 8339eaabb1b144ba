"""Finds the rows that are not data: units under the header, and totals and notes at the end."""

import math
import re
from collections.abc import Mapping

from app.tables.column_types.conversion import Conversion, Converter, ParsedBatch
from app.tables.column_types.inference import Evidence, TypeInference
from app.tables.column_types.parsing import Parsed
from app.tables.options import ReadOptions
from app.tables.readers.cells import Batch
from app.tables.readers.header import may_lack_header, missing_header
from app.tables.readers.text import SkippedLines
from models_core.columns.date_parsing import is_date
from models_core.columns.parsing import is_missing, is_number
from models_core.errors import DataError, Notice, listing, quote

MOST_UNIT_ROWS = 10

_BAD_VALUE = re.compile(r"#[A-Z]|\d")
"""Matches the start of a cell such as #N/A or 5 kg, which is a faulty value and no description."""
_HAS_NUMBER = re.compile(r" \d")

LAST_ROWS = 3
"""Notes may follow a totals row."""

TELLING_ROWS = 8
"""Fewer rows than this often add up to the next by chance."""

_TOTAL = re.compile(
    r"((grand|sub|overall)[- ]?)?(totals?|totale|totaal|sum|summe|summa|suma|somme|gesamt(summe)?"
    r"|итого|всего|合计|合計|总计|합계)( général| general)?\W{0,3}",
    re.IGNORECASE,
)
_MAYBE_TOTAL = re.compile(r"all|overall|\w*(total|gesamt|summe|ergebnis).*|sum .*", re.IGNORECASE)
_MEAN = re.compile(r"(average|avg|mean)\W{0,3}", re.IGNORECASE)
_SUBTOTAL = re.compile(r"((grand|sub)[- ]?)?totals?:?", re.IGNORECASE)
_STATISTIC = re.compile(r"(count|median|min|max|minimum|maximum)\W{0,3}", re.IGNORECASE)


def check_first_rows(conversion: Conversion, read: ReadOptions) -> None:
    """Refuses rows of units or descriptions, naming all their lines at once."""
    if not conversion.first or not conversion.last or conversion.first.batch.lines is None:
        return
    batch, last = conversion.first.batch, conversion.last.batch
    numeric = [column for column in conversion.columns.values() if column.plan.is_number]
    described: list[dict[str, str]] = []
    for at in range(min(batch.rows, last.start + last.rows - 1, MOST_UNIT_ROWS)):
        if not (words := _descriptions(conversion.first, numeric, at)):
            break
        described.append(words)
    # A lone cell such as "about 5" is more likely a faulty value.
    if all(_HAS_NUMBER.search(text) for words in described for text in words.values()):
        return
    name = next(iter(described[0]))
    lines = [line for at in range(len(described)) for line in batch.lines_of(at)]
    rows = "row has" if len(described) == 1 else f"{len(described)} rows have"
    raise DataError(
        "units_row",
        f"The first {rows} no numbers: column {quote(name)} holds {batch.describe(name, 0)}. For "
        f"units or descriptions, {SkippedLines(read).advice(lines)}. If that row is the header, "
        "set `read.skip_rows` to the number of lines above it. Otherwise correct it, or use "
        "`read.missing_values`.",
    )


def check_second_header(conversion: Conversion, read: ReadOptions) -> None:
    """Refuses a first row of words that no other row has, in columns whose other answers recur."""
    if not conversion.first or conversion.first.batch.lines is None or read.skip_rows == []:
        return
    batch, alone = conversion.first.batch, []
    for name, column in conversion.columns.items():
        cell, levels = batch.cell(name, 0), column.levels
        if not cell or levels is None:
            continue
        if column.plan.is_number or levels[cell] > 1:
            return
        others = sorted(count for level, count in levels.items() if level != cell)
        if others and others[0] > 1 and sum(others) >= TELLING_ROWS:
            alone.append(name)
    if len(alone) > 1:
        raise DataError(
            "units_row",
            f"The first row may be a second header: column {quote(alone[0])} holds "
            f"{batch.describe(alone[0], 0)}, and no other row shares its values in "
            f"{listing(alone)}. If so, {SkippedLines(read).advice(batch.lines_of(0))}. If it is "
            "data, move it further down, or set `read.skip_rows` to [].",
        )


def _descriptions(first: ParsedBatch, numeric: list[Converter], at: int) -> dict[str, str]:
    """The words that a row has in numeric columns, or none if it has a number in any."""
    words = {}
    for column in numeric:
        parsed = first.columns[column.name]
        if parsed.missing[at]:
            continue
        if not math.isnan(parsed.numbers(column.plan.mark, column.plan.unit)[at]):
            return {}
        if not _BAD_VALUE.match(text := first.batch.cell(column.name, at)):
            words[column.name] = text
    return words


def header_notices(
    inference: TypeInference, conversion: Conversion, read: ReadOptions
) -> list[Notice]:
    """Warns where the names recur as values, and none is unlike the values below it."""
    if not conversion.first or conversion.first.batch.lines is None or not may_lack_header(read):
        return []
    if "missing_header" in inference.notices or any(
        _is_surely_a_name(name, column) for name, column in inference.columns.items()
    ):
        return []
    values = [
        name
        for name, column in conversion.columns.items()
        if name in (column.levels or ()) or (inference.columns[name].dates and is_date(name))
    ]
    if not values:
        return []
    sign = f"The first row was read as the header, but is like the rows below: {listing(values)}."
    return [missing_header(sign)]


def _is_surely_a_name(name: str, column: Evidence) -> bool:
    if is_missing(name):
        return False
    if column.type == "number":
        return column.numbers > 0 and not is_number(name)
    if column.type == "boolean":
        return name.lower() not in ("true", "false")
    return column.type == "date" and not is_date(name)


def check_last_rows(conversion: Conversion, read: ReadOptions) -> list[Notice]:
    """Refuses a row of totals, and warns of a last row that could be totals, a note or data."""
    # An empty list is the user's word that no line is to be left out.
    if not conversion.last or read.keep_totals or read.skip_rows == []:
        return []
    batch, parsed = conversion.last
    if batch.lines is None:
        return []
    numeric = [column for column in conversion.columns.values() if column.plan.is_number]
    places = range(max(batch.rows - LAST_ROWS, 2 - batch.start, 0), batch.rows)
    rows = [_LateRow(batch, parsed, numeric, at) for at in places]
    for at, row in enumerate(rows):
        if name := row.label() or (row is rows[-1] and row.sure_sum()):
            footer = [later for later in rows[at + 1 :] if later.is_footer()]
            raise DataError("totals_row", row.totals_message(name, footer, read))
    if rows and (name := rows[-1].likely_sum()):
        message = rows[-1].totals_message(name, [], read)
        return [Notice(code="totals_row", message=message, columns=[name])]
    notes = [row for row in rows if row.is_note()]
    return [notes[0].note_notice(notes[1:], read)] if notes else []


def subtotal_notices(column: Converter) -> list[Notice]:
    """Warns of totals between the rows of data, which could as well be a level of that name."""
    return [
        Notice(
            code="totals_row",
            message=f"{quote(column.name)} has the value {quote(level)}, which was read as data. "
            "If those rows add up others, remove them or list their lines in `read.skip_rows`.",
            columns=[column.name],
        )
        for level in filter(_SUBTOTAL.fullmatch, column.levels or ())
    ][:1]


class _LateRow:
    """One of the last rows, set against the sums and means of those above it."""

    def __init__(
        self, batch: Batch, parsed: Mapping[str, Parsed], numeric: list[Converter], at: int
    ) -> None:
        self._batch, self._at, self._above = batch, at, batch.start + at
        self._texts = {name: batch.cell(name, at) for name in batch.columns}
        self._numeric = {column.name for column in numeric}
        self._sums: dict[str, float] = {}
        self._filled = self._means = 0
        for column in numeric:
            numbers = parsed[column.name].numbers(column.plan.mark, column.plan.unit)
            value, *later = numbers[at:].tolist()
            if not math.isnan(value):
                total = column.total - value - sum(n for n in later if not math.isnan(n))
                self._filled += 1
                if _is_close(total / self._above, value):
                    self._means += 1
                if value and _is_close(total, value):
                    self._sums[column.name] = value

    def label(self) -> str | None:
        """The column in which the row calls itself a total or an average."""
        has_blank = "" in self._texts.values()
        for name, text in self._texts.items():
            is_total = self._sums or has_blank or name in self._numeric
            is_mean = self._above >= 3 and self._means * 2 > self._filled
            if (
                (is_total and _TOTAL.fullmatch(text))
                or (is_mean and _MEAN.fullmatch(text))
                or (self._telling_sums() and _MAYBE_TOTAL.fullmatch(text))
            ) and not self._is_level(name):
                return name
        return None

    def sure_sum(self) -> str | None:
        """A column that adds up, if too much of this unlabelled row does for it to be chance."""
        sums = self._telling_sums()
        is_long = self._above >= TELLING_ROWS
        if "" in self._texts.values():
            is_sure = is_long or len(sums) > 1
        else:
            is_sure = is_long and len(sums) > 2
        return sums[0] if sums and is_sure else None

    def likely_sum(self) -> str | None:
        """A column that adds up, if that is odd enough for a warning.

        One whole number often adds up by chance, so it counts only when alone in its row.
        """
        sums = self._telling_sums()
        if not sums:
            return None
        is_alone = len(self._texts) > 1 and len(list(filter(None, self._texts.values()))) == 1
        is_odd = len(sums) > 1 or not self._sums[sums[0]].is_integer()
        return sums[0] if is_alone or (is_odd and self._above >= TELLING_ROWS) else None

    def is_note(self) -> bool:
        """A spreadsheet pads a footnote with separators, to the width of a row of data."""
        (name, text), *others = self._texts.items()
        if len(others) < 2 or " " not in text or any(cell for _, cell in others):
            return False
        return name not in self._numeric and not self._is_level(name)

    def is_footer(self) -> bool:
        """Whether the row, which is below a row of totals, is another summary or a note."""
        patterns = (_TOTAL, _MEAN, _STATISTIC)
        return not self._filled or any(
            pattern.fullmatch(text) for text in self._texts.values() for pattern in patterns
        )

    def note_notice(self, others: list["_LateRow"], read: ReadOptions) -> Notice:
        name = next(iter(self._texts))
        message = (
            f"Column {quote(name)} holds {self._batch.describe(name, self._at)}, alone in its row, "
            f"which was read as data. If it is a note, {self._advice(others, read)}."
        )
        return Notice(code="note_row", message=message, rows=[self._above + 1])

    def totals_message(self, name: str, others: list["_LateRow"], read: ReadOptions) -> str:
        keep = "`read.skip_rows` to []" if read.skip_rows is None else "`read.keep_totals` to true"
        return (
            f"Column {quote(name)} holds {self._batch.describe(name, self._at)}, which looks like "
            f"a row of totals. Remove it, or {self._advice(others, read)}. If it is data, set "
            f"{keep}."
        )

    def _advice(self, others: list["_LateRow"], read: ReadOptions) -> str:
        lines = (line for row in (self, *others) for line in self._batch.lines_of(row._at))
        return SkippedLines(read).advice(lines)

    def _is_level(self, name: str) -> bool:
        """A word that recurs in its column is data."""
        cells: list[str] = self._batch.columns[name].text.to_pylist()
        return cells.count(self._texts[name]) != 1

    def _telling_sums(self) -> list[str]:
        # In 1, 2, 3 the last number is a sum by chance, and so is a second 1 among zeros.
        sums = [name for name, value in self._sums.items() if abs(value) > 1]
        return sums if self._above >= 3 and len(sums) * 2 > self._filled else []


def _is_close(computed: float, written: float) -> bool:
    """Allows for a total with decimals being rounded to cents, or made of figures that were."""
    if written.is_integer():
        return math.isclose(computed, written, rel_tol=1e-12)
    return math.isclose(computed, written, rel_tol=1e-5, abs_tol=0.005 if abs(written) > 1 else 0)
