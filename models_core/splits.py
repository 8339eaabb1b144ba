"""Test rows and folds, at random, by time or by group. Each block works out its own.

Every plan gives each row a *place* that does not depend on the blocks, and says which places make
up a `Part`.

In a split by time or by group, each row has an *order*: its time, or a seeded draw that its whole
group shares. The copies of a row are such a group. The range of orders is cut into at most about a
thousand *segments*, and every part is a set of whole segments. So rows of one time or one group are
never parted, and a table of counts is all that a plan has to hold.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.errors import DataError

MIN_TEST_ROWS = 4
MIN_VALIDATION_ROWS = 4
PERMUTATION_ROUNDS = 4

MOST_SEGMENTS = 1_000
FIRST_TRAINING_SHARE = 0.5
"""Of a part's rows, the earliest that every time fold trains on. Fits on fewer would mislead."""


@dataclass(frozen=True)
class Part:
    """Some of the rows, such as the training rows without one fold."""

    rows: Literal["all", "train", "test"] = "all"
    fold: int | None = None
    """The fold that is left out."""
    held: bool = False
    """Whether the part is that fold itself, and not the rows without it."""
    period: tuple[int, int] | None = None
    """In a split by time, the run of segments that stands in for `rows`."""

    def complement(self) -> "Part":
        """The fold that this part leaves out, or the other way round."""
        return replace(self, held=not self.held)


EVERY_ROW = Part()
TRAIN = Part("train")
TEST = Part("test")


@dataclass(frozen=True)
class SplitPlan(ABC):
    """Says which rows are in each `Part`. It holds counts, and no row."""

    sizes: Ints
    """The rows of each class. Regression has one class."""
    tested: Ints
    """The test rows of each class."""
    folds: int
    seed: int

    @abstractmethod
    def count(self, part: Part) -> int:
        """How many rows the part has."""

    @abstractmethod
    def without_each_fold(self, part: Part, option: str) -> list[Part]:
        """The training side of each fold of the part. `option` is blamed if there can be none."""

    @abstractmethod
    def places(self, classes: Ints, before: Ints, order: Floats | None = None) -> Ints:
        """The place of each row of a block.

        `before` is the rows of each class in earlier blocks. `order` is each row's time, or its
        group's seeded draw, in a split that goes by one of those.
        """

    @abstractmethod
    def mask(self, part: Part, classes: Ints, places: Ints) -> Mask:
        """Which rows of a block are in the part."""

    def among_groups(self, places: Ints, groups: Ints | None) -> Ints:
        """The rows' places, once a plan that goes by both time and group has seen their groups."""
        return places

    def earlier_and_later(self, part: Part, share: float = 0.25) -> tuple[Part, Part] | None:
        """The part cut in two by time, with about `share` of its rows in the later side.

        It is None without `validation.time`, or if no cut leaves every class in the earlier side.
        """
        return None


