"""The compiled search for the best next split of a symmetric tree."""

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Floats, Ints, Mask
from models_core.compiler import compiled

Bins = NDArray[np.uint8]


@compiled("reassoc", "contract", "arcp")
def best_split(
    bins: Bins,
    candidates: Ints,
    counts: Ints,
    is_ordered: Mask,
    cells: Bins,
    by_row: Floats,
    ridge: float,
    sums: Floats,
) -> tuple[int, int]:
    """The variable and the bin that, in every cell at once, give the largest Σ G² / (H + ridge).

    `bins` is variables × rows, and each variable has `counts` splits. One sets apart the rows up to
    a bin if the variable `is_ordered`, and otherwise those in it. `by_row` has each row's curvature
    and then its gradients. `sums` is room for (the bins, and two more) × those × the cells.
    """
    parts, width = sums.shape[1], sums.shape[2]
    total, inside = len(sums) - 1, len(sums) - 2
    best, best_variable, best_bin = -1.0, 0, 0
    for part in range(parts):
        for cell in range(width):
            sums[total, part, cell] = 0.0
        for row in range(len(cells)):
            sums[total, part, cells[row]] += by_row[row, part]
    for variable in candidates:
        for at in range(counts[variable] + 1):
            for part in range(parts):
                for cell in range(width):
                    sums[at, part, cell] = 0.0
        for row in range(len(cells)):
            own, place = bins[variable, row], cells[row]
            for part in range(parts):
                sums[own, part, place] += by_row[row, part]
        for at in range(counts[variable]):
            carried = 1.0 if at and is_ordered[variable] else 0.0
            for part in range(parts):
                for cell in range(width):
                    so_far = carried * sums[inside, part, cell]
                    sums[inside, part, cell] = so_far + sums[at, part, cell]
            gain = 0.0
            for part in range(1, parts):
                for cell in range(width):
                    near, curvature = sums[inside, part, cell], sums[inside, 0, cell]
                    far = sums[total, part, cell] - near
                    gain += near * near / (curvature + ridge)
                    gain += far * far / (sums[total, 0, cell] - curvature + ridge)
            # Splits that tie must not be parted by rounding.
            if gain > best * (1 + 1e-9):
                best, best_variable, best_bin = gain, variable, at
    return best_variable, best_bin


def warm_up() -> None:
    """Compiles the loop, or loads it from the cache, before a job has to wait for that."""
    bins, first = np.zeros((1, 1), np.uint8), np.zeros(1, np.intp)
    best_split(bins, first, first, first == 0, bins[0], np.ones((1, 2)), 1.0, np.zeros((3, 2, 1)))
