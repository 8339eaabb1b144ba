"""Passes over a matrix whose row i starts at `cells[i * stride]`.

They read four distant rows at once, as one stream leaves most of the memory's bandwidth unused.
The last row stands in for those past the end, with no weight.
"""

from models_core.arrays import Floats
from models_core.compiler import compiled
from models_core.fit.compiled.row_errors import row_errors

# A tile stays in the second-level cache between its two readings.
TILE_CELLS = 1 << 16


# With no reordering, equal columns get equal totals.
@compiled()
def totals(cells: Floats, stride: int, weight: Floats, out: Floats) -> None:
    low, high, sums, squares = out[0], out[1], out[2], out[3]
    rows = len(weight)
    gap, last = (rows + 3) // 4, rows - 1
    for i in range(gap):
        j, k, m = min(i + gap, last), min(i + 2 * gap, last), min(i + 3 * gap, last)
        a, b = cells[i * stride :], cells[j * stride :]
        c, d = cells[k * stride :], cells[m * stride :]
        wa = weight[i]
        wb = weight[j] if i + gap < rows else 0.0
        wc = weight[k] if i + 2 * gap < rows else 0.0
        wd = weight[m] if i + 3 * gap < rows else 0.0
        for at in range(len(sums)):
            p, q, r, s = a[at], b[at], c[at], d[at]
            low[at] = min(low[at], p, q, r, s)
            high[at] = max(high[at], p, q, r, s)
            sums[at] += wa * p + wb * q + wc * r + wd * s
            squares[at] += wa * p * p + wb * q * q + wc * r * r + wd * s * s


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
    """See `by_column.gradient`."""
    width, loss = len(slopes) - 3, 0.0
    tile = max(TILE_CELLS // max(width, 1), 4)
    for start in range(0, len(target), tile):
        targets, top = target[start : start + tile], cells[start * stride :]
        scores = errors = values[start:]
        rows = len(targets)
        gap, last = (rows + 3) // 4, rows - 1
        for i in range(gap):
            a, b = top[i * stride :], top[min(i + gap, last) * stride :]
            c, d = top[min(i + 2 * gap, last) * stride :], top[min(i + 3 * gap, last) * stride :]
            p = q = r = s = 0.0
            for at in range(width):
                slope = slopes[at]
                p, q = p + slope * a[at], q + slope * b[at]
                r, s = r + slope * c[at], s + slope * d[at]
            for row, score in ((i, p), (i + gap, q), (i + 2 * gap, r), (i + 3 * gap, s)):
                if row < rows:
                    scores[row] += score
        loss += row_errors(positive, targets, weight[start:], scores)
        for i in range(gap):
            a, b = top[i * stride :], top[min(i + gap, last) * stride :]
            c, d = top[min(i + 2 * gap, last) * stride :], top[min(i + 3 * gap, last) * stride :]
            p = errors[i]
            q = errors[i + gap] if i + gap < rows else 0.0
            r = errors[i + 2 * gap] if i + 2 * gap < rows else 0.0
            s = errors[i + 3 * gap] if i + 3 * gap < rows else 0.0
            for at in range(width):
                sums[at] += p * a[at] + q * b[at] + r * c[at] + s * d[at]
    return loss


@compiled()
def standardise(cells: Floats, stride: int, center: Floats, factor: Floats, out: Floats) -> None:
    for row in range(len(out)):
        values = cells[row * stride :]
        for at in range(out.shape[1]):
            out[row, at] = (values[at] - center[at]) * factor[at]
