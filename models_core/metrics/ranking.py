"""ROC curves and the area under them: exact up to EXACT_CELLS scores, then from a fixed grid."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from models_core.arrays import Floats, Ints, Mask

EXACT_CELLS = 250_000
GRID_CELLS = 1 << 15
LEAST_BINS = 1 << 11
DECIMALS = 11
"""Scores are rounded, as equal rows may differ in their last bits and must still tie."""
LARGEST_SCORE = 1e9
CUTS_PER_SIDE = 100


@dataclass(frozen=True)
class Side:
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
        if self.weight is None:
            return counts / len(self.scores)
        totals = np.concatenate([[0.0], np.cumsum(self.weight)])
        shares: Floats = totals[counts] / totals[-1]
        return shares

    def cuts(self) -> Floats:
        """Some scores, evenly spaced by weight."""
        shares = np.linspace(0, 1, CUTS_PER_SIDE)
        if self.weight is None:
            rows = (shares * (len(self.scores) - 1)).round().astype(np.intp)
        else:
            totals = np.cumsum(self.weight)
            rows = np.searchsorted(totals, shares * totals[-1])
        cuts: Floats = self.scores[rows]
        return cuts


@dataclass(frozen=True)
class Curve:
    others: Side
    own: Side

    def area(self) -> float:
        """The chance that a row of the class outscores another, with a tie counted as half."""
        others, own = self.others, self.own
        below = np.searchsorted(others.scores, own.scores, side="left")
        up_to = np.searchsorted(others.scores, own.scores, side="right")
        beaten = (np.average(others.share_of_first(n), weights=own.weight) for n in (below, up_to))
        return min(float(sum(beaten)) / 2, 1.0)

    def rates(self) -> tuple[list[float], list[float]]:
        """False and true positive rates at some cuts, from (0, 0) to (1, 1)."""
        cuts = np.unique(np.concatenate([self.others.cuts(), self.own.cuts(), [np.inf]]))[::-1]
        false, true = (
            (1 - side.share_of_first(np.searchsorted(side.scores, cuts))).round(4).tolist()
            for side in (self.others, self.own)
        )
        return false, true


@dataclass(frozen=True)
class Scored:
    scores: Floats
    """Curves × rows."""
    is_own: Mask
    weight: Floats | None

    def grid(self) -> Floats:
        """Curves × (other classes, own class) × bins."""
        bins = max(GRID_CELLS // len(self.scores), LEAST_BINS)
        places = ((self.scores / (2 + np.abs(self.scores)) + 1) * (bins / 2)).astype(np.intp)
        counts = [np.bincount(row, self.weight, 2 * bins) for row in places + bins * self.is_own]
        return np.array(counts, dtype=np.float64).reshape(len(places), 2, bins)


@dataclass(frozen=True)
class Ranking:
    """Whether it ends as a grid depends on the number of rows alone, not on the blocks."""

    state: tuple[Scored, ...] | Floats

    @classmethod
    def of(cls, scores: Floats, classes: Ints, weight: Floats | None, all_rows: int) -> Self:
        """`scores` are log odds or the like: one column for two classes, else one for each."""
        curves = scores.shape[1]
        rounded = np.clip(scores.T, -LARGEST_SCORE, LARGEST_SCORE).round(DECIMALS)
        scored = Scored(rounded, classes == np.arange(curves)[:, None] + (curves == 1), weight)
        is_huge = max(all_rows, len(scores)) * curves > EXACT_CELLS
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

    def curves(self) -> Iterator[Curve | None]:
        """None for a class that has no rows, or all of them."""
        for others, own in self._sides():
            yield Curve(others, own) if len(others.scores) and len(own.scores) else None

    def _sides(self) -> Iterator[list[Side]]:
        if isinstance(self.state, tuple):
            for at in range(len(self.state[0].scores)):
                yield [_side(self.state, at, is_own) for is_own in (False, True)]
        else:
            bins = np.arange(self.state.shape[2], dtype=np.float64)
            yield from ([Side.of(bins, weight) for weight in curve] for curve in self.state)


def _side(pieces: tuple[Scored, ...], curve: int, is_own: bool) -> Side:
    chosen = [(piece, np.flatnonzero(piece.is_own[curve] == is_own)) for piece in pieces]
    weights = [piece.weight[rows] for piece, rows in chosen if piece.weight is not None]
    scores = np.concatenate([piece.scores[curve, rows] for piece, rows in chosen])
    return Side.of(scores, np.concatenate(weights) if weights else None)
