"""The compiled loops over lanes. Lane a gives row r the share `shares[a, r]` of `slots[a, r]`."""

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Floats, Ints
from models_core.compiler import compiled
from models_core.fit.additive.plain_kernels import Shares, Slots


@compiled()
def add_scores(slots: Slots, shares: Shares, starts: Ints, values: Floats, scores: Floats) -> None:
    """Adds X β to the scores. `starts` has the place in `values` of each lane's term."""
    for lane in range(len(slots)):
        table, slot, share = values[starts[lane] :], slots[lane], shares[lane]
        for row in range(len(scores)):
            scores[row] += share[row] * table[slot[row]]


@compiled()
def add_sums(slots: Slots, shares: Shares, starts: Ints, by_row: Floats, sums: Floats) -> None:
    """Adds Xᵀ v to the sums."""
    for lane in range(len(slots)):
        table, slot, share = sums[starts[lane] :], slots[lane], shares[lane]
        for row in range(len(by_row)):
            table[slot[row]] += share[row] * by_row[row]


@compiled()
def add_gram_strip(
    slots: Slots, shares: Shares, starts: Ints, own_lanes: int, weight: Floats, strip: Floats
) -> None:
    """Adds (XᵀWX)ᵀ for the first term's lanes against all lanes: all slots × the term's slots.

    It takes one later lane at a time, so that the cells which it touches stay in the cache.
    """
    rows, width = len(weight), np.uint64(strip.shape[1])
    weighted = np.empty((own_lanes, rows))
    for own in range(own_lanes):
        for row in range(rows):
            weighted[own, row] = weight[row] * shares[own, row]
    for lane in range(len(slots)):
        cells, slot, share = strip[starts[lane] :].ravel(), slots[lane], shares[lane]
        for own in range(own_lanes):
            own_slot, own_share = slots[own], weighted[own]
            for row in range(rows):
                cells[np.uint64(slot[row]) * width + own_slot[row]] += own_share[row] * share[row]


@compiled()
def add_cell_sums(bins: NDArray[np.uint8], by_row: Floats, sums: Floats) -> None:
    """For each pair of variables, in `triu_indices` order, sums three numbers over their cells.

    `bins` is variables × rows, `by_row` is rows × 3, and `sums` is pairs × bins × bins × 3.
    """
    pair = 0
    for first in range(len(bins)):
        for second in range(first + 1, len(bins)):
            cells, down, across = sums[pair], bins[first], bins[second]
            for row in range(len(by_row)):
                for part in range(3):
                    cells[down[row], across[row], part] += by_row[row, part]
            pair += 1
