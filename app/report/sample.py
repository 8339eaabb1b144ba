"""The sample of training rows that a model keeps for its report."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Floats
from models_core.data.table import Table
from models_core.features.encoding import Encoded
from models_core.model import Model
from models_core.records.results import Diagnostics


class Sample:
    def __init__(self, model: Model, diagnostics: Diagnostics) -> None:
        self.predictor = model.predictor
        self.scorer = model.scorer()
        self.target_name = model.spec.target
        self.table = Table.from_columns(diagnostics.sample)
        self.rows = self.scorer.encoder.encode(self.table)
        self.target = np.array(diagnostics.sample_target)
        stored = diagnostics.sample_scores
        self.scores = np.array(stored) if stored else self.scorer.scores_of(self.rows)
        self._training_rows = model.metrics.train.rows

    @cached_property
    def predictions(self) -> Floats:
        """A regression's prediction for each row, in the target's own units."""
        return self.scorer.means(self.scores)

    @property
    def note(self) -> str:
        """A sentence to end a caption, where the plot shows only some of the rows."""
        if len(self.target) >= self._training_rows:
            return ""
        return (
            f" It shows {len(self.target):,} of the {self._training_rows:,} rows, drawn at random, "
            "so it can miss rare ones."
        )

    def column(self, rows: Encoded, name: str) -> NDArray[Any]:
        """A view of one input in these rows: its numbers, or its level indices."""
        return self.scorer.encoder.values(rows, self.predictor.features.index(name))
