"""Passes over the rows of a design.

A block is worked through in chunks that fit the processor's cache, so that a pass which multiplies
by the matrix and then by its transpose reads memory once.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from models_core.arrays import Floats
from models_core.compiled.passes import Flat
from models_core.matrix.design import Design, DesignBlock
from models_core.matrix.layouts import DenseMatrix, OneHotMatrix, SparseMatrix, StackedMatrix

R = TypeVar("R")
Sums = tuple[Floats, ...]

CHUNK_CELLS = 3 << 18
MIN_CHUNK_ROWS = 1024
# Past this many dense terms, a tile of the compiled Gram matrix leaves the cache, and BLAS wins.
WIDEST_COMPILED_GRAM = 600


class Chunk(StackedMatrix):
    """Some rows of a block as the matrix [1, terms], with what else is known of each row."""

    def __init__(
        self, block: DesignBlock, indicator_terms: int, shift: Floats | None, is_large: bool
    ) -> None:
        groups: list[SparseMatrix] = []
        if indicator_terms:
            groups.append(OneHotMatrix(block.indicators, indicator_terms))
        if block.sparse is not None:
            groups.append(SparseMatrix(block.sparse))
        super().__init__(DenseMatrix(block.dense if shift is None else block.dense - shift), groups)
        self.block = block
        self.target = block.target
        self.weight = block.weight
        self.is_compiled = is_large and block.sparse is None
        """Whether compiled loops serve where there are any."""

    def gram(self, weight: Floats | None) -> Floats:
        if not self.is_compiled or self.dense.width > WIDEST_COMPILED_GRAM:
            return super().gram(weight)
        indicator_terms = self.width - 1 - self.dense.width
        return Flat.of(self.dense.values).gram(self.block.indicators, indicator_terms, weight)

    def weighted(self, values: Floats) -> Floats:
        """Values whose last axis is the rows, times the rows' weights."""
        return values if self.weight is None else values * self.weight

    def outer_gram(self, factors: Floats) -> Floats:
        """Xᵀ diag(fₐ f_b) X for each pair of the k rows of `factors`, as k × width × k × width."""
        count, width = len(factors), self.width
        if count == 1:
            return self.gram(factors[0] ** 2).reshape(1, width, 1, width)
        products = np.zeros((count, width, count, width))
        if self.is_sparse:
            for a, b in zip(*np.triu_indices(count), strict=True):
                products[a, :, b] = products[b, :, a] = self.gram(factors[a] * factors[b])
            return products
        # One wide product is several times faster than a narrow one for each pair.
        columns, flat = self.to_array(None).T, products.reshape(count * width, count * width)
        for start in range(0, self.rows, MIN_CHUNK_ROWS):
            rows = slice(start, start + MIN_CHUNK_ROWS)
            wide = np.multiply(factors[:, None, rows], columns[:, rows].copy())
            wide = wide.reshape(len(flat), -1)
            flat += np.dot(wide, wide.T)
        return products


def weighted_gram(chunk: Chunk) -> Sums:
    return (chunk.gram(chunk.weight),)


@dataclass(frozen=True)
class Chunker:
    """Cuts blocks into chunks."""

    indicator_terms: int
    rows: int
    shift: Floats | None
    """What is taken from the dense terms, where their offsets would swamp their variation."""
    is_large: bool = False
    """See `Design.is_large`."""
    is_whole: bool = False
    """Whether each block is one chunk."""

    @classmethod
    def of(cls, design: Design, shift: Floats | None = None) -> "Chunker":
        width = design.dense_terms + 8 * design.classes + min(design.indicator_terms, 16) + 4
        # Each chunk's sums are as long as the terms, which only as many rows can repay.
        rows = max(MIN_CHUNK_ROWS, CHUNK_CELLS // width, design.sparse_terms)
        return cls(design.indicator_terms, rows, shift, design.is_large)

    def whole(self) -> "Chunker":
        """For work with a compiled pass, which reads a block once and so needs it in no cache."""
        return replace(self, is_whole=self.is_large and self.shift is None)

    def slices(self, block: DesignBlock) -> list[slice]:
        """Even slices of the rows. An empty block gives one, so that every sum has its shape."""
        rows = len(block.target)
        count = 1 if self.is_whole and block.sparse is None else max(round(rows / self.rows), 1)
        return [slice(at * rows // count, (at + 1) * rows // count) for at in range(count)]

    def __call__(self, block: DesignBlock) -> Iterator[Chunk]:
        slices = self.slices(block)
        for part in map(block.take, slices) if len(slices) > 1 else [block]:
            yield Chunk(part, self.indicator_terms, self.shift, self.is_large)


def reduce_chunks(
    design: Design, chunker: Chunker, work: Callable[[Chunk], R], combine: Callable[[R, R], R]
) -> R:
    """One pass over the rows, which combines the results of `work` in their order."""
    return design.blocks.aggregate(partial(_reduce_block, chunker, work, combine), combine)


def sum_chunks(design: Design, chunker: Chunker, work: Callable[[Chunk], Sums]) -> Sums:
    """One pass over the rows, which adds up each of the arrays that `work` returns."""
    return reduce_chunks(design, chunker, work, _add)


def _reduce_block(
    chunker: Chunker, work: Callable[[Chunk], R], combine: Callable[[R, R], R], block: DesignBlock
) -> R:
    # An overflow shows as a non-finite result, which the caller can explain.
    with np.errstate(all="ignore"):
        return reduce(combine, map(work, chunker(block)))


def _add(first: Sums, second: Sums) -> Sums:
    return tuple(a + b for a, b in zip(first, second, strict=True))
