"""Chooses the date by which a table is tested, where the request names none.

Rows that are drawn at random have neighbours in time among the training rows, which flatters a
model that will predict the future. So a table with a date is tested on its latest rows, unless the
date is only an attribute, such as a birth, or the latest rows cannot test a model.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.blocks import Blocks, draws
from models_core.columns.date_parsing import read_dates
from models_core.columns.kinds import KINDS
from models_core.columns.levels import class_finder
from models_core.columns.names import is_named_like_attribute, is_named_like_event
from models_core.errors import DataError, Notice, listing, quote
from models_core.features.keys import Repeats, target_keys
from models_core.features.rows import RawRows
from models_core.spec import Spec, Validation
from models_core.splits import EVERY_ROW, MIN_TEST_ROWS, TEST, TRAIN, SplitPlan
from models_core.table import Coded
from models_core.training.dates import DateReading, read_as_date, with_dates
from models_core.training.repeats import find_repeats
from models_core.training.scan import ColumnScan, mid_ranks, sampled
from models_core.training.validation import plan_split, with_times

FEW_BLANKS, MOST_BLANKS = 0.2, 0.4
"""Between these shares, blanks may mean that something has not happened, as a cancellation's do."""
JOINING = re.compile("sign(ed)?.?up|join|regist|enrol|onboard|acquired|acquisition", re.IGNORECASE)
"""In the name of the day on which a customer or a member came, whose row is of a later day."""
LIFETIME_DAYS = 15 * 365
"""Dates that are scattered over so long, and in no order, are taken for an attribute."""
IN_ORDER = 0.9
"""The share of a file's rows that follow an earlier or equal date, if it is sorted in runs."""
STRETCHES = 20
SIGNIFICANT = 4.0
"""In standard errors."""
MOST_TESTED, FEWEST_TESTED = 2.0, 0.25
"""Of `test_fraction`. Rows of one date stay together, so few dates give other shares."""
PARTED = 1.1
"""A date that makes so many times as many rows distinct is one in which copies differ."""


