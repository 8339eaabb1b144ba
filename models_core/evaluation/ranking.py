"""ROC curves and the area under them: exact up to EXACT_CELLS scores, then from a fixed grid."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from models_core.arrays import Floats, Ints

EXACT_CELLS = 2_000_000
GRID_CELLS = 1 << 16
LEAST_BINS = 1 << 11
RESOLUTION = 2.0**36
"""Scores are rounded, as equal rows may differ in their last bits and must still tie."""
LARGEST_SCORE = 2.0**24


@dataclass(frozen=True)
class Scored:
    keys: Ints
    """Curves × rows: twice the rounded score, plus 1 for a row of the curve's class."""
    weight: Floats | None

    def grid(self) -> Floats:
        """Curves × bins × (other classes, own class)."""
        bins = max(GRID_CELLS // len(self.keys), LEAST_BINS)
        scores = (self.keys >> 1) / RESOLUTION
        places = ((scores / (2 + np.abs(scores)) + 1) * (bins / 2)).astype(np.intp)
        cells = 2 * places + (self.keys & 1)
        counts = [np.bincount(row, self.weight, 2 * bins) for row in cells]
        return np.array(counts, dtype=np.float64).reshape(len(cells), bins, 2)


@dataclass(frozen=True)
class Ranking:
    """Whether it ends as a grid depends on the number of rows alone, not on the blocks."""

    state: tuple[Scored, ...] | Floats

    @classmethod
    def of(cls, scores: Floats, classes: Ints, weight: Floats | None, all_rows: int) -> Self:
        """`scores` are log odds or the like: one column for two classes, else one for each."""
        curves = scores.shape[1]
        rounded = np.rint(np.clip(scores.T, -LARGEST_SCORE, LARGEST_SCORE) * RESOLUTION)
        own = classes == np.arange(curves)[:, None] + (curves == 1)
        scored = Scored(2 * rounded.astype(np.intp) + own, weight)
        is_huge = max(all_rows, len(scores)) * curves > EXACT_CELLS
        return cls(scored.grid() if is_huge else (scored,))

    def __add__(self, other: Self) -> Self:
        if isinstance(self.state, tuple) and isinstance(other.state, tuple):
            pieces = self.state + other.state
            if sum(piece.keys.size for piece in pieces) <= EXACT_CELLS:
                return type(self)(pieces)
        return type(self)(self._grid() + other._grid())

    def _grid(self) -> Floats:
        if not isinstance(self.state, tuple):
            return self.state
        return sum((piece.grid() for piece in self.state[1:]), self.state[0].grid())

    def curves(self) -> Iterator[tuple[Floats, Floats] | None]:
        """False and true positive rates, from (0, 0); None where a side has no rows."""
        for others, own in self._totals_from_the_top():
            has_both = len(own) and others[-1] > 0 and own[-1] > 0
            yield (_rates(others), _rates(own)) if has_both else None

    def _totals_from_the_top(self) -> Iterator[tuple[Floats, Floats]]:
        if not isinstance(self.state, tuple):
            totals = np.cumsum(self.state[:, ::-1], axis=1)
            yield from ((curve[:, 0], curve[:, 1]) for curve in totals)
            return
        weights = [piece.weight for piece in self.state if piece.weight is not None]
        for keys in np.concatenate([piece.keys for piece in self.state], axis=1):
            if weights:
                order = np.argsort(keys)[::-1]
                keys, weight = keys[order], np.concatenate(weights)[order]
                own, others = np.cumsum(weight * (keys & 1)), np.cumsum(weight * (~keys & 1))
            else:
                keys = np.sort(keys)[::-1]
                own = np.cumsum(keys & 1)
                others = np.arange(1, len(keys) + 1) - own
            rounded = keys >> 1
            ends_tie = np.append(rounded[1:] != rounded[:-1], True)[: len(keys)]
            yield others[ends_tie], own[ends_tie]


def _rates(totals: Floats) -> Floats:
    return np.concatenate([[0.0], totals / totals[-1]])


def area(false_positive_rates: Floats, true_positive_rates: Floats) -> float:
    return min(float(np.trapezoid(true_positive_rates, false_positive_rates)), 1.0)
