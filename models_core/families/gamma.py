"""Gamma regression, for positive amounts. The standard deviation is proportional to the mean."""

import numpy as np

from models_core.arrays import Floats, Mask
from models_core.families.base import Derivatives, LogLinkGlm
from models_core.families.registry import register
from models_core.records.options import Options


@register
class Gamma(LogLinkGlm):
    name = "gamma"
    title = "Gamma regression"
    target_rule = "above 0"

    def invalid_targets(self, y: Floats) -> Mask:
        return y <= 0

    def row_loss(self, y: Floats, mean: Floats, options: Options) -> Floats:
        ratio = y / mean
        return np.asarray(2 * (ratio - 1 - np.log(ratio)))

    def derivatives(self, y: Floats, score: Floats, options: Options) -> Derivatives:
        return Derivatives(gradient=1 - y * np.exp(-score), weight=np.ones_like(score))

    def curvature(self, y: Floats, score: Floats, options: Options) -> Floats:
        return y * np.exp(-score)

    def log_likelihood(self, y: Floats, mean: Floats, weight: Floats, dispersion: float) -> Floats:
        from scipy.special import gammaln

        shape = weight / dispersion
        scaled = shape * y / mean
        return np.asarray(shape * np.log(scaled) - scaled - gammaln(shape) - np.log(y))
