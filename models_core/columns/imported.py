"""The columns of a model that was fitted elsewhere, and imported as coefficients.

They keep that model's own rules for a blank and an unseen level. Their averages and ranges come
from the dataset of the import. Without one they are not `measured`, and those fields are 0.
"""

import math
from dataclasses import replace
from functools import cached_property
from operator import not_
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from models_core.arrays import Floats, Ints, Mask
from models_core.columns.axis import Axis
from models_core.columns.base import UNSEEN, Dense, InputWarning, Json, Values, Watched
from models_core.columns.category import CategoryInput
from models_core.columns.cells import Cell, as_label
from models_core.columns.exposure import ExposureInput
from models_core.columns.number import NumberInput, NumberStats, NumericInput
from models_core.columns.parsing import FLAGS, PADDING
from models_core.errors import DataError, listing, quote
from models_core.table import Label, Table, match_key
from models_core.writer import Scores, Value, Writer

UNSEEN_NAME = "(unseen)"
_REFUSED = "no_stand_in"


class ImportedColumn(BaseModel):
    imported: Literal[True] = True
    """Marks the column of a model that was fitted elsewhere."""
    measured: bool = False
    """Whether a dataset gave its averages and its range."""

    @property
    def has_average(self) -> bool:
        return self.measured

    def _measured_as(self, found: Json) -> Self:
        return self.model_validate(self.model_dump() | found | {"measured": True})


class _ImportedNumeric(ImportedColumn, NumericInput):
    mean: float = Field(0.0, exclude_if=not_)
    """The dataset's mean, with each blank as the model takes it."""
    minimum: float = Field(0.0, exclude_if=not_)
    """The dataset's least value, rounded down."""
    maximum: float = Field(0.0, exclude_if=not_)
    """The dataset's greatest value, rounded up."""

    def has_no_rule(self, table: Table) -> Mask:
        """The rows whose cell it refuses."""
        return np.isnan(NumericInput.values(self, table))

    def sums(self, table: Table) -> NumberStats:
        """What a block of the dataset tells of it. Those of several blocks add up."""
        return NumberStats.of(np.ascontiguousarray(self.values(table))[:, None], None)

    def with_sums(self, sums: NumberStats, rows: int) -> Self:
        """With the averages and the range of a dataset of so many rows."""
        if not sums.weight.any():
            detail = f"No row has a number in {quote(self.name)}. Check its cells."
            raise DataError("no_rows", detail)
        found = sums.fields()
        if not np.isfinite([*found.values(), *sums.total]).all():
            raise DataError("not_finite", f"The values of {quote(self.name)} are too large.")
        return self._measured_as(found)

    def with_average_as_rule(self) -> Self:
        """Once it is measured: the average stands in where it would refuse a cell."""
        return self

    def example(self) -> float:
        return super().example() if self.measured else 1.0

    def json_schema(self) -> Json:
        known = f"From {self.minimum:g} to {self.maximum:g} in the dataset of its import."
        return super().json_schema() | {"description": known if self.measured else "A number."}


class ImportedExposure(_ImportedNumeric, ExposureInput):
    """A factor on the prediction."""

    kind: Literal["exposure"] = "exposure"
    """The kind of column."""


