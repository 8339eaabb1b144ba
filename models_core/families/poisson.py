"""Poisson regression, for counts. The variance equals the mean."""

import numpy as np

from models_core.arrays import Floats, Mask
from models_core.families.base import Derivatives, LogLinkGlm
from models_core.families.registry import register
from models_core.records.options import Options


@register
class Poisson(LogLinkGlm):
    name = "poisson"
    title = "Poisson regression"
    target_rule = "0 or more"
    has_free_dispersion = False
    has_poisson_loss = True

    def invalid_targets(self, y: Floats) -> Mask:
        return y < 0

    def row_loss(self, y: Floats, mean: Floats, options: Options) -> Floats:
        # y log(y / mean) tends to 0 with y. Adding the least double lets it do so with no branch.
        tiny = np.finfo(np.float64).tiny
        log_ratio = np.log(y / (mean + tiny) + tiny)
        return np.asarray(2 * (y * log_ratio - y + mean))

    def derivatives(self, y: Floats, score: Floats, options: Options) -> Derivatives:
        mean = np.exp(score)
        return Derivatives(gradient=mean - y, weight=mean)

    def log_likelihood(self, y: Floats, mean: Floats, weight: Floats, dispersion: float) -> Floats:
        log_mean = np.log(mean + np.finfo(np.float64).tiny)
        return np.asarray(weight * (y * log_mean - mean - _log_factorials(y)))


def _log_factorials(y: Floats) -> Floats:
    """Small counts repeat, so each is worked out once."""
    from scipy.special import gammaln

    if y.max(initial=0) < len(y) and ((counts := y.astype(np.intp)) == y).all():
        return np.asarray(gammaln(np.arange(counts.max() + 1) + 1).take(counts))
    return np.asarray(gammaln(y + 1))
