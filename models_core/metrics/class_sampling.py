"""Each row's influence on a classifier's figures, and the confidence intervals that follow."""

from dataclasses import dataclass

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.features.rows import Rows
from models_core.metrics.confusion import Counts, mistake_costs, quotients
from models_core.metrics.evaluator import Evaluator, log_losses
from models_core.metrics.intervals import Interval, log_loss_interval, share_interval
from models_core.metrics.ranking import Placements, confidence
from models_core.metrics.variation import Influence, Variation, loss_influence, row_weights

AUC_VARIANCE = 1 / 3
"""Hanley and McNeil's variance of an AUC, as a multiple of the binomial one, is at most this."""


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
    log_loss: float | None
    auc: float | None
    placements: Placements

    def influences(self, rows: Rows) -> dict[str, Influence]:
        scorer, scores = self.evaluator.scorer, self.evaluator.scores(rows)
        chances = scorer.probabilities(scores) if scorer.predictor.has_probabilities else None
        actual, weights = rows.target.astype(np.intp), row_weights(rows)
        cells = actual * len(self.confusion) + scorer.class_indices(scores, None, chances)
        found = {
            name: Influence(
                weights * figure.shifts.take(cells), weights * figure.shares.take(cells)
            )
            for name, figure in self._cell_figures().items()
        }
        ranked = confidence(scorer.predictor, scores, chances)
        found["auc"] = self._auc_influence(ranked, actual, weights)
        if chances is not None and self.log_loss is not None:
            losses, shares = log_losses(chances, rows.target), weights / self.confusion.sum()
            found["log_loss"] = loss_influence(losses, self.log_loss, shares)
        return found

    def intervals(self, variations: dict[str, Variation]) -> dict[str, Interval]:
        found = {
            name: share_interval(figure.value, variations[name])
            for name, figure in self._cell_figures().items()
            if variations[name].shares
        }
        counts = Counts.of(self.confusion)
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
        if self.log_loss is not None:
            found["log_loss"] = log_loss_interval(self.log_loss, variations["log_loss"])
        if self.auc is not None:
            found["auc"] = share_interval(self.auc, variations["auc"], AUC_VARIANCE)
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


def _mean_of_cells(confusion: Floats, values: Floats) -> CellFigure:
    total = confusion.sum()
    mean = float((confusion * values).sum() / total)
    return CellFigure(mean, (values - mean) / total, np.full(confusion.shape, 1 / total))


def _recall(confusion: Floats) -> CellFigure:
    counts = Counts.of(confusion)
    shares = quotients(_class_shares(counts), counts.actual)[:, None]
    shifts = np.eye(len(confusion)) - quotients(counts.hits, counts.actual)[:, None]
    return CellFigure(counts.recall or 0.0, shares * shifts, np.repeat(shares, len(shares), axis=1))


def _overlap(confusion: Floats) -> CellFigure:
    """F1 / (2 − F1). For one class that is a plain share: its hits among its hits and mistakes."""
    counts, is_hit = Counts.of(confusion), np.eye(len(confusion), dtype=np.bool_)
    f1, sizes = counts.f1 or 0.0, counts.actual + counts.predicted
    steps = quotients(_class_shares(counts), sizes)
    losses = steps * quotients(2 * counts.hits, sizes)
    shifts = np.diag(2 * steps) - losses[:, None] - losses
    own = quotients(_class_shares(counts), sizes - counts.hits)
    shares = np.where(is_hit, own, own[:, None] + own)
    return CellFigure(f1 / (2 - f1), shifts * 2 / (2 - f1) ** 2, shares)


def _class_shares(counts: Counts) -> Floats:
    """The weight that each class has in the average."""
    return np.where(counts.is_averaged, 1 / np.count_nonzero(counts.is_averaged), 0.0)