class ImportedNumber(_ImportedNumeric, NumberInput):
    """A number with one slope, and perhaps a second coefficient for its being blank."""

    kind: Literal["number"] = "number"
    """The kind of column."""
    fill: float | None = None
    """What stands in for a blank. With null, a blank is refused."""
    marks_blank: bool = False
    """Whether it has a second encoded column, which is 1 for a blank."""
    blank_share: float = Field(0.0, ge=0, le=1, exclude_if=not_)
    """The share of the dataset's rows in which it is blank."""

    @property
    def is_plain(self) -> bool:
        return not self.marks_blank

    @property
    def stand_in(self) -> float:
        return self.mean if self.fill is None else self.fill

    def has_no_rule(self, table: Table) -> Mask:
        return super().has_no_rule(table) & (self.fill is None)

    def sums(self, table: Table) -> NumberStats:
        values = self.values(table)
        is_blank = np.isnan(values)
        filled = np.where(is_blank, math.nan if self.fill is None else self.fill, values)
        return replace(NumberStats.of(filled[:, None], None), missing=is_blank.sum(keepdims=True))

    def with_sums(self, sums: NumberStats, rows: int) -> Self:
        share = int(sums.missing[0]) / rows
        return super().with_sums(sums, rows)._measured_as({"blank_share": share})

    def with_average_as_rule(self) -> Self:
        return self._measured_as({"fill": self.mean})

    @property
    def plausible_range(self) -> tuple[float, float]:
        # An infinite number must still fall outside.
        largest = float(np.finfo(np.float64).max)
        return super().plausible_range if self.measured else (-largest, largest)

    def far_warning(self, cell: Cell) -> InputWarning:
        remedy = (
            f"In the dataset of the import, {quote(self.name)} ran from {self.minimum:g} to "
            f"{self.maximum:g}. Check the values and their units."
        )
        return InputWarning("out_of_range", "Values far outside the known range", remedy)

    def blank_warning(self) -> InputWarning | None:
        if self.fill is None:
            remedy = (
                "The imported model has no rule for a blank there. Send the values, or import it "
                "again with `blanks`."
            )
            return InputWarning(_REFUSED, "Missing numbers", remedy, refuses=True)
        remedy = "The model's value for a blank stands in for each. Send them if you have them."
        warning = InputWarning("missing_values", "Missing numbers", remedy)
        return None if self.marks_blank else warning

    def json_schema(self) -> Json:
        return super().json_schema() | ({"type": "number"} if self.fill is None else {})

    def column_names(self) -> list[str]:
        return [self.name, f"{self.name}="] if self.marks_blank else [self.name]

    def encode(self, values: Values) -> Dense:
        is_blank = np.isnan(values)
        matrix = np.empty((len(values), 2))
        matrix[:, 0], matrix[:, 1] = np.where(is_blank, self.stand_in, values), is_blank
        return Dense(matrix[:, : 1 + self.marks_blank])

    def average(self) -> Floats:
        return np.array([self.mean, self.blank_share][: 1 + self.marks_blank])

    def own_axes(self) -> list[Axis]:
        """A table is flat past its knots, so a line with a marked blank is scored as an offset."""
        return [] if self.marks_blank else self.effect_axes()

    def effect_axes(self) -> list[Axis]:
        low, high, blank = self.minimum, self.maximum, self.blank_share * self.marks_blank
        shares = [1 - blank]
        if low < high:
            # With these shares, the knots and a marked blank average to the mean.
            above = (self.mean - blank * self.stand_in - (1 - blank) * low) / (high - low)
            above = min(max(above, 0), 1 - blank)
            shares = [1 - blank - above, above]
        shares += [blank] * self.marks_blank
        return [Axis(knots=sorted({low, high}), has_blank=self.marks_blank, shares=shares)]

    def slot_tables(self, weights: Floats) -> list[Floats]:
        slots = np.array(self.effect_axes()[0].knots + [math.nan] * self.marks_blank)
        return [self.encode(slots).matrix @ weights]

    def export_value(self, writer: Writer[Scores]) -> Value:
        return writer.read_number(self, math.nan if self.fill is None else self.fill)

    def export_effect(self, writer: Writer[Scores], value: Value, weights: Floats) -> Scores:
        return writer.add(list(map(writer.scale, self.export_columns(writer, value), weights)))

    def export_columns(self, writer: Writer[Scores], value: Value) -> list[Value]:
        if not self.marks_blank:
            return [value]
        # Two readings differ only where the cell is blank.
        one, zero = writer.read_number(self, 1.0), writer.read_number(self, 0.0)
        return [value, writer.arithmetic("-", one, zero)]


