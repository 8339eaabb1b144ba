"""Hashes of whole rows, by which any block finds the rows that repeat another block's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.features.rows import RawRows, group_keys, label_keys, number_keys
from models_core.table import Coded

_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Repeats:
    """Which rows belong together. Any block can look its own rows up."""

    names: Sequence[str]
    """The columns in which such rows agree."""
    keys: Ints | None
    """The sorted `row_keys` of such rows. With None, all rows that agree belong together."""
    copies: Floats | None
    """How many rows have each key, or without keys their mean. None if they are not copies."""
    distinct: float
    """How many rows the table has, if copies count once."""
    by_target: bool = False
    """Whether the target is part of the key."""

    def of(self, raw: RawRows) -> tuple[Ints, Floats | None]:
        """For each row: a key that only its fellows share, and its number of copies."""
        keys = row_keys(self.names, raw)
        if self.by_target:
            keys = mixed_keys([keys, target_keys(raw)], len(keys))
        if self.keys is None:
            return keys, None if self.copies is None else self.copies.repeat(len(keys))
        assert self.copies is not None
        places, is_copy = find_keys(self.keys, keys)
        # A bare position would order a row by the same draw that puts it in a sample.
        alone = ~raw.positions
        return np.where(is_copy, keys, alone), np.where(is_copy, self.copies[places], 1.0)


def row_keys(names: Sequence[str], raw: RawRows) -> Ints:
    """A 64-bit hash of each row's cells in these columns, and of any time or group that it has."""
    roles = [] if raw.times is None else [number_keys(raw.times)]
    roles += [] if raw.groups is None else [raw.groups]
    return mixed_keys([mixed_keys(cell_keys(names, raw), len(raw.table)), *roles], len(raw.table))


def whole_keys(names: Sequence[str], raw: RawRows) -> Ints:
    """A 64-bit hash of each row's cells in these columns, and of its target."""
    return mixed_keys(chain(cell_keys(names, raw), [target_keys(raw)]), len(raw.table))


def cell_keys(names: Sequence[str], raw: RawRows) -> Iterator[Ints]:
    """The `group_keys` of each of these columns."""
    table = raw.table
    places = {name: at for at, name in enumerate(table.number_names)}
    for name in names:
        is_number = name in places
        yield number_keys(table.numbers[:, places[name]]) if is_number else group_keys(table, name)


def target_keys(raw: RawRows) -> Ints:
    """A key for each row's class, or its number's own bits."""
    return label_keys(raw.target) if isinstance(raw.target, Coded) else number_keys(raw.target)


def mixed_keys(columns: Iterable[Ints], rows: int) -> Ints:
    """One 64-bit hash of each row's keys in these columns."""
    mixed = np.zeros(rows, np.uint64)
    for keys in columns:
        mixed += keys.view(np.uint64)
        # A round number's bits are all at the top, from where a product would only push them out.
        mixed ^= mixed >> np.uint64(32)
        mixed *= _ODD
        mixed ^= mixed >> np.uint64(29)
        mixed *= _ODD
    return mixed.view(np.int64)


def find_keys(known: Ints, keys: Ints) -> tuple[Ints, Mask]:
    """Each key's place among the sorted `known`, and whether it is there."""
    places = np.searchsorted(known, keys).clip(max=len(known) - 1)
    return places, known[places] == keys
