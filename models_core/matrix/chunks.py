"""Products with the matrix [1, dense terms, indicator terms], which is never formed whole.

A block is worked through in chunks that fit the processor's cache, so that a pass which multiplies
by the matrix and then by its transpose reads memory once.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeVar

import numpy as np
from scipy.sparse import csr_array

from models_core.arrays import Codes, Floats
from models_core.compiled.passes import Large
from models_core.matrix.design import Design, DesignBlock

R = TypeVar("R")
Sums = tuple[Floats, ...]

CHUNK_CELLS = 3 << 18
MIN_CHUNK_ROWS = 1024
# Up to this many levels a column, BLAS on a one-hot chunk beats a sparse product.
FEW_LEVELS = 12
# NumPy's matmul keeps the GIL unless its result has more than 500 cells.
CELLS_THAT_FREE_THE_GIL = 512


@dataclass(frozen=True)
class Chunk:
    dense: Floats
    indicators: Codes
    levels: "csr_array[np.float64] | None"
    """The indicator terms, after a first column that collects the rows with none."""
    target: Floats
    weight: Floats | None

    def __len__(self) -> int:
        return len(self.target)

    @property
    def is_sparse(self) -> bool:
        levels = 0 if self.levels is None else self.levels.shape[1]
        return bool(levels > FEW_LEVELS * self.indicators.shape[1])

    def weighted(self, values: Floats) -> Floats:
        return values if self.weight is None else values * self.weight

    def scores(self, coefficients: Floats) -> Floats:
        """Scores × rows, from scores × (1 + terms)."""
        last = self.dense.shape[1]
        scores: Floats = coefficients[:, 1 : last + 1] @ self.dense.T
        scores += coefficients[:, :1]
        if self.levels is not None:
            by_level = coefficients[:, last:].T.copy()
            by_level[0] = 0
            scores += np.asarray(self.levels @ by_level).T
        return scores

    def sums(self, values: Floats) -> Floats:
        """k × (1 + terms): each of k rows of values, summed against each term."""
        parts = [values.sum(axis=1, keepdims=True), column_sums(values, self.dense)]
        if self.levels is not None:
            parts.append(np.asarray(self.levels.T @ values.T)[1:].T)
        return np.concatenate(parts, axis=1)

    def gram(self, weight: Floats | None) -> Floats:
        """XᵀWX."""
        if self.levels is None or not self.is_sparse:
            scaled = self.matrix(weight)
            return np.asarray(np.dot(scaled.T, scaled))
        weight = np.ones(len(self)) if weight is None else weight
        top = self.sums(np.vstack([weight, weight * self.dense.T]))
        weighted = self.levels.copy()
        weighted.data *= np.repeat(weight, self.indicators.shape[1])
        corner = (self.levels.T.tocsr() @ weighted).toarray()[1:, 1:]
        return np.block([[top], [top[:, len(top) :].T, corner]])

    def matrix(self, weight: Floats | None) -> Floats:
        """√W X, written out."""
        root = np.ones(len(self)) if weight is None else np.sqrt(weight)
        first_level = 1 + self.dense.shape[1]
        width = first_level + (0 if self.levels is None else self.levels.shape[1] - 1)
        # Copying is several times faster when it keeps the source's order.
        by_column = self.dense.strides[0] <= self.dense.strides[1]
        matrix = np.empty((len(self), width), order="F" if by_column else "C")
        matrix[:, 0] = root
        np.multiply(self.dense, root[:, None], out=matrix[:, 1:first_level])
        matrix[:, first_level:] = 0
        rows, columns = np.nonzero(self.indicators >= 0)
        matrix[rows, first_level + self.indicators[rows, columns]] = root[rows]
        return matrix


def weighted_gram(chunk: Chunk) -> Sums:
    return (chunk.gram(chunk.weight),)


def column_sums(values: Floats, dense: Floats) -> Floats:
    """values @ dense, in enough pieces for NumPy to let other threads run."""
    (count, rows), width = values.shape, dense.shape[1]
    pieces = -(-CELLS_THAT_FREE_THE_GIL // max(count * width, 1))
    if dense.size < CHUNK_CELLS // 32 or pieces == 1:
        return values @ dense
    each = rows // pieces
    cut = each * pieces
    stacked = values[:, :cut].reshape(count, pieces, each).swapaxes(0, 1)
    sums: Floats = (stacked @ dense[:cut].reshape(pieces, each, width)).sum(axis=0)
    return sums + values[:, cut:] @ dense[cut:]


@dataclass(frozen=True)
class Chunker:
    """Cuts blocks into chunks."""

    indicator_terms: int
    rows: int
    shift: Floats | None
    """Taken from the dense terms, where their offsets would swamp their variation."""
    is_compiled: bool = False

    @classmethod
    def of(cls, design: Design, shift: Floats | None = None) -> "Chunker":
        width = design.dense_terms + 8 * design.classes + min(design.indicator_terms, 16) + 4
        return cls(design.indicator_terms, max(MIN_CHUNK_ROWS, CHUNK_CELLS // width), shift)

    def compiled(self) -> "Chunker":
        """For work with a compiled pass, which reads a block once and so needs it in no cache."""
        return replace(self, is_compiled=self.shift is None)

    def slices(self, block: DesignBlock) -> list[slice]:
        """Of even size. An empty block gives an empty chunk, so that every sum has its shape."""
        rows = len(block.target)
        is_whole = self.is_compiled and Large.of(block.dense)
        count = 1 if is_whole else max(round(rows / self.rows), 1)
        return [slice(at * rows // count, (at + 1) * rows // count) for at in range(count)]

    def __call__(self, block: DesignBlock) -> Iterator[Chunk]:
        for rows in self.slices(block):
            yield Chunk(
                block.dense[rows] if self.shift is None else block.dense[rows] - self.shift,
                block.indicators[rows],
                self._levels(block.indicators[rows]),
                block.target[rows],
                None if block.weight is None else block.weight[rows],
            )

    def _levels(self, indicators: Codes) -> "csr_array[np.float64] | None":
        if not self.indicator_terms:
            return None
        rows, columns = indicators.shape
        starts = np.arange(rows + 1, dtype=np.int32) * columns
        cells = (np.ones(indicators.size), np.add(indicators, 1, order="C").ravel(), starts)
        return csr_array(cells, shape=(rows, 1 + self.indicator_terms))


def reduce_chunks(
    design: Design, chunker: Chunker, work: Callable[[Chunk], R], combine: Callable[[R, R], R]
) -> R:
    """One pass over the rows."""
    return design.blocks.aggregate(partial(_reduce_block, chunker, work, combine), combine)


def sum_chunks(design: Design, chunker: Chunker, work: Callable[[Chunk], Sums]) -> Sums:
    return reduce_chunks(design, chunker, work, _add)


def _reduce_block(
    chunker: Chunker, work: Callable[[Chunk], R], combine: Callable[[R, R], R], block: DesignBlock
) -> R:
    # An overflow shows as a non-finite result, which the caller can explain.
    with np.errstate(all="ignore"):
        return reduce(combine, map(work, chunker(block)))


def _add(first: Sums, second: Sums) -> Sums:
    return tuple(a + b for a, b in zip(first, second, strict=True))
