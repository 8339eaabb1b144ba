"""Test rows and folds that go by time, or that keep each group together.

Each row has an *order*: its time, or a seeded draw that its whole group shares. The range of orders
is cut into at most about a thousand *segments*, and every part is a set of whole segments. So rows
of one time or one group are never parted, and a table of counts is all that a plan has to hold.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.data.splits import MIN_TEST_ROWS, MIN_VALIDATION_ROWS, Part, SplitPlan, no_folds

MOST_SEGMENTS = 1_000
FIRST_TRAINING_SHARE = 0.5
"""Of a part's rows, the earliest that every time fold trains on. Fits on fewer would mislead."""


def segment_edges(orders: Floats, test_fraction: float) -> Floats:
    """The least order of each segment but the first, from a sample of the rows' orders.

    The edges are quantiles, and one is as near as ties allow to the start of the last
    `test_fraction` of the rows.
    """
    distinct, rows = np.unique(orders, return_counts=True)
    if len(distinct) <= MOST_SEGMENTS:
        return distinct[1:]
    shares = np.append(np.arange(1, MOST_SEGMENTS) / MOST_SEGMENTS, 1 - test_fraction)
    # A quantile falls within some order's rows, and both of that order's ends become edges.
    within = np.searchsorted(np.cumsum(rows), shares * len(orders))
    is_tied = rows[within] > 1
    starts = np.unique(np.concatenate([within[is_tied], within[-1:], within + 1]))
    edges: Floats = distinct[starts[(starts > 0) & (starts < len(distinct))]]
    return edges


def segments_of(edges: Floats, order: Floats) -> Ints:
    """Each row's segment. A row with no order gets one past the last, which is in no split."""
    return np.where(np.isnan(order), len(edges) + 1, np.searchsorted(edges, order, side="right"))


@dataclass(frozen=True)
class SegmentSplit(SplitPlan):
    edges: Floats
    counts: Ints
    """Segments × classes: how many rows there are. Rows with no order are not counted."""

    @abstractmethod
    def segments(self, part: Part) -> Mask:
        """Which segments make up the part."""

    def count(self, part: Part) -> int:
        if self._has_every_row(part):
            return int(self.sizes.sum())
        return int(self.counts[self.segments(part)].sum())

    def places(self, classes: Ints, before: Ints, order: Floats | None = None) -> Ints:
        assert order is not None
        return segments_of(self.edges, order)

    def mask(self, part: Part, classes: Ints, places: Ints) -> Mask:
        return np.append(self.segments(part), self._has_every_row(part))[places]

    def _has_every_row(self, part: Part) -> bool:
        return part == Part("all") or (part == Part("train") and not self.tested.any())

    def _can_train_on(self, part: Part) -> bool:
        by_class = self.counts[self.segments(part)].sum(axis=0)
        return bool(by_class.all() and by_class.sum() > 1)

    def _usable_folds(self, part: Part, option: str, what: str) -> list[Part]:
        """Leaves out a fold that is empty, or whose training side lacks a class."""
        folds = [replace(part, fold=fold) for fold in range(self.folds)]
        usable = [f for f in folds if self.count(f.complement()) and self._can_train_on(f)]
        if not usable or self.count(part) < MIN_VALIDATION_ROWS:
            of_each = " of some class" if len(self.sizes) > 1 else ""
            raise no_folds(option, f"the rows{of_each} have too few different {what}")
        return usable


@dataclass(frozen=True)
class TimeSplit(SegmentSplit):
    """The test rows are the latest, and each fold trains on all the rows before it."""

    first_tested: int
    """The first segment of the test rows."""

    @classmethod
    def plan(
        cls, sizes: Ints, edges: Floats, counts: Ints, test_fraction: float, folds: int, seed: int
    ) -> Self:
        first_tested = _cut(counts, 0, len(counts), 1 - test_fraction)
        if not test_fraction or counts[first_tested:].sum() < MIN_TEST_ROWS:
            first_tested = len(counts)
        tested = counts[first_tested:].sum(axis=0)
        return cls(sizes, tested, folds, seed, edges, counts, first_tested)

    def segments(self, part: Part) -> Mask:
        chosen = np.full(len(self.counts), False)
        chosen[slice(*self._period(part))] = True
        return chosen

    def without_each_fold(self, part: Part, option: str) -> list[Part]:
        return self._usable_folds(part, option, "times")

    def earlier_and_later(self, part: Part, share: float = 0.25) -> tuple[Part, Part] | None:
        start, end = self._period(part)
        cut = _cut(self.counts, start, end, 1 - share)
        earlier, later = Part(part.rows, period=(start, cut)), Part(part.rows, period=(cut, end))
        return (earlier, later) if cut < end and self._can_train_on(earlier) else None

    def _period(self, part: Part) -> tuple[int, int]:
        """The part's first segment, and the one after its last."""
        periods = {
            "all": (0, len(self.counts)),
            "train": (0, self.first_tested),
            "test": (self.first_tested, len(self.counts)),
        }
        start, end = part.period or periods[part.rows]
        if part.fold is None:
            return start, end
        shares = np.linspace(FIRST_TRAINING_SHARE, 1, self.folds + 1)[:-1]
        cuts = [*(_cut(self.counts, start, end, share) for share in shares), end]
        return (cuts[part.fold], cuts[part.fold + 1]) if part.held else (start, cuts[part.fold])


