"""Passes over a matrix whose column j starts at `cells[j * stride]`."""

import numpy as np

from models_core.arrays import Floats
from models_core.compiled.compiler import compiled
from models_core.compiled.row_errors import row_error

# A tile stays in the second-level cache between its two readings.
TILE_CELLS = 1 << 16
MIN_TILE_ROWS = 256
LANES = 128


@compiled("reassoc")
def totals(cells: Floats, stride: int, weight: Floats, out: Floats) -> None:
    # LLVM does not vectorise one running extreme, but it does many side by side.
    lows, highs = np.empty(LANES), np.empty(LANES)
    for at in range(out.shape[1]):
        for lane in range(LANES):
            lows[lane], highs[lane] = out[0, at], out[1, at]
        total = squares = 0.0
        for start in range(0, len(weight), LANES):
            values, weights = cells[at * stride + start :], weight[start : start + LANES]
            for lane in range(len(weights)):
                value = values[lane]
                lows[lane], highs[lane] = min(lows[lane], value), max(highs[lane], value)
                total += weights[lane] * value
                squares += weights[lane] * value * value
        for lane in range(LANES):
            out[0, at], out[1, at] = min(out[0, at], lows[lane]), max(out[1, at], highs[lane])
        out[2, at], out[3, at] = total, squares


@compiled("reassoc", "contract")
def gradient(
    cells: Floats,
    stride: int,
    slopes: Floats,
    is_poisson: bool,
    target: Floats,
    weight: Floats,
    by_row: Floats,
    sums: Floats,
) -> None:
    """Reads four columns at once, as one stream leaves most of the memory's bandwidth unused."""
    width = len(slopes)
    fours, tile = width - width % 4, max(TILE_CELLS // width, MIN_TILE_ROWS)
    for start in range(0, len(target), tile):
        targets, weights, scores = target[start : start + tile], weight[start:], by_row[0, start:]
        exponentials, errors, top = by_row[1, start:], by_row[2, start:], cells[start:]
        for at in range(0, fours, 4):
            a, b = top[at * stride :], top[(at + 1) * stride :]
            c, d = top[(at + 2) * stride :], top[(at + 3) * stride :]
            p, q, r, s = slopes[at], slopes[at + 1], slopes[at + 2], slopes[at + 3]
            for row in range(len(targets)):
                scores[row] += p * a[row] + q * b[row] + r * c[row] + s * d[row]
        for at in range(fours, width):
            a, p = top[at * stride :], slopes[at]
            for row in range(len(targets)):
                scores[row] += p * a[row]
        for row in range(len(targets)):
            exponentials[row], errors[row] = row_error(
                is_poisson, scores[row], targets[row], weights[row]
            )
        for at in range(width):
            a, total = top[at * stride :], 0.0
            for row in range(len(targets)):
                total += errors[row] * a[row]
            sums[at] += total
