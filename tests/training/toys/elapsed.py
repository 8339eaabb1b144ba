"""The least kind of column that holds dates: one slope on the days since 1970."""

from typing import Literal

import numpy as np

from models_core.columns.base import Dense
from models_core.columns.date import DateCells


class ElapsedInput(DateCells):
    kind: Literal["elapsed"] = "elapsed"

    @classmethod
    def from_stats(cls, name, stats, options):
        return cls(**stats.fields(name, options))

    def column_names(self):
        return [self.name]

    def encode(self, values):
        return Dense(np.where(np.isnan(values), self.mean, values)[:, None])

    def average(self):
        return np.array([self.mean])
