"""How well scores rank the rows: ROC curves, the area under them, and average precision.

They are exact up to EXACT_CELLS scores, and then come from a fixed grid.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.predictor import Predictor

EXACT_CELLS = 250_000
GRID_CELLS = 1 << 15
LEAST_BINS = 1 << 11
DECIMALS = 11
"""Scores are rounded, as equal rows may differ in their last bits and must still tie."""
LARGEST_SCORE = 1e9
CUTS_PER_SIDE = 100


@dataclass(frozen=True)
class SortedScores:
    """The sorted scores of one class's rows, or of all the others."""

    scores: Floats
    weight: Floats | None

    @classmethod
    def of(cls, scores: Floats, weight: Floats | None) -> Self:
        if weight is None:
            return cls(np.sort(scores), None)
        order = np.argsort(scores)
        order = order[weight[order] > 0]
        return cls(scores[order], weight[order])

    def share_of_first(self, counts: Ints) -> Floats:
        """For each count, the share of the weight that so many of the lowest scores hold."""
        if self.weight is None:
            return counts / len(self.scores)
        totals = np.concatenate([[0.0], np.cumsum(self.weight)])
        shares: Floats = totals[counts] / totals[-1]
        return shares

    def weight_from(self, cuts: Floats) -> Floats:
        """For each cut, the weight of the scores that reach it."""
        below = np.searchsorted(self.scores, cuts)
        if self.weight is None:
            return (len(self.scores) - below).astype(np.float64)
        reaching: Floats = np.append(np.cumsum(self.weight[::-1])[::-1], 0.0)[below]
        return reaching

    def cuts(self) -> Floats:
        """Picks some of the scores, evenly spaced by weight."""
        shares = np.linspace(0, 1, CUTS_PER_SIDE)
        if self.weight is None:
            rows = (shares * (len(self.scores) - 1)).round().astype(np.intp)
        else:
            totals = np.cumsum(self.weight)
            rows = np.searchsorted(totals, shares * totals[-1])
        cuts: Floats = self.scores[rows]
        return cuts


@dataclass(frozen=True)
class OneVsRest:
    """One class set against the rest."""

    others: SortedScores
    own: SortedScores

    def area(self) -> float:
        """The chance that a row of the class outscores another, with a tie counted as half."""
        others, own = self.others, self.own
        below = np.searchsorted(others.scores, own.scores, side="left")
        up_to = np.searchsorted(others.scores, own.scores, side="right")
        beaten = (np.average(others.share_of_first(n), weights=own.weight) for n in (below, up_to))
        return min(float(sum(beaten)) / 2, 1.0)

    def average_precision(self) -> float:
        """The mean, over the class's rows, of the precision with the cut at that row's score."""
        found, false = (side.weight_from(self.own.scores) for side in (self.own, self.others))
        return float(np.average(found / (found + false), weights=self.own.weight))

    def rates(self) -> tuple[list[float], list[float]]:
        """False and true positive rates at some cuts, from (0, 0) to (1, 1)."""
        cuts = np.unique(np.concatenate([self.others.cuts(), self.own.cuts(), [np.inf]]))[::-1]
        false, true = (
            (1 - side.share_of_first(np.searchsorted(side.scores, cuts))).round(4).tolist()
            for side in (self.others, self.own)
        )
        return false, true


