"""The sample of training rows that a model keeps for its report, and what it shows of the model."""

import math
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Floats
from models_core.data.table import Table
from models_core.features.encoding import Encoded, TermValues
from models_core.model import Model
from models_core.records.results import Diagnostics
from models_core.scoring.explain import Explainer

WORK = 300_000_000
"""Multiplications that one plot may cost. A large model gets a coarser plot, not a slow one."""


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

    @property
    def affordable_rows(self) -> int:
        predictor = self.predictor
        width = len(predictor.intercepts) + (
            len(self.scorer.weights.joint) if predictor.kernel else 0
        )
        return WORK // (max(len(predictor.terms), 1) * (width + 10))

    def column(self, rows: Encoded, name: str) -> NDArray[Any]:
        """A view of one input in these rows: its numbers, or its level indices."""
        return self.scorer.encoder.values(rows, self.predictor.features.index(name))

    @cached_property
    def influence(self) -> Floats:
        """For each input, how far it moves the scores over the sample: a standard deviation."""
        if self.predictor.kernel:
            return np.array([self._shuffled(name) for name in self.predictor.features])
        rows = self.rows.take(slice(max(self.affordable_rows // 50, 30)))
        contributions = Explainer(self.scorer).explain(rows).contributions
        spread: Floats = np.sqrt(_between_classes(contributions).var(axis=0).mean(axis=0))
        return spread

    def _shuffled(self, name: str) -> float:
        """A kernel's score cannot be split by input, so see what shuffling one does to it."""
        some = slice(max(self.affordable_rows // len(self.predictor.inputs), 4))
        rows = deepcopy(self.rows.take(some))
        np.random.default_rng(0).shuffle(self.column(rows, name))
        change = _between_classes(self.scorer.scores_of(rows) - self.scores[some])
        return math.sqrt(np.mean(change**2) / 2)

    def term_steps(self) -> Floats:
        """A natural step for each term: 1 for an indicator, or else a standard deviation."""
        encoder, inputs = self.scorer.encoder, self.predictor.inputs
        steps = TermValues(encoder, self.predictor.terms)(self.rows).std(axis=0)
        is_level = np.array([inputs[at].is_one_hot for at in encoder.owners])
        return np.where([is_level[term].all() for term in self.predictor.terms], 1.0, steps)


def _between_classes(scores: Floats) -> Floats:
    """With a score for each class, a change that all share changes no answer."""
    return scores - scores.mean(axis=1, keepdims=True) if scores.shape[1] > 1 else scores
