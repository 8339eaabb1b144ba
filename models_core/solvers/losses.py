"""Squared error from a Gram matrix, and what all the losses that pass over the rows share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import and_

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from models_core.arrays import Floats, Mask
from models_core.compiled.passes import Flat
from models_core.matrix.chunks import Chunk, Chunker, Sums, reduce_chunks, sum_chunks, weighted_gram
from models_core.matrix.design import Design, DesignBlock
from models_core.matrix.standardizer import Standardizer

# A row is saturated once it curves by less than this share of what rows do at the start.
SATURATED = 1e-4
# Under separation, every Newton step moves some row's score by at least 1.
SETTLED_MOVE = 0.5


@dataclass(frozen=True)
class SquaredError:
    """RSS / 2m, from sums over the rows, so that no iteration needs a pass.

    It is measured from the parameters that predict the mean, lest a large mean cancel its digits.
    """

    gram: Floats
    origin: Floats
    value_at_origin: float
    gradient_at_origin: Floats

    def value_and_gradient(self, theta: Floats) -> tuple[float, Floats]:
        away = theta - self.origin
        gradient = self.gradient_at_origin + self.gram @ away
        value = self.value_at_origin + float(away @ (self.gradient_at_origin + gradient)) / 2
        return max(value, 0.0), gradient

    def hessian(self, theta: Floats) -> Floats:
        return self.gram

    def steepest_curvature(self) -> float:
        return _largest_eigenvalue(self.gram)


class RowLoss(ABC):
    """One row's loss as a function of its scores. Every pass sends it to each block.

    `scores` below are score count × rows, as `Chunk.scores` gives them, without any offset.
    """

    score_count: int = 1
    start_score: float = 0.0
    """The intercept from which a fit starts."""
    start_curvature: float
    """The second derivative by a score there. It is the greatest, if the loss has a greatest."""
    curvature_unit: float = 1.0
    """See `Objective.curvature`."""
    score_unit: float = 1.0
    """See `Objective.unit`."""
    is_compiled: bool = False
    """Whether `loss_and_sums` reads a large design with a compiled pass."""

    @abstractmethod
    def loss_and_sums(self, coefficients: Floats, chunk: Chunk) -> Sums:
        """The chunk's weighted loss, and its gradient as score count × (1 + terms)."""

    @abstractmethod
    def gradients(self, scores: Floats, chunk: Chunk) -> Floats:
        """The derivative by each score, before the row weights."""

    @abstractmethod
    def curvatures(self, scores: Floats, chunk: Chunk) -> Floats:
        """The second derivative by each score, before the row weights."""

    def hessian_sums(self, coefficients: Floats, chunk: Chunk) -> Sums:
        """The chunk's share of what `PassLoss.hessian` needs."""
        curvatures = self.curvatures(chunk.scores(coefficients), chunk)
        return (chunk.gram(chunk.weighted(curvatures[0])),)

    def is_settled(self, coefficients: Floats, step: Floats, chunk: Chunk) -> bool:
        """Whether a step leaves every row's score, or each gap between two of them, much the same.

        A row so far out that its curvature underflows has no part in the step, and is passed over.
        """
        moves = chunk.scores(step)
        spread = np.abs(moves) if self.score_count == 1 else np.ptp(moves, axis=0)
        if spread.max(initial=0) < SETTLED_MOVE:
            return True
        bears = self.curvatures(chunk.scores(coefficients), chunk) > 0
        if self.score_count == 1:
            return bool(spread.max(initial=0, where=bears) < SETTLED_MOVE)
        highest = moves.max(axis=0, initial=-np.inf, where=bears)
        lowest = moves.min(axis=0, initial=np.inf, where=bears)
        return bool((highest - lowest).max() < SETTLED_MOVE)

    def is_saturated(self, coefficients: Floats, chunk: Chunk) -> Mask:
        """Which rows are fitted so surely, in some score, that a small step would not be felt."""
        curvatures = self.curvatures(chunk.scores(coefficients), chunk)
        return np.asarray(curvatures.min(axis=0) < SATURATED * self.start_curvature)


