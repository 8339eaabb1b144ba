"""The kind `exposure`: a factor on the mean of a log-link model, such as years insured.

It has no coefficient and no encoded column. Its effect on the score is its own logarithm.
"""

import math
from typing import ClassVar, Literal

import numpy as np

from models_core.arrays import Floats
from models_core.columns.base import Dense, Json, Values
from models_core.columns.cells import Cell
from models_core.columns.number import NumericInput
from models_core.columns.parsing import UnreadableCell
from models_core.errors import DataError, quote
from models_core.table import Table
from models_core.writer import Scores, Value, Writer

LOG_OF_ZERO = -10_000.0
"""Stands for −∞, so that scores and explanations stay finite while the prediction is exactly 0."""
NO_EXPOSURE = -1.0
"""What an export takes a blank for. Like any negative exposure, it gives no prediction."""


class ExposureInput(NumericInput):
    """A factor on the prediction."""

    kind: Literal["exposure"] = "exposure"
    """The kind of column."""
    is_feature: ClassVar[bool] = False

    def read(self, cell: Cell) -> float:
        exposure: float = super().read(cell)
        if not exposure >= 0:
            raise UnreadableCell("invalid_exposure", "but an exposure must be 0 or more.")
        return exposure

    def values(self, table: Table) -> Floats:
        exposure = super().values(table)
        if len(wrong := np.flatnonzero(~(exposure >= 0))):
            raise invalid_exposure(self.name, table.start + int(wrong[0]), exposure[wrong[0]])
        return exposure

    @property
    def plausible_range(self) -> tuple[float, float]:
        """The prediction is in proportion to the exposure, so no size of it is far out."""
        return -math.inf, math.inf

    def column_names(self) -> list[str]:
        return []

    def encode(self, values: Values) -> Dense:
        return Dense(np.empty((len(values), 0)))

    def average(self) -> Floats:
        return np.empty(0)

    def json_schema(self) -> Json:
        return {
            "type": "number",
            "minimum": 0,
            "description": "The exposure, which multiplies the prediction. "
            f"From {self.minimum:g} to {self.maximum:g} in training.",
            "examples": [self.example()],
        }

    def export_value(self, writer: Writer[Scores]) -> Value:
        return writer.read_number(self, NO_EXPOSURE)

    def export_effect(self, writer: Writer[Scores], value: Value, weights: Floats) -> Scores:
        return writer.scale(writer.log(value, LOG_OF_ZERO), np.ones(1))


def invalid_exposure(name: str, position: int, value: float) -> DataError:
    """`position` counts the rows from 0."""
    return DataError(
        "invalid_exposure",
        f"The exposure {quote(name)} is {'missing' if math.isnan(value) else f'{value:g}'} in row "
        f"{position + 1}. Give every row an exposure of 0 or more.",
    )
