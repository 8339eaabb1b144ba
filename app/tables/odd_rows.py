"""Refuses the rows that spreadsheets add round a table: units above it and totals below."""

import math
import re
from collections.abc import Mapping

from app.tables.cells import Batch
from app.tables.conversion import Conversion, Converter
from app.tables.options import ReadOptions
from app.tables.parsing import Parsed
from models_core.errors import DataError, quote

LAST_ROWS = 3
"""Notes may follow a totals row."""

_TOTAL = re.compile(
    r"((grand|sub|overall)[- ]?)?(totals?|totale|totaal|sum|summe|summa|suma|somme|gesamt(summe)?"
    r"|average|mean|итого|всего|合计|合計|总计|합계)( général| general)?\W{0,3}",
    re.IGNORECASE,
)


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


def _check_units(batch: Batch, parsed: Mapping[str, Parsed], numeric: list[Converter]) -> None:
    filled = [column for column in numeric if not parsed[column.name].missing[0]]
    if not filled or any(not math.isnan(_number(c, parsed, 0)) for c in filled):
        return
    name = filled[0].name
    if any(re.search(r"^#|\d\d|^\d| \d", batch.cell(column.name, 0)) for column in filled):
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
    above = batch.start + at
    if above < 2:
        return
    values = {column: _number(column, parsed, at) for column in numeric}
    filled = [column for column, value in values.items() if not math.isnan(value)]
    sums = [column.name for column in filled if _is_sum(values[column], column)]
    texts = {name: batch.cell(name, at) for name, cells in batch.columns.items()}
    has_blank = "" in texts.values() or "None" in texts.values()
    labels = [name for name, text in texts.items() if _TOTAL.fullmatch(text)]
    if labels:
        is_alone = batch.columns[labels[0]].text.to_pylist().count(texts[labels[0]]) == 1
        in_numbers = any(column.name in labels for column in numeric)
        is_total = bool(filled) and is_alone and (bool(sums) or has_blank or in_numbers)
    else:
        # In 1, 2, 3 the last number is a sum by chance.
        is_enough = above >= 8 or (above >= 3 and has_blank and len(sums) > 1)
        is_total = is_enough and len(sums) * 2 > len(filled) and at == batch.rows - 1
    if is_total:
        name = (labels or sums)[0]
        raise DataError(
            "totals_row",
            f"Column {quote(name)} holds {batch.describe(name, at)}, which looks like a row of "
            f"totals. Remove it, or {_leave_out(batch, at)}. If it is data, set `read.skip_rows` "
            "to [].",
        )


def _number(column: Converter, parsed: Mapping[str, Parsed], at: int) -> float:
    return float(parsed[column.name].numbers(column.plan.mark, column.plan.unit)[at])


def _is_sum(value: float, column: Converter) -> bool:
    """A 1 below one other 1 and many zeros is a sum too, but no total."""
    return abs(value) > 1 and math.isclose(column.total - value, value, rel_tol=1e-5)


def _leave_out(batch: Batch, at: int) -> str:
    assert batch.lines is not None
    return f"leave it out with the list [{batch.lines[at]}] as `read.skip_rows`"