@dataclass(frozen=True)
class BlockScores:
    """One block's scores."""

    scores: Floats
    """Curves × rows."""
    is_own: Mask
    """Curves × rows: whether the row is of the curve's class."""
    weight: Floats | None

    @classmethod
    def of(cls, scores: Floats, classes: Ints, weight: Floats | None) -> Self:
        """`scores` is rows × curves: one curve for two classes, else one for each class."""
        curves = scores.shape[1]
        own_classes = np.array([1]) if curves == 1 else np.arange(curves)
        rounded = np.clip(scores.T, -LARGEST_SCORE, LARGEST_SCORE).round(DECIMALS)
        return cls(rounded, classes == own_classes[:, None], weight)

    @property
    def bins(self) -> int:
        return max(GRID_CELLS // len(self.scores), LEAST_BINS)

    def cells(self) -> Ints:
        """Curves × rows: the row's bin, counted on from the others' last if it is of the class."""
        places = ((self.scores / (2 + np.abs(self.scores)) + 1) * (self.bins / 2)).astype(np.intp)
        cells: Ints = places + self.is_own * self.bins
        return cells

    def grid(self) -> Floats:
        """Curves × (other classes, own class) × bins."""
        counts = [np.bincount(cells, self.weight, 2 * self.bins) for cells in self.cells()]
        return np.array(counts, dtype=np.float64).reshape(len(counts), 2, self.bins)


@dataclass(frozen=True)
class Placements:
    """A row's placement (DeLong) is the share of the other side that it is in order with."""

    by_bin: Floats
    """Curves × (other classes, own class) × bins."""
    areas: Floats
    """Each curve's mean placement, which is the area under it."""
    weights: Floats
    """Curves × (other classes, own class)."""
    precision_shifts: Floats
    """Like `by_bin`, for the first curve: how far a unit of weight moves its average precision."""

    @classmethod
    def of(cls, grid: Floats) -> Self:
        weights = grid.sum(axis=2)
        shares = grid / np.where(weights > 0, weights, 1)[:, :, None]
        below = np.cumsum(shares, axis=2) - shares / 2
        by_bin = np.stack([1 - below[:, 1], below[:, 0]], axis=1)
        areas = (shares[:, 1] * by_bin[:, 1]).sum(axis=1)
        return cls(by_bin, areas, weights, _precision_shifts(*grid[0]))

    def precision_shifts_of(self, scores: Floats, classes: Ints) -> Floats:
        """For each row of two classes, its entry of `precision_shifts`."""
        cells = BlockScores.of(scores, classes, None).cells()[0]
        shifts: Floats = self.precision_shifts.take(cells)
        return shifts

    def of_rows(self, scores: Floats, classes: Ints) -> Iterator[tuple[Floats, float, Floats]]:
        """For each curve that exists: the rows' placements, its area, and their sides' weights."""
        scored = BlockScores.of(scores, classes, None)
        for at, cells in enumerate(scored.cells()):
            others, own = self.weights[at]
            if others and own:
                side_weights = self.weights[at].take(scored.is_own[at].astype(np.intp))
                yield self.by_bin[at].take(cells), float(self.areas[at]), side_weights


@dataclass(frozen=True)
class Ranking:
    """The scores of some blocks, or their weights on a grid once they are too many to keep.

    Whether it ends as a grid depends on the number of rows alone, not on the blocks.
    """

    state: tuple[BlockScores, ...] | Floats

    @classmethod
    def of(cls, scores: Floats, classes: Ints, weight: Floats | None, all_rows: int) -> Self:
        """`scores` is rows × curves, as `confidence` gives it."""
        scored = BlockScores.of(scores, classes, weight)
        is_huge = max(all_rows, len(scores)) * scores.shape[1] > EXACT_CELLS
        return cls(scored.grid() if is_huge else (scored,))

    def __add__(self, other: Self) -> Self:
        if isinstance(self.state, tuple) and isinstance(other.state, tuple):
            pieces = self.state + other.state
            if sum(piece.scores.size for piece in pieces) <= EXACT_CELLS:
                return type(self)(pieces)
        return type(self)(self._grid() + other._grid())

    def _grid(self) -> Floats:
        if not isinstance(self.state, tuple):
            return self.state
        return sum((piece.grid() for piece in self.state[1:]), self.state[0].grid())

    def placements(self) -> Placements:
        return Placements.of(self._grid())

    def curves(self) -> Iterator[OneVsRest | None]:
        """Each class's curve, or None for a class that has no rows, or all of them."""
        for others, own in self._sides():
            yield OneVsRest(others, own) if len(others.scores) and len(own.scores) else None

    def _sides(self) -> Iterator[list[SortedScores]]:
        if isinstance(self.state, tuple):
            for at in range(len(self.state[0].scores)):
                yield [_side(self.state, at, is_own) for is_own in (False, True)]
        else:
            bins = np.arange(self.state.shape[2], dtype=np.float64)
            yield from ([SortedScores.of(bins, weight) for weight in curve] for curve in self.state)


def confidence(predictor: Predictor, scores: Floats, probabilities: Floats | None) -> Floats:
    """Rows × curves: what ranks the rows for each class, on about the scale of log odds."""
    if probabilities is None:
        return scores / predictor.margin_scale
    if scores.shape[1] > 1:
        with np.errstate(divide="ignore"):
            odds: Floats = np.log(probabilities / (1 - probabilities))
        return odds
    return scores * predictor.calibration.slopes if predictor.calibration else scores


def _precision_shifts(others: Floats, own: Floats) -> Floats:
    """The derivative of average precision by the weight in each bin, as (others, own) × bins.

    A row joins the rows flagged at each cut below it. One of the class also adds its own cut.
    """
    found, flagged = (np.cumsum(side[::-1])[::-1] for side in (own, own + others))
    flagged, total = np.where(flagged > 0, flagged, 1), own.sum() or 1
    precision, own_share = found / flagged, own / flagged
    gains = precision - own @ precision / total + np.cumsum(own_share * (1 - precision))
    shifts: Floats = np.array([-np.cumsum(own_share * precision), gains]) / total
    return shifts


def _side(pieces: tuple[BlockScores, ...], curve: int, is_own: bool) -> SortedScores:
    chosen = [(piece, np.flatnonzero(piece.is_own[curve] == is_own)) for piece in pieces]
    weights = [piece.weight[rows] for piece, rows in chosen if piece.weight is not None]
    scores = np.concatenate([piece.scores[curve, rows] for piece, rows in chosen])
    return SortedScores.of(scores, np.concatenate(weights) if weights else None)
