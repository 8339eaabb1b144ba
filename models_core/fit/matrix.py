"""A matrix of rows × terms in each of its layouts, and passes over its rows.

A block is worked through in chunks that fit the processor's cache, so that a pass which multiplies
by the matrix and then by its transpose reads memory once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
from scipy import sparse

from models_core.arrays import Codes, Floats
from models_core.fit.compiled.passes import ColumnTotals, Flat, column_totals
from models_core.fit.design import Design, DesignBlock

Csr: TypeAlias = "sparse.csr_array[np.float64]"

# Up to this many terms for each cell that a row fills, BLAS beats a sparse product.
TERMS_PER_FILLED_CELL = 12
# NumPy's matmul keeps the GIL unless its result has more than 500 cells.
CELLS_THAT_FREE_THE_GIL = 512
# A product with fewer cells than this is over too soon for the GIL to matter.
BRIEF_CELLS = 3 << 13
# The most standard deviations from zero at which sums of raw values keep enough digits.
SMALL_OFFSET = 6

CHUNK_CELLS = 3 << 18
MIN_CHUNK_ROWS = 1024
# Past this many dense terms, a tile of the compiled Gram matrix leaves the cache, and BLAS wins.
WIDEST_COMPILED_GRAM = 600


class ColumnMoments(NamedTuple):
    """Weighted figures for each column of a matrix that has at least one row."""

    means: Floats
    squares: Floats
    """The sums of squares about the means."""
    minimum: Floats
    maximum: Floats


class DesignMatrix(ABC):
    """A matrix X of `rows` × `width`. A `weight` has an entry for each row, and None is all 1."""

    rows: int
    width: int

    @abstractmethod
    def scores(self, coefficients: Floats) -> Floats:
        """coefficients @ Xᵀ, which takes k × width to k × rows."""

    @abstractmethod
    def sums(self, values: Floats) -> Floats:
        """values @ X, which takes k × rows to k × width."""

    @abstractmethod
    def group_sums(self, groups: Csr) -> Floats:
        """groups @ X, for a sparse matrix of groups × rows."""

    @abstractmethod
    def column_moments(self, weight: Floats | None) -> ColumnMoments: ...

    @abstractmethod
    def write(self, out: Floats, factors: Floats) -> None:
        """Fills `out` with X, each row multiplied by its factor."""

    @property
    def order(self) -> Literal["F", "C"]:
        """The memory order in which it is fastest to write out."""
        return "F"

    def to_array(self, weight: Floats | None) -> Floats:
        """√W X as a plain array."""
        array = np.empty((self.rows, self.width), order=self.order)
        self.write(array, np.ones(self.rows) if weight is None else np.sqrt(weight))
        return array

    def gram(self, weight: Floats | None) -> Floats:
        """XᵀWX, which is width × width. Penalised fits of a wide design never ask for it."""
        array = self.to_array(weight)
        return np.asarray(np.dot(array.T, array))


class DenseMatrix(DesignMatrix):
    """Plain numbers, in whatever memory order they came. They are not copied."""

    def __init__(self, values: Floats) -> None:
        self.values = values
        self.rows, self.width = values.shape

    def scores(self, coefficients: Floats) -> Floats:
        return coefficients @ self.values.T

    def sums(self, values: Floats) -> Floats:
        # The product is cut into enough pieces for NumPy to let other threads run.
        pieces = -(-CELLS_THAT_FREE_THE_GIL // max(len(values) * self.width, 1))
        if self.values.size < BRIEF_CELLS or pieces == 1:
            return values @ self.values
        each = self.rows // pieces
        cut = each * pieces
        stacked = values[:, :cut].reshape(len(values), pieces, each).swapaxes(0, 1)
        sums: Floats = (stacked @ self.values[:cut].reshape(pieces, each, self.width)).sum(axis=0)
        return sums + values[:, cut:] @ self.values[cut:]

    def group_sums(self, groups: Csr) -> Floats:
        return np.asarray(groups @ self.values)

    def column_moments(self, weight: Floats | None) -> ColumnMoments:
        total = self.rows if weight is None else float(weight.sum())
        totals = column_totals(self.values, weight)
        means, squares = about_mean(totals, total)
        offset = np.flatnonzero(total * means**2 > SMALL_OFFSET**2 * squares)
        if len(offset):
            # Measured from one of its own values, a constant column has exactly no spread.
            origin = self.values[0, offset]
            shifted = column_totals(self.values[:, offset] - origin, weight)
            means[offset], squares[offset] = about_mean(shifted, total)
            means[offset] += origin
        return ColumnMoments(means, squares, totals.minimum, totals.maximum)

    def write(self, out: Floats, factors: Floats) -> None:
        np.multiply(self.values, factors[:, None], out=out)

    @property
    def order(self) -> Literal["F", "C"]:
        return "F" if self.values.strides[0] <= self.values.strides[1] else "C"


def about_mean(totals: ColumnTotals, weight: float) -> tuple[Floats, Floats]:
    """Each column's mean, and its sum of squares about that."""
    means = totals.sums / weight
    return means, totals.squares - weight * means**2


