"""The sparse rows, dealt at random into shards of which only one need be in memory.

A solver that takes one row after another needs them in random order, and a file is often sorted
by class. A row's shard depends on its serial alone, so the blocks cannot change the model.
"""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import partial
from typing import IO, Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from models_core.arrays import Codes, Floats, Ints
from models_core.data.blocks import Blocks, draws
from models_core.features.rows import Rows
from models_core.pipeline.learning.text_fit.loops import Singles

SHARD_CELLS = 1 << 23

Matrix: TypeAlias = "sparse.csr_array[np.float32]"


@dataclass(frozen=True)
class Shard:
    """Some rows in CSR form, in the order of their serials."""

    starts: Ints
    terms: Codes
    values: Singles
    target: Floats
    weight: Floats
    serials: Ints

    @classmethod
    def of(cls, matrix: Matrix, target: Floats, weight: Floats, serials: Ints) -> Self:
        starts, terms = matrix.indptr.astype(np.intp), matrix.indices.astype(np.int32, copy=False)
        return cls(starts, terms, matrix.data, target, weight, serials)

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        lengths = np.concatenate([[0], *(np.diff(piece.starts) for piece in pieces)])
        return cls(
            starts=np.cumsum(lengths),
            terms=np.concatenate([piece.terms for piece in pieces]),
            values=np.concatenate([piece.values for piece in pieces]),
            target=np.concatenate([piece.target for piece in pieces]),
            weight=np.concatenate([piece.weight for piece in pieces]),
            serials=np.concatenate([piece.serials for piece in pieces]),
        )

    def __len__(self) -> int:
        return len(self.target)

    def take(self, rows: Ints, terms: int) -> Self:
        matrix = self.matrix(terms)[rows]
        return self.of(matrix, self.target[rows], self.weight[rows], self.serials[rows])

    def matrix(self, terms: int) -> Matrix:
        return sparse.csr_array((self.values, self.terms, self.starts), shape=(len(self), terms))


class ArrayStore:
    """Arrays by key, held in memory or, given a file, in that."""

    def __init__(self, file: IO[bytes] | None) -> None:
        self._file = file
        self._held: dict[tuple[str, int], NDArray[Any]] = {}
        self._positions: dict[tuple[str, int], int] = {}

    def write(self, name: str, shard: int, array: NDArray[Any]) -> None:
        """An array that replaces another must have the same shape and type."""
        if self._file is None:
            self._held[name, shard] = array
            return
        self._file.seek(self._positions.setdefault((name, shard), self._file.seek(0, 2)))
        np.save(self._file, array, allow_pickle=False)

    def read(self, name: str, shard: int) -> NDArray[Any]:
        if self._file is None:
            return self._held[name, shard]
        self._file.seek(self._positions[name, shard])
        array: NDArray[Any] = np.load(self._file, allow_pickle=False)
        return array


@dataclass(frozen=True)
class Shards:
    store: ArrayStore
    """It also holds what a solver keeps for each shard."""
    count: int

    def __getitem__(self, at: int) -> Shard:
        return Shard(**{field.name: self.store.read(field.name, at) for field in fields(Shard)})

    def __iter__(self) -> Iterator[Shard]:
        return (self[at] for at in range(self.count))


@contextmanager
def deal(
    blocks: Blocks[Rows],
    encode: Callable[[Rows], Shard],
    cells: float,
    seed: int,
    on_progress: Callable[[float], None],
) -> Iterator[Shards]:
    """Encodes each row once, wherever its block lives. `cells` is about how many numbers result.

    Several shards go to a temporary file that has no name, so even a killed job leaves nothing.
    """
    count = max(math.ceil(cells / SHARD_CELLS), 1)

    def filled(store: ArrayStore) -> Shards:
        for at in range(count):
            shard = Shard.joined(list(blocks.map(partial(_piece, encode, seed, at, count))))
            for field in fields(Shard):
                store.write(field.name, at, getattr(shard, field.name))
            on_progress((at + 1) / count)
        return Shards(store, count)

    if count == 1:
        yield filled(ArrayStore(None))
    else:
        with tempfile.TemporaryFile(buffering=0) as file:
            yield filled(ArrayStore(file))


def _piece(encode: Callable[[Rows], Shard], seed: int, at: int, count: int, rows: Rows) -> Shard:
    return encode(rows.take(np.flatnonzero(draws(rows.serials, seed) % np.uint64(count) == at)))
