"""The perceptron's loop over rows, which cannot be vectorised."""

import numpy as np

from models_core.arrays import Codes, Floats, Ints
from models_core.compiled.by_column import copy_rows
from models_core.compiled.compiler import compiled

TILE_ROWS = 256


@compiled("reassoc")
def learn(
    dense: Floats,
    indicators: Codes,
    sparse_starts: Ints,
    sparse_columns: Ints,
    sparse_values: Floats,
    target: Floats,
    row_weights: Floats,
    order: Ints,
    center: Floats,
    factor: Floats,
    positives: Ints,
    weights: Floats,
    timed_changes: Floats,
    mistakes: Floats,
    rate: float,
    seen: float,
) -> None:
    """Applies the rule to the rows in `order`, for each class in `positives` that is not −1.

    The input is (column − center) × factor for the columns [1, dense terms, indicator terms].
    The sparse terms follow as they are, in compressed rows; `sparse_starts` is empty for none.
    `sparse_columns` count from the first column of `weights`.
    `timed_changes` sums each change times the rows seen before it, which gives the mean weights.
    """
    width = dense.shape[1]
    x = np.empty(width)
    for row in order:
        for j in range(width):
            x[j] = (dense[row, j] - center[1 + j]) * factor[1 + j]
        first = last = 0
        if len(sparse_starts):
            first, last = sparse_starts[row], sparse_starts[row + 1]
        for k in range(len(positives)):
            if positives[k] < 0:
                continue
            score = 0.0
            for j in range(width):
                score += weights[k, 1 + j] * x[j]
            for j in range(indicators.shape[1]):
                if indicators[row, j] >= 0:
                    score += weights[k, 1 + width + indicators[row, j]]
            for cell in range(first, last):
                score += weights[k, sparse_columns[cell]] * sparse_values[cell]
            is_positive = target[row] == positives[k]
            if (score >= -weights[k, 0]) == is_positive:
                continue
            mistakes[k] += row_weights[row]
            change = row_weights[row] * (rate if is_positive else -rate)
            timed = change * seen
            weights[k, 0] += change * factor[0]
            timed_changes[k, 0] += timed * factor[0]
            for j in range(width):
                weights[k, 1 + j] += change * x[j]
                timed_changes[k, 1 + j] += timed * x[j]
            for j in range(indicators.shape[1]):
                if indicators[row, j] >= 0:
                    column = 1 + width + indicators[row, j]
                    weights[k, column] += change * factor[column]
                    timed_changes[k, column] += timed * factor[column]
            for cell in range(first, last):
                weights[k, sparse_columns[cell]] += change * sparse_values[cell]
                timed_changes[k, sparse_columns[cell]] += timed * sparse_values[cell]
        seen += 1


@compiled()
def learn_by_column(
    cells: Floats,
    stride: int,
    width: int,
    indicators: Codes,
    sparse_starts: Ints,
    sparse_columns: Ints,
    sparse_values: Floats,
    target: Floats,
    row_weights: Floats,
    order: Ints,
    center: Floats,
    factor: Floats,
    positives: Ints,
    weights: Floats,
    timed_changes: Floats,
    mistakes: Floats,
    rate: float,
    seen: float,
) -> None:
    """`learn` in the rows' own `order`, where dense column j starts at `cells[j * stride]`.

    A tile at a time is turned into rows, so that they are still in the cache when they are used.
    """
    dense = np.empty((TILE_ROWS, width))
    for start in range(0, len(target), TILE_ROWS):
        rows = min(TILE_ROWS, len(target) - start)
        copy_rows(cells[start:], stride, dense[:rows])
        learn(
            dense,
            indicators[start:],
            sparse_starts[start:],
            sparse_columns,
            sparse_values,
            target[start:],
            row_weights[start:],
            order[:rows],
            center,
            factor,
            positives,
            weights,
            timed_changes,
            mistakes,
            rate,
            seen + start,
        )
