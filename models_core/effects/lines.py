"""Points along a plain number, whose own axis has only its two ends and so shows no density."""

import numpy as np

from models_core.arrays import Floats
from models_core.inputs.axis import Axis

REACH = 2.5
"""Without a sample, a number's ends are taken to lie so many standard deviations from its mean."""


def finer_axis(ends: Axis, mean: float, sample: Floats | None, steps: int) -> Axis:
    """The axis in even steps, with a knot at the mean, where the effect and its error are 0."""
    low, high = ends.knots[0], ends.knots[-1]
    seen = ends.knots if sample is None else sample
    if (low, high) == (0, 1) and np.isin(seen, [low, mean, high]).all():
        # This is a flag, whose ends are its only values.
        return ends
    even = np.linspace(low, high, steps + 1)
    is_apart = np.abs(even - mean) > (high - low) / steps / 4
    knots = np.unique([low, mean, high, *even[is_apart]])
    bare = Axis(knots=knots.tolist(), shares=[0.0] * len(knots))
    if sample is not None:
        return bare.with_shares(bare.basis(sample).mean(axis=0).tolist())
    at_ends = np.array(ends.shares) / REACH**2
    shares = np.append(at_ends, 1 - at_ends.sum()) @ bare.basis(np.array([*ends.knots, mean]))
    return bare.with_shares(shares.tolist())
