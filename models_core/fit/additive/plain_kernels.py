"""The loops of `kernels` in NumPy. They add in the same order, and so give the same last digit."""

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Floats, Ints

Slots = NDArray[np.uint16]
Shares = NDArray[np.float32]


def add_scores(slots: Slots, shares: Shares, starts: Ints, values: Floats, scores: Floats) -> None:
    for by_row in shares * values.take(starts[:, None] + slots):
        scores += by_row


def add_sums(slots: Slots, shares: Shares, starts: Ints, by_row: Floats, sums: Floats) -> None:
    np.add.at(sums, (starts[:, None] + slots).ravel(), (shares * by_row).ravel())


def add_gram_strip(
    slots: Slots, shares: Shares, starts: Ints, own_lanes: int, weight: Floats, strip: Floats
) -> None:
    first_cells = (starts[:, None] + slots) * strip.shape[1]
    cells = first_cells[:, None] + slots[:own_lanes]
    products = weight * shares[:own_lanes] * shares[:, None]
    np.add.at(strip.ravel(), cells.ravel(), products.ravel())


def add_cell_sums(bins: NDArray[np.uint8], by_row: Floats, sums: Floats) -> None:
    size = sums.shape[1]
    for pair, first, second in zip(sums, *np.triu_indices(len(bins), 1), strict=True):
        cells = bins[first].astype(np.intp) * size + bins[second]
        np.add.at(pair.ravel(), (3 * cells[:, None] + np.arange(3)).ravel(), by_row.ravel())
