"""How one column, or the predictions, changed, and the records that report it.

An alarm needs significance and size. A change has size if many rows moved, or the answers did.
Each test gives a p-value that is already corrected for the comparisons within it.
"""

import math
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from models_core.arrays import Floats
from models_core.drift.counting import BinCounts, DriftCounts
from models_core.drift.reference import Distribution, Reference
from models_core.errors import Notice
from models_core.records import Record
from models_core.table import Label

MOST_TIED = 0.5
"""With more of the rows in one bin, a rank sum is too far from normal."""


FALSE_ALARMS = 0.01
"""The most that chance may raise any alarm, over all the columns together."""
CHECKS_A_COLUMN = 3
LEAST_DISTANCE = 0.1
"""A normal column is this far off once it has shifted by a quarter of its standard deviation."""
LEAST_SHARE_CHANGE = 0.05
"""For blanks and unseen values, each of which the model can only guess at."""
LEAST_FAR_SHARE = 0.01
"""Numbers far out of range are a fault, even where a curve holds their answers still."""
SEASONAL_DISTANCE = 1.25
"""Times √persistence: about the distance of a stretch of time three standard deviations out."""
MOSTLY_OUTSIDE = 0.9
"""No season takes so many of a recurring column's rows out of its training range."""
CLOCK_RANGES = 20
"""A clock may run on for so many times its training range."""
THINNEST_TAIL = 3


class Shift(Record):
    training: float
    """In the training rows."""
    now: float
    """In these rows."""


class ShareShift(Shift):
    label: Label
    """The range of values, the level or the class whose share of the rows this is."""


class ColumnDrift(Record):
    name: str
    """The column's name."""
    kind: str
    """The kind of column."""
    drifted: bool
    """Whether it differs from training both beyond chance and by enough to matter."""
    since: datetime | None = None
    """From /monitor, if it drifted: the start of the hour in which the change began, in UTC."""
    distance: float
    """From 0 to 1: the largest change in the share of any range or set of values, or of blanks."""
    impact: float | None
    """How far it moved the mean score, up or down. With several scores, how far apart it moved
    any two. Null under a kernel, whose score cannot be split among the columns."""
    score_change: float | None
    """`impact` with its sign, where there is one score."""
    message: str
    """What moved, in words."""
    mean: Shift | None
    """The mean of a number, or a text's mean length."""
    blank: Shift
    """The share of blanks."""
    unseen: Shift | None
    """The share of new levels, far values, earlier dates, or texts of mostly unknown words. For
    `training` it is the share to expect of new rows that are like the training rows."""
    bins: list[ShareShift]
    """Where the rows that are not blank fall."""


class PredictionDrift(Record):
    drifted: bool
    """Whether they differ from training both beyond chance and by enough to matter."""
    since: datetime | None = None
    """As for a column."""
    distance: float
    """As for a column. It leaves out what dates do to the predictions."""
    message: str
    """What moved, in words."""
    mean: Shift | None
    """For regression, the mean prediction."""
    classes: list[ShareShift]
    """For a classifier, the share of the rows predicted to be of each class."""


class Drift(Record):
    rows: int
    """How many rows there are."""
    drifted: bool | None
    """Whether any column drifted, or the predictions did. Null if they could not be compared."""
    summary: str
    """What moved, in words, with the largest impact first."""
    columns: list[ColumnDrift] = []
    """Every column that the model reads, with the largest impact first."""
    predictions: PredictionDrift | None = None
    """The model's answers, at its own threshold. Null if there is nothing to compare."""
    expected_accuracy: float | None = None
    """For a calibrated classifier: the accuracy that its probabilities imply on these rows."""
    assumption: str | None = None
    """For a classifier: what `expected_accuracy` rests on, or why there is none."""
    warnings: list[Notice] = []
    """What deserves a look, each with its remedy."""


