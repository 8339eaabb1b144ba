"""Calls to the compiled loops. Most read a large matrix once, where NumPy would read it again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from models_core.arrays import Floats

# A smaller matrix stays in the cache, and its job would not repay the loading of Numba.
MIN_CELLS = 1 << 18


class Totals(NamedTuple):
    """By column. A NaN makes the sums NaN, and the extremes meaningless."""

    minimum: Floats
    maximum: Floats
    sums: Floats
    squares: Floats


@dataclass(frozen=True)
class Large:
    """A matrix as one run of cells, since only that lets the compiler vectorise a view of it."""

    loops: ModuleType
    cells: Floats
    stride: int
    shape: tuple[int, ...]

    @classmethod
    def of(cls, matrix: Floats) -> Self | None:
        """None unless it is large, and its rows or else its columns each lie in one piece."""
        if matrix.size < MIN_CELLS or matrix.dtype != np.float64 or not matrix.flags.aligned:
            return None
        for layout, lines in (("by_column", matrix.T), ("by_row", matrix)):
            (count, length), (stride, step) = lines.shape, lines.strides
            if step == matrix.itemsize and stride >= 0:
                stride //= step
                cells = as_strided(
                    lines, ((count - 1) * stride + length,), (step,), writeable=False
                )
                return cls(_loops(layout), cells, stride, matrix.shape)
        return None

    def totals(self, weight: Floats | None) -> Totals:
        rows, width = self.shape
        out = np.repeat([[np.inf], [-np.inf], [0], [0]], width, axis=1)
        weight = np.ones(rows) if weight is None else np.array(weight, np.float64)
        self.loops.totals(self.cells, self.stride, weight, out)
        return Totals(*out)

    def logistic(self, slopes: Floats, offsets: Floats, pulls: Floats) -> tuple[Floats, ...]:
        """Scores, exp(−|score|) and errors by row, and the errors summed against each column.

        `pulls` are the rows' weights, negative for the class that a positive score predicts.
        """
        by_row, sums = np.empty((3, len(pulls))), np.zeros(len(slopes))
        by_row[0] = offsets
        self.loops.logistic(self.cells, self.stride, slopes.copy(), pulls, by_row, sums)
        return *by_row, sums


def column_totals(matrix: Floats, weight: Floats | None) -> Totals:
    if large := Large.of(matrix):
        return large.totals(weight)
    with np.errstate(over="ignore", invalid="ignore"):
        weighted = matrix if weight is None else matrix * weight[:, None]
        return Totals(
            matrix.min(axis=0, initial=np.inf),
            matrix.max(axis=0, initial=-np.inf),
            weighted.sum(axis=0),
            np.einsum("ij,ij->j", weighted, matrix),
        )


def perceptron_pass(
    inputs: Sequence[NDArray[Any]], outputs: Sequence[Floats], rate: float, seen: float
) -> None:
    """Calls `perceptron.learn` with one set of types, as each set is compiled anew."""
    views = [np.ascontiguousarray(array).view() for array in inputs]
    for view in views:
        view.flags.writeable = False
    _loops("perceptron").learn(*views, *outputs, float(rate), float(seen))


def warm_ups() -> Iterator[Callable[[], object]]:
    """Each loads one loop, or compiles it if it is not yet on disk."""
    for order in ("F", "C"):
        matrix = np.zeros((MIN_CELLS // 2, 2), order=order)
        if large := Large.of(matrix):
            yield partial(large.totals, None)
            yield partial(large.logistic, np.zeros(2), np.zeros(1), np.ones(len(matrix)))


def _loops(name: str) -> ModuleType:
    return import_module(f"{__package__}.{name}")
