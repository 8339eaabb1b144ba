"""Intervals and sets of classes, by split conformal prediction."""

import math

import numpy as np

from models_core.arrays import Floats, Mask
from models_core.errors import DataError
from models_core.predictor import Predictor

LIMITS = np.finfo(np.float64)


def residual_nonconformity(predictor: Predictor, means: Floats, target: Floats) -> Floats:
    """How far each true value lies from its prediction, in the units in which intervals grow."""
    with np.errstate(over="ignore"):
        misses: Floats = np.minimum(np.abs(target - means) / _spread(predictor, means), LIMITS.max)
    return misses


def intervals(predictor: Predictor, means: Floats, coverage: float) -> Floats:
    """Rows × (low, high). Under the log link they scale with the mean, and stop at zero."""
    with np.errstate(over="ignore"):
        radius = _bound(predictor, coverage) * _spread(predictor, means)
        low, high = means - radius, means + radius
    if predictor.link == "log":
        # A prediction of 0, as for no exposure, leaves no doubt.
        low, high = np.maximum(low, 0), np.where(means == 0, 0.0, high)
    return np.column_stack([low, high])


def class_sets(predictor: Predictor, nonconformity: Floats, coverage: float) -> Mask:
    """Rows × classes: whether the class is in the row's set."""
    return nonconformity <= _bound(predictor, coverage)


def _spread(predictor: Predictor, means: Floats) -> Floats | float:
    """The unit of each row's error: 1, or under the log link a power of its prediction."""
    if not predictor.spread_power:
        return 1.0
    spread: Floats = np.clip(means**predictor.spread_power, LIMITS.tiny, LIMITS.max)
    return spread


def _bound(predictor: Predictor, coverage: float) -> float:
    """The held-out score of rank ⌈(n + 1) × coverage⌉, which that share of new rows stay within."""
    known = predictor.nonconformity
    # The allowance keeps 0.9 × 10 from rounding up to rank 10.
    rank = max(math.ceil((len(known) + 1) * coverage - 1e-9), 1)
    if rank > len(known):
        needed = math.ceil(coverage / (1 - coverage) - 1e-9)
        raise DataError(
            "too_few_rows",
            f"Coverage {coverage} needs at least {needed} held-out rows, and this model keeps "
            f"{len(known)}. Ask for less, or train on more rows or a larger "
            "`validation.test_fraction`.",
        )
    return known[rank - 1]
