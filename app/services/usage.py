"""What one request scored, on its way to the monitor.

Every row is counted. Putting a row in its bins costs more, so in busy traffic only a random sample
goes on, and each of its rows stands for several.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from models_core.arrays import Floats
from models_core.data.table import Table
from models_core.inputs.text import text_inputs
from models_core.scoring.scorer import Scorer

MOST_IN_FULL = 10_000
CELLS_IN_FULL = 200_000
PRODUCTS_IN_FULL = 10_000_000
TEXTS_IN_FULL = 300
LONE_ROWS_IN_FULL = 2_000
"""A row that comes alone costs several times as much to hold and to bin."""


def rows_in_full(scorer: Scorer) -> int:
    """How many of a minute's rows are all binned: about a tenth of a second's work."""
    inputs = scorer.predictor.inputs
    most = min(
        MOST_IN_FULL,
        CELLS_IN_FULL // max(len(inputs), 1),
        PRODUCTS_IN_FULL // max(scorer.products_a_row, 1),
    )
    return min(most, TEXTS_IN_FULL) if text_inputs(inputs) else max(most, TEXTS_IN_FULL)


@dataclass(slots=True)
class Usage:
    """It is made where the rows are, which may be a helper process."""

    rows: int
    sample: Table | list[Any] | None = None
    """The rows as they were typed, or as JSON where all are clean. At first it has every row."""
    warnings: Sequence[str] = ()
    """The codes of the reply's warnings."""
    weight: int = 0
    """How many rows each one of the sample stands for; 0 until `thin` has chosen them."""
    sums: Floats | None = None
    """What a helper made of the sample, in its place."""

    def thin(self, earlier_rows: int, in_full: int) -> None:
        """Keeps all of the minute's first `in_full` rows, half of as many more, then a third."""
        if self.rows == 1 and in_full > LONE_ROWS_IN_FULL:
            in_full = LONE_ROWS_IN_FULL
        self.weight = 1 + (earlier_rows + self.rows - 1) // in_full
        if self.weight == 1 or self.sample is None:
            return
        # Rounding at random gives every row the same chance, even a request's only one.
        size = int(self.rows / self.weight + random.random())
        if not size:
            self.sample = None
        elif size == self.rows:
            return
        elif isinstance(self.sample, list):
            self.sample = random.sample(self.sample, size)
        else:
            self.sample = self.sample.take(_generator.choice(self.rows, size, replace=False))


_generator = np.random.default_rng()
