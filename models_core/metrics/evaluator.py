"""How good a model is on some rows, beside a baseline that ignores the features.

Row weights count in every figure. Class weights steer only the fit.
"""

import math
from dataclasses import dataclass, field
from operator import add
from typing import Self

import numpy as np

from models_core.arrays import Floats
from models_core.data.blocks import Blocks
from models_core.features.rows import Rows
from models_core.metrics.ranking import Ranking
from models_core.records.results import (
    CalibrationBin,
    ClassificationScores,
    RegressionScores,
    RocCurve,
    Scores,
    ThresholdRow,
)
from models_core.scoring.scorer import Scorer

THRESHOLDS = np.arange(1, 20) / 20
CALIBRATION_BINS = 10
LEAST_PROBABILITY = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Measured:
    scores: Scores
    roc: list[RocCurve] = field(default_factory=list)
    calibration: list[CalibrationBin] = field(default_factory=list)
    thresholds: list[ThresholdRow] | None = None


@dataclass(frozen=True)
class Evaluator:
    """A model as block functions see it."""

    scorer: Scorer
    prior: Floats
    complete: bool = False
    """No number is missing."""
    rows: int = 0
    """How many rows there are in all, where that is known."""
    with_thresholds: bool = False

    def scores(self, rows: Rows) -> Floats:
        encoded = self.scorer.encoder.encode(rows.table, self.complete)
        return self.scorer.scores_of(encoded, rows.table.start)

    def tally(self, rows: Rows) -> "Errors | Outcomes":
        is_regression = self.scorer.predictor.task == "regression"
        return Errors.of(self, rows) if is_regression else Outcomes.of(self, rows)

    def measure(self, blocks: Blocks[Rows]) -> Measured:
        tally: Errors | Outcomes = blocks.aggregate(self.tally, add)
        return tally.measured(self)


@dataclass(frozen=True)
class Errors:
    rows: int
    weight: float
    mean: float
    spread: float
    """The target's sum of squares about `mean`."""
    sums: Floats
    """Squared and absolute errors, of the model and then of the baseline."""

    @classmethod
    def of(cls, evaluator: Evaluator, rows: Rows) -> Self:
        target, weight = rows.target, rows.total_weight
        if not len(target):
            return cls(0, 0.0, 0.0, 0.0, np.zeros(4))
        errors = (
            target - evaluator.scorer.means(evaluator.scores(rows)),
            target - evaluator.prior[0],
        )
        with np.errstate(over="ignore", invalid="ignore"):
            # Held within the range, the mean of a constant is that constant exactly.
            mean = float(np.clip(rows.total(target) / weight, target.min(), target.max()))
            sums = [rows.total(size) for error in errors for size in (error**2, np.abs(error))]
            return cls(len(target), weight, mean, rows.total((target - mean) ** 2), np.array(sums))

    def __add__(self, other: Self) -> Self:
        if not self.rows or not other.rows:
            return self if self.rows else other
        weight, step = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        spread = self.spread + other.spread + step * step * self.weight * share
        rows, sums = self.rows + other.rows, self.sums + other.sums
        return type(self)(rows, weight, self.mean + step * share, spread, sums)

    def measured(self, evaluator: Evaluator) -> Measured:
        def scores(
            squared: float, absolute: float, of: RegressionScores | None
        ) -> RegressionScores:
            unexplained = ratio(squared, self.spread)
            mean_squared = ratio(squared, self.weight)
            return RegressionScores(
                rows=self.rows,
                rmse=None if mean_squared is None else math.sqrt(mean_squared),
                mae=ratio(absolute, self.weight),
                r2=None if unexplained is None else 1 - unexplained,
                baseline=of,
            )

        squared, absolute, baseline_squared, baseline_absolute = self.sums.tolist()
        baseline = scores(baseline_squared, baseline_absolute, None)
        return Measured(scores(squared, absolute, baseline))


