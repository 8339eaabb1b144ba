"""The passes behind exact least squares: blocked QR, and refinement of a solution."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from models_core.arrays import Floats
from models_core.matrix.chunks import Chunk, Chunker, Sums, reduce_chunks, sum_chunks
from models_core.matrix.design import Design, DesignBlock
from models_core.matrix.standardizer import Standardizer
from models_core.solvers import doubled
from models_core.solvers.doubled import Doubled
from models_core.solvers.factors import solve, triangle

MAX_REFINEMENTS = 8
SETTLED = 1e-13
DOUBLED_CHUNK_CELLS = 1 << 15


def blocked_qr(design: Design, standardizer: Standardizer) -> Floats:
    """R of the weighted, standardised columns, by tall-skinny QR of the chunks' triangles."""
    return reduce_chunks(
        design, standardizer.chunker, partial(_chunk_triangle, standardizer), stacked_triangle
    )


def stacked_triangle(upper: Floats, lower: Floats) -> Floats:
    return triangle(np.vstack([upper, lower]))


def _chunk_triangle(standardizer: Standardizer, chunk: Chunk) -> Floats:
    return triangle(standardizer.project(chunk.to_array(chunk.weight)))


def squared_lengths(design: Design, standardizer: Standardizer, combinations: Floats) -> Floats:
    """Σ w (θ·x)² for each row θ of `combinations`."""
    work = partial(_squared_lengths, standardizer.for_chunks(combinations))
    return sum_chunks(design, standardizer.chunker, work)[0]


def _squared_lengths(coefficients: Floats, chunk: Chunk) -> Sums:
    return (chunk.weighted(chunk.scores(coefficients) ** 2).sum(axis=1),)


@dataclass(frozen=True)
class NormalEquations:
    """(XᵀWX / m + diag(l2)) θ = XᵀWy / m, whose matrix is RᵀR for the `factor` R."""

    design: Design
    standardizer: Standardizer
    weight: float
    l2: Floats
    factor: Floats

    def residuals(self, theta: Floats) -> tuple[float, Floats]:
        """RSS / m and XᵀWr / m."""
        work = partial(_residuals, self.standardizer.for_chunks(theta))
        squares, sums = sum_chunks(self.design, self.standardizer.chunker, work)
        return float(squares) / self.weight, self.standardizer.project(sums[0]) / self.weight

    def refine(self, theta: Floats) -> tuple[Floats, float]:
        """The coefficients in their own units, and RSS / m, after one correction."""
        step, squares = self._correction(theta, *self.residuals(theta))
        return self.standardizer.to_units(theta + step)[0], squares

    def refine_doubled(self, theta: Floats) -> tuple[Floats, float]:
        """The same to the last digit. Only the residuals and Xᵀr need the doubled precision."""
        start = self.standardizer.to_units(theta)[0]
        coefficients = start, np.zeros_like(start)
        rows = max(DOUBLED_CHUNK_CELLS // len(start), 16)
        chunker = Chunker(self.design.indicator_terms, rows, None)
        for _ in range(MAX_REFINEMENTS):
            work: Callable[[DesignBlock], Doubled] = partial(_doubled_sums, chunker, coefficients)
            totals = self.design.blocks.aggregate(work, doubled.add)[0] / self.weight
            theta = self.standardizer.from_units(coefficients[0][None])[0]
            sums = self.standardizer.project(totals[:-1], shifted=False)
            step, squares = self._correction(theta, float(totals[-1]), sums)
            change = self.standardizer.to_units(step)[0]
            coefficients = doubled.add(coefficients, (change, np.zeros_like(change)))
            if np.linalg.norm(step) <= SETTLED * np.linalg.norm(theta):
                break
        return coefficients[0], squares

    def _correction(self, theta: Floats, squares: float, sums: Floats) -> tuple[Floats, float]:
        step = solve(self.factor, sums - self.l2 * theta)
        change = np.sum((self.factor @ step) ** 2) - step @ (2 * sums + self.l2 * step)
        return step, max(squares + float(change), 0.0)


def _residuals(coefficients: Floats, chunk: Chunk) -> Sums:
    residuals = chunk.target - chunk.scores(coefficients)
    weighted = chunk.weighted(residuals)
    return (weighted * residuals).sum(), chunk.sums(weighted)


def _doubled_sums(chunker: Chunker, coefficients: Doubled, block: DesignBlock) -> Doubled:
    """XᵀWr with RSS appended, both in doubled precision."""
    dense_error = block.dense_error() if block.dense_error else None
    parts = []
    for rows, chunk in zip(chunker.slices(block), chunker(block), strict=True):
        matrix = chunk.to_array(None)
        error = np.zeros_like(matrix)
        if dense_error is not None:
            error[:, 1 : 1 + chunk.dense.width] = dense_error[rows]
        high, low = doubled.dot(coefficients, (matrix.T, error.T))
        residuals = doubled.add((chunk.target, np.zeros(chunk.rows)), (-high, -low))
        high, low = doubled.two_product(residuals[0], chunk.weighted(np.ones(chunk.rows)))
        sums = doubled.dot((high, low + chunk.weighted(residuals[1])), (matrix, error))
        parts.append((np.append(sums[0], high @ residuals[0]), np.append(sums[1], 0)))
    return reduce(doubled.add, parts)
