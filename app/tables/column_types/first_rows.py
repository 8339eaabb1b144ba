"""Checks the top of a table for rows of units, and for a header that is really data."""

import math
import re

from app.tables.column_types.conversion import Conversion, Converter, ParsedBatch
from app.tables.column_types.evidence import Evidence
from app.tables.column_types.inference import TypeInference
from app.tables.column_types.parsing import is_date
from app.tables.options import ReadOptions
from app.tables.readers.header import may_lack_header, missing_header
from app.tables.readers.skipping import SkippedLines
from models_core.errors import DataError, Notice, listing, quote
from models_core.inputs.numerals import is_missing, is_number

MOST_UNIT_ROWS = 10

_BAD_VALUE = re.compile(r"#[A-Z]|\d")
"""Matches the start of a cell such as #N/A or 5 kg, which is a faulty value and no description."""
_HAS_NUMBER = re.compile(r" \d")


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