@dataclass(frozen=True)
class DatedSample:
    """Some rows in the table's order."""

    positions: Ints
    targets: Floats
    """For classes, a number that only a class's rows share."""
    outcomes: Floats
    """Whether each row is of the commonest class, or its target's rank, which none can rule."""
    days: dict[str, Floats]

    @classmethod
    def draw(cls, blocks: Blocks[RawRows], formats: Mapping[str, str], scan: ColumnScan) -> Self:
        """`formats` has the format of each of these `RawRows.dates`."""
        drawn = sampled(blocks, scan.sample_share())
        positions, targets, *days = drawn.gather(partial(_dated, formats))
        outcomes = mid_ranks(targets)
        if scan.labels:
            classes, counts = np.unique(targets, return_counts=True)
            outcomes = (targets == classes[counts.argmax()]).astype(float)
        return cls(positions, targets, outcomes, dict(zip(formats, days, strict=True)))

    def likely_times(self) -> list[str]:
        """The dates that may say when a row happened, the likeliest first."""
        names = [name for name in self.days if not self._is_attribute(name)]
        names = [n for n in names if not any(self._is_long_before(n, other) for other in names)]
        names = [n for n in names if not any(self._is_coarser(n, other) for other in names)]
        return sorted(names, key=self._evidence, reverse=True) if len(names) > 1 else names

    def varies_before(self, name: str, share: float) -> bool:
        """Whether the target varies in the earliest `share` of the rows."""
        days = self.days[name]
        return bool(np.ptp(self.targets[days <= np.nanquantile(days, share)]))

    def _is_attribute(self, name: str) -> bool:
        days = self.days[name]
        is_blank = np.isnan(days)
        if is_blank.mean() > MOST_BLANKS or not (span := float(np.ptp(days[~is_blank]))):
            return True
        if is_named_like_event(name) or self._is_series(name):
            return False
        if JOINING.search(name):
            # Such a table is often sorted by it, as IDs are, and tenure has a smooth effect.
            return not self._likeness(name)[0]
        has_telling_blanks = bool(is_blank.mean() > FEW_BLANKS) and self._differ(is_blank)
        return (has_telling_blanks or span >= LIFETIME_DAYS) and not self._is_in_order(name)

    def _differ(self, is_chosen: Mask) -> bool:
        """Whether the chosen rows' outcomes differ from the others' beyond chance."""
        some, others = self.outcomes[is_chosen], self.outcomes[~is_chosen]
        error = math.sqrt(self.outcomes.var() * (1 / len(some) + 1 / len(others)))
        return bool(abs(some.mean() - others.mean()) > SIGNIFICANT * error)

    def _is_series(self, name: str) -> bool:
        """Whether the dates are evenly spaced, and each has about as many rows."""
        days = self.days[name]
        distinct, counts = np.unique(days[~np.isnan(days)], return_counts=True)
        gaps = np.diff(distinct)
        return bool(np.quantile(gaps, 0.9) < 1.15 * gaps.min() and counts.var() < counts.mean() / 4)

    def _is_coarser(self, name: str, other: str) -> bool:
        """As a column of months is beside that of their days."""
        days, finer = self.days[name], self.days[other]
        is_known = ~np.isnan(days + finer)
        steps = np.diff(np.array([finer, days])[:, is_known][:, np.argsort(finer[is_known])])
        moves = np.count_nonzero(steps, axis=1)
        return bool((steps[1] >= 0).all() and moves[0] > 2 * moves[1])

    def _is_in_order(self, name: str) -> bool:
        days = self.days[name]
        steps = np.diff(days[~np.isnan(days)])
        return bool(min(np.mean(steps < 0), np.mean(steps > 0)) <= 1 - IN_ORDER)

    def _is_long_before(self, name: str, other: str) -> bool:
        """As a customer's first day is before their orders, and spread over far longer."""
        days, later = self.days[name], self.days[other]
        spread, narrower = (np.ptp(np.nanquantile(own, [0.1, 0.9])) for own in (days, later))
        return bool(np.mean(days > later) < 0.01 and spread > 2 * narrower)

    def _evidence(self, name: str) -> tuple[float, ...]:
        """Reasons to take this date, the strongest first.

        They are: that neighbours in time are more alike than a smooth effect would make them; that
        the file is in its order; that it is a series; that neighbours are alike at all; its name;
        and that it is late.
        """
        beyond_smooth, overall = self._likeness(name)
        return (
            beyond_smooth,
            self._is_in_order(name),
            self._is_series(name),
            overall,
            is_named_like_event(name),
            float(np.nanmedian(self.days[name])),
        )

    def _likeness(self, name: str) -> tuple[float, float]:
        """How much more alike neighbours in time are than rows a stretch apart, and than any two.

        It is read from the variogram γ(k), half the mean squared difference of rows k apart. What
        chance could give counts as 0.
        """
        days = self.days[name]
        order = np.lexsort((draws(self.positions, 1), days))[: np.count_nonzero(~np.isnan(days))]
        along, lag = self.outcomes[order], max(len(order) // STRETCHES, 1)
        near, far = (float(np.mean((along[k:] - along[:-k]) ** 2)) / 2 for k in (1, lag))
        bar, variance = near * (1 + SIGNIFICANT * math.sqrt(2 / len(along))), float(along.var())
        return (far - near) * (far > bar), (variance - near) * (variance > bar)


def _dated(formats: Mapping[str, str], raw: RawRows) -> list[Ints | Floats]:
    targets = target_keys(raw).astype(float) if isinstance(raw.target, Coded) else raw.target
    days = (read_dates(raw.dates[name], name, own) for name, own in formats.items())
    return [raw.positions, targets, *days]


def dates_on_offer(spec: Spec, dates: Sequence[str]) -> list[str]:
    """Those of a table's dates that could be its time. None is, if the request chose its split."""
    validation = spec.validation
    if validation.random or validation.time is not None or validation.group is not None:
        return []
    taken = {name for name, kind in spec.declared_kinds.items() if not KINDS[kind].is_time}
    taken.update(spec.value_roles.values())
    return [name for name in dates if name not in taken and not is_named_like_attribute(name)]


def _by_time(spec: Spec, name: str) -> Spec:
    """The spec as if it had named this time. The column stays a feature if it was one."""
    columns = spec.columns
    if kind := spec.declared_kinds.get(name):
        columns = columns | {name: columns[name].model_copy(update={"kind": kind})}
    validation = spec.validation.model_copy(update={"time": name})
    return spec.model_copy(update={"validation": validation, "columns": columns})


def _usual_fraction(spec: Spec) -> float:
    """The share of rows to judge a date by, so that a model is the same with no test rows."""
    return spec.validation.test_fraction or Validation().test_fraction


def _why_not_by_time(split: SplitPlan, fraction: float, is_feature: bool) -> str | None:
    """Why this split by time would fail or mislead, if it would."""
    tested, wanted = split.count(TEST), fraction * split.count(EVERY_ROW)
    if is_feature and round(wanted) < MIN_TEST_ROWS and not tested:
        # No split could test so few rows, but their trend should still be carried on.
        wanted = 0
    if not FEWEST_TESTED * wanted <= tested <= MOST_TESTED * wanted:
        return "it has too few different dates"
    if (split.tested == split.sizes).any():
        return "some class occurs only in the latest rows"
    if len(split.sizes) > 1 and np.count_nonzero(split.tested) < 2:
        return "the latest rows are all of one class"
    try:
        for part in (EVERY_ROW, TRAIN):
            split.without_each_fold(part, "")
    except DataError:
        return "the earlier rows have too few different dates or targets"
    return None


def _random_split_notice(reasons: Mapping[str, str]) -> Notice:
    """`reasons` says of each date why the table could not be tested by it."""
    name, reason = next(iter(reasons.items()))
    message = (
        f"The table has dates in {listing([*reasons])}, but its test rows were drawn at random, so "
        "the test metrics and intervals may flatter predictions of the future. It could not be "
        f"tested by {quote(name)}, as {reason}. Set `validation.time` to insist, or "
        "`validation.random` if time does not matter."
    )
    return Notice(code="random_split_with_dates", message=message, columns=[*reasons])


@dataclass(frozen=True)
class TimeGuess:
    """The rows and the spec with any time that was chosen, or why none could be."""

    blocks: Blocks[RawRows]
    spec: Spec
    repeats: Repeats | None
    readings: dict[str, DateReading]
    notices: list[Notice]


def guess_time(
    blocks: Blocks[RawRows],
    spec: Spec,
    scan: ColumnScan,
    kinds: dict[str, str],
    repeats: Repeats | None,
    offered: Sequence[str],
    known: Mapping[str, DateReading],
) -> TimeGuess:
    """Takes the likeliest of the `offered` dates that can test a model, if any can."""
    readings, reasons = {}, {}
    for name in offered:
        try:
            readings[name] = known.get(name) or read_as_date(blocks, spec, name)
        except DataError:
            reasons[name] = f"no one format reads all its cells (see `columns.{name}.format`)"
    if readings:
        dated, fraction = with_dates(blocks, readings, []), _usual_fraction(spec)
        sample = DatedSample.draw(dated, {n: own.format for n, own in readings.items()}, scan)
        for name in sample.likely_times():
            timed, own_spec = with_times(dated, name, readings[name].format), _by_time(spec, name)
            copies = repeats and find_repeats(timed, scan, kinds)
            if repeats and (copies.distinct if copies else scan.rows) > PARTED * repeats.distinct:
                # It tells copies apart, as a time of loading does, so they would straddle the cut.
                continue
            classes = scan.classes(spec.positive) if spec.is_classifier else [""]
            sizes = scan.class_counts(classes).sum(axis=0)
            split = plan_split(timed, own_spec, class_finder(classes), sizes, fraction, copies)
            reason = _why_not_by_time(split, fraction, name in kinds)
            if not sample.varies_before(name, 1 - fraction):
                reason = "the target never varies in the earlier rows"
            if not reason:
                return TimeGuess(timed, own_spec, copies, {name: readings[name]}, [])
            reasons[name] = reason
    return TimeGuess(blocks, spec, repeats, {}, [_random_split_notice(reasons)] if reasons else [])
