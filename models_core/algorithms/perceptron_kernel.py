"""The perceptron's loop over rows, which cannot be vectorised. Numba is loaded only for it."""

from collections.abc import Callable
from functools import cache

from models_core.arrays import Codes, Floats, Ints

SIGNATURE = (
    "void(f8[:, ::1], i4[:, ::1], f8[::1], f8[::1], intp[::1], intp[::1], f8[:, ::1], f8[:, ::1], "
    "f8[::1], f8, f8)"
)


def _learn(
    dense: Floats,
    columns: Codes,
    target: Floats,
    rates: Floats,
    order: Ints,
    positives: Ints,
    weights: Floats,
    timed_changes: Floats,
    mistakes: Floats,
    seen: float,
    bias_input: float,
) -> None:
    """Apply the rule to the rows in `order`, for each class in `positives` that is not −1.

    A row of `weights` is the intercept, the dense terms and then the `columns`, where −1 is none.
    `timed_changes` sums each change times the rows seen before it, which gives the mean weights.
    """
    width = dense.shape[1]
    for row in order:
        x = dense[row]
        for k in range(len(positives)):
            if positives[k] < 0:
                continue
            w = weights[k]
            score = 0.0
            for j in range(width):
                score += w[1 + j] * x[j]
            for column in columns[row]:
                if column >= 0:
                    score += w[column]
            is_positive = target[row] == positives[k]
            if (score >= -w[0]) == is_positive:
                continue
            mistakes[k] += rates[row]
            change = rates[row] if is_positive else -rates[row]
            timed, u = change * seen, timed_changes[k]
            w[0] += change * bias_input
            u[0] += timed * bias_input
            for j in range(width):
                w[1 + j] += change * x[j]
                u[1 + j] += timed * x[j]
            for column in columns[row]:
                if column >= 0:
                    w[column] += change
                    u[column] += timed
        seen += 1


@cache
def kernel() -> Callable[..., None]:
    """`_learn`, compiled once for a machine and then read from Numba's cache on disk."""
    import numba

    compiler = numba.njit(SIGNATURE, nogil=True, fastmath={"reassoc"}, cache=True)
    compiled: Callable[..., None] = compiler(_learn)
    return compiled
