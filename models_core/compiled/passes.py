"""Calls to the compiled loops. Most read a large matrix once, where NumPy would read it again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from models_core.arrays import Floats

# A smaller matrix stays in the cache, and its job would not repay the loading of Numba.
MIN_CELLS = 1 << 18

CompiledLoss = Literal["logistic", "poisson"]


class Totals(NamedTuple):
    """Figures for each column. A NaN makes the sums NaN, and the extremes meaningless."""

    minimum: Floats
    maximum: Floats
    sums: Floats
    squares: Floats


class GradientPass(NamedTuple):
    """Three figures for each row, and then the errors summed against each column."""

    scores: Floats
    exponentials: Floats
    errors: Floats
    sums: Floats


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

    def gradient(
        self,
        loss: CompiledLoss,
        slopes: Floats,
        offsets: Floats,
        target: Floats,
        weight: Floats | None,
    ) -> GradientPass:
        """Scores the rows and sums their errors against each column, as `row_error` describes."""
        by_row, sums = np.empty((3, len(target))), np.zeros(len(slopes))
        by_row[0] = offsets
        # Fresh arrays always have the one type for which the loop is compiled.
        weight = np.ones(len(target)) if weight is None else weight.copy()
        inputs = (slopes.copy(), loss == "poisson", target.copy(), weight)
        self.loops.gradient(self.cells, self.stride, *inputs, by_row, sums)
        scores, exponentials, errors = by_row
        return GradientPass(scores, exponentials, errors, sums)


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
            target = np.ones(len(matrix))
            yield partial(large.gradient, "logistic", np.zeros(2), np.zeros(1), target, None)


def _loops(name: str) -> ModuleType:
    return import_module(f"{__package__}.{name}")
