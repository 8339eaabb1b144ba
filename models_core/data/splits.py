"""Test rows and folds, which each block can work out for itself.

Every plan gives each row a *place* that does not depend on the blocks, and says which places make
up a `Part`. This file has the random plan; `segment_splits` has those by time and by group.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.errors import DataError

MIN_TEST_ROWS = 4
MIN_VALIDATION_ROWS = 4
PERMUTATION_ROUNDS = 4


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


@dataclass(frozen=True)
class SeparateTest(SplitPlan):
    """The test rows are another dataset's, so all of this one's rows are training rows."""

    training: SplitPlan
    """A plan with no test rows, which gives the folds."""

    def count(self, part: Part) -> int:
        return int(self.tested.sum()) if part == TEST else self.training.count(part)

    def without_each_fold(self, part: Part, option: str) -> list[Part]:
        return self.training.without_each_fold(part, option)

    def places(self, classes: Ints, before: Ints, order: Floats | None = None) -> Ints:
        return self.training.places(classes, before, order)

    def mask(self, part: Part, classes: Ints, places: Ints) -> Mask:
        return self.training.mask(part, classes, places)

    def earlier_and_later(self, part: Part, share: float = 0.25) -> tuple[Part, Part] | None:
        return self.training.earlier_and_later(part, share)


def no_folds(option: str, reason: str) -> DataError:
    return DataError(
        "too_few_rows",
        f"`{option}` needs cross-validation, for which {reason}. Add rows, or leave it out.",
    )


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
