"""The figures of a classifier, added up block by block, and their confidence intervals."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.features.rows import Rows
from models_core.losses import LEAST_PROBABILITY, log_losses
from models_core.metrics.evaluator import Evaluator, Measured, ratio
from models_core.metrics.ranking import Placements, Ranking, confidence
from models_core.metrics.uncertainty import (
    Influence,
    Interval,
    Variation,
    log_loss_interval,
    loss_influence,
    row_weights,
    share_interval,
)
from models_core.options import Costs
from models_core.records import CalibrationBin, ClassificationScores, RocCurve, ThresholdRow

USUAL = [step / 20 for step in range(1, 20)]
LOW = [float(f"{digit}e-{power}") for power in range(6, 2, -1) for digit in (1, 2, 3, 5, 7)]
THRESHOLDS = [*LOW, 0.01, 0.015, 0.02, 0.03, 0.04, *USUAL]
RARE_SHARE = 0.2
HIGH_RECALL = 0.99


CALIBRATION_BINS = 10


AUC_VARIANCE = 1 / 3
"""Hanley and McNeil's variance of an AUC, as a multiple of the binomial one, is at most this."""
LEAST_BRIER_VARIANCE = 1 / 3


@dataclass(frozen=True)
class ClassCounts:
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


def weight_by_threshold(probabilities: Floats, rows: Rows) -> Floats:
    """(How many of THRESHOLDS the later class's probability reaches) × the two actual classes."""
    reached = np.searchsorted(THRESHOLDS, probabilities, side="right")
    cells = 2 * reached + rows.target.astype(np.intp)
    return rows.totals_by(cells, 2 * len(THRESHOLDS) + 2).reshape(-1, 2)


def threshold_table(by_threshold: Floats, later_share: float) -> list[ThresholdRow]:
    """The usual thresholds, and for a rare class lower ones, until nearly all of it is found."""
    reaching = np.cumsum(by_threshold[::-1], axis=0)[::-1]
    totals, table = reaching[0], []
    for threshold, flagged in zip(THRESHOLDS[::-1], reaching[:0:-1], strict=True):
        counts = ClassCounts.of(np.column_stack([totals - flagged, flagged]))
        recall = counts.recall
        table.append(
            ThresholdRow(
                threshold=threshold, precision=counts.precision, recall=recall, f1=counts.f1
            )
        )
        wants_more = later_share < RARE_SHARE and recall is not None and recall < HIGH_RECALL
        if threshold <= USUAL[0] and not wants_more:
            break
    return table[::-1]


