"""Applies what was learnt about the input columns to some rows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from models_core.arrays import Codes, Floats
from models_core.data.table import Coded, Label, Table, level_name, match_key
from models_core.schema.predictor import CategoryInput, Input, NumberInput, encoded_columns

UNSEEN = -1


class LevelIndex:
    """Finds a value among a category's levels, however it is spelled."""

    def __init__(self, column: CategoryInput) -> None:
        self._by_name = dict.fromkeys(column.pooled, len(column.levels) - 1)
        self._by_name |= {name: at for at, name in enumerate(column.levels)}
        self._by_folded_name = {match_key(name): at for name, at in self._by_name.items()}
        self._by_number: dict[float, int] = {}
        for name, at in self._by_name.items():
            with suppress(ValueError):
                self._by_number.setdefault(float(name), at)

    def find(self, value: Label) -> int:
        name = level_name(value)
        at = self._by_name.get(name)
        if at is None:
            at = self._by_folded_name.get(match_key(name))
        if at is None:
            # A file's 1.50 comes back in JSON as 1.5.
            with suppress(ValueError):
                at = self._by_number.get(float(name))
        return UNSEEN if at is None else at

    def recode(self, column: Coded) -> Codes:
        # The blank goes last, where its code, −1, finds it.
        found = [self.find(level) for level in (*column.levels, "")]
        return np.array(found, dtype=np.int32)[column.codes]


def class_finder(classes: Sequence[Label]) -> LevelIndex:
    """Finds a label among the classes as a level is found, however it is spelled."""
    names = [level_name(label) for label in classes]
    return LevelIndex(CategoryInput(name="", levels=names, shares=[]))


@dataclass(frozen=True)
class Encoded:
    numbers: Floats
    """Rows × numeric inputs, with the training mean for a missing value."""
    levels: Codes
    """Rows × categorical inputs: the level's index, or UNSEEN."""

    def take(self, rows: slice) -> "Encoded":
        return Encoded(self.numbers[rows], self.levels[rows])


class Encoder:
    def __init__(self, inputs: Sequence[Input]) -> None:
        self.numeric = [column for column in inputs if isinstance(column, NumberInput)]
        self.categorical = [column for column in inputs if isinstance(column, CategoryInput)]
        self.number_names = [column.name for column in self.numeric]
        self.means = np.array([column.mean for column in self.numeric])
        self.level_indexes = [LevelIndex(column) for column in self.categorical]

        self.owners = np.array([at for at, _ in encoded_columns(inputs)], dtype=np.intp)
        """The input that each encoded column comes from."""
        first = np.searchsorted(self.owners, np.arange(len(inputs)))
        is_number = np.array([isinstance(column, NumberInput) for column in inputs], dtype=bool)
        self.number_slots = first[is_number]
        """The encoded column of each numeric input."""
        self.level_slots = [
            slice(start, start + len(column.levels) - 1)
            for start, column in zip(first[~is_number].tolist(), self.categorical, strict=True)
        ]
        """The encoded columns of each categorical input."""

    def encode(self, table: Table, complete: bool = False) -> Encoded:
        """`complete` promises that no number is missing, which saves looking."""
        numbers = table.matrix(self.number_names)
        if not complete and (missing := np.isnan(numbers)).any():
            numbers = np.where(missing, self.means, numbers)
        levels = np.empty((len(table), len(self.categorical)), dtype=np.int32)
        for at, column in enumerate(self.categorical):
            levels[:, at] = self.level_indexes[at].recode(table.categories(column.name))
        return Encoded(numbers, levels)

    def dense(self, encoded: Encoded) -> Floats:
        """Rows × encoded columns, for the terms that need a one-hot matrix."""
        if not self.categorical:
            return encoded.numbers
        dense = np.empty((len(encoded.numbers), len(self.owners)), order="F")
        dense[:, self.number_slots] = encoded.numbers
        for at, (column, slots) in enumerate(zip(self.categorical, self.level_slots, strict=True)):
            levels = encoded.levels[:, at]
            dense[:, slots] = levels[:, None] == np.arange(1, len(column.levels))
            dense[levels == UNSEEN, slots] = column.shares[1:]
        return dense

    def typical(self) -> Encoded:
        """One row at the training average of every input."""
        levels = np.full((1, len(self.categorical)), UNSEEN, dtype=np.int32)
        return Encoded(self.means[None, :], levels)
