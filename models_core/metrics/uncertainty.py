"""How much a figure varies between samples, by the delta method, and its 95% confidence interval.

Each row's influence on the figure is worked out from the totals of all the rows. The variance is
the sum of the squared influences of the independent units, which are rows or groups of rows.

A few rows often look more alike than they are, and all may be predicted rightly by luck. So each
interval assumes a textbook variance, until the rows are enough to show that theirs is smaller.

SciPy is imported where it is used, so that only a process that computes an interval loads it.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.blocks import draws
from models_core.features.rows import BLANK_KEY, Rows

BUCKETS = 4096
"""Groups are hashed into this many sums. Groups that share one still make an independent unit."""


Interval = tuple[float, float]

TAIL = 0.025
DOUBT = 20
"""With this much evidence, a variance below the textbook's is half believed."""
LEAST_FREEDOM = 0.5
UNBOUNDED = (0.0, math.inf)


class Influence(NamedTuple):
    """Each array has an entry for each row of a block."""

    shifts: Floats
    """How far the row moves the figure."""
    shares: Floats
    """The row's share of the weight on which the figure rests."""


@dataclass(frozen=True)
class Variation:
    squared_shifts: float
    fourth_powers: float
    shares: float
    squared_shares: float
    group_shifts: Floats
    """By bucket of groups. It is empty where the rows are independent."""
    group_shares: Floats

    @classmethod
    def of(cls, influence: Influence, buckets: Ints | None) -> Self:
        shifts, shares = influence
        squares = shifts**2
        group_shifts, group_shares = (
            np.zeros(0) if buckets is None else np.bincount(buckets, part, BUCKETS).astype(float)
            for part in influence
        )
        return cls(
            float(squares.sum()),
            float(squares @ squares),
            float(shares.sum()),
            float(shares @ shares),
            group_shifts,
            group_shares,
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.squared_shifts + other.squared_shifts,
            self.fourth_powers + other.fourth_powers,
            self.shares + other.shares,
            self.squared_shares + other.squared_shares,
            self.group_shifts + other.group_shifts,
            self.group_shares + other.group_shares,
        )

    @property
    def is_grouped(self) -> bool:
        return len(self.group_shifts) > 0

    @property
    def rows(self) -> float:
        """Kish's effective number of rows, which is their count if their weights are equal."""
        return 1 / self.squared_shares

    @property
    def units(self) -> float:
        """The effective number of independent units."""
        squares = self.group_shares @ self.group_shares if self.is_grouped else self.squared_shares
        return float(self.shares**2 / squares)

    @property
    def variance(self) -> float:
        """Groups are never taken to make a figure surer than independent rows would."""
        return max(self.squared_shifts, float(self.group_shifts @ self.group_shifts))


def group_buckets(rows: Rows) -> Ints | None:
    """Each row's bucket. A row with a blank for its group is a group of its own."""
    if rows.groups is None:
        return None
    keys = np.where(rows.groups == BLANK_KEY, rows.serials, rows.groups)
    return (draws(keys, 0) % np.uint64(BUCKETS)).astype(np.intp)


def row_weights(rows: Rows) -> Floats:
    return np.ones(len(rows.target)) if rows.weight is None else rows.weight


def loss_influence(losses: Floats, mean: float, shares: Floats) -> Influence:
    """The influence on a mean loss, as a fraction of that mean, so that no square overflows."""
    return Influence(shares * (losses - mean) / (mean or 1), shares)