@dataclass(frozen=True)
class ClassificationTally:
    rows: int
    confusion: Floats
    """Actual classes × predicted classes."""
    log_loss: float
    squared_errors: float
    """Of the later of two classes' probability. Over the weight, it is Brier's score."""
    ranking: Ranking
    calibration: Floats
    """As `_calibration` gives it. It is empty for a model without probabilities."""
    by_threshold: Floats
    """As `weight_by_threshold` gives it. It is empty where no such table is wanted."""

    @classmethod
    def of(cls, evaluator: Evaluator, rows: Rows) -> Self:
        scorer, classes = evaluator.scorer, len(evaluator.prior)
        scores, chances, predicted = evaluator.classify(rows)
        actual = rows.target.astype(np.intp)
        confusion = rows.totals_by(actual * classes + predicted, classes**2)
        by_threshold: Floats = np.zeros((0, 2))
        squared_errors = 0.0
        if chances is not None and classes == 2:
            squared_errors = rows.total((chances[:, 1] - rows.target) ** 2)
            if evaluator.with_thresholds:
                by_threshold = weight_by_threshold(chances[:, 1], rows)
        ranked = confidence(scorer.predictor, scores, chances)
        return cls(
            len(actual),
            confusion.reshape(classes, classes),
            0.0 if chances is None else rows.total(log_losses(chances, rows.target)),
            squared_errors,
            Ranking.of(ranked, actual, rows.weight, evaluator.rows),
            np.zeros((0, 4)) if chances is None else _calibration(chances, rows),
            by_threshold,
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.rows + other.rows,
            self.confusion + other.confusion,
            self.log_loss + other.log_loss,
            self.squared_errors + other.squared_errors,
            self.ranking + other.ranking,
            self.calibration + other.calibration,
            self.by_threshold + other.by_threshold,
        )

    def measured(self, evaluator: Evaluator) -> Measured:
        predictor = evaluator.scorer.predictor
        areas, curves, is_binary = [], [], len(self.confusion) == 2
        figures: dict[str, float | None] = {"log_loss": None}
        for label, curve in zip(predictor.score_labels, self.ranking.curves(), strict=True):
            if curve and label is not None:
                areas.append(curve.area())
                if is_binary:
                    figures["average_precision"] = curve.average_precision()
                false, true = curve.rates()
                curves.append(
                    RocCurve(label=label, false_positive_rates=false, true_positive_rates=true)
                )
        figures["auc"] = ratio(sum(areas), len(areas))
        if predictor.has_probabilities:
            weight = self.confusion.sum()
            figures["log_loss"] = ratio(self.log_loss, weight)
            figures["brier"] = ratio(self.squared_errors, weight) if is_binary else None
        scores = self._scores(evaluator, self.confusion, figures)
        baseline = None
        if evaluator.has_baseline:
            baseline = self._baseline(evaluator, is_ranked=bool(areas))
        bins = [
            CalibrationBin(predicted=claimed / weight, observed=seen / weight, rows=int(rows))
            for rows, weight, claimed, seen in self.calibration.tolist()
            if rows
        ]
        thresholds = None
        if len(self.by_threshold):
            thresholds = threshold_table(self.by_threshold, evaluator.prior[1])
        return Measured(scores.model_copy(update={"baseline": baseline}), curves, bins, thresholds)

    def _baseline(self, evaluator: Evaluator, *, is_ranked: bool) -> ClassificationScores:
        """The scores of always answering the commonest class or, with costs, the cheapest."""
        prior, costs = evaluator.prior, evaluator.options.costs
        answer = (prior @ mistake_costs(costs)).argmin() if costs else prior.argmax()
        totals, guesses = self.confusion.sum(axis=1), np.zeros_like(self.confusion)
        guesses[:, answer] = totals
        loss = -float(totals @ np.log(np.maximum(prior, LEAST_PROBABILITY)))
        figures = {"log_loss": ratio(loss, totals.sum()), "auc": 0.5 if is_ranked else None}
        if len(totals) == 2:
            figures["brier"] = ratio(totals @ (1 - prior) ** 2, totals.sum())
            figures["average_precision"] = ratio(totals[1], totals.sum()) if is_ranked else None
        return self._scores(evaluator, guesses, figures)

    def _scores(
        self, evaluator: Evaluator, confusion: Floats, figures: dict[str, float | None]
    ) -> ClassificationScores:
        """`figures` are those that the confusion matrix does not give."""
        counts, weight, costs = ClassCounts.of(confusion), confusion.sum(), evaluator.options.costs
        cost = ratio((confusion * mistake_costs(costs)).sum(), weight) if costs else None
        return ClassificationScores(
            rows=self.rows,
            accuracy=ratio(confusion.trace(), confusion.sum(axis=1).sum()),
            precision=counts.precision,
            recall=counts.recall,
            f1=counts.f1,
            log_loss=figures["log_loss"],
            auc=figures["auc"],
            average_precision=figures.get("average_precision"),
            brier=figures.get("brier"),
            expected_cost=cost,
            confusion_matrix=confusion.tolist(),
        )


@dataclass(frozen=True)
class CellFigure:
    """A figure from 0 to 1 that follows from the confusion matrix, whose shape the arrays have."""

    value: float
    shifts: Floats
    """How far a unit of weight in the cell moves the figure."""
    shares: Floats
    """The share that this unit has of the weight on which the figure rests."""


