"""The figures of a classifier, added up block by block."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from models_core.arrays import Floats
from models_core.features.rows import Rows
from models_core.metrics.confusion import Counts, mistake_costs
from models_core.metrics.evaluator import LEAST_PROBABILITY, Evaluator, Measured, log_losses, ratio
from models_core.metrics.ranking import Ranking, confidence
from models_core.metrics.thresholds import threshold_table, weight_by_threshold
from models_core.records.results import CalibrationBin, ClassificationScores, RocCurve

CALIBRATION_BINS = 10


@dataclass(frozen=True)
class ClassificationTally:
    rows: int
    confusion: Floats
    """Actual classes × predicted classes."""
    log_loss: float
    ranking: Ranking
    calibration: Floats
    """As `_calibration` gives it. It is empty for a model without probabilities."""
    by_threshold: Floats
    """As `weight_by_threshold` gives it. It is empty where no such table is wanted."""

    @classmethod
    def of(cls, evaluator: Evaluator, rows: Rows) -> Self:
        scorer, classes = evaluator.scorer, len(evaluator.prior)
        scores, actual = evaluator.scores(rows), rows.target.astype(np.intp)
        chances = scorer.probabilities(scores) if scorer.predictor.has_probabilities else None
        predicted = scorer.class_indices(scores, None, chances)
        confusion = rows.totals_by(actual * classes + predicted, classes**2)
        by_threshold: Floats = np.zeros((0, 2))
        if evaluator.with_thresholds and chances is not None and classes == 2:
            by_threshold = weight_by_threshold(chances[:, 1], rows)
        ranked = confidence(scorer.predictor, scores, chances)
        return cls(
            len(actual),
            confusion.reshape(classes, classes),
            0.0 if chances is None else rows.total(log_losses(chances, rows.target)),
            Ranking.of(ranked, actual, rows.weight, evaluator.rows),
            np.zeros((0, 4)) if chances is None else _calibration(chances, rows),
            by_threshold,
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.rows + other.rows,
            self.confusion + other.confusion,
            self.log_loss + other.log_loss,
            self.ranking + other.ranking,
            self.calibration + other.calibration,
            self.by_threshold + other.by_threshold,
        )

    def measured(self, evaluator: Evaluator) -> Measured:
        predictor = evaluator.scorer.predictor
        areas, curves = [], []
        for label, curve in zip(predictor.score_labels, self.ranking.curves(), strict=True):
            if curve and label is not None:
                areas.append(curve.area())
                false, true = curve.rates()
                curves.append(
                    RocCurve(label=label, false_positive_rates=false, true_positive_rates=true)
                )
        loss = self.log_loss if predictor.has_probabilities else None
        scores = self._scores(evaluator, self.confusion, loss, ratio(sum(areas), len(areas)))
        baseline = self._baseline(evaluator, 0.5 if areas else None)
        bins = [
            CalibrationBin(predicted=claimed / weight, observed=seen / weight, rows=int(rows))
            for rows, weight, claimed, seen in self.calibration.tolist()
            if rows
        ]
        thresholds = None
        if len(self.by_threshold):
            thresholds = threshold_table(self.by_threshold, evaluator.prior[1])
        return Measured(scores.model_copy(update={"baseline": baseline}), curves, bins, thresholds)

    def _baseline(self, evaluator: Evaluator, auc: float | None) -> ClassificationScores:
        """The scores of always answering the commonest class or, with costs, the cheapest."""
        prior, costs = evaluator.prior, evaluator.options.costs
        answer = (prior @ mistake_costs(costs)).argmin() if costs else prior.argmax()
        totals, guesses = self.confusion.sum(axis=1), np.zeros_like(self.confusion)
        guesses[:, answer] = totals
        loss = -float(totals @ np.log(np.maximum(prior, LEAST_PROBABILITY)))
        return self._scores(evaluator, guesses, loss, auc)

    def _scores(
        self, evaluator: Evaluator, confusion: Floats, loss: float | None, auc: float | None
    ) -> ClassificationScores:
        counts, weight, costs = Counts.of(confusion), confusion.sum(), evaluator.options.costs
        cost = ratio((confusion * mistake_costs(costs)).sum(), weight) if costs else None
        return ClassificationScores(
            rows=self.rows,
            accuracy=ratio(confusion.trace(), confusion.sum(axis=1).sum()),
            precision=counts.precision,
            recall=counts.recall,
            f1=counts.f1,
            log_loss=None if loss is None else ratio(loss, weight),
            auc=auc,
            expected_cost=cost,
            confusion_matrix=confusion.tolist(),
        )


def _calibration(probabilities: Floats, rows: Rows) -> Floats:
    """Bins of the claimed probability × (rows, weight, total claimed, weight that came true)."""
    is_binary = probabilities.shape[1] == 2
    claim = 1 if is_binary else probabilities.argmax(axis=1)
    claimed = (
        probabilities[:, 1] if is_binary else probabilities[np.arange(len(rows.target)), claim]
    )
    bins = np.minimum(claimed * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(np.intp)
    # A bin has two cells: its claims that failed, and those that came true.
    cells, count = 2 * bins + (rows.target == claim), 2 * CALIBRATION_BINS
    counts = np.bincount(cells, minlength=count).reshape(-1, 2)
    weights = counts if rows.weight is None else rows.totals_by(cells, count).reshape(-1, 2)
    claimed = claimed if rows.weight is None else claimed * rows.weight
    totals = np.bincount(bins, claimed, CALIBRATION_BINS)
    return np.column_stack([counts.sum(axis=1), weights.sum(axis=1), totals, weights[:, 1]])
