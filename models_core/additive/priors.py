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
LEAST_SCEPTICISM, SCEPTICISM_PER_CROWDING, MOST_SCEPTICISM = 0.25, 5.0, 2.5
"""Each term is charged up to so much more freedom than it uses, so that few terms of pure noise
survive by chance. It grows with the crowding, which is the number of terms for each row."""
DOUBTED_FREEDOM = 0.2
"""A term that uses much less than this is charged in proportion, so that it can still grow."""
SLOPE_SCEPTICISM = 0.3
"""The pooled freedom of the slopes is raised by this share, for each unit of scepticism."""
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

    def learn(self, found: Evidence, scepticism: float) -> None:
        """Solves the update for all the parameters together, by a few Newton steps."""
        design = self._design[found.is_fitted]
        squares, freedom = found.squares[found.is_fitted], found.freedom[found.is_fitted]
        if not freedom.sum() > 1e-6:
            return
        freedom = freedom * (1 + scepticism / (freedom.sum() + DOUBTED_FREEDOM))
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


def learn_priors(findings: list[tuple[Prior, Evidence]], crowding: float) -> None:
    scepticism = min(LEAST_SCEPTICISM + SCEPTICISM_PER_CROWDING * crowding, MOST_SCEPTICISM)
    for prior, found in findings:
        if isinstance(prior, SpectralPrior):
            prior.learn(found, scepticism)
    slopes = [(prior, found) for prior, found in findings if isinstance(prior, SlopePrior)]
    if slopes:
        _learn_slopes(slopes, scepticism)


def _learn_slopes(slopes: list[tuple[SlopePrior, Evidence]], scepticism: float) -> None:
    """Draws each variance towards a pooled one, in which the few large slopes count least."""
    variances = np.array([prior.variance for prior, _ in slopes])
    squares = np.array([found.squares[0] for _, found in slopes]) * variances
    freedom = np.array([found.freedom[0] for _, found in slopes])
    if not freedom.sum() > 1e-6:
        return
    weights = variances.min() / variances
    pooled = (
        (weights @ squares) / (weights @ freedom + 1e-300) / (1 + SLOPE_SCEPTICISM * scepticism)
    )
    wanted = (squares + POOLED_FREEDOM * pooled) / (freedom + POOLED_FREEDOM)
    for (prior, _), ratio in zip(
        slopes, np.maximum(wanted / variances, 1e-3).tolist(), strict=True
    ):
        prior.variance *= ratio**EAGERNESS if ratio < 1 else ratio