@dataclass(frozen=True)
class ClassSampling:
    """How a classifier's figures would vary between samples of rows."""

    evaluator: Evaluator
    confusion: Floats
    figures: ClassificationScores
    placements: Placements

    def influences(self, rows: Rows) -> dict[str, Influence]:
        scores, chances, predicted = self.evaluator.classify(rows)
        actual, weights = rows.target.astype(np.intp), row_weights(rows)
        cells = actual * len(self.confusion) + predicted
        found = {
            name: Influence(
                weights * figure.shifts.take(cells), weights * figure.shares.take(cells)
            )
            for name, figure in self._cell_figures().items()
        }
        ranked = confidence(self.evaluator.scorer.predictor, scores, chances)
        found["auc"] = self._auc_influence(ranked, actual, weights)
        figures, shares = self.figures, weights / self.confusion.sum()
        if figures.average_precision is not None:
            # Like recall, it rests on the later class's rows.
            shifts = weights * self.placements.precision_shifts_of(ranked, actual)
            found["average_precision"] = Influence(
                shifts, weights * actual / self.confusion[1].sum()
            )
        if chances is not None and figures.log_loss is not None:
            losses = log_losses(chances, rows.target)
            found["log_loss"] = loss_influence(losses, figures.log_loss, shares)
        if chances is not None and figures.brier is not None:
            squares = (chances[:, 1] - actual) ** 2
            found["brier"] = Influence(shares * (squares - figures.brier), shares)
        return found

    def intervals(self, variations: dict[str, Variation]) -> dict[str, Interval]:
        found = {
            name: share_interval(figure.value, variations[name])
            for name, figure in self._cell_figures().items()
            if variations[name].shares
        }
        counts = ClassCounts.of(self.confusion)
        for name, wholes in (("precision", counts.predicted), ("recall", counts.actual)):
            if name in found:
                # A class whose ratio is undefined counts as 0, though it might be as high as 1.
                unknown, (low, high) = float(_class_shares(counts)[wholes == 0].sum()), found[name]
                found[name] = (low, min(high + unknown, 1.0))
        if "f1" in found:
            low, high = found["f1"]
            found["f1"] = (2 * low / (1 + low), 2 * high / (1 + high))
        if costs := self.evaluator.options.costs:
            dearest, (low, high) = float(mistake_costs(costs).max()), found["expected_cost"]
            found["expected_cost"] = (low * dearest, high * dearest)
        figures = self.figures
        if figures.log_loss is not None:
            found["log_loss"] = log_loss_interval(figures.log_loss, variations["log_loss"])
        if figures.auc is not None:
            found["auc"] = share_interval(figures.auc, variations["auc"], AUC_VARIANCE)
        if (precision := figures.average_precision) is not None:
            found["average_precision"] = share_interval(precision, variations["average_precision"])
        if (brier := figures.brier) is not None:
            # With true probabilities, a squared error's variance is under b(1 − b)(1 − 3b).
            textbook = max(1 - 3 * brier, LEAST_BRIER_VARIANCE)
            found["brier"] = share_interval(brier, variations["brier"], textbook)
        return found

    def _auc_influence(self, ranked: Floats, actual: Ints, weights: Floats) -> Influence:
        """DeLong's method, averaged over the classes' curves as the AUC itself is."""
        shifts, squared_shares = np.zeros(len(actual)), np.zeros(len(actual))
        curves = 0
        for placed, area, side_weights in self.placements.of_rows(ranked, actual):
            shares = weights / side_weights
            shifts += shares * (placed - area)
            squared_shares += shares**2
            curves += 1
        return Influence(shifts / max(curves, 1), np.sqrt(squared_shares) / max(curves, 1))

    def _cell_figures(self) -> dict[str, CellFigure]:
        """F1 is held as F1 / (2 − F1), and the cost as a share of the dearest mistake's."""
        confusion = self.confusion
        figures = {
            "accuracy": _mean_of_cells(confusion, np.eye(len(confusion))),
            "recall": _recall(confusion),
            "f1": _overlap(confusion),
        }
        mirrored = _recall(confusion.T)
        figures["precision"] = CellFigure(mirrored.value, mirrored.shifts.T, mirrored.shares.T)
        if costs := self.evaluator.options.costs:
            cells = mistake_costs(costs)
            figures["expected_cost"] = _mean_of_cells(confusion, cells / cells.max())
        return figures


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


def _mean_of_cells(confusion: Floats, values: Floats) -> CellFigure:
    total = confusion.sum()
    mean = float((confusion * values).sum() / total)
    return CellFigure(mean, (values - mean) / total, np.full(confusion.shape, 1 / total))


def _recall(confusion: Floats) -> CellFigure:
    counts = ClassCounts.of(confusion)
    shares = quotients(_class_shares(counts), counts.actual)[:, None]
    shifts = np.eye(len(confusion)) - quotients(counts.hits, counts.actual)[:, None]
    return CellFigure(counts.recall or 0.0, shares * shifts, np.repeat(shares, len(shares), axis=1))


def _overlap(confusion: Floats) -> CellFigure:
    """F1 / (2 − F1). For one class that is a plain share: its hits among its hits and mistakes."""
    counts, is_hit = ClassCounts.of(confusion), np.eye(len(confusion), dtype=np.bool_)
    f1, sizes = counts.f1 or 0.0, counts.actual + counts.predicted
    steps = quotients(_class_shares(counts), sizes)
    losses = steps * quotients(2 * counts.hits, sizes)
    shifts = np.diag(2 * steps) - losses[:, None] - losses
    own = quotients(_class_shares(counts), sizes - counts.hits)
    shares = np.where(is_hit, own, own[:, None] + own)
    return CellFigure(f1 / (2 - f1), shifts * 2 / (2 - f1) ** 2, shares)


def _class_shares(counts: ClassCounts) -> Floats:
    """The weight that each class has in the average."""
    return np.where(counts.is_averaged, 1 / np.count_nonzero(counts.is_averaged), 0.0)
