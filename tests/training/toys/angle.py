"""A toy kind of column, whole in one file: a direction in degrees, as its sine and cosine."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from models_core.columns.base import Dense, Input


def on_circle(degrees):
    return np.column_stack([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])


@dataclass
class Totals:
    sums: np.ndarray
    rows: int

    def __add__(self, other):
        return Totals(self.sums + other.sums, self.rows + other.rows)


class AngleInput(Input):
    kind: Literal["angle"] = "angle"
    center: list[float]
    holds_numbers: ClassVar[bool] = True

    @classmethod
    def accumulate(cls, column):
        return Totals(on_circle(column.cells).sum(axis=0), len(column.cells))

    @classmethod
    def from_stats(cls, name, stats, options):
        return cls(name=name, center=(stats.sums / stats.rows).tolist())

    def values(self, table):
        return table.matrix([self.name])[:, 0]

    def column_names(self):
        return [f"sin({self.name})", f"cos({self.name})"]

    def encode(self, values):
        return Dense(on_circle(values))

    def average(self):
        return np.array(self.center)

    def typical_value(self):
        return 0.0

    def example(self):
        return 90

    def json_schema(self):
        return {"type": "number"}
