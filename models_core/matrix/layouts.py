"""A matrix of rows × terms in each of its layouts, behind the products that fits need."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from models_core.arrays import Codes, Floats
from models_core.compiled.passes import Totals, column_totals

Csr: TypeAlias = "sparse.csr_array[np.float64]"

# Up to this many terms for each cell that a row fills, BLAS beats a sparse product.
TERMS_PER_FILLED_CELL = 12
# NumPy's matmul keeps the GIL unless its result has more than 500 cells.
CELLS_THAT_FREE_THE_GIL = 512
# A product with fewer cells than this is over too soon for the GIL to matter.
BRIEF_CELLS = 3 << 13
# The most standard deviations from zero at which sums of raw values keep enough digits.
SMALL_OFFSET = 6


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


def about_mean(totals: Totals, weight: float) -> tuple[Floats, Floats]:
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
        totals = Totals(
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
