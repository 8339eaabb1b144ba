"""Recognises a model's training rows, in any order or format, by the sample that it keeps."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Floats, Mask
from models_core.data.blocks import draws
from models_core.data.table import Table
from models_core.inputs.base import Input
from models_core.model import Model

MOST_COLUMNS = 30
UNSEEN_TWINS = 3
"""A sample with no two rows alike is, at 95%, from rows that would give fewer pairs than this."""

Fingerprints = NDArray[np.uint64]


@dataclass(frozen=True)
class TrainingSample:
    inputs: list[Input]
    fingerprints: Fingerprints

    @classmethod
    def of(cls, model: Model) -> Self:
        """An export has no sample, and a sample has no text."""
        drawn = model.diagnostics
        inputs = [c for c in model.predictor.inputs if c.holds_numbers or c.is_one_hot]
        inputs = inputs[:MOST_COLUMNS]
        if drawn is None or not inputs:
            return cls([], np.zeros(0, np.uint64))
        table = Table.from_columns({column.name: drawn.sample[column.name] for column in inputs})
        return cls(inputs, _fingerprints(inputs, table, np.array(drawn.sample_target)))

    def found_in(self, table: Table, target: Floats) -> Mask:
        """For each row of the sample, whether the table has one like it, with the same target."""
        return np.isin(self.fingerprints, _fingerprints(self.inputs, table, target))

    def is_beyond_chance(self, found: Mask, rows: int) -> bool:
        """Whether more were found among so many rows than new rows would repeat by chance.

        How often the sample repeats itself shows how likely two different rows are to be alike.
        """
        size = len(self.fingerprints)
        if size < 2:
            return False
        _, counts = np.unique(self.fingerprints, return_counts=True)
        twins = int((counts * (counts - 1)).sum()) / 2 + UNSEEN_TWINS
        by_chance = rows * size * twins / (size * (size - 1) / 2)
        return int(found.sum()) > 2 * by_chance + 3


def _fingerprints(inputs: list[Input], table: Table, target: Floats) -> Fingerprints:
    mixed = np.zeros(len(target), np.uint64)
    for values in (target, *(column.values(table) for column in inputs)):
        # A blank, and zero, each have more than one pattern of bits.
        numbers = np.nan_to_num(values + 0.0, nan=np.inf)
        mixed = draws(mixed.view(np.int64) ^ numbers.view(np.int64), 0)
    return mixed
