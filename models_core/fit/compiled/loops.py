"""The compiled loops over a plain model's design. `passes.py` prepares their arguments.

A dense matrix is one run of `cells`. Its column j starts at `cells[j * stride]` for the loops that
are `by_column`, and its row i at `cells[i * stride]` for those `by_row`. They read several columns
or distant rows at once, as one stream leaves most of the memory's bandwidth unused. The last one
stands in for those past the end.

Indicator terms are `codes`, categorical columns × rows. A table by indicator has a first entry for
the code −1.
"""

import numpy as np

from models_core.arrays import Codes, Floats, Ints
from models_core.compiler import compiled
from models_core.fit.compiled.losses import row_errors

# A tile stays in the second-level cache between its two readings.
ROW_TILE_CELLS = 1 << 16
# A tile stays in a cache between its two readings. Short runs of a column are slow to fetch.
COLUMN_TILE_CELLS = 1 << 19
MIN_TILE_ROWS = 256
MAX_TILE_ROWS = 1024
ALL_BUT_SIGN = (1 << 63) - 1
INFINITY_BITS = 0x7FF << 52


@compiled()
def _ordered(bits: int) -> int:
    """Turns a float's bits into an integer that sorts as the float does, and back."""
    return bits ^ ((bits >> 63) & ALL_BUT_SIGN)


