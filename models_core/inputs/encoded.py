"""The layouts in which a kind of column can hand over its encoded columns."""

from dataclasses import dataclass

import numpy as np

from models_core.arrays import Codes, Floats

UNSEEN = -1
"""The index of a level that training never saw. As the last index, it finds a table's last row."""


@dataclass(frozen=True)
class Dense:
    matrix: Floats
    """Rows × encoded columns."""

    def to_dense(self) -> Floats:
        return self.matrix


@dataclass(frozen=True)
class OneHot:
    """Indicators, of which each row has at most one. The matrix is formed only on request."""

    levels: Codes
    """For each row: 0 for the baseline, n for the nth indicator, or UNSEEN."""
    average: Floats
    """The row of indicators that stands in for an unseen level."""

    def to_dense(self) -> Floats:
        indicators = np.arange(1, len(self.average) + 1)
        matrix: Floats = (self.levels[:, None] == indicators).astype(np.float64)
        matrix[self.levels == UNSEEN] = self.average
        return matrix


Encoding = Dense | OneHot