def share_p_value(before: Floats, before_rows: float, now: Floats, now_rows: float) -> float:
    """For the most unlike of some pairs of shares: the G-test, with Yates's correction.

    Unlike a normal approximation, it holds for shares that only a few rows make up.
    """
    rows = before_rows + now_rows
    pooled = (before * before_rows + now * now_rows) / rows
    gap = np.maximum(np.abs(now - before) - (1 / before_rows + 1 / now_rows) / 2, 0)
    gap *= np.sign(now - before)
    statistic = 2 * (
        before_rows * _divergence(pooled - gap * now_rows / rows, pooled)
        + now_rows * _divergence(pooled + gap * before_rows / rows, pooled)
    )
    return _two_sided(math.sqrt(statistic.max(initial=0))) * max(len(statistic), 1)


def ordered_p_value(before: Floats, before_rows: float, now: Floats, now_rows: float) -> float:
    """For the shares of bins that have an order.

    The rank sum is best at finding a shift. Every run of bins finds the rest, such as a wider
    spread, or a default value that has crept in.
    """
    is_used = (before > 0) | (now > 0)
    before, now = before[is_used], now[is_used]
    in_runs = share_p_value(_runs(before), before_rows, _runs(now), now_rows)
    pooled = (before * before_rows + now * now_rows) / (before_rows + now_rows)
    if pooled.max() > MOST_TIED:
        return in_runs
    ranks = np.cumsum(pooled) - pooled / 2
    variance = pooled @ (ranks - 0.5) ** 2 * (1 / before_rows + 1 / now_rows)
    shift = float((now - before) @ ranks)
    return 2 * min(in_runs, _two_sided(shift / math.sqrt(variance)))


@dataclass(frozen=True)
class Standard:
    """What one change must meet to be an alarm."""

    level: float
    """The p-value of each check."""
    least_distance: float = LEAST_DISTANCE
    leeway: float = 0.0
    """The distance that ordinary rows may show, beyond chance."""
    moves_answers: bool = False
    """Whether the answers moved so far that no change is too small."""
    one_row_counts: bool = False
    """Whether a single wild row can move the mean answer, as it cannot a share of a class."""


@dataclass(frozen=True)
class DistributionChange:
    distance: float
    mean: Shift | None
    blank: Shift
    unseen: Shift | None
    was: Floats
    """Each bin's share of the training rows that are not blank. Empty if either side has none."""
    became: Floats
    values_moved: bool
    blanks_moved: bool
    unseen_rose: bool

    @property
    def drifted(self) -> bool:
        return self.values_moved or self.blanks_moved or self.unseen_rose


def change_of(
    reference: Reference,
    before: Distribution,
    counts: DriftCounts,
    now: BinCounts,
    standard: Standard,
) -> DistributionChange:
    """Checks the values, the blanks and the unseen values of one column, or of the predictions."""
    before_rows = min(before.rows, reference.groups or before.rows)

    least_unseen = (
        LEAST_FAR_SHARE if before.bins.edges and before.unseen == 0 else LEAST_SHARE_CHANGE
    )

    def has_moved(shift: Shift, least: float) -> bool:
        if abs(shift.now - shift.training) < least and not standard.moves_answers:
            return False
        shares = np.array([shift.training]), np.array([shift.now])
        return share_p_value(shares[0], before_rows, shares[1], counts.rows) < standard.level

    blank = Shift(training=before.blank / before.rows, now=now.blank / counts.weight)
    unseen, more_unseen = None, 0.0
    if before.unseen is not None:
        unseen = Shift(training=before.unseen / before.rows, now=now.unseen / counts.weight)
        more_unseen = unseen.now - unseen.training

    distance, values_moved, is_wild, mean = 0.0, False, False, None
    was = became = np.zeros(0)
    present_before, present_now = sum(before.counts), float(now.counts.sum())
    if present_before and present_now:
        was, became = np.array(before.counts) / present_before, now.counts / present_now
        rows = before_rows * present_before / before.rows, counts.rows * present_now / counts.weight
        is_ordered = before.bins.scale == "numbers"
        distance = distance_of(became - was, is_ordered)
        leeway = standard.leeway + SEASONAL_DISTANCE * math.sqrt(before.persistence)
        is_any_size = standard.moves_answers and not before.persistence
        if distance > leeway + (0 if is_any_size else standard.least_distance):
            test = ordered_p_value if is_ordered else share_p_value
            beyond_leeway = was + (became - was) * (1 - leeway / distance)
            values_moved = test(was, rows[0], beyond_leeway, rows[1]) < standard.level
        if before.is_recurring and (outside := became[:1] + became[-1:])[0] >= MOSTLY_OUTSIDE:
            values_moved |= share_p_value(np.zeros(1), rows[0], outside, rows[1]) < standard.level
        if before.mean is not None:
            mean = Shift(training=before.mean, now=now.total / present_now)
            if more_unseen > 0 and standard.moves_answers and standard.one_row_counts:
                is_wild = wild_p_value(before, rows[0], mean, rows[1]) < standard.level
    unseen_rose = (
        unseen is not None and more_unseen > 0 and (is_wild or has_moved(unseen, least_unseen))
    )
    if before.is_clock:
        values_moved, unseen_rose = False, unseen_rose and _is_out_of_time(before, mean)
    return DistributionChange(
        distance=min(max(distance, abs(blank.now - blank.training), more_unseen), 1.0),
        mean=mean,
        blank=blank,
        unseen=unseen,
        was=was,
        became=became,
        values_moved=values_moved,
        blanks_moved=has_moved(blank, LEAST_SHARE_CHANGE),
        unseen_rose=unseen_rose,
    )


