"""Finds the rows that spreadsheets add round a table: units above, totals and notes below."""

import math
import re
from collections.abc import Mapping

from app.tables.column_types.conversion import Conversion, Converter
from app.tables.column_types.parsing import Parsed
from app.tables.options import ReadOptions
from app.tables.readers.cells import Batch
from models_core.errors import DataError, Notice, quote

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
_NO_UNIT = re.compile(r"^#[A-Z]|^\d| \d")


def check_odd_rows(conversion: Conversion, read: ReadOptions) -> list[Notice]:
    """Gives a warning where the last row could as well be data."""
    if not conversion.first or not conversion.last or conversion.first[0].lines is None:
        return []
    numeric = [column for column in conversion.columns.values() if column.plan.is_number]
    batch, parsed = conversion.last
    if batch.start + batch.rows > 1:
        _check_units(*conversion.first, numeric)
    # An empty list is the user's word that no line is to be left out.
    if read.skip_rows == []:
        return []
    places = range(max(batch.rows - LAST_ROWS, 2 - batch.start, 0), batch.rows)
    rows = [_LateRow(batch, parsed, numeric, at) for at in places]
    for row in rows:
        if name := row.label() or (row is rows[-1] and row.sure_sum()):
            raise DataError("totals_row", row.message(name))
    if rows and (name := rows[-1].likely_sum()):
        return [Notice(code="totals_row", message=rows[-1].message(name), columns=[name])]
    return [notice for row in rows for notice in row.note_notices()][:1]


def subtotal_notices(column: Converter) -> list[Notice]:
    """Totals between the rows of data cannot be told from a level of that name."""
    return [
        Notice(
            code="totals_row",
            message=f"{quote(column.name)} has the value {quote(level)}, which was read as data. "
            "If those rows add up others, remove them or list their lines in `read.skip_rows`.",
            columns=[column.name],
        )
        for level in filter(_SUBTOTAL.fullmatch, column.levels or ())
    ][:1]


def _check_units(batch: Batch, parsed: Mapping[str, Parsed], numeric: list[Converter]) -> None:
    filled = [column for column in numeric if not parsed[column.name].missing[0]]
    if not all(math.isnan(_number(column, parsed, 0)) for column in filled):
        return
    units = (column.name for column in filled if not _NO_UNIT.search(batch.cell(column.name, 0)))
    if (name := next(units, None)) is None:
        return
    raise DataError(
        "units_row",
        f"The first row has no numbers: column {quote(name)} holds {batch.describe(name, 0)}. If "
        f"it gives units, {_leave_out(batch, 0)}. If it is the header, set `read.skip_rows` to the "
        "number of lines above it. Otherwise correct it, or use `read.missing_values`.",
    )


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
                self._means += _is_close(total / self._above, value)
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
        """A column that adds up, in a row with no label that is not there by chance."""
        sums = self._telling_sums()
        is_long = self._above >= TELLING_ROWS
        if "" in self._texts.values():
            is_sure = is_long or len(sums) > 1
        else:
            is_sure = is_long and len(sums) > 2
        return sums[0] if sums and is_sure else None

    def likely_sum(self) -> str | None:
        """One whole number that adds up says nothing, unless it stands alone in its row."""
        sums = self._telling_sums()
        if not sums:
            return None
        is_alone = len(self._texts) > 1 and sum(map(bool, self._texts.values())) == 1
        is_odd = len(sums) > 1 or not self._sums[sums[0]].is_integer()
        return sums[0] if is_alone or (is_odd and self._above >= TELLING_ROWS) else None

    def note_notices(self) -> list[Notice]:
        """A spreadsheet pads a footnote with separators, to the width of a row of data."""
        (name, text), *others = self._texts.items()
        if len(others) < 2 or " " not in text or any(cell for _, cell in others):
            return []
        if name in self._numeric or self._is_level(name):
            return []
        message = (
            f"Column {quote(name)} holds {self._batch.describe(name, self._at)}, alone in its row, "
            f"which was read as data. If it is a note, {_leave_out(self._batch, self._at)}."
        )
        return [Notice(code="note_row", message=message, rows=[self._above + 1])]

    def message(self, name: str) -> str:
        return (
            f"Column {quote(name)} holds {self._batch.describe(name, self._at)}, which looks like "
            f"a row of totals. Remove it, or {_leave_out(self._batch, self._at)}. If it is data, "
            "set `read.skip_rows` to []."
        )

    def _is_level(self, name: str) -> bool:
        """A word that recurs in its column is data."""
        cells: list[str] = self._batch.columns[name].text.to_pylist()
        return cells.count(self._texts[name]) != 1

    def _telling_sums(self) -> list[str]:
        # In 1, 2, 3 the last number is a sum by chance, and so is a second 1 among zeros.
        sums = [name for name, value in self._sums.items() if abs(value) > 1]
        return sums if self._above >= 3 and len(sums) * 2 > self._filled else []


def _number(column: Converter, parsed: Mapping[str, Parsed], at: int) -> float:
    return float(parsed[column.name].numbers(column.plan.mark, column.plan.unit)[at])


def _is_close(computed: float, written: float) -> bool:
    """A total with decimals may be rounded to cents, or come from figures that were."""
    if written.is_integer():
        return math.isclose(computed, written, rel_tol=1e-12)
    return math.isclose(computed, written, rel_tol=1e-5, abs_tol=0.005 * (abs(written) > 1))


def _leave_out(batch: Batch, at: int) -> str:
    assert batch.lines is not None
    return f"leave it out with the list [{batch.lines[at]}] as `read.skip_rows`"
