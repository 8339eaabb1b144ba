"""Refuses the rows that spreadsheets add round a table: units above it and totals below."""

import math
import re
from collections.abc import Mapping

from app.tables.cells import Batch
from app.tables.conversion import Conversion, Converter
from app.tables.options import ReadOptions
from app.tables.parsing import Parsed
from models_core.errors import DataError, Notice, quote

LAST_ROWS = 3
"""Notes may follow a totals row."""

_TOTAL = re.compile(
    r"((grand|sub|overall)[- ]?)?(totals?|totale|totaal|sum|summe|summa|suma|somme|gesamt(summe)?"
    r"|итого|всего|合计|合計|总计|합계)( général| general)?\W{0,3}",
    re.IGNORECASE,
)
_MEAN = re.compile(r"(average|avg|mean)\W{0,3}", re.IGNORECASE)
_SUBTOTAL = re.compile(r"((grand|sub)[- ]?)?totals?:?", re.IGNORECASE)
_NO_UNIT = re.compile(r"^#[A-Z]|^\d| \d")


def check_odd_rows(conversion: Conversion, read: ReadOptions) -> None:
    if not conversion.first or not conversion.last or conversion.first[0].lines is None:
        return
    numeric = [column for column in conversion.columns.values() if column.plan.is_number]
    if conversion.last[0].start + conversion.last[0].rows > 1:
        _check_units(*conversion.first, numeric)
    batch, parsed = conversion.last
    # An empty list is the user's word that no line is to be left out.
    if read.skip_rows != []:
        for at in range(max(batch.rows - LAST_ROWS, 0), batch.rows):
            _check_totals(batch, parsed, numeric, at)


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


def _check_totals(
    batch: Batch, parsed: Mapping[str, Parsed], numeric: list[Converter], at: int
) -> None:
    values = {column: _number(column, parsed, at) for column in numeric}
    name = batch.start + at >= 2 and _sign_of_totals(batch, values, at)
    if name:
        raise DataError(
            "totals_row",
            f"Column {quote(name)} holds {batch.describe(name, at)}, which looks like a row of "
            f"totals. Remove it, or {_leave_out(batch, at)}. If it is data, set `read.skip_rows` "
            "to [].",
        )


def _sign_of_totals(batch: Batch, values: Mapping[Converter, float], at: int) -> str | None:
    """The column that shows this row to sum up those above it."""
    above = batch.start + at
    filled = {column: value for column, value in values.items() if not math.isnan(value)}
    sums = [c for c, value in filled.items() if value and _is_close(c.total - value, value)]
    means = [c for c, value in filled.items() if _is_close((c.total - value) / above, value)]
    texts = {name: batch.cell(name, at) for name in batch.columns}
    has_blank = "" in texts.values()
    numeric = {column.name for column in values}
    for name, text in texts.items():
        is_mean = _MEAN.fullmatch(text) and above >= 3 and len(means) * 2 > len(filled)
        is_total = _TOTAL.fullmatch(text) and (sums or has_blank or name in numeric)
        # A word that recurs is a level.
        if (is_mean or is_total) and batch.columns[name].text.to_pylist().count(text) == 1:
            return name
    # In 1, 2, 3 the last number is a sum by chance, and so is a second 1 among zeros.
    sums = [column for column in sums if abs(filled[column]) > 1]
    is_telling = above >= 8 or (above >= 3 and has_blank and len(sums) > 1)
    is_last = at == batch.rows - 1
    return sums[0].name if is_telling and is_last and len(sums) * 2 > len(filled) else None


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