class ImportedCategory(ImportedColumn, CategoryInput):
    """Where a level stands in for an unseen one, that has the value just past the last level's.

    It is then flagged and counted as unseen, and UNSEEN still finds the average.
    """

    blank: int | None = Field(None, ge=0)
    """The index of the level that a blank counts as, unless it is a level itself, or unseen."""
    unseen: int | Literal["average", "refuse"] = "refuse"
    """The index of the level that stands in for an unseen one, or what else becomes of that."""
    matches_case: bool = False
    """Whether a level in another letter case is an unseen one."""

    @model_validator(mode="after")
    def _check_that_stand_ins_are_levels(self) -> Self:
        indices = [at for at in (self.blank, self.unseen) if isinstance(at, int)]
        if self.is_packed or self.pooled or not all(0 <= at < len(self.levels) for at in indices):
            raise ValueError("an imported category's rules do not fit its levels")
        return self

    def find(self, cell: Label) -> int:
        at = super().find(cell)
        if at == UNSEEN:
            if self.blank is not None and as_label(cell, self.known_labels, self.rules) in (
                None,
                "",
            ):
                return self.blank
        elif not (self.matches_case and self._is_in_other_case(cell, self.levels[at])):
            return at
        return len(self.levels) if isinstance(self.unseen, int) else UNSEEN

    @staticmethod
    def _is_in_other_case(cell: Label, level: str) -> bool:
        """True and false are excepted, as each language and file spells them in its own way."""
        text, key = str(cell).strip(PADDING).strip(), match_key(level)
        return text != level and match_key(text) == key and key not in FLAGS

    def as_levels(self, values: Values) -> Values:
        """With the index of its stand-in, if that is a level, for each unseen one."""
        if isinstance(self.unseen, int):
            return np.where(values == len(self.levels), self.unseen, values)
        return values

    def has_no_rule(self, table: Table) -> Mask:
        """The rows whose cell it refuses."""
        is_unseen: Mask = self.values(table) == UNSEEN
        return is_unseen & (self.unseen == "refuse")

    def sums(self, table: Table) -> Ints:
        """The rows at each level."""
        levels = self.as_levels(self.values(table))
        return np.bincount(levels[levels >= 0], minlength=len(self.levels))

    def with_sums(self, sums: Ints, rows: int) -> Self:
        """With each level's share of a dataset."""
        if not sums.any():
            what = f"one of the levels {listing(self.levels)} in {quote(self.name)}"
            raise DataError("no_rows", f"No row has {what}. Check its cells.")
        return self._measured_as({"shares": (sums / sums.sum()).tolist()})

    def with_average_as_rule(self) -> Self:
        """Once it is measured: the average stands in for an unseen level."""
        return self._measured_as({"unseen": "average"})

    @property
    def plausible_range(self) -> tuple[float, float]:
        return 0, len(self.levels) - 1

    def far_warning(self, cell: Cell) -> InputWarning:
        label = as_label(cell, self.known_labels, self.rules)
        what = f"Unknown categories, such as {'a blank' if label is None else quote(label)},"
        if self.unseen == "refuse":
            remedy = (
                f"The imported model has no rule for them. Send one of {listing(self.levels)}, or "
                "import it again with `unseen` or `blanks`."
            )
            return InputWarning(_REFUSED, what, remedy, refuses=True)
        remedy = "The model's own rule for an unseen level applies. Check the spelling."
        if self.unseen == "average":
            remedy = "The average over the column's levels stands in for each. Check the spelling."
        return InputWarning("unseen_category", what, remedy)

    def encode(self, values: Values) -> Dense:
        return super().encode(self.as_levels(values))

    def own_axes(self) -> list[Axis]:
        groups = [*range(len(self.levels)), *([self.unseen] if type(self.unseen) is int else [])]
        return [Axis.model_construct(groups=groups, shares=self.shares)]

    def slot_labels(self, axis: Axis) -> list[Label | None]:
        return list(self.levels)

    def json_schema(self) -> Json:
        return super().json_schema() | {"description": "A category. The examples are its levels."}

    def example(self) -> str:
        shares = self.level_shares()
        return max(self.levels, key=lambda level: (shares[level], level[:1] not in "("))

    def cells_of(self, values: Values) -> list[str]:
        names = [*self.levels, UNSEEN_NAME]
        return [names[at] for at in values.astype(np.intp).tolist()]

    def watch(self, values: Values, table: Table) -> Watched:
        return super().watch(np.where(values == len(self.levels), UNSEEN, values), table)

    @cached_property
    def _unseen_row(self) -> Floats:
        """The indicators of an unseen level. An export gives no answer for NaN."""
        if isinstance(self.unseen, int):
            return np.array([float(at == self.unseen) for at in range(1, len(self.levels))])
        return self.average() if self.unseen == "average" else np.full(self.width, math.nan)

    def export_value(self, writer: Writer[Scores]) -> Value:
        # The writers know an unseen level only as UNSEEN.
        return writer.read_level(self.model_copy(update={"unseen": "refuse"}))

    def export_effect(self, writer: Writer[Scores], value: Value, weights: Floats) -> Scores:
        unseen = self._unseen_row @ weights + (math.nan if self.unseen == "refuse" else 0)
        return writer.look_up(value, np.vstack([np.zeros(weights.shape[1]), weights, unseen]))

    def export_columns(self, writer: Writer[Scores], value: Value) -> list[Value]:
        return writer.indicators(value, self._unseen_row.tolist())


ImportedInput = ImportedNumber | ImportedCategory | ImportedExposure
