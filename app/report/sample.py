"""The sample of training rows that a model keeps for its report."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Floats
from models_core.data.table import Table
from models_core.features.encoding import Encoded
from models_core.model import Model
from models_core.records.results import Diagnostics, UnusualRows


class Sample:
    def __init__(self, model: Model, diagnostics: Diagnostics) -> None:
        self.predictor = model.predictor
        self.scorer = model.scorer()
        self.target_name = model.spec.target
        unusual = diagnostics.unusual or UnusualRows(cells={}, target=[], scores=[])
        self.table = Table.from_columns(
            {
                name: [*cells, *unusual.cells.get(name, [])]
                for name, cells in diagnostics.sample.items()
            }
        )
        self.rows = self.scorer.encoder.encode(self.table)
        self.target = np.array(diagnostics.sample_target + unusual.target)
        if diagnostics.sample_scores:
            self.scores = np.array(diagnostics.sample_scores + unusual.scores)
        else:
            self.scores = self.scorer.scores_of(self.rows)
        self._unusual_rows = len(unusual.target)
        self._training_rows = model.metrics.train.rows

    @cached_property
    def predictions(self) -> Floats:
        """A regression's prediction for each row, in the target's own units."""
        return self.scorer.means(self.scores)

    @property
    def note(self) -> str:
        """A sentence to end a caption, where the plot shows only some of the rows."""
        drawn = len(self.target) - self._unusual_rows
        if drawn >= self._training_rows:
            return ""
        text = f" It shows {drawn:,} of the {self._training_rows:,} rows, drawn at random"
        if not self._unusual_rows:
            return f"{text}."
        which = "from rare classes" if self.predictor.classes else "with the largest errors"
        return f"{text}, and {self._unusual_rows:,} more {which}."

    def column(self, rows: Encoded, name: str) -> NDArray[Any]:
        """A view of one input in these rows: its numbers, or its level indices."""
        return self.scorer.encoder.values(rows, self.predictor.features.index(name))