@dataclass(frozen=True)
class PassLoss:
    """The weighted mean of a row loss, as a function of θ. Each call is a pass over the rows."""

    row_loss: RowLoss
    design: Design
    standardizer: Standardizer
    weight: float
    """The total weight of the rows."""

    def value_and_gradient(self, theta: Floats) -> tuple[float, Floats]:
        work = partial(self.row_loss.loss_and_sums, self.coefficients(theta))
        value, sums = sum_chunks(self.design, self._chunker, work)
        return float(value / self.weight), self.standardizer.project(sums / self.weight).ravel()

    def hessian(self, theta: Floats) -> Floats:
        work = partial(self.row_loss.hessian_sums, self.coefficients(theta))
        (gram,) = sum_chunks(self.design, self._chunker, work)
        return self.standardizer.project_gram(gram / self.weight)

    def hessian_at_start(self, gram: Floats) -> Floats:
        """The Hessian where every row has the starting score, from the standardised Gram matrix."""
        return gram * self.row_loss.start_curvature

    def steepest_curvature(self) -> float:
        if not self.design.is_wide:
            (gram,) = self.mean(weighted_gram)
            largest = _largest_eigenvalue(self.standardizer.project_gram(gram))
            return largest * self.row_loss.start_curvature
        # Lanczos's method needs only products with the Gram matrix, which are passes.
        size = len(self.standardizer)
        operator = LinearOperator((size, size), matvec=self._gram_times, dtype=np.float64)
        start = np.random.default_rng(0).normal(size=size)
        values = eigsh(operator, k=1, v0=start, tol=1e-4, return_eigenvectors=False)
        return float(values[0]) * self.row_loss.start_curvature

    def is_settled(self, theta: Floats, step: Floats) -> bool:
        """See `RowLoss.is_settled`."""
        work = partial(self.row_loss.is_settled, self.coefficients(theta), self.coefficients(step))
        return bool(reduce_chunks(self.design, self.standardizer.chunker, work, and_))

    def unsaturated(self, theta: Floats) -> Callable[[DesignBlock], DesignBlock]:
        """A step that leaves a block's saturated rows out."""
        return partial(_unsaturated, self.row_loss, self.standardizer, self.coefficients(theta))

    def coefficients(self, theta: Floats) -> Floats:
        """What `Chunk.scores` takes."""
        by_score = theta.reshape(self.row_loss.score_count, len(self.standardizer))
        return self.standardizer.for_chunks(by_score)

    def mean(self, work: Callable[[Chunk], Sums]) -> Sums:
        sums = sum_chunks(self.design, self.standardizer.chunker, work)
        return tuple(part / self.weight for part in sums)

    @property
    def _chunker(self) -> Chunker:
        chunker = self.standardizer.chunker
        return chunker.whole() if self.row_loss.is_compiled else chunker

    def _gram_times(self, vector: Floats) -> Floats:
        (sums,) = self.mean(partial(_gram_times, self.standardizer.for_chunks(vector.ravel())))
        return self.standardizer.project(sums[0])


def compiled_pass(
    positive: int | None, coefficients: Floats, chunk: Chunk, offsets: Floats | float
) -> Sums:
    """`RowLoss.loss_and_sums` in a compiled loop. See `Flat.gradient`."""
    loss, sums = Flat.of(chunk.dense.values).gradient(
        positive, coefficients[0], chunk.block.indicators, offsets, chunk.target, chunk.weight
    )
    return np.asarray(loss), sums[None]


def _largest_eigenvalue(matrix: Floats) -> float:
    return float(np.linalg.eigvalsh(matrix).max(initial=0))


def _gram_times(coefficients: Floats, chunk: Chunk) -> Sums:
    return (chunk.sums(chunk.weighted(chunk.scores(coefficients))),)


def _unsaturated(
    row_loss: RowLoss, standardizer: Standardizer, coefficients: Floats, block: DesignBlock
) -> DesignBlock:
    with np.errstate(all="ignore"):
        masks = [row_loss.is_saturated(coefficients, c) for c in standardizer.chunker(block)]
    return block.take(np.flatnonzero(~np.concatenate(masks)))
