"""A matrix X of rows × terms, as dense terms beside indicators, and passes over its rows.

A block is worked through in chunks that fit the processor's cache, so that a pass which multiplies
by the matrix and then by its transpose reads memory once.

A `weight` has an entry for each row, and None is all 1.
"""

from collections.abc import Callable, Iterator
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


class DenseMatrix:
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
        """The memory order in which it is fastest to write out."""
        return "F" if self.values.strides[0] <= self.values.strides[1] else "C"


def about_mean(totals: ColumnTotals, weight: float) -> tuple[Floats, Floats]:
    """Each column's mean, and its sum of squares about that."""
    means = totals.sums / weight
    return means, totals.squares - weight * means**2


class OneHotMatrix:
    """Indicator terms, from rows × categorical columns of codes, where −1 is no term.

    `cells` has a spare first column that collects the −1s, so that every row has the same length
    and the matrix is made with no search.
    """

    def __init__(self, codes: Codes, width: int) -> None:
        self.codes = codes
        self.rows, self.width = len(codes), width

    @cached_property
    def cells(self) -> Csr:
        """Made on first use, as the compiled loops read the codes themselves."""
        starts = np.arange(self.rows + 1, dtype=np.int32) * self.codes.shape[1]
        cells = (np.ones(self.codes.size), np.add(self.codes, 1, order="C").ravel(), starts)
        return sparse.csr_array(cells, shape=(self.rows, 1 + self.width))

    def scores(self, coefficients: Floats) -> Floats:
        padded = np.zeros((len(coefficients), 1 + self.width), order="F")
        padded[:, 1:] = coefficients
        return np.asarray(self.cells @ padded.T).T

    def sums(self, values: Floats) -> Floats:
        return np.asarray(self.cells.T @ values.T).T[:, 1:]

    def group_sums(self, groups: Csr) -> Floats:
        return (groups @ self.cells).toarray()[:, 1:]

    def gram(self, weight: Floats) -> Floats:
        weighted = self.cells.copy()
        weighted.data *= np.repeat(weight, self.codes.shape[1])
        return (self.cells.T.tocsr() @ weighted).toarray()[1:, 1:]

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


R = TypeVar("R")
Sums = tuple[Floats, ...]


class Chunk:
    """Some rows of a block as X = [1, dense terms, indicators], with their targets and weights."""

    def __init__(
        self, block: DesignBlock, indicator_terms: int, shift: Floats | None, is_compiled: bool
    ) -> None:
        self.block, self.target, self.weight = block, block.target, block.weight
        self.dense = DenseMatrix(block.dense if shift is None else block.dense - shift)
        self.indicators = OneHotMatrix(block.indicators, indicator_terms)
        first_indicator = 1 + self.dense.width
        self.rows, self.width = self.dense.rows, first_indicator + indicator_terms
        self._parts: list[tuple[DenseMatrix | OneHotMatrix, slice]] = [
            (self.dense, slice(1, first_indicator))
        ]
        """Each part, with the columns that it fills."""
        if indicator_terms:
            self._parts.append((self.indicators, slice(first_indicator, self.width)))
        self.is_compiled = is_compiled
        """Whether compiled loops serve where there are any."""

    @property
    def is_sparse(self) -> bool:
        """Whether the indicators are so empty that sparse products beat writing them out."""
        filled = self.indicators.codes.size
        return bool(self.indicators.width * self.rows > TERMS_PER_FILLED_CELL * filled)

    def scores(self, coefficients: Floats) -> Floats:
        """coefficients @ Xᵀ, which takes k × width to k × rows."""
        scores, *others = (part.scores(coefficients[:, at]) for part, at in self._parts)
        scores += coefficients[:, :1]
        for more in others:
            scores += more
        return scores

    def sums(self, values: Floats) -> Floats:
        """values @ X, which takes k × rows to k × width."""
        parts = (part.sums(values) for part, _ in self._parts)
        return np.concatenate([values.sum(axis=1, keepdims=True), *parts], axis=1)

    def group_sums(self, groups: Csr) -> Floats:
        """groups @ X, for a sparse matrix of groups × rows."""
        parts = (part.group_sums(groups) for part, _ in self._parts)
        return np.column_stack([groups.sum(axis=1), *parts])

    def column_moments(self, weight: Floats | None) -> ColumnMoments:
        ones = ColumnMoments(np.ones(1), np.zeros(1), np.ones(1), np.ones(1))
        parts = [ones, *(part.column_moments(weight) for part, _ in self._parts)]
        return ColumnMoments(*map(np.concatenate, zip(*parts, strict=True)))

    def to_array(self, weight: Floats | None) -> Floats:
        """√W X as a plain array."""
        array = np.empty((self.rows, self.width), order=self.dense.order)
        array[:, 0] = factors = np.ones(self.rows) if weight is None else np.sqrt(weight)
        for part, at in self._parts:
            part.write(array[:, at], factors)
        return array

    def gram(self, weight: Floats | None) -> Floats:
        """XᵀWX, which is width × width. Penalised fits of a wide design never ask for it."""
        indicators = self.indicators
        if self.is_compiled and self.dense.width <= WIDEST_COMPILED_GRAM:
            return Flat.of(self.dense.values).gram(indicators.codes, indicators.width, weight)
        if not self.is_sparse:
            array = self.to_array(weight)
            return np.asarray(np.dot(array.T, array))
        weight = np.ones(self.rows) if weight is None else weight
        top = self.sums(np.vstack([weight, weight * self.dense.values.T]))
        return np.block([[top], [top[:, len(top) :].T, indicators.gram(weight)]])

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
        rows = max(MIN_CHUNK_ROWS, CHUNK_CELLS // width)
        return cls(design.indicator_terms, rows, shift, design.is_large)

    def whole(self) -> "Chunker":
        """For work with a compiled pass, which reads a block once and so needs it in no cache."""
        return replace(self, is_whole=self.is_large and self.shift is None)

    def slices(self, block: DesignBlock) -> list[slice]:
        """Even slices of the rows. An empty block gives one, so that every sum has its shape."""
        rows = len(block.target)
        count = 1 if self.is_whole else max(round(rows / self.rows), 1)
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