@dataclass(frozen=True)
class RandomSplit(SplitPlan):
    """Seeded and stratified, with exact sizes.

    A row's place is its rank within its class, put through a seeded permutation. A class's first
    places are its test rows, and the rest are dealt to the folds in turn.
    """

    @classmethod
    def plan(cls, sizes: Ints, test_fraction: float, folds: int, seed: int) -> Self:
        """Shares out the test rows by largest remainder. Every class keeps a row to train on."""
        wanted = sizes * test_fraction
        tested = np.minimum(wanted.astype(np.intp), sizes - 1)
        by_remainder = np.argsort(tested - wanted, kind="stable")
        with_room = by_remainder[(tested < sizes - 1)[by_remainder]]
        shortfall = max(round(float(wanted.sum())) - int(tested.sum()), 0)
        tested[with_room[:shortfall]] += 1
        if tested.sum() < MIN_TEST_ROWS:
            tested[:] = 0
        return cls(sizes, tested, folds, seed)

    def count(self, part: Part) -> int:
        if part.rows == "test":
            return int(self.tested.sum())
        rows = int((self.sizes - self._skipped(part)).sum())
        if part.fold is None:
            return rows
        held = len(range(part.fold, int(self._dealt(part).sum()), self.folds))
        return held if part.held else rows - held

    def without_each_fold(self, part: Part, option: str) -> list[Part]:
        dealt = int(self._dealt(part).sum())
        if dealt < MIN_VALIDATION_ROWS:
            raise no_folds(option, "these rows are too few")
        return [replace(part, fold=fold) for fold in range(min(self.folds, dealt))]

    def places(self, classes: Ints, before: Ints, order: Floats | None = None) -> Ints:
        places = np.empty_like(classes)
        seeds = np.random.SeedSequence(self.seed)
        keys = seeds.generate_state(PERMUTATION_ROUNDS * len(self.sizes), np.uint64)
        keys_by_class = keys.view(np.intp).reshape(-1, PERMUTATION_ROUNDS)
        for at in np.flatnonzero(np.bincount(classes)):
            rows = np.flatnonzero(classes == at)
            ranks = np.arange(before[at], before[at] + len(rows))
            places[rows] = _permute(ranks, int(self.sizes[at]), keys_by_class[at])
        return places

    def mask(self, part: Part, classes: Ints, places: Ints) -> Mask:
        places = places - self._skipped(part)[classes]
        chosen = places < 0 if part.rows == "test" else places >= 0
        if part.fold is not None:
            dealt = self._dealt(part)
            turns = places + (np.cumsum(dealt) - dealt)[classes]
            is_in_fold = (turns % self.folds == part.fold) & (dealt > 0)[classes]
            chosen &= is_in_fold if part.held else ~is_in_fold
        return chosen

    def _skipped(self, part: Part) -> Ints:
        """How many of each class's first places lie before the part's training rows."""
        return np.zeros_like(self.tested) if part.rows == "all" else self.tested

    def _dealt(self, part: Part) -> Ints:
        """The rows of each class that go to folds. A fit without a class's only row would fail."""
        rows = self.sizes - self._skipped(part)
        return np.where(rows > 1, rows, 0)


def no_folds(option: str, reason: str) -> DataError:
    """The refusal of an option that needs folds which the rows cannot give."""
    return DataError(
        "too_few_rows",
        f"`{option}` needs cross-validation, for which {reason}. Add rows, or leave it out.",
    )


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
    """A plan whose every part is a set of whole segments."""

    edges: Floats
    counts: Ints
    """Segments × classes: how many rows there are. Rows with no order are not counted."""
    has_events: Mask | None = field(default=None, kw_only=True)
    """Under the log link, which cannot fit only zeros: the segments that have another target."""

    @abstractmethod
    def segments(self, part: Part) -> Mask:
        """Which segments make up the part."""

    def count(self, part: Part) -> int:
        if self._has_every_row(part):
            return int(self.sizes.sum())
        return int(self._by_class(part).sum())

    def places(self, classes: Ints, before: Ints, order: Floats | None = None) -> Ints:
        assert order is not None
        return segments_of(self.edges, order)

    def mask(self, part: Part, classes: Ints, places: Ints) -> Mask:
        return np.append(self.segments(part), self._has_every_row(part))[places]

    def _by_class(self, part: Part) -> Ints:
        rows: Ints = self.counts[self.segments(part)].sum(axis=0)
        return rows

    def _has_every_row(self, part: Part) -> bool:
        return part == Part("all") or (part == Part("train") and not self.tested.any())

    def _can_train_on(self, part: Part) -> bool:
        if self.has_events is not None and not self.has_events[self.segments(part)].any():
            return False
        by_class = self._by_class(part)
        return bool(by_class.all() and by_class.sum() > 1)

    def _usable_folds(self, part: Part, option: str, what: str) -> list[Part]:
        """Leaves out an empty fold, and one whose training side lacks a class or has only zeros."""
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
        return (earlier, later) if self.count(later) and self._can_train_on(earlier) else None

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


