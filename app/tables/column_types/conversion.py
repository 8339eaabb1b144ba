"""Turns cells into their column's type, and keeps count of what it meets."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.tables.column_types.evidence import MOST_COUNTED
from app.tables.column_types.inference import Plan
from app.tables.column_types.numeric_dates import NumericDates
from app.tables.column_types.parsing import Parsed, parse
from app.tables.profile import Strays
from app.tables.readers.cells import Batch
from models_core.arrays import Floats
from models_core.errors import Notice, quote

STRAYS_SHOWN = 5


class Converter:
    """For one column."""

    def __init__(self, name: str, plan: Plan) -> None:
        self.name = name
        self.plan = plan
        self.missing = 0
        self.minimum = math.inf
        self.maximum = -math.inf
        self.total = 0.0
        self.dates = NumericDates(name)
        self.levels: Counter[str] | None = Counter()
        """Of a text column, until there are too many."""
        self._strays = 0
        self._first_strays: dict[int, str] = {}
        self._has_nested = False
        self._has_lines = False

    def numbers(self, parsed: Parsed, batch: Batch) -> Floats:
        values = parsed.numbers(self.plan.mark, self.plan.unit)
        absent = np.isnan(values)
        present = values
        if absent.any():
            present = values[~absent]
            self.missing += int(np.count_nonzero(parsed.missing))
            self._add_strays(np.flatnonzero(absent & ~parsed.missing).tolist(), batch)
            self._has_nested |= bool(parsed.cells.nested)
        if len(present):
            self.minimum = min(self.minimum, float(present.min()))
            self.maximum = max(self.maximum, float(present.max()))
            self.dates.add(present, self.minimum, self.maximum)
            with np.errstate(over="ignore", invalid="ignore"):
                self.total += float(present.sum())
        return values

    def text(self, parsed: Parsed, batch: Batch) -> pa.Array:
        text = parsed.cells.text
        if self.plan.is_number:
            return text
        if parsed.cells.nested:
            self._add_strays(list(parsed.cells.nested), batch)
            self._has_nested = True
        self.missing += int(np.count_nonzero(pc.binary_length(text).to_numpy() == 0))
        if self.levels is not None:
            levels, counts = text.value_counts().flatten()
            some = slice(MOST_COUNTED + 2)
            self.levels.update(
                dict(zip(levels[some].to_pylist(), counts[some].to_pylist(), strict=True))
            )
            del self.levels[""]
            if len(self.levels) > MOST_COUNTED:
                self.levels = None
        return text

    def _add_strays(self, found: list[int], batch: Batch) -> None:
        self._strays += len(found)
        self._has_lines = batch.lines is not None
        for at in found[: STRAYS_SHOWN - len(self._first_strays)]:
            self._first_strays[batch.start + at + 1] = batch.describe(self.name, at)

    def typo_notices(self) -> list[Notice]:
        """A stray full stop would otherwise make a level of its own in silence."""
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
    def strays(self) -> Strays | None:
        if not self._strays:
            return None
        more = self._strays - len(self._first_strays)
        cells = ", ".join(self._first_strays.values()) + f" and {more} more" * bool(more)
        if self._has_nested:
            code = "nested_value"
            message = f"Column {quote(self.name)} holds lists or objects: {cells}. Flatten them."
        else:
            code = "not_a_number"
            message = (
                f"Column {quote(self.name)} is numeric, but holds {cells}. Write plain numbers "
                "there, with no unit and one decimal mark (`read.decimal`), or list such values in "
                "`read.missing_values`."
            )
            if self._has_lines:
                message += " Lines that are not data can be listed in `read.skip_rows`."
        rows = list(self._first_strays)
        problem = Notice(code=code, message=message, columns=[self.name], rows=rows)
        return Strays(count=self._strays, problem=problem, nested=self._has_nested)


Converted = tuple[Floats | None, pa.Array | None]
"""A column's numbers and its text, each if its plan keeps it."""


class Conversion:
    def __init__(self, plans: Mapping[str, Plan]) -> None:
        self.columns = {name: Converter(name, plan) for name, plan in plans.items()}
        self.first: tuple[Batch, Mapping[str, Parsed]] | None = None
        self.last: tuple[Batch, Mapping[str, Parsed]] | None = None

    def add(self, batch: Batch, parsed: Mapping[str, Parsed]) -> dict[str, Converted]:
        self.last = batch, parsed
        self.first = self.first or self.last
        converted = {}
        for name, column in self.columns.items():
            cells = parsed.get(name) or parse(batch.column(name))
            converted[name] = (
                column.numbers(cells, batch) if column.plan.is_number else None,
                column.text(cells, batch) if column.plan.spelled else None,
            )
        return converted

    def serves_for(self, plans: Mapping[str, Plan]) -> bool:
        return plans.keys() == self.columns.keys() and all(
            column.plan.serves_for(plans[name]) for name, column in self.columns.items()
        )