class SparseMatrix(DesignMatrix):
    """Compressed sparse rows, with no cell stored twice."""

    def __init__(self, cells: Csr) -> None:
        self.cells = cells
        self.rows, self.width = cells.shape
        self.filled_cells = cells.nnz

    def scores(self, coefficients: Floats) -> Floats:
        return np.asarray(self.cells @ coefficients.T).T

    def sums(self, values: Floats) -> Floats:
        return np.asarray(self.cells.T @ values.T).T

    def group_sums(self, groups: Csr) -> Floats:
        return (groups @ self.cells).toarray()

    def gram(self, weight: Floats | None) -> Floats:
        weighted = self.cells.copy()
        if weight is not None:
            weighted.data *= self._by_cell(weight)
        return (self.cells.T.tocsr() @ weighted).toarray()

    def column_moments(self, weight: Floats | None) -> ColumnMoments:
        weight = np.ones(self.rows) if weight is None else weight
        values, columns = self.cells.data, self.cells.indices
        weighted = values * self._by_cell(weight)
        has_zero = np.bincount(columns, minlength=self.width) < self.rows
        totals = ColumnTotals(
            minimum=np.where(has_zero, 0, np.inf),
            maximum=np.where(has_zero, 0, -np.inf),
            sums=np.bincount(columns, weighted, self.width).astype(np.float64),
            squares=np.bincount(columns, weighted * values, self.width).astype(np.float64),
        )
        np.minimum.at(totals.minimum, columns, values)
        np.maximum.at(totals.maximum, columns, values)
        means, squares = about_mean(totals, float(weight.sum()))
        is_constant = totals.minimum == totals.maximum
        means[is_constant], squares[is_constant] = totals.minimum[is_constant], 0
        return ColumnMoments(means, squares, totals.minimum, totals.maximum)

    def write(self, out: Floats, factors: Floats) -> None:
        out[:] = self.cells.toarray() * factors[:, None]

    def to_csr(self) -> Csr:
        return self.cells

    def _by_cell(self, by_row: Floats) -> Floats:
        return np.repeat(by_row, np.diff(self.cells.indptr))