def wild_p_value(before: Distribution, before_rows: float, mean: Shift, now_rows: float) -> float:
    """The chance that a few rows like training's move the mean so far. No count of rows shows that.

    One of n new rows passes the farthest of N with probability about n/N, and goes k times as far
    with (n/N)·k^−α, for a Pareto tail. α comes from how far the last tenth of training stretches,
    and is taken smaller to be safe.
    """
    shift, edges = mean.now - mean.training, before.bins.edges or [0.0]
    low, middle, high = before.quantiles([0.1, 0.5, 0.9]) or (0.0, 0.0, 0.0)
    near, far = (
        (high - middle, edges[-1] - middle) if shift > 0 else (middle - low, middle - edges[0])
    )
    by_chance = 5 * before.spread() * math.sqrt(1 / before_rows + 1 / now_rows + before.persistence)
    reach = (abs(shift) - by_chance) * now_rows / far if far > 0 else 0.0
    if reach <= 1:
        return 1.0
    index = 1.0
    if 0 < near < far:
        index = min(max(0.6 * math.log(before_rows / 10) / math.log(far / near), 1), THINNEST_TAIL)
    return float(now_rows / before_rows * reach**-index)


def distance_of(changes: Floats, is_ordered: bool) -> float:
    """The largest change in the share of a run of bins (Kuiper), or else of any set of them."""
    return float(np.ptp(np.cumsum(changes)) if is_ordered else np.abs(changes).sum() / 2)


def _runs(shares: Floats) -> Floats:
    """The share of each run of bins. One that ends in the last bin mirrors one from the first."""
    below = np.append(0, np.cumsum(shares[:-1]))
    starts, ends = np.triu_indices(len(below), 1)
    runs: Floats = below[ends] - below[starts]
    return runs


def _divergence(share: Floats, expected: Floats) -> Floats:
    """Kullback and Leibler's, between two coins."""
    share, expected = (np.clip(side, 1e-15, 1 - 1e-15) for side in (share, expected))
    rest = (1 - share) * (np.log1p(-share) - np.log1p(-expected))
    divergence: Floats = share * np.log(share / expected) + rest
    return divergence


def _two_sided(z: float) -> float:
    return math.erfc(abs(z) / math.sqrt(2))


def _is_out_of_time(before: Distribution, mean: Shift | None) -> bool:
    edges = before.bins.edges or [0.0]
    return mean is not None and abs(mean.now - mean.training) > CLOCK_RANGES * (
        edges[-1] - edges[0]
    )
