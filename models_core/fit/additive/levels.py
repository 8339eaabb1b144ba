"""The effects of a category that has too many levels for the Gram matrix.

No row has two levels, so their block of the Hessian is diagonal, and each takes a Newton step of
its own (back-fitting). They share one prior variance v. With z a level's score statistic and h its
information, z ~ N(0, h + vh²), so v maximises Σ z²v / (1 + vh) − log(1 + vh). A level's effect is
then zv / (1 + vh): the less evidence it has, the nearer it stays to 0.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from models_core.arrays import Floats
from models_core.columns.axis import Axis
from models_core.fit.additive.terms import Marginal
from models_core.losses import Loss

LEAST_VARIANCE, MOST_VARIANCE = 1e-12, 25.0
"""In units of the scores' own variance."""
TRIAL_VARIANCES = 60
CLASS_CORRECTION = 1.3
"""With few rows a level, this likelihood understates the variance of log odds by about so much."""
LEAST_GAIN = 1.0
"""In units of log-likelihood. Levels that gain less are taken to have no effect."""
LONGEST_STEP = 1.5
"""Under a link, a level's Newton step can overshoot by far."""
BAND_RATIO = 2.9
"""Between one band of frequency and the next. No power of it is near a ratio of small counts."""
LEAST_BAND_LEVELS = 30


@dataclass(eq=False)
class LevelTerm:
    """Each array is scores × slots. The last slot is for a row that has no level."""

    marginal: Marginal
    unit: float
    """About the variance that the scores would have, were the target all explained."""
    variance: float
    effects: Floats
    information: Floats
    """The curvature of loss / φ, in the latest back-fit."""

    @classmethod
    def of(cls, marginal: Marginal, scores: int, unit: float) -> "LevelTerm":
        effects, information = np.zeros((2, scores, marginal.axis.size + 1))
        return cls(marginal, unit, LEAST_VARIANCE * unit, effects, information)

    @property
    def size(self) -> int:
        return self.marginal.axis.size + 1

    @property
    def curvature(self) -> Floats:
        """The objective's, by each effect over its prior standard deviation."""
        return 1 + self.variance * self.information

    @property
    def freedom(self) -> float:
        """The effective degrees of freedom, were the other terms known."""
        return float(np.sum(1 - 1 / self.curvature))

    def table(self) -> Floats:
        """The effect, as levels × scores."""
        return self.effects[:, :-1].T

    def std_errors(self) -> Floats:
        """Levels × scores."""
        return np.sqrt(self.variance / self.curvature[:, :-1].T)

    def backfit(self, gradient: Floats, information: Floats, loss: Loss) -> bool:
        """Learns the variance, and steps each effect. Says whether no step had to be shortened.

        `gradient` and `information` are the derivatives of loss / φ by the effects.
        """
        # What all K classes share changes nothing, so K effects have only K − 1 dimensions.
        stretch = len(gradient) / max(len(gradient) - 1, 1)
        self.information = information = stretch * information
        statistics = information * self.effects - gradient
        self.variance = self.unit * _likeliest_variance(
            stretch * statistics.ravel() ** 2 * self.unit, information.ravel() * self.unit
        )
        self.variance *= CLASS_CORRECTION if loss.is_of_classes else 1.0
        steps = statistics * self.variance / self.curvature - self.effects
        if len(steps) > 1:
            # Each class's step makes part of the others' too.
            steps *= 2 / 3
        longest = math.inf if loss.link == "identity" else LONGEST_STEP
        self.effects = self.effects + steps.clip(-longest, longest)
        return bool(np.abs(steps).max() <= longest)


def _likeliest_variance(squares: Floats, information: Floats) -> float:
    """Levels of like information are summed first, so that a trial does not go through them all."""
    is_seen = information > 0
    if not is_seen.any():
        return LEAST_VARIANCE
    squares, information = squares[is_seen], information[is_seen]
    logs = np.log(information)
    bins = (20 * (logs - logs.min())).astype(np.intp)
    sums = np.array([np.bincount(bins, own) for own in (None, squares, information)], np.float64)
    counts, squares, information = sums[:, sums[0] > 0]
    means = information / counts

    def loss(log_variance: float) -> float:
        signal = math.exp(log_variance) * means
        return float(counts @ np.log1p(signal) - squares @ (signal / means / (1 + signal))) / 2

    def slope(log_variance: float) -> float:
        spread = 1 + math.exp(log_variance) * means
        return float(np.sum(information / spread - squares / spread**2))

    trials = np.linspace(math.log(LEAST_VARIANCE), math.log(MOST_VARIANCE), TRIAL_VARIANCES)
    at = int(np.argmin([loss(trial) for trial in trials]))
    low, best, high = trials[np.clip([at - 1, at, at + 1], 0, len(trials) - 1)]
    if slope(low) < 0 < slope(high):
        best = optimize.brentq(slope, low, high)
    return math.exp(best) if loss(best) < -LEAST_GAIN else LEAST_VARIANCE


def frequency_bands(axis: Axis) -> Axis:
    """The levels, grouped by how common they are. Rare ones often differ together from the rest."""
    logs = np.log(np.maximum(axis.shares, 1e-300))
    bands = ((logs - logs.min()) / math.log(BAND_RATIO)).astype(np.intp)
    # A few very common levels are no band, and have evidence enough of their own.
    as_common = np.cumsum(np.bincount(bands)[::-1])
    highest = max(np.count_nonzero(as_common >= LEAST_BAND_LEVELS) - 1, 0)
    return axis.grouped(np.unique(bands.clip(max=highest), return_inverse=True)[1])
