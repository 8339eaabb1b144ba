"""Answers that were given earlier, measured as they stand and not scored again."""

from dataclasses import dataclass

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.features.rows import Rows
from models_core.metrics.evaluator import Evaluator
from models_core.records import MetricSet, Uncertainty
from models_core.table import Table

_NEED_PROBABILITIES = ("log_loss", "auc", "average_precision", "brier")


def answer_table(numbers: Floats) -> Table:
    """`numbers` is rows × (the prediction or its class's index, each probability, any others)."""
    return Table(tuple(map(str, range(numbers.shape[1]))), numbers, {})


@dataclass(frozen=True)
class GivenAnswers(Evaluator):
    """Takes each row's answer from its `answer_table`. The model gives only the baseline."""

    def classify(self, rows: Rows) -> tuple[Floats, Floats | None, Ints]:
        numbers, predictor = rows.table.numbers, self.scorer.predictor
        chances = numbers[:, 1 : 1 + len(predictor.classes or [])]
        scores = chances
        if chances.shape[1] == 2:
            with np.errstate(divide="ignore"):
                scores = np.log(chances[:, 1:]) - np.log(chances[:, :1])
        predicted = numbers[:, 0].astype(np.intp)
        return scores, chances if predictor.has_probabilities else None, predicted

    def means(self, rows: Rows) -> Floats:
        return rows.table.numbers[:, 0]


def without_probabilities(
    scores: MetricSet, uncertainty: Uncertainty
) -> tuple[MetricSet, Uncertainty]:
    """Drops the figures that mean nothing where some answers were bare classes."""
    kept = {name: own for name, own in uncertainty.items() if name not in _NEED_PROBABILITIES}
    return scores.model_copy(update=dict.fromkeys(_NEED_PROBABILITIES)), kept
