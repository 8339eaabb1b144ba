"""XᵀWX for a column of ones, dense terms and indicator terms, from one reading of the rows.

The rows are copied a tile at a time, as columns × rows, each times the root of its weight.
"""

import numpy as np

from models_core.arrays import Codes, Floats
from models_core.compiler import compiled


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
    """Adds to three parts of the matrix. The first entry of an indicator's axis is for the code −1.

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