@dataclass(frozen=True)
class Outcomes:
    rows: int
    confusion: Floats
    log_loss: float
    ranking: Ranking
    calibration: Floats
    by_threshold: Floats
    """The weight of each of two classes, by how many of THRESHOLDS the probability reaches."""

    @classmethod
    def of(cls, evaluator: Evaluator, rows: Rows) -> Self:
        scorer, classes = evaluator.scorer, len(evaluator.prior)
        scores, actual = evaluator.scores(rows), rows.target.astype(np.intp)
        chances = scorer.probabilities(scores) if scorer.predictor.has_probabilities else None
        predicted = scorer.class_indices(scores, None, chances)
        confusion = rows.totals_by(actual * classes + predicted, classes**2)
        by_threshold: Floats = np.zeros(0)
        if evaluator.with_thresholds and chances is not None and classes == 2:
            reached = np.searchsorted(THRESHOLDS, chances[:, 1], side="right")
            by_threshold = rows.totals_by(2 * reached + actual, 2 * len(THRESHOLDS) + 2)
        return cls(
            len(actual),
            confusion.reshape(classes, classes),
            0.0 if chances is None else rows.total(log_losses(chances, rows.target)),
            Ranking.of(_confidence(scorer, scores, chances), actual, rows.weight, evaluator.rows),
            np.zeros((0, 4)) if chances is None else _calibration(chances, rows),
            by_threshold.reshape(-1, 2),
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
        predictor, totals = evaluator.scorer.predictor, self.confusion.sum(axis=1)
        areas, curves = [], []
        for label, curve in zip(predictor.score_labels, self.ranking.curves(), strict=True):
            if curve and label is not None:
                areas.append(curve.area())
                false, true = curve.rates()
                curves.append(
                    RocCurve(label=label, false_positive_rates=false, true_positive_rates=true)
                )
        guesses = np.zeros_like(self.confusion)
        guesses[:, evaluator.prior.argmax()] = totals
        baseline_loss = -float(totals @ np.log(np.maximum(evaluator.prior, LEAST_PROBABILITY)))
        baseline = self._scores(guesses, baseline_loss, 0.5 if areas else None, None)
        loss = self.log_loss if predictor.has_probabilities else None
        scores = self._scores(self.confusion, loss, ratio(sum(areas), len(areas)), baseline)
        bins = [
            CalibrationBin(predicted=claimed / weight, observed=seen / weight, rows=int(rows))
            for rows, weight, claimed, seen in self.calibration.tolist()
            if rows
        ]
        return Measured(
            scores, curves, bins, self._thresholds() if len(self.by_threshold) else None
        )

    def _scores(
        self,
        confusion: Floats,
        loss: float | None,
        auc: float | None,
        baseline: ClassificationScores | None,
    ) -> ClassificationScores:
        hits, actual, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
        by_class = [_quality(*counts) for counts in zip(hits, predicted, actual, strict=True)]
        if len(by_class) == 2:
            precision, recall, f1 = by_class[1]
        else:
            occurring = [figures for figures in by_class if figures[2] is not None]
            precision, recall, f1 = (
                ratio(sum(figures[at] or 0.0 for figures in occurring), len(occurring))
                for at in range(3)
            )
        return ClassificationScores(
            rows=self.rows,
            accuracy=ratio(hits.sum(), actual.sum()),
            precision=precision,
            recall=recall,
            f1=f1,
            log_loss=None if loss is None else ratio(loss, actual.sum()),
            auc=auc,
            confusion_matrix=confusion.tolist(),
            baseline=baseline,
        )

    def _thresholds(self) -> list[ThresholdRow]:
        reaching = np.cumsum(self.by_threshold[::-1], axis=0)[::-1]
        table = []
        for threshold, (others, hits) in zip(THRESHOLDS.tolist(), reaching[1:], strict=True):
            precision, recall, f1 = _quality(hits, hits + others, reaching[0, 1])
            table.append(
                ThresholdRow(threshold=threshold, precision=precision, recall=recall, f1=f1)
            )
        return table


def log_losses(probabilities: Floats, target: Floats) -> Floats:
    own = probabilities[np.arange(len(target)), target.astype(np.intp)]
    losses: Floats = -np.log(np.maximum(own, LEAST_PROBABILITY))
    return losses


def ratio(part: float, whole: float) -> float | None:
    if not whole or not math.isfinite(whole):
        return None
    value = float(part) / float(whole)
    return value if math.isfinite(value) else None


def _quality(hits: float, predicted: float, actual: float) -> tuple[float | None, ...]:
    """Precision, recall and F1."""
    return ratio(hits, predicted), ratio(hits, actual), ratio(2 * hits, predicted + actual)


def _confidence(scorer: Scorer, scores: Floats, probabilities: Floats | None) -> Floats:
    """What ranks the rows for each class, on about the scale of log odds."""
    predictor = scorer.predictor
    if probabilities is None:
        return scores / predictor.margin_scale
    if scores.shape[1] > 1:
        with np.errstate(divide="ignore"):
            odds: Floats = np.log(probabilities / (1 - probabilities))
        return odds
    return scores * predictor.calibration.slopes if predictor.calibration else scores


def _calibration(probabilities: Floats, rows: Rows) -> Floats:
    """By bin of the claimed probability: rows, weight, total claimed, and weight that came true."""
    is_binary = probabilities.shape[1] == 2
    claim = 1 if is_binary else probabilities.argmax(axis=1)
    claimed = (
        probabilities[:, 1] if is_binary else probabilities[np.arange(len(rows.target)), claim]
    )
    bins = np.minimum(claimed * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(np.intp)
    weight = 1.0 if rows.weight is None else rows.weight
    amounts = (None, rows.weight, weight * claimed, weight * (rows.target == claim))
    return np.column_stack([np.bincount(bins, amount, CALIBRATION_BINS) for amount in amounts])