@dataclass(frozen=True)
class TimeGroupSplit(TimeSplit):
    """Held-out rows are later than their training rows, and share no group with them.

    Each row has two segments: that which training must reach to use it, and that in which it is
    held out. Where groups come and go, as patients do, the first is its group's last segment. Where
    they last, as shops do, that would leave nothing to train on. Then some groups are only ever
    held out, and the others only trained on.
    """

    keys: Ints
    """Of the groups, sorted."""
    last: Ints | None
    """Each group's last segment. None where groups last."""
    is_held: Mask
    """Where groups last, those that are only held out."""
    sides: Ints
    """2 × segments × classes: the rows by each of their two segments."""

    @classmethod
    def of(cls, split: TimeSplit, keys: Ints, last: Ints | None, is_held: Mask) -> Self:
        """A plan that can place rows. It must still be `counted`."""
        sides = np.array([split.counts] * 2)
        return cls(**vars(split), keys=keys, last=last, is_held=is_held, sides=sides)

    def count_sides(self, classes: Ints, places: Ints) -> Ints:
        """What one block adds to `sides`."""
        segments, width = self.counts.shape
        cells = np.array(np.divmod(places, segments + 1)) * width + classes
        counts = [np.bincount(own, minlength=(segments + 1) * width) for own in cells]
        return np.array(counts).reshape(2, -1, width)[:, :-1]

    def counted(self, sides: Ints) -> Self:
        """With these `sides`. It has no test rows if they or their training rows are too few."""
        plan = replace(self, sides=sides, tested=sides[1, self.first_tested :].sum(axis=0))
        if plan.tested.sum() >= MIN_TEST_ROWS and plan.count(TRAIN) > 1:
            return plan
        return replace(plan, tested=np.zeros_like(self.tested), first_tested=len(self.counts))

    def among_groups(self, places: Ints, groups: Ints | None) -> Ints:
        assert groups is not None
        at, never = np.searchsorted(self.keys, groups), len(self.counts)
        if self.last is None:
            is_held = self.is_held[at]
            trained, held = np.where(is_held, never, places), np.where(is_held, places, never)
        else:
            trained, held = np.maximum(self.last[at], places), places
        both: Ints = trained * (never + 1) + held
        return both

    def mask(self, part: Part, classes: Ints, places: Ints) -> Mask:
        return super().mask(
            part, classes, np.divmod(places, len(self.counts) + 1)[self._side(part)]
        )

    def _by_class(self, part: Part) -> Ints:
        rows: Ints = self.sides[self._side(part), self.segments(part)].sum(axis=0)
        return rows

    def _side(self, part: Part) -> int:
        """Rows to train on start at the beginning, and held-out rows never do."""
        return int(self._period(part)[0] > 0)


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


def _permute(ranks: Ints, size: int, keys: Ints) -> Ints:
    """Where a seeded permutation of range(size) sends these ranks, without forming it.

    Each round is one-to-one on whole numbers of so many bits. A result past the end goes round
    again, which keeps the map one-to-one on the range.
    """
    bits = max((size - 1).bit_length(), 4)
    places = ranks.copy()
    for key in keys:
        places += key >> 32
        places *= key | 1
        places &= (1 << bits) - 1
        places ^= places >> (bits // 2)
    if len(outside := np.flatnonzero(places >= size)):
        places[outside] = _permute(places[outside], size, keys)
    return places


def _cut(counts: Ints, start: int, end: int, share: float) -> int:
    """The segment before which lies nearest to `share` of a period's rows.

    It leaves a segment on each side, or is `end` if the period has only one.
    """
    if end - start < 2:
        return end
    rows_so_far = np.cumsum(counts[start:end].sum(axis=1))
    return start + 1 + int(np.abs(rows_so_far[:-1] - share * rows_so_far[-1]).argmin())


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
