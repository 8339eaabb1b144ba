"""Seeded, stratified test rows and folds, which each block can work out for itself.

A row's rank within its class is put through a seeded permutation. A class's first positions are its
test rows, and the rest are dealt to the folds in turn. Sizes are exact, whatever the blocks.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from models_core.arrays import Ints, Mask
from models_core.errors import DataError

MIN_TEST_ROWS = 4
MIN_VALIDATION_ROWS = 4
ROUNDS = 4


@dataclass(frozen=True)
class Part:
    rows: Literal["all", "train", "test"] = "all"
    fold: int | None = None
    """Leaves this fold out."""
    held: bool = False
    """Only that fold instead."""

    def complement(self) -> "Part":
        return replace(self, held=not self.held)


EVERY_ROW = Part()
TRAIN = Part("train")
TEST = Part("test")


@dataclass(frozen=True)
class Split:
    sizes: Ints
    """Rows by class; regression has one class."""
    tested: Ints
    folds: int
    seed: int

    @classmethod
    def plan(cls, sizes: Ints, test_fraction: float, folds: int, seed: int) -> Self:
        """Every class keeps a row to train on."""
        wanted = sizes * test_fraction
        tested = np.minimum(wanted.astype(np.intp), sizes - 1)
        by_remainder = np.argsort(tested - wanted, kind="stable")
        with_room = by_remainder[(tested < sizes - 1)[by_remainder]]
        tested[with_room[: max(round(float(wanted.sum())) - int(tested.sum()), 0)]] += 1
        return cls(sizes, tested * (tested.sum() >= MIN_TEST_ROWS), folds, seed)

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
            raise DataError(
                "too_few_rows",
                f"`{option}` needs cross-validation, for which these rows are too few. "
                "Add rows, or leave it out.",
            )
        return [replace(part, fold=fold) for fold in range(min(self.folds, dealt))]

    def places(self, classes: Ints, before: Ints) -> Ints:
        """Each row's position in its class. `before` is the rows of each in earlier blocks."""
        places = np.empty_like(classes)
        keys = np.random.SeedSequence(self.seed).generate_state(ROUNDS * len(self.sizes), np.uint64)
        for at in np.flatnonzero(np.bincount(classes)):
            rows = np.flatnonzero(classes == at)
            ranks = np.arange(before[at], before[at] + len(rows))
            own_keys = keys[ROUNDS * at : ROUNDS * (at + 1)].view(np.intp)
            places[rows] = _permute(ranks, int(self.sizes[at]), own_keys)
        return places

    def mask(self, part: Part, classes: Ints, places: Ints) -> Mask:
        """Which rows are in the part."""
        places = places - self._skipped(part)[classes]
        chosen = places < 0 if part.rows == "test" else places >= 0
        if part.fold is not None:
            dealt = self._dealt(part)
            turns = places + (np.cumsum(dealt) - dealt)[classes]
            chosen &= ((turns % self.folds == part.fold) & (dealt > 0)[classes]) == part.held
        return chosen

    def _skipped(self, part: Part) -> Ints:
        return self.tested * (part.rows != "all")

    def _dealt(self, part: Part) -> Ints:
        """A class's only row is in no fold, as a fit without it would lack the class."""
        rows = self.sizes - self._skipped(part)
        return rows * (rows > 1)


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
