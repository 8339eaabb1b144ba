"""Quantiles, intervals and sets of classes, by split conformal prediction."""

import math
from collections.abc import Sequence

from models_core.arrays import Floats, Mask
from models_core.errors import DataError
from models_core.predictor import Predictor, Spread

NO_SPREAD = Spread(predictions=[0.0], centres=[0.0], widths=[1.0])
"""Released models have none. Their errors are as likely either way, and differ only by a power."""
ROUNDING = 1e-9
"""This allowance keeps 0.9 × 10 from passing rank 9."""


def standard_quantiles(predictor: Predictor, levels: Sequence[float]) -> list[float]:
    """For each level τ, the held-out error of rank τ (n + 1). That share of new errors is less.

    Within half a rank of either end it is the largest error, whichever its sign was.
    """
    known, found = predictor.nonconformity, []
    count = len(known)
    for level in levels:
        tail = min(level, 1 - level)
        if tail * (count + 1) < 0.5 - ROUNDING or not count:
            raise _too_few_rows(f"The quantile {level:g}", 1 - 2 * tail, count)
        rank = level * (count + 1)
        if predictor.spread is None:
            size = _bound(predictor, 1 - 2 * tail) if tail < 0.5 else 0.0
            found.append(math.copysign(size, level - 0.5))
        elif 1 - ROUNDING <= rank <= count + ROUNDING:
            below = max(int(rank), 1)
            low, high = known[below - 1], known[min(below, count - 1)]
            found.append(low + (rank - below) * (high - low))
        else:
            found.append(math.copysign(max(-known[0], known[-1]), level - 0.5))
    return found


def standard_interval(predictor: Predictor, coverage: float) -> list[float]:
    """The `standard_quantiles` between which this share of the errors lies."""
    _bound(predictor, coverage)
    misses, one_rank = 1 - coverage, 1 / (len(predictor.nonconformity) + 1)
    below = max(misses * (predictor.spread or NO_SPREAD).share_below, min(misses / 2, one_rank))
    return standard_quantiles(predictor, [below, below + coverage])


def class_sets(predictor: Predictor, nonconformity: Floats, coverage: float) -> Mask:
    """Rows × classes: whether the class is in the row's set."""
    return nonconformity <= _bound(predictor, coverage)


def _bound(predictor: Predictor, coverage: float) -> float:
    """The held-out score of rank ⌈(n + 1) × coverage⌉, which that share of new rows stay within."""
    known = predictor.nonconformity
    rank = max(math.ceil((len(known) + 1) * coverage - ROUNDING), 1)
    if rank > len(known):
        raise _too_few_rows(f"Coverage {coverage}", coverage, len(known))
    return known[rank - 1]


def _too_few_rows(asked: str, coverage: float, rows: int) -> DataError:
    needed = max(math.ceil(coverage / max(1 - coverage, 1e-15) - ROUNDING), 1)
    return DataError(
        "too_few_rows",
        f"{asked} needs at least {needed} held-out rows, and this model keeps {rows}. Ask for "
        "less, or train on more rows or a larger `validation.test_fraction`. Imported coefficients "
        "need a dataset with the target.",
    )
