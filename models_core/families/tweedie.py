"""Tweedie regression, for amounts that are often 0. The variance grows as mean ** `power`."""

import numpy as np

from models_core.arrays import Floats, Mask
from models_core.families.base import Derivatives, LogLinkGlm
from models_core.families.registry import register
from models_core.records.options import Options


@register
class Tweedie(LogLinkGlm):
    """Its density is an infinite series, so as in R there is no AIC."""

    name = "tweedie"
    title = "Tweedie regression"
    options = LogLinkGlm.options | {"power"}
    target_rule = "0 or more"

    def invalid_targets(self, y: Floats) -> Mask:
        return y < 0

    def row_loss(self, y: Floats, mean: Floats, options: Options) -> Floats:
        power = options.chosen_power
        # The floor keeps 0 × ∞ out of a row whose y and mean are both 0.
        mean = np.maximum(mean, np.finfo(np.float64).tiny)
        factor = mean ** (1 - power)
        saturated = y ** (2 - power) / ((1 - power) * (2 - power))
        return np.asarray(2 * (saturated - y * factor / (1 - power) + mean * factor / (2 - power)))

    def derivatives(self, y: Floats, score: Floats, options: Options) -> Derivatives:
        expected, observed = _pulls(y, score, options.chosen_power)
        return Derivatives(gradient=expected - observed, weight=expected)

    def curvature(self, y: Floats, score: Floats, options: Options) -> Floats:
        power = options.chosen_power
        expected, observed = _pulls(y, score, power)
        return (2 - power) * expected + (power - 1) * observed


def _pulls(y: Floats, score: Floats, power: float) -> tuple[Floats, Floats]:
    """The mean and y, each times mean ** (1 − power)."""
    return np.exp((2 - power) * score), y * np.exp((1 - power) * np.where(y > 0, score, 0))
