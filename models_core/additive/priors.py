"""The prior variances of a term's components, which are its penalty, and how they are learnt.

Each update is that of Fellner and Schall, or MacKay: a variance becomes the sum of its squared
coefficients over their effective degrees of freedom. It raises the marginal likelihood.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from models_core.arrays import Floats, Mask

DECAY_FIRMNESS = 4.0
"""The precision of the belief that variances fall as a random walk's do."""
STEEPEST_DECAY = 3.0
POOLED_FREEDOM = 2.0
"""One slope says little of its own variance, so the other slopes count for so much."""
SCEPTICISM, DOUBTED_FREEDOM = 0.3, 0.2
"""Each term is charged up to so much more freedom than it uses, so that among many terms of pure
noise few survive by chance. A term that uses much less than the second is charged in proportion."""
EAGERNESS = 1.6
"""A variance that is falling gets there slowly, so its step is stretched by this power."""
LEAST_LOG_VARIANCE = -600.0


class Evidence(NamedTuple):
    """What a fit found about some components, summed over its scores."""

    is_fitted: Mask
    squares: Floats
    """Of each coefficient over its prior standard deviation."""
    freedom: Floats


@dataclass
class FixedPrior:
    """For terms that are not penalised, or by a strength that the request states."""

    count: int
    variance: float
    is_relative: bool = False
    """Whether the variance is in units of the dispersion, as one over a ridge's strength is."""

    def variances(self, dispersion: float) -> Floats:
        return np.full(self.count, self.variance * (dispersion if self.is_relative else 1.0))


@dataclass
class SlopePrior:
    variance: float
    count: int = 1

    def variances(self, dispersion: float) -> Floats:
        return np.array([self.variance])


class SpectralPrior:
    """log variance = level − Σ decay × log roughness, with a decay for each axis."""

    def __init__(self, log_roughness: Floats, variance: float) -> None:
        """`log_roughness` is components × axes."""
        self.count = len(log_roughness)
        self._design = np.column_stack([np.ones(self.count), -log_roughness])
        self._parameters = np.append(np.log(variance), np.ones(log_roughness.shape[1]))

    def variances(self, dispersion: float) -> Floats:
        logs = np.maximum(self._design @ self._parameters, LEAST_LOG_VARIANCE)
        return np.asarray(np.exp(logs))

    def learn(self, found: Evidence) -> None:
        """Solves the update for all the parameters together, by a few Newton steps."""
        design = self._design[found.is_fitted]
        squares, freedom = found.squares[found.is_fitted], found.freedom[found.is_fitted]
        if not freedom.sum() > 1e-6:
            return
        freedom = freedom * (1 + SCEPTICISM / (freedom.sum() + DOUBTED_FREEDOM))
        firmness = np.append(1e-9, np.full(design.shape[1] - 1, DECAY_FIRMNESS))
        change = np.zeros(len(firmness))
        change[0] = np.log(squares.sum() / freedom.sum() + 1e-6)
        for _ in range(3):
            expected = squares * np.exp(-design @ change)
            curvature = (design.T * (expected + freedom) / 2) @ design + np.diag(firmness)
            pull = firmness * (self._parameters + change - 1)
            change += np.linalg.solve(curvature, design.T @ (expected - freedom) - pull)
        change[0] *= EAGERNESS if change[0] < 0 else 1
        self._parameters += change
        self._parameters[1:] = np.clip(self._parameters[1:], 0, STEEPEST_DECAY)


Prior = FixedPrior | SlopePrior | SpectralPrior


def learn_priors(findings: list[tuple[Prior, Evidence]]) -> None:
    slopes = []
    for prior, found in findings:
        if isinstance(prior, SpectralPrior):
            prior.learn(found)
        elif isinstance(prior, SlopePrior):
            slopes.append(
                (prior, float(found.squares[0]) * prior.variance, float(found.freedom[0]))
            )
    freedom = sum(own_freedom for _, _, own_freedom in slopes)
    if freedom > 1e-6:
        pooled = sum(square for _, square, _ in slopes) / freedom
        for slope, square, own_freedom in slopes:
            variance = (square + POOLED_FREEDOM * pooled) / (own_freedom + POOLED_FREEDOM)
            ratio = max(variance / slope.variance, 1e-3)
            slope.variance *= ratio**EAGERNESS if ratio < 1 else ratio
