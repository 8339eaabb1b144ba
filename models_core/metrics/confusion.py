"""Precision, recall, F1 and cost, which all follow from a confusion matrix."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from models_core.arrays import Floats, Mask
from models_core.records.options import Costs


@dataclass(frozen=True)
class Counts:
    """The margins of a confusion matrix. Each array has an entry for each class."""

    hits: Floats
    actual: Floats
    predicted: Floats

    @classmethod
    def of(cls, confusion: Floats) -> Self:
        """`confusion` is actual classes × predicted classes."""
        return cls(confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0))

    @property
    def is_averaged(self) -> Mask:
        """The classes that the figures speak of: the later of two, or else all that occur."""
        if len(self.hits) == 2:
            return np.array([False, True])
        return self.actual + self.predicted > 0

    @property
    def precision(self) -> float | None:
        return self._average(self.hits, self.predicted)

    @property
    def recall(self) -> float | None:
        return self._average(self.hits, self.actual)

    @property
    def f1(self) -> float | None:
        return self._average(2 * self.hits, self.actual + self.predicted)

    def _average(self, parts: Floats, wholes: Floats) -> float | None:
        """A class whose own ratio is undefined counts as 0, unless that is true of them all."""
        chosen = self.is_averaged
        return float(quotients(parts, wholes)[chosen].mean()) if wholes[chosen].any() else None


def quotients(parts: Floats, wholes: Floats) -> Floats:
    """`parts` over `wholes`, with 0 where the whole is 0."""
    zeros = np.zeros(np.broadcast_shapes(parts.shape, wholes.shape))
    divided: Floats = np.divide(parts, wholes, out=zeros, where=wholes > 0)
    return divided


def mistake_costs(costs: Costs) -> Floats:
    """The cost of each cell of a confusion matrix of two classes."""
    return np.array([[0.0, costs.false_positive], [costs.false_negative, 0.0]])
