"""How one column, or the predictions, changed. An alarm needs both significance and size."""

from dataclasses import dataclass

import numpy as np

from models_core.arrays import Floats
from models_core.drift.counting import Counts, Tally
from models_core.drift.records import ShareShift, Shift
from models_core.drift.reference import Distribution, Reference
from models_core.drift.significance import ordered_p_value, share_p_value

FALSE_ALARMS = 0.01
"""The most that chance may raise any alarm, over all the columns together."""
CHECKS_A_COLUMN = 3
LEAST_DISTANCE = 0.1
"""A normal column is this far off once it has shifted by a quarter of its standard deviation."""
LEAST_SHARE_CHANGE = 0.05
"""For blanks and unseen values, each of which the model can only guess at."""


@dataclass(frozen=True)
class Change:
    distance: float
    mean: Shift | None
    blank: Shift
    unseen: Shift | None
    bins: list[ShareShift]
    values_moved: bool
    blanks_moved: bool
    unseen_rose: bool

    @property
    def drifted(self) -> bool:
        return self.values_moved or self.blanks_moved or self.unseen_rose


def change_of(
    reference: Reference, before: Distribution, counts: Counts, now: Tally, leeway: float = 0.0
) -> Change:
    level = FALSE_ALARMS / (CHECKS_A_COLUMN * (len(reference.columns) + 1))
    before_rows = min(before.rows, reference.groups or before.rows)

    def has_moved(shift: Shift) -> bool:
        if abs(shift.now - shift.training) < LEAST_SHARE_CHANGE:
            return False
        shares = np.array([shift.training]), np.array([shift.now])
        return share_p_value(shares[0], before_rows, shares[1], counts.rows) < level

    blank = Shift(training=before.blank / before.rows, now=now.blank / counts.weight)
    unseen, more_unseen = None, 0.0
    if before.unseen is not None:
        unseen = Shift(training=before.unseen / before.rows, now=now.unseen / counts.weight)
        more_unseen = unseen.now - unseen.training

    distance, values_moved, mean, bins = 0.0, False, None, []
    present_before, present_now = sum(before.counts), float(now.counts.sum())
    if present_before and present_now:
        was, became = np.array(before.counts) / present_before, now.counts / present_now
        is_ordered = before.bins.scale == "numbers"
        distance = distance_of(became - was, is_ordered)
        if distance >= LEAST_DISTANCE + leeway:
            test = ordered_p_value if is_ordered else share_p_value
            beyond_leeway = was + (became - was) * (1 - leeway / distance)
            was_rows = before_rows * present_before / before.rows
            now_rows = counts.rows * present_now / counts.weight
            values_moved = test(was, was_rows, beyond_leeway, now_rows) < level
        if before.mean is not None:
            mean = Shift(training=before.mean, now=now.total / present_now)
        bins = _by_label(before.bins.labels(), was, became)
    return Change(
        distance=min(max(distance, abs(blank.now - blank.training), more_unseen), 1.0),
        mean=mean,
        blank=blank,
        unseen=unseen,
        bins=bins,
        values_moved=values_moved,
        blanks_moved=has_moved(blank),
        unseen_rose=unseen is not None and more_unseen > 0 and has_moved(unseen),
    )


def distance_of(changes: Floats, is_ordered: bool) -> float:
    """The largest change in the share of a run of bins (Kuiper), or else of any set of them."""
    return float(np.ptp(np.cumsum(changes)) if is_ordered else np.abs(changes).sum() / 2)


def _by_label(labels: list[str], was: Floats, became: Floats) -> list[ShareShift]:
    """Bins of one name are joined, and those that no row fell in are left out."""
    shares: dict[str, tuple[float, float]] = {}
    for label, training, now in zip(labels, was.tolist(), became.tolist(), strict=True):
        if training or now:
            so_far = shares.get(label, (0.0, 0.0))
            shares[label] = so_far[0] + training, so_far[1] + now
    return [ShareShift(label=label, training=a, now=b) for label, (a, b) in shares.items()]