def share_interval(share: float, variation: Variation, textbook: float = 1.0) -> Interval:
    """Clopper and Pearson's interval on an effective number of rows, after Korn and Graubard.

    It is the exact binomial interval for a share of independent, unweighted rows. `textbook` is
    the variance to assume, as a multiple of the binomial one.
    """
    share = min(max(share, 0.0), 1.0)
    rows, binomial = variation.rows / textbook, share * (1 - share)
    if binomial > 1e-12:
        events = rows * min(share, 1 - share)
        rows = binomial / _cautious(variation.variance, binomial / rows, events)
        rows /= _widening(variation) if variation.is_grouped else 1
    elif variation.is_grouped:
        # With no mistake to go by, each group may be one row many times over.
        rows = min(rows, variation.units)
    if not rows:
        return 0.0, 1.0
    hits, misses = share * rows, (1 - share) * rows
    low = _beta_quantile(hits, misses + 1, TAIL) if hits else 0.0
    high = _beta_quantile(hits + 1, misses, 1 - TAIL) if misses else 1.0
    return min(low, share), max(high, share)


def loss_interval(mean: float, variation: Variation, textbook: float) -> Interval:
    """Takes a mean loss to be a scaled chi-squared, with Satterthwaite's degrees of freedom.

    The upper end is the usual one for a variance. The lower end is the distribution's own
    quantile, which lies further out, as one wild row can make most of the mean. `textbook` is the
    variance of a row's loss over its squared mean.
    """
    relative = _relative_variance(variation, textbook)
    if not math.isfinite(relative):
        return UNBOUNDED
    quantile = _gamma_quantile(relative, TAIL)
    return (mean * quantile, mean / quantile) if quantile else UNBOUNDED


def log_loss_interval(mean: float, variation: Variation) -> Interval:
    """Fay and Feuer's gamma interval, whose upper end allows for one more confident mistake.

    A mistake too rare to be among n rows has a probability under 1/n, and so a loss over log n.
    """
    relative = _relative_variance(variation, textbook=1.0)
    if not math.isfinite(relative):
        return UNBOUNDED
    units = variation.units
    unseen = (math.log(units) + 2) / (units + 1)
    raised, variance = mean + unseen, relative * mean**2 + unseen**2
    high = raised * _gamma_quantile(variance / raised**2, 1 - TAIL)
    return mean * _gamma_quantile(relative, TAIL), high


def r2_interval(unexplained: float, variation: Variation) -> Interval:
    """Student's interval on log(1 − R²), with fewer degrees of freedom where a few rows rule."""
    freedom = variation.units - 1
    if freedom < LEAST_FREEDOM:
        return -math.inf, 1.0
    if variation.fourth_powers:
        freedom = min(freedom, 3 * variation.squared_shifts**2 / variation.fourth_powers)
    textbook = 4 * min(abs(1 - unexplained), 1) / variation.rows
    variance = _cautious(variation.variance, textbook, variation.rows)
    if variation.is_grouped:
        variance *= variation.units / (variation.units - 1)
    reach = _student_quantile(freedom) * math.sqrt(variance)
    factor = math.exp(min(reach, 700))
    return 1 - unexplained * factor, 1 - unexplained / factor


def _relative_variance(variation: Variation, textbook: float) -> float:
    observed = variation.variance * _widening(variation)
    if not math.isfinite(observed):
        return math.inf
    return _cautious(observed, textbook / variation.rows, variation.rows)


def _cautious(observed: float, textbook: float, evidence: float) -> float:
    """The observed variance, drawn up towards the textbook's where the evidence is slight."""
    return observed + max(textbook - observed, 0) * DOUBT / (DOUBT + evidence)


def _widening(variation: Variation) -> float:
    """The factor for a variance that was itself estimated, from few units: Student's t over z."""
    freedom = variation.units - 1
    if freedom < LEAST_FREEDOM:
        return math.inf
    quantiles = _student_quantile(freedom) / NormalDist().inv_cdf(1 - TAIL)
    return quantiles**2 * variation.units / freedom


def _beta_quantile(a: float, b: float, share: float) -> float:
    from scipy.special import betaincinv

    return float(betaincinv(a, b, share))


def _gamma_quantile(variance: float, share: float) -> float:
    """A quantile of the gamma distribution that has mean 1 and this variance."""
    from scipy.special import gammaincinv

    return float(gammaincinv(1 / variance, share)) * variance


def _student_quantile(freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - TAIL))