@compiled("reassoc")
def totals_by_column(cells: Floats, stride: int, weight: Floats, out: Floats) -> None:
    """Writes each column's least and greatest value, weighted sum and weighted sum of squares."""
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
def gradient_by_column(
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
    last, tile = (
        width - 1,
        min(max(COLUMN_TILE_CELLS // max(width, 1), MIN_TILE_ROWS), MAX_TILE_ROWS),
    )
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
def standardise_by_column(
    cells: Floats, stride: int, center: Floats, factor: Floats, out: Floats
) -> None:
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


# With no reordering, equal columns get equal totals.
@compiled()
def totals_by_row(cells: Floats, stride: int, weight: Floats, out: Floats) -> None:
    """See `totals_by_column`."""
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
def gradient_by_row(
    cells: Floats,
    stride: int,
    slopes: Floats,
    positive: float,
    target: Floats,
    weight: Floats,
    values: Floats,
    sums: Floats,
) -> float:
    """See `gradient_by_column`."""
    width, loss = len(slopes) - 3, 0.0
    tile = max(ROW_TILE_CELLS // max(width, 1), 4)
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
def standardise_by_row(
    cells: Floats, stride: int, center: Floats, factor: Floats, out: Floats
) -> None:
    """See `standardise_by_column`."""
    for row in range(len(out)):
        values = cells[row * stride :]
        for at in range(out.shape[1]):
            out[row, at] = (values[at] - center[at]) * factor[at]


@compiled()
def add_indicator_scores(codes: Codes, table: Floats, scores: Floats) -> None:
    """Adds the coefficients of each row's indicators to its score."""
    for column in range(len(codes)):
        for row in range(len(scores)):
            scores[row] += table[np.uint32(codes[column, row] + 1)]


@compiled()
def add_indicator_sums(codes: Codes, values: Floats, table: Floats) -> None:
    """Adds each row's value to the sums of its indicators."""
    for row in range(len(values)):
        for column in range(len(codes)):
            table[np.uint32(codes[column, row] + 1)] += values[row]


@compiled()
def add_gram(
    cells: Floats,
    row_step: int,
    column_step: int,
    width: int,
    codes: Codes,
    roots: Floats,
    tile: Floats,
    dense: Floats,
    mixed: Floats,
    pairs: Floats,
) -> None:
    """XᵀWX for a column of ones, dense terms and indicator terms, from one reading of the rows.

    The rows are copied to `tile` a few at a time, as columns × rows, each times its weight's root.
    `tile` is zeros, with a multiple of four columns. `dense` gets its lower triangle, and `mixed`
    is indicators × dense. `pairs` gets each product of two indicators on one side or the other.
    """
    length = tile.shape[1]
    for start in range(0, len(roots), length):
        own_roots = roots[start : start + length]
        _fill(cells[start * row_step :], row_step, column_step, width, own_roots, tile)
        _add_dense(tile, len(own_roots), dense)
        if len(codes):
            _add_indicators(tile, len(own_roots), codes, start, mixed, pairs)


@compiled()
def _fill(
    cells: Floats, row_step: int, column_step: int, width: int, roots: Floats, tile: Floats
) -> None:
    for row in range(len(roots)):
        tile[0, row] = roots[row]
    if row_step == 1:
        for at in range(width):
            source, column = cells[at * column_step :], tile[1 + at]
            for row in range(len(roots)):
                column[row] = roots[row] * source[row]
    else:
        for row in range(len(roots)):
            source = cells[row * row_step :]
            for at in range(width):
                tile[1 + at, row] = roots[row] * source[at]


@compiled("reassoc", "contract")
def _add_dense(tile: Floats, rows: int, dense: Floats) -> None:
    """Four columns against four at a time, so that the sixteen sums stay in registers."""
    for i in range(0, len(tile), 4):
        a, b, c, d = tile[i], tile[i + 1], tile[i + 2], tile[i + 3]
        for j in range(0, i + 1, 4):
            w, x, y, z = tile[j], tile[j + 1], tile[j + 2], tile[j + 3]
            aw = ax = ay = az = bw = bx = by = bz = cw = cx = cy = cz = dw = dx = dy = dz = 0.0
            for k in range(rows):
                p, q, r, s = w[k], x[k], y[k], z[k]
                aw, ax, ay, az = aw + a[k] * p, ax + a[k] * q, ay + a[k] * r, az + a[k] * s
                bw, bx, by, bz = bw + b[k] * p, bx + b[k] * q, by + b[k] * r, bz + b[k] * s
                cw, cx, cy, cz = cw + c[k] * p, cx + c[k] * q, cy + c[k] * r, cz + c[k] * s
                dw, dx, dy, dz = dw + d[k] * p, dx + d[k] * q, dy + d[k] * r, dz + d[k] * s
            sums = (aw, ax, ay, az, bw, bx, by, bz, cw, cx, cy, cz, dw, dx, dy, dz)
            for at in range(16):
                dense[i + at // 4, j + at % 4] += sums[at]


@compiled()
def _add_indicators(
    tile: Floats, rows: int, codes: Codes, start: int, mixed: Floats, pairs: Floats
) -> None:
    weighted = np.empty(len(tile))
    for row in range(rows):
        root = tile[0, row]
        for at in range(len(weighted)):
            weighted[at] = root * tile[at, row]
        for column in range(len(codes)):
            term = np.uint32(codes[column, start + row] + 1)
            for at in range(len(weighted)):
                mixed[term, at] += weighted[at]
            for earlier in range(column):
                pairs[term, np.uint32(codes[earlier, start + row] + 1)] += root * root


@compiled("reassoc")
def perceptron_pass(
    dense: Floats,
    indicators: Codes,
    target: Floats,
    row_weights: Floats,
    order: Ints,
    factor: Floats,
    positives: Ints,
    weights: Floats,
    timed_changes: Floats,
    mistakes: Floats,
    rate: float,
    seen: float,
) -> None:
    """Applies the rule to the rows in `order`, for each class in `positives` that is not −1.

    The columns are [1, dense terms, indicator terms]. The dense terms come standardised, and
    a `factor` of 0 leaves the 1 or an indicator out.
    `timed_changes` sums each change times the rows seen before it, which gives the mean weights.
    """
    width = dense.shape[1]
    for k in range(len(positives)):
        if positives[k] < 0:
            continue
        own, timed = weights[k], timed_changes[k]
        for visit in range(len(order)):
            row = order[visit]
            score = 0.0
            for j in range(width):
                score += own[1 + j] * dense[row, j]
            for j in range(indicators.shape[1]):
                if indicators[row, j] >= 0:
                    score += own[1 + width + indicators[row, j]]
            is_positive = target[row] == positives[k]
            if (score >= -own[0]) == is_positive:
                continue
            mistakes[k] += row_weights[row]
            change = row_weights[row] * (rate if is_positive else -rate)
            timed_change = change * (seen + visit)
            own[0] += change * factor[0]
            timed[0] += timed_change * factor[0]
            for j in range(width):
                own[1 + j] += change * dense[row, j]
                timed[1 + j] += timed_change * dense[row, j]
            for j in range(indicators.shape[1]):
                if indicators[row, j] >= 0:
                    column = 1 + width + indicators[row, j]
                    own[column] += change * factor[column]
                    timed[column] += timed_change * factor[column]