class OneHotMatrix(SparseMatrix):
    """Indicator terms, from rows × categorical columns of codes, where −1 is no term.

    `cells` has a spare first column that collects the −1s, so that every row has the same length
    and the matrix is made with no search.
    """

    def __init__(self, codes: Codes, width: int) -> None:
        self.codes = codes
        self.rows, self.width = len(codes), width
        self.filled_cells = codes.size

    @cached_property
    def cells(self) -> Csr:  # type: ignore[override]
        """Made on first use, as the compiled loops read the codes themselves."""
        starts = np.arange(self.rows + 1, dtype=np.int32) * self.codes.shape[1]
        cells = (np.ones(self.codes.size), np.add(self.codes, 1, order="C").ravel(), starts)
        return sparse.csr_array(cells, shape=(self.rows, 1 + self.width))

    def scores(self, coefficients: Floats) -> Floats:
        padded = np.zeros((len(coefficients), 1 + self.width), order="F")
        padded[:, 1:] = coefficients
        return super().scores(padded)

    def sums(self, values: Floats) -> Floats:
        return super().sums(values)[:, 1:]

    def group_sums(self, groups: Csr) -> Floats:
        return super().group_sums(groups)[:, 1:]

    def gram(self, weight: Floats | None) -> Floats:
        return super().gram(weight)[1:, 1:]

    def column_moments(self, weight: Floats | None) -> ColumnMoments:
        total = self.rows if weight is None else float(weight.sum())
        shares = np.zeros(self.width)
        for codes in self.codes.T:
            shares += np.bincount(np.add(codes, 1, dtype=np.intp), weight, 1 + self.width)[1:]
        shares /= total
        # A term that is 1 in every row must not vary through the rounding of its sum.
        is_always = shares > 1 - 1e-12
        shares[is_always] = 1
        minimum, maximum = np.where(is_always, 1.0, 0.0), np.where(shares > 0, 1.0, 0.0)
        return ColumnMoments(shares, total * shares * (1 - shares), minimum, maximum)

    def write(self, out: Floats, factors: Floats) -> None:
        out[:] = 0
        rows, columns = np.nonzero(self.codes >= 0)
        out[rows, self.codes[rows, columns]] = factors[rows]

    def to_csr(self) -> Csr:
        return self.cells[:, 1:]


class StackedMatrix(DesignMatrix):
    """A column of ones for the intercept, then the dense terms, then each sparse group."""

    def __init__(self, dense: DenseMatrix, groups: Sequence[SparseMatrix]) -> None:
        self.dense = dense
        self.groups = groups
        self.rows = dense.rows
        self.width = 1
        self._parts: list[tuple[DesignMatrix, slice]] = []
        """Each part, with the columns that it fills."""
        for part in (dense, *groups):
            self._parts.append((part, slice(self.width, self.width + part.width)))
            self.width += part.width

    @property
    def is_sparse(self) -> bool:
        """Whether its groups are so empty that sparse products beat writing them out."""
        filled = sum(group.filled_cells for group in self.groups)
        width = sum(group.width for group in self.groups)
        return width * self.rows > TERMS_PER_FILLED_CELL * filled

    def scores(self, coefficients: Floats) -> Floats:
        dense, *groups = (part.scores(coefficients[:, at]) for part, at in self._parts)
        dense += coefficients[:, :1]
        for scores in groups:
            dense += scores
        return dense

    def sums(self, values: Floats) -> Floats:
        parts = (part.sums(values) for part, _ in self._parts)
        return np.concatenate([values.sum(axis=1, keepdims=True), *parts], axis=1)

    def group_sums(self, groups: Csr) -> Floats:
        parts = (part.group_sums(groups) for part, _ in self._parts)
        return np.column_stack([groups.sum(axis=1), *parts])

    def gram(self, weight: Floats | None) -> Floats:
        if not self.is_sparse:
            return super().gram(weight)
        weight = np.ones(self.rows) if weight is None else weight
        top = self.sums(np.vstack([weight, weight * self.dense.values.T]))
        joined = self.groups[0]
        if len(self.groups) > 1:
            joined = SparseMatrix(sparse.hstack([g.to_csr() for g in self.groups], format="csr"))
        return np.block([[top], [top[:, len(top) :].T, joined.gram(weight)]])

    def column_moments(self, weight: Floats | None) -> ColumnMoments:
        ones = ColumnMoments(np.ones(1), np.zeros(1), np.ones(1), np.ones(1))
        parts = [ones, *(part.column_moments(weight) for part, _ in self._parts)]
        return ColumnMoments(*map(np.concatenate, zip(*parts, strict=True)))

    def write(self, out: Floats, factors: Floats) -> None:
        out[:, 0] = factors
        for part, at in self._parts:
            part.write(out[:, at], factors)

    @property
    def order(self) -> Literal["F", "C"]:
        return self.dense.order


R = TypeVar("R")
Sums = tuple[Floats, ...]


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
    """The chunk's XᵀWX."""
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
