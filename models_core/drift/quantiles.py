"""Chooses the bins of many columns of numbers at once, as a loop would slow a wide training.

No edge lies on a value, so rounding a value to single precision moves no row to another bin.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.drift.bins import QUANTILES, Bins
from models_core.drift.reference import LARGEST

LEAST_BIN_ROWS = 5
FEW_VALUES = 10
SMALLEST_GAP = 1e-12
"""Values that are closer, relative to their size, differ only by rounding."""


def number_bins(columns: Floats) -> Iterator[tuple[Bins, list[int]]]:
    """The bins of each of columns × rows, and the rows in each bin. NaN is a blank."""
    values = np.clip(columns, -LARGEST, LARGEST, order="C")
    values.sort(axis=1)
    present = values.shape[1] - np.count_nonzero(np.isnan(values), axis=1)
    # A cut is a rank between two distinct values, or at an end. All columns' are numbered in turn.
    cuts = np.flatnonzero(_is_cut(values, present))
    origins = np.arange(len(values))[:, None] * (values.shape[1] + 1)
    bins = np.clip(present // LEAST_BIN_ROWS, 1, QUANTILES)[:, None]
    wanted = origins + present[:, None] * np.minimum(np.arange(QUANTILES + 1) / bins, 1)
    chosen = np.searchsorted(cuts, wanted)
    chosen -= (chosen > 0) & (wanted - cuts[chosen - 1] < cuts[chosen] - wanted)
    ranks = cuts[chosen] - origins
    inner_ends = cuts.take(chosen[:, [0, -1]] + [1, -1], mode="clip") - origins
    edges = _edges_at(ranks, inner_ends, values, present).tolist()
    ends = chosen[:, [0, -1]].tolist()
    for at, (own_ranks, (first, last)) in enumerate(zip(ranks.tolist(), ends, strict=True)):
        if last - first <= FEW_VALUES:
            yield _around_each(values[at], cuts[first : last + 1] - origins[at])
        else:
            by_rank = dict(zip(own_ranks, edges[at], strict=True))
            counts = [later - earlier for earlier, later in pairwise(by_rank)]
            yield Bins(edges=list(by_rank.values())), [0, *counts, 0]


def _is_cut(values: Floats, present: Ints) -> Mask:
    each = np.arange(len(values))
    least_gaps = np.abs(values[:, 1:])
    np.maximum(least_gaps, np.abs(values[each, present // 2])[:, None], out=least_gaps)
    least_gaps *= SMALLEST_GAP
    least_gaps += values[:, :-1]
    is_cut = np.zeros((len(values), values.shape[1] + 1), dtype=np.bool_)
    np.greater(values[:, 1:], least_gaps, out=is_cut[:, 1:-1])
    is_cut[:, 0] = is_cut[each, present] = True
    return is_cut


def _edges_at(ranks: Ints, inner_ends: Ints, values: Floats, present: Ints) -> Floats:
    """Halfway between the values beside each cut. An end mirrors the nearest of `inner_ends`."""
    last = present[:, None] - 1

    def halfway(cuts: Ints) -> Floats:
        sides = (np.clip(side, 0, np.maximum(last, 0)) for side in (cuts - 1, cuts))
        below, above = (np.take_along_axis(values, side, axis=1) for side in sides)
        return (below + above) / 2

    edges, nearest = halfway(ranks), halfway(inner_ends)
    edges = np.where(ranks == 0, 2 * edges - nearest[:, :1], edges)
    return np.where(ranks > last, 2 * edges - nearest[:, 1:], edges)


def _around_each(values: Floats, cuts: Ints) -> tuple[Bins, list[int]]:
    """A narrow bin for each of a few values, so that any other value shows."""
    distinct = values[cuts[:-1]].tolist()
    gaps = [later - earlier for earlier, later in pairwise(distinct)]
    margin = min(gaps or [max([1, *map(abs, distinct)]) / 1_000]) / 10
    edges = [edge for value in distinct for edge in (value - margin, value + margin)]
    counts = [count for rows in np.diff(cuts).tolist() for count in (rows, 0)]
    return Bins(edges=edges, is_discrete=True), [0, *counts]
