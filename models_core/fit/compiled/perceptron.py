"""The perceptron's loop over rows, which cannot be vectorised."""

from models_core.arrays import Codes, Floats, Ints
from models_core.compiler import compiled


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
    factor: Floats,
    positives: Ints,
    weights: Floats,
    timed_changes: Floats,
    mistakes: Floats,
    rate: float,
    seen: float,
) -> None:
    """Applies the rule to the rows in `order`, for each class in `positives` that is not −1.

    The columns are [1, dense terms, indicator terms, sparse terms]. The dense terms come
    standardised, and a `factor` of 0 leaves the 1 or an indicator out.
    The sparse terms are in compressed rows; `sparse_starts` is empty for none.
    `sparse_columns` count from the first column of `weights`.
    `timed_changes` sums each change times the rows seen before it, which gives the mean weights.
    """
    width, has_sparse = dense.shape[1], len(sparse_starts) > 0
    for k in range(len(positives)):
        if positives[k] < 0:
            continue
        own, timed = weights[k], timed_changes[k]
        for visit in range(len(order)):
            row = order[visit]
            first, last = (sparse_starts[row], sparse_starts[row + 1]) if has_sparse else (0, 0)
            score = 0.0
            for j in range(width):
                score += own[1 + j] * dense[row, j]
            for j in range(indicators.shape[1]):
                if indicators[row, j] >= 0:
                    score += own[1 + width + indicators[row, j]]
            for cell in range(first, last):
                score += own[sparse_columns[cell]] * sparse_values[cell]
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
            for cell in range(first, last):
                own[sparse_columns[cell]] += change * sparse_values[cell]
                timed[sparse_columns[cell]] += timed_change * sparse_values[cell]
