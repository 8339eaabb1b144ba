"""Calls to the compiled loops. Most read a large matrix once, where NumPy would read it again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from models_core.arrays import Codes, Floats

# NumPy gets through fewer cells than this sooner than the loops load, let alone compile.
MIN_CELLS = 1 << 20
# An odd number of cache lines, so that the columns of a tile do not contend for the same ones.
GRAM_TILE_ROWS = 264
CACHE_LINE_BYTES = 64


class ColumnTotals(NamedTuple):
    """Figures for each column. A NaN makes the sums NaN, and the extremes meaningless."""

    minimum: Floats
    maximum: Floats
    sums: Floats
    squares: Floats


@dataclass(frozen=True)
class Flat:
    """A matrix as one run of cells, since only that lets the compiler vectorise a view of it."""

    layout: Literal["by_column", "by_row"]
    cells: Floats
    stride: int
    shape: tuple[int, ...]

    @classmethod
    def of(cls, matrix: Floats) -> Self:
        """A view if the columns, or else the rows, each lie in one piece. Otherwise a copy."""
        is_plain = matrix.size and matrix.dtype == np.float64 and matrix.flags.aligned
        row_step, column_step = (step // matrix.itemsize for step in matrix.strides)
        rows, width = matrix.shape
        if not (is_plain and 1 in (row_step, column_step) and min(row_step, column_step) >= 0):
            matrix, row_step, column_step = np.array(matrix, np.float64, order="F"), 1, rows
        span = 1 + (rows - 1) * row_step + (width - 1) * column_step if matrix.size else 0
        cells = as_strided(matrix, (span,), (matrix.itemsize,), writeable=False)
        if row_step == 1:
            return cls("by_column", cells, column_step, matrix.shape)
        return cls("by_row", cells, row_step, matrix.shape)

    def totals(self, weight: Floats | None) -> ColumnTotals:
        out = np.repeat([[np.inf], [-np.inf], [0], [0]], self.shape[1], axis=1)
        _loop(f"totals_{self.layout}")(self.cells, self.stride, self._weights(weight), out)
        return ColumnTotals(*out)

    def gradient(
        self,
        positive: int | None,
        coefficients: Floats,
        indicators: Codes,
        offsets: Floats | float,
        target: Floats,
        weight: Floats | None,
    ) -> tuple[float, Floats]:
        """The total loss and its gradient: logistic for the class `positive`, or else Poisson's.

        The coefficients are those of a column of ones, the matrix and the indicators.
        """
        rows, width = self.shape
        slopes, sums = np.zeros((2, width + 3))
        slopes[:width] = coefficients[1 : 1 + width]
        by_term = np.append(0, coefficients[1 + width :])
        term_sums, codes = np.zeros(len(by_term)), _read_only(indicators.T)
        # The loop turns each score into its error in place.
        scores = errors = np.full(rows, offsets + coefficients[0], np.float64)
        if len(codes):
            _loop("add_indicator_scores")(codes, by_term, scores)
        loss = _loop(f"gradient_{self.layout}")(
            self.cells,
            self.stride,
            slopes,
            -1.0 if positive is None else float(positive),
            _floats(target),
            _floats(np.zeros(0) if weight is None else weight),
            scores,
            sums,
        )
        if len(codes):
            _loop("add_indicator_sums")(codes, errors, term_sums)
        return loss, np.concatenate([[errors.sum()], sums[:width], term_sums[1:]])

    def gram(self, indicators: Codes, terms: int, weight: Floats | None) -> Floats:
        """XᵀWX, where X is a column of ones, the matrix, and that many indicator terms."""
        width = self.shape[1]
        size, padded = 1 + width, 4 * (width // 4 + 1)
        steps = (1, self.stride) if self.layout == "by_column" else (self.stride, 1)
        roots = np.sqrt(self._weights(weight))
        tile = _aligned_zeros(padded * GRAM_TILE_ROWS).reshape(padded, GRAM_TILE_ROWS)
        dense, mixed = np.zeros((padded, padded)), np.zeros((1 + terms, padded))
        pairs = np.zeros((1 + terms, 1 + terms))
        codes = _read_only(indicators.T)
        _loop("add_gram")(self.cells, *steps, width, codes, roots, tile, dense, mixed, pairs)

        gram = np.empty((size + terms, size + terms))
        dense, mixed, pairs = dense[:size, :size], mixed[1:, :size], pairs[1:, 1:]
        gram[:size, :size] = np.where(np.tri(size, dtype=bool), dense, dense.T)
        gram[size:, :size], gram[:size, size:] = mixed, mixed.T
        np.add(pairs, pairs.T, out=gram[size:, size:])
        np.fill_diagonal(gram[size:, size:], mixed[:, 0])
        return gram

    def _weights(self, weight: Floats | None) -> Floats:
        return _floats(np.ones(self.shape[0]) if weight is None else weight)


def is_large(rows: int, width: int) -> bool:
    """Whether the compiled loops repay their loading. A row costs as much as a few more cells."""
    return rows * (width + 8) >= MIN_CELLS


def column_totals(matrix: Floats, weight: Floats | None) -> ColumnTotals:
    """The totals of rows × columns. A `weight` of None is all 1."""
    if matrix.size and is_large(*matrix.shape):
        return Flat.of(matrix).totals(weight)
    with np.errstate(over="ignore", invalid="ignore"):
        weighted = matrix if weight is None else matrix * weight[:, None]
        return ColumnTotals(
            matrix.min(axis=0, initial=np.inf),
            matrix.max(axis=0, initial=-np.inf),
            weighted.sum(axis=0),
            np.einsum("ij,ij->j", weighted, matrix),
        )


def standardise(matrix: Floats, center: Floats, factor: Floats, out: Floats) -> None:
    """Writes (matrix − center) × factor row by row. NumPy is several times slower from columns."""
    flat = Flat.of(matrix)
    _loop(f"standardise_{flat.layout}")(flat.cells, flat.stride, center, factor, out)


def perceptron_pass(
    inputs: Sequence[NDArray[Any]], outputs: Sequence[Floats], rate: float, seen: float
) -> None:
    """Takes one batch of rows through `loops.perceptron_pass`."""
    _loop("perceptron_pass")(*map(_read_only, inputs), *outputs, float(rate), float(seen))


def warm_ups() -> Iterator[Callable[[], object]]:
    """Each loads one loop, or compiles it if it is not yet on disk."""
    codes, target = np.zeros((2, 1), np.int32), np.ones(2)
    for order in ("F", "C"):
        matrix = np.zeros((2, 2), order=order)
        flat = Flat.of(matrix)
        yield partial(flat.totals, None)
        yield partial(flat.gradient, 1, np.zeros(4), codes, 0.0, target, None)
        yield partial(flat.gram, codes, 1, None)
        yield partial(standardise, matrix, target, target, np.zeros((2, 2)))


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Gives a loop its input always as one type, since it is compiled anew for each."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def _floats(array: NDArray[Any]) -> Floats:
    return _read_only(np.asarray(array, np.float64))


def _aligned_zeros(count: int) -> Floats:
    """Zeros that begin a cache line, so that no load of a vector spans two."""
    spare = np.zeros(count + CACHE_LINE_BYTES)
    start = -spare.ctypes.data % CACHE_LINE_BYTES // spare.itemsize
    return spare[start : start + count]


def _loop(name: str) -> Any:
    """A loop of `loops.py`, which is imported on use so that a small fit never waits for it."""
    return getattr(import_module(f"{__package__}.loops"), name)
