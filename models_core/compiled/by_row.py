"""Passes over a matrix whose row i starts at `cells[i * stride]`.

They read four distant rows at once, as one stream leaves most of the memory's bandwidth unused.
The last row stands in for those past the end, with no weight.
"""

from models_core.arrays import Floats
from models_core.compiled.compiler import compiled
from models_core.compiled.row_errors import row_error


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
    is_poisson: bool,
    target: Floats,
    weight: Floats,
    by_row: Floats,
    sums: Floats,
) -> None:
    """Each turn scores four rows, and meanwhile sums the four before, which are in the cache."""
    scores, exponentials, errors = by_row[0], by_row[1], by_row[2]
    rows = len(target)
    gap, last = (rows + 3) // 4, rows - 1
    a = b = c = d = cells
    ea = eb = ec = ed = 0.0
    for i in range(gap + 1):
        old_a, old_b, old_c, old_d = a, b, c, d
        a, b = cells[min(i, last) * stride :], cells[min(i + gap, last) * stride :]
        c, d = cells[min(i + 2 * gap, last) * stride :], cells[min(i + 3 * gap, last) * stride :]
        sa = sb = sc = sd = 0.0
        for at in range(len(slopes)):
            sa += slopes[at] * a[at]
            sb += slopes[at] * b[at]
            sc += slopes[at] * c[at]
            sd += slopes[at] * d[at]
            sums[at] += ea * old_a[at] + eb * old_b[at] + ec * old_c[at] + ed * old_d[at]
        if i == gap:
            break
        for row, score in ((i, sa), (i + gap, sb), (i + 2 * gap, sc), (i + 3 * gap, sd)):
            ea, eb, ec, ed = eb, ec, ed, 0.0
            if row < rows:
                scores[row] += score
                exponentials[row], ed = row_error(is_poisson, scores[row], target[row], weight[row])
                errors[row] = ed
