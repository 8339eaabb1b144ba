"""Passes over a matrix whose column j starts at `cells[j * stride]`.

They read several columns at once, as one stream leaves most of the memory's bandwidth unused.
The last column stands in for those past the end.
"""

import numpy as np

from models_core.arrays import Floats
from models_core.compiler import compiled
from models_core.fit.compiled.row_errors import row_errors

# A tile stays in a cache between its two readings. Short runs of a column are slow to fetch.
TILE_CELLS = 1 << 19
MIN_TILE_ROWS = 256
MAX_TILE_ROWS = 1024
ALL_BUT_SIGN = (1 << 63) - 1
INFINITY_BITS = 0x7FF << 52


@compiled()
def _ordered(bits: int) -> int:
    """Turns a float's bits into an integer that sorts as the float does, and back."""
    return bits ^ ((bits >> 63) & ALL_BUT_SIGN)


@compiled("reassoc")
def totals(cells: Floats, stride: int, weight: Floats, out: Floats) -> None:
    # LLVM vectorises the running extreme of integers, but not that of floats.
    bits, extremes, last = cells.view(np.int64), out.view(np.int64), out.shape[1] - 1
    for i in range(0, last + 1, 2):
        j = min(i + 1, last)
        a, b = cells[i * stride :], cells[j * stride :]
        a_bits, b_bits = bits[i * stride :], bits[j * stride :]
        a_low = b_low = INFINITY_BITS
        a_high = b_high = ~INFINITY_BITS
        a_sum = b_sum = a_squares = b_squares = 0.0
        for row in range(len(weight)):
            a_key, b_key = _ordered(a_bits[row]), _ordered(b_bits[row])
            a_low, a_high = min(a_low, a_key), max(a_high, a_key)
            b_low, b_high = min(b_low, b_key), max(b_high, b_key)
            a_part, b_part = weight[row] * a[row], weight[row] * b[row]
            a_sum, a_squares = a_sum + a_part, a_squares + a_part * a[row]
            b_sum, b_squares = b_sum + b_part, b_squares + b_part * b[row]
        extremes[0, i], extremes[1, i] = _ordered(a_low), _ordered(a_high)
        extremes[0, j], extremes[1, j] = _ordered(b_low), _ordered(b_high)
        out[2, i], out[3, i], out[2, j], out[3, j] = a_sum, a_squares, b_sum, b_squares


@compiled("reassoc", "contract")
def gradient(
    cells: Floats,
    stride: int,
    slopes: Floats,
    positive: float,
    target: Floats,
    weight: Floats,
    values: Floats,
    sums: Floats,
) -> float:
    """Adds the matrix's part to the scores in `values`, and then does as `row_errors` does.

    `slopes` and `sums` have three spare entries, and those of `slopes` are 0.
    """
    width, loss = len(slopes) - 3, 0.0
    last, tile = width - 1, min(max(TILE_CELLS // max(width, 1), MIN_TILE_ROWS), MAX_TILE_ROWS)
    for start in range(0, len(target), tile):
        targets, top = target[start : start + tile], cells[start:]
        scores = errors = values[start:]
        for at in range(0, width, 4):
            a, b = top[at * stride :], top[min(at + 1, last) * stride :]
            c, d = top[min(at + 2, last) * stride :], top[min(at + 3, last) * stride :]
            p, q, r, s = slopes[at], slopes[at + 1], slopes[at + 2], slopes[at + 3]
            for row in range(len(targets)):
                scores[row] += p * a[row] + q * b[row] + r * c[row] + s * d[row]
        loss += row_errors(positive, targets, weight[start:], scores)
        for at in range(0, width, 4):
            a, b = top[at * stride :], top[min(at + 1, last) * stride :]
            c, d = top[min(at + 2, last) * stride :], top[min(at + 3, last) * stride :]
            p = q = r = s = 0.0
            for row in range(len(targets)):
                error = errors[row]
                p, q = p + error * a[row], q + error * b[row]
                r, s = r + error * c[row], s + error * d[row]
            for offset, total in enumerate((p, q, r, s)):
                sums[at + offset] += total
    return loss


@compiled()
def standardise(cells: Floats, stride: int, center: Floats, factor: Floats, out: Floats) -> None:
    """Writes (column − center) × factor into `out`, which lies row by row."""
    rows, width = out.shape
    for start in range(0, rows, MAX_TILE_ROWS):
        top, tile = cells[start:], out[start : start + MAX_TILE_ROWS]
        for at in range(0, width, 4):
            j, k, m = min(at + 1, width - 1), min(at + 2, width - 1), min(at + 3, width - 1)
            a, b, c, d = top[at * stride :], top[j * stride :], top[k * stride :], top[m * stride :]
            # An index that could be negative is tested at each use.
            p, q, r, s = np.uint64(at), np.uint64(j), np.uint64(k), np.uint64(m)
            centers = center[p], center[q], center[r], center[s]
            factors = factor[p], factor[q], factor[r], factor[s]
            for row in range(len(tile)):
                tile[row, p] = (a[row] - centers[0]) * factors[0]
                tile[row, q] = (b[row] - centers[1]) * factors[1]
                tile[row, r] = (c[row] - centers[2]) * factors[2]
                tile[row, s] = (d[row] - centers[3]) * factors[3]
