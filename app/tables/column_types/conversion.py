"""Turns cells into their column's type, and keeps count of what it meets."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.tables.column_types.evidence import MOST_COUNTED
from app.tables.column_types.inference import Plan
from app.tables.column_types.numeric_dates import NumericDates
from app.tables.column_types.parsing import Parsed, parse
from app.tables.column_types.sentinels import Sentinels
from app.tables.options import ReadOptions
from app.tables.profile import InvalidCells
from app.tables.readers.cells import Batch, Cells
from models_core.arrays import Floats
from models_core.errors import Notice, quote

INVALID_SHOWN = 5
MOST_COUNTED_LENGTH = 1 << 24
"""A text column's levels are counted until they hold this many characters together."""


class Converter:
    """Converts one column, batch by batch."""

    def __init__(self, name: str, plan: Plan) -> None:
        self.name = name
        self.plan = plan
        self.missing = 0
        self.minimum = math.inf
        self.maximum = -math.inf
        self.total = 0.0
        self.dates = NumericDates(name)
        self.sentinels = Sentinels(name)
        self.levels: Counter[str] | None = Counter()
        """The count of each value of a text column. None once there are too many."""
        self._invalid = 0
        self._first_invalid: dict[int, str] = {}
        self._has_nested = False
        self._has_lines = False

    def numbers(self, parsed: Parsed, batch: Batch) -> Floats:
        values = parsed.numbers(self.plan.mark, self.plan.unit)
        # In another unit, even clean numbers may be invalid.
        span = parsed.span if values is parsed.point else None
        present = values
        if not span and (absent := np.isnan(values)).any():
            present = values[~absent]
            self.missing += int(np.count_nonzero(parsed.missing))
            self._add_invalid(np.flatnonzero(absent & ~parsed.missing).tolist(), batch)
            self._has_nested |= bool(parsed.cells.nested)
        if len(present):
            low, high = span or (float(present.min()), float(present.max()))
            self.minimum, self.maximum = min(self.minimum, low), max(self.maximum, high)
            self.sentinels.add(present, low, high)
            self.dates.add(present, self.minimum, self.maximum)
            with np.errstate(over="ignore", invalid="ignore"):
                self.total += float(present.sum())
        return values

    def text(self, parsed: Parsed, batch: Batch) -> pa.Array:
        text = parsed.cells.text
        if self.plan.is_number:
            return text
        if parsed.cells.nested:
            self._add_invalid(list(parsed.cells.nested), batch)
            self._has_nested = True
        self.missing += int(np.count_nonzero(pc.binary_length(text).to_numpy() == 0))
        if self.levels is not None:
            cells = parsed.cells if parsed.cells.is_text else Cells(text)
            levels = cells.encoded.dictionary[: MOST_COUNTED + 2].to_pylist()
            counts = cells.counts[: len(levels)].tolist()
            self.levels.update(dict(zip(levels, counts, strict=True)))
            del self.levels[""]
            if len(self.levels) > MOST_COUNTED or sum(map(len, self.levels)) > MOST_COUNTED_LENGTH:
                self.levels = None
        return text

    def _add_invalid(self, found: list[int], batch: Batch) -> None:
        self._invalid += len(found)
        self._has_lines = batch.lines is not None
        for at in found[: INVALID_SHOWN - len(self._first_invalid)]:
            self._first_invalid[batch.start + at + 1] = batch.describe(self.name, at)

    def typo_notices(self) -> list[Notice]:
        """Warns of a stray full stop, which makes a level of its own."""
        levels = self.levels or Counter()
        for level in levels:
            bare = level.rstrip(".,;")
            if bare != level and bare in levels:
                message = (
                    f"{quote(self.name)} has both {quote(bare)} and {quote(level)}, which count as "
                    "different values. If they are the same, spell them alike."
                )
                return [Notice(code="similar_levels", message=message, columns=[self.name])]
        return []

    @property
    def invalid_cells(self) -> InvalidCells | None:
        if not self._invalid:
            return None
        more = self._invalid - len(self._first_invalid)
        cells = ", ".join(self._first_invalid.values())
        if more:
            cells += f" and {more} more"
        if self._has_nested:
            code = "nested_value"
            message = f"Column {quote(self.name)} holds lists or objects: {cells}. Flatten them."
        else:
            code = "not_a_number"
            message = (
                f"Column {quote(self.name)} is numeric, but holds {cells}. Write plain numbers "
                "there, with no unit and one decimal mark (`read.decimal`), or list such values in "
                "`read.missing_values` when you send a file."
            )
            if self._has_lines:
                message += " Lines that are not data can be listed in `read.skip_rows`."
        rows = list(self._first_invalid)
        problem = Notice(code=code, message=message, columns=[self.name], rows=rows)
        return InvalidCells(count=self._invalid, problem=problem, nested=self._has_nested)


class Converted(NamedTuple):
    """A column's numbers and its text, each if its plan keeps it."""

    numbers: Floats | None
    text: pa.Array | None


class ParsedBatch(NamedTuple):
    batch: Batch
    columns: Mapping[str, Parsed]

    def column(self, name: str) -> Parsed:
        return self.columns.get(name) or parse(self.batch.column(name))


class Conversion:
    """Converts a table. It keeps the first and last batches, where odd rows are looked for."""

    def __init__(self, plans: Mapping[str, Plan], read: ReadOptions | None = None) -> None:
        self.columns = {name: Converter(name, plan) for name, plan in plans.items()}
        self.first: ParsedBatch | None = None
        self.last: ParsedBatch | None = None
        self._read = read or ReadOptions()

    def add(self, batch: Batch, parsed: Mapping[str, Parsed]) -> dict[str, Converted]:
        self.last = ParsedBatch(batch, parsed)
        self.first = self.first or self.last
        converted = {}
        for name, column in self.columns.items():
            cells = self.last.column(name)
            if column.plan.mark == "," and self._read.missing_values and not self._read.decimal:
                # The codes were matched before the mark was known.
                cells = parse(batch.column(name), self._read.missing_values, ",")
            converted[name] = Converted(
                column.numbers(cells, batch) if column.plan.is_number else None,
                column.text(cells, batch) if column.plan.spelled else None,
            )
        return converted

    def serves_for(self, plans: Mapping[str, Plan]) -> bool:
        return plans.keys() == self.columns.keys() and all(
            column.plan.serves_for(plans[name]) for name, column in self.columns.items()
        )