def _cut(counts: Ints, start: int, end: int, share: float) -> int:
    """The segment before which lies nearest to `share` of a period's rows.

    It leaves a segment on each side, or is `end` if the period has only one.
    """
    if end - start < 2:
        return end
    rows_so_far = np.cumsum(counts[start:end].sum(axis=1))
    return start + 1 + int(np.abs(rows_so_far[:-1] - share * rows_so_far[-1]).argmin())


@dataclass(frozen=True)
class GroupSplit(SegmentSplit):
    """Whole groups are tested or held out, chosen so that each class gets about its share."""

    is_tested: Mask
    """For each segment, whether its rows are test rows."""
    fold_of: dict[str, Ints]
    """Each segment's fold, among `all` the rows and among the `train` rows."""

    @classmethod
    def plan(
        cls, sizes: Ints, edges: Floats, counts: Ints, test_fraction: float, folds: int, seed: int
    ) -> Self:
        is_tested = _choose_tested(counts, test_fraction)
        fold_of = {
            "all": _deal(counts, folds),
            "train": _deal(np.where(is_tested[:, None], 0, counts), folds),
        }
        tested = counts[is_tested].sum(axis=0)
        return cls(sizes, tested, folds, seed, edges, counts, is_tested, fold_of)

    def segments(self, part: Part) -> Mask:
        if part.rows == "test":
            return self.is_tested
        chosen = ~self.is_tested if part.rows == "train" else np.full(len(self.counts), True)
        if part.fold is None:
            return chosen
        is_in_fold: Mask = self.fold_of[part.rows] == part.fold
        return chosen & (is_in_fold if part.held else ~is_in_fold)

    def without_each_fold(self, part: Part, option: str) -> list[Part]:
        return self._usable_folds(part, option, "groups")


def _choose_tested(counts: Ints, test_fraction: float) -> Mask:
    """Goes through the segments, whose order is random, and takes each that improves the shares.

    No class loses its last training row. If every group is too large to help, the best is taken.
    """
    is_tested = np.full(len(counts), False)
    sizes = counts.sum(axis=0)

    def error(tested: Ints) -> float:
        if (tested == sizes).any():
            return np.inf
        # Weighting by class size keeps a few rare classes from deciding how many rows are tested.
        return float(sizes @ (tested / sizes - test_fraction) ** 2)

    tested = np.zeros_like(sizes)
    for at, rows in enumerate(counts):
        if error(tested + rows) < error(tested):
            is_tested[at], tested = True, tested + rows
    if test_fraction and tested.sum() < MIN_TEST_ROWS <= round(test_fraction * sizes.sum()):
        errors = np.array([error(tested + rows) for rows in counts])
        errors[is_tested] = np.inf
        is_tested[errors.argmin()] |= np.isfinite(errors.min())
    if counts[is_tested].sum() < MIN_TEST_ROWS:
        is_tested[:] = False
    return is_tested


def _deal(counts: Ints, folds: int) -> Ints:
    """Each segment's fold. From the largest down, each goes where its classes are scarcest."""
    shares = counts / np.maximum(counts.sum(axis=0), 1)
    loads = np.zeros((folds, counts.shape[1]))
    fold_of = np.zeros(len(counts), dtype=np.intp)
    for at in np.argsort(-shares.sum(axis=1), kind="stable"):
        fold_of[at] = np.lexsort((loads.sum(axis=1), loads @ shares[at]))[0]
        loads[fold_of[at]] += shares[at]
    return fold_of
