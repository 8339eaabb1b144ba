"""The compiled loops over an additive model's design matrix X, which is held in ELLPACK form.

Every row has the same number of entries. Entry e of row r has the value `shares[e, r]` in the
column `starts[e] + slots[e, r]`, where `starts[e]` is the first slot of the entry's term.

A first job may wait for these loops to compile, so they take no slice and allocate nothing: either
would treble that time. Unsigned indices spare each access a test for a negative one.
"""

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Floats
from models_core.compiler import compiled

Slots = NDArray[np.uint16]
Shares = NDArray[np.float32]
Starts = NDArray[np.uint64]


@compiled()
def add_scores(
    slots: Slots, shares: Shares, starts: Starts, values: Floats, scores: Floats
) -> None:
    """Adds X × `values`, which has a number for each slot, to the rows' scores."""
    for entry in range(slots.shape[0]):
        start = starts[entry]
        for row in range(slots.shape[1]):
            scores[row] += shares[entry, row] * values[start + slots[entry, row]]


@compiled()
def add_sums(slots: Slots, shares: Shares, starts: Starts, by_row: Floats, sums: Floats) -> None:
    """Adds Xᵀ × `by_row` to the slots' sums.

    An addition waits for the last one to its slot, so four entries at once take half the time.
    """
    whole = slots.shape[0] - slots.shape[0] % 4
    for entry in range(0, whole, 4):
        a, b, c, d = starts[entry], starts[entry + 1], starts[entry + 2], starts[entry + 3]
        for row in range(slots.shape[1]):
            value = by_row[row]
            sums[a + slots[entry, row]] += shares[entry, row] * value
            sums[b + slots[entry + 1, row]] += shares[entry + 1, row] * value
            sums[c + slots[entry + 2, row]] += shares[entry + 2, row] * value
            sums[d + slots[entry + 3, row]] += shares[entry + 3, row] * value
    for entry in range(whole, slots.shape[0]):
        start = starts[entry]
        for row in range(slots.shape[1]):
            sums[start + slots[entry, row]] += shares[entry, row] * by_row[row]


@compiled()
def add_gram_strip(
    slots: Slots, shares: Shares, starts: Starts, weighted: Floats, strip: Floats
) -> None:
    """Adds the first term's columns of XᵀWX to `strip`, which is all slots × that term's slots.

    `weighted` is the term's own shares times the rows' weights. One later entry is taken at a time,
    so that the cells which it touches stay in the cache.
    """
    for entry in range(slots.shape[0]):
        start = starts[entry]
        for own in range(weighted.shape[0]):
            for row in range(slots.shape[1]):
                product = weighted[own, row] * shares[entry, row]
                strip[start + slots[entry, row], slots[own, row]] += product


@compiled()
def add_cell_sums(bins: NDArray[np.uint8], by_row: Floats, sums: Floats) -> None:
    """For each pair of variables, in `triu_indices` order, sums three numbers over their cells.

    `bins` is variables × rows, `by_row` is rows × 3, and `sums` is pairs × bins × bins × 3.
    """
    pair = 0
    for first in range(bins.shape[0]):
        for second in range(first + 1, bins.shape[0]):
            for row in range(bins.shape[1]):
                down, across = bins[first, row], bins[second, row]
                for part in range(3):
                    sums[pair, down, across, part] += by_row[row, part]
            pair += 1
