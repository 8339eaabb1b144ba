"""The losses: squared error, binary and multinomial cross-entropy, and Firth's."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import combinations

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.compiled.passes import Large
from models_core.matrix.chunks import (
    MIN_CHUNK_ROWS,
    Chunk,
    Sums,
    reduce_chunks,
    sum_chunks,
    weighted_gram,
)
from models_core.matrix.design import Design
from models_core.matrix.standardizer import Standardizer
from models_core.solvers.factors import cholesky, invert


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


@dataclass(frozen=True)
class CrossEntropy(ABC):
    design: Design
    basis: Standardizer
    weight: float
    """Of all the rows."""

    @property
    @abstractmethod
    def scores(self) -> int: ...

    @abstractmethod
    def value_and_gradient(self, theta: Floats) -> tuple[float, Floats]: ...

    @abstractmethod
    def hessian(self, theta: Floats) -> Floats: ...

    @abstractmethod
    def hessian_at_zero(self, gram: Floats) -> Floats:
        """From the mean Gram matrix, with no pass."""

    def steepest_curvature(self) -> float:
        (gram,) = self._mean(weighted_gram)
        return _largest_eigenvalue(self.basis.project_gram(gram)) / (4 if self.scores == 1 else 2)

    def largest_move(self, step: Floats) -> float:
        """The most that a step changes the log odds between two classes, in any row."""
        work = partial(_largest_move, self._coefficients(step))
        return reduce_chunks(self.design, self.basis.chunker, work, max)

    def _coefficients(self, theta: Floats) -> Floats:
        return self.basis.for_chunks(theta.reshape(self.scores, len(self.basis)))

    def _mean(self, work: Callable[[Chunk], Sums]) -> Sums:
        return tuple(s / self.weight for s in sum_chunks(self.design, self.basis.chunker, work))


@dataclass(frozen=True)
class Binary(CrossEntropy):
    positive: int
    """The class that is set against the rest."""

    @property
    def scores(self) -> int:
        return 1

    def value_and_gradient(self, theta: Floats) -> tuple[float, Floats]:
        work = partial(_binary_loss, self._coefficients(theta), self.positive)
        value, sums = sum_chunks(self.design, self.basis.chunker.compiled(), work)
        return float(value / self.weight), self.basis.project(sums[0] / self.weight)

    def hessian(self, theta: Floats) -> Floats:
        (gram,) = self._mean(partial(_binary_hessian, self._coefficients(theta)))
        return self.basis.project_gram(gram)

    def hessian_at_zero(self, gram: Floats) -> Floats:
        return gram / 4


@dataclass(frozen=True)
class Firth(Binary):
    """Cross-entropy − log det(information) / 2m. The information stands in for its Hessian."""

    def value_and_gradient(self, theta: Floats) -> tuple[float, Floats]:
        value, gradient = super().value_and_gradient(theta)
        factor = cholesky(self.weight * self.hessian(theta))
        if factor is None:
            return np.inf, gradient
        whitener = self.basis.for_chunks(invert(factor).T)
        (sums,) = self._mean(partial(_firth_correction, self._coefficients(theta), whitener))
        pivots = np.diag(factor) * self.basis.scale[self.basis.kept]
        return value - np.log(pivots).sum() / self.weight, gradient + self.basis.project(sums[0])


@dataclass(frozen=True)
class Multinomial(CrossEntropy):
    """With a score for every class. Adding one vector to them all changes nothing."""

    is_level: Floats
    """1 for each column whose parameters may be held to a sum of 0 over the classes, else 0."""

    @property
    def scores(self) -> int:
        return self.design.classes

    def value_and_gradient(self, theta: Floats) -> tuple[float, Floats]:
        value, sums = self._mean(partial(_multinomial_loss, self._coefficients(theta)))
        return float(value), self.basis.project(sums).ravel()

    def information(self, theta: Floats) -> Floats:
        """The true Hessian, which is singular."""
        classes, width = self.scores, len(self.basis)
        (pairs,) = self._mean(partial(_multinomial_pairs, self._coefficients(theta)))
        hessian = np.zeros((classes, width, classes, width))
        (a, b), each = _pairs_of(classes), np.arange(classes)
        hessian[a, :, b] = hessian[b, :, a] = -self.basis.project_gram(pairs)
        hessian[each, :, each] = -hessian.sum(axis=2)
        return hessian.reshape(classes * width, classes * width)

    def hessian(self, theta: Floats) -> Floats:
        return self._made_regular(self.information(theta))

    def hessian_at_zero(self, gram: Floats) -> Floats:
        classes = self.scores
        spread = (np.eye(classes) - 1 / classes) / classes
        return self._made_regular(np.asarray(np.kron(spread, gram)))

    def _made_regular(self, information: Floats) -> Floats:
        """Add curvature along those sums. The gradient is 0 there, so no step changes."""
        classes, width = self.scores, len(self.basis)
        by_class = information.reshape(classes, width, classes, width)
        columns = np.arange(width)
        by_class[:, columns, :, columns] += self.is_level[:, None, None] / classes**2
        return by_class.reshape(information.shape)


def _largest_eigenvalue(matrix: Floats) -> float:
    return float(np.linalg.eigvalsh(matrix).max(initial=0))


def _largest_move(coefficients: Floats, chunk: Chunk) -> float:
    moves = chunk.scores(coefficients)
    spread = np.abs(moves) if len(moves) == 1 else np.ptp(moves, axis=0)
    return float(spread.max(initial=0))


def _binary_loss(coefficients: Floats, positive: int, chunk: Chunk) -> Sums:
    # In terms of the score against the true class, nothing overflows and no small error is lost.
    sign = 1.0 - 2.0 * (chunk.target == positive)
    if large := Large.of(chunk.dense):
        return _large_binary_loss(coefficients, sign, chunk, large)
    against = chunk.scores(coefficients)
    against *= sign
    decay = np.exp(-np.abs(against))
    losses = np.log1p(decay)
    losses += np.maximum(against, 0)
    errors = np.maximum(decay, against > 0)
    decay += 1
    errors /= decay
    errors *= sign
    return chunk.weighted(losses).sum(), chunk.sums(chunk.weighted(errors))


def _large_binary_loss(coefficients: Floats, sign: Floats, chunk: Chunk, dense: Large) -> Sums:
    is_dense = slice(1, 1 + chunk.dense.shape[1])
    rest = replace(chunk, dense=chunk.dense[:, :0])
    offsets = rest.scores(np.delete(coefficients, is_dense, axis=1))[0]
    scores, decay, errors, sums = dense.logistic(
        coefficients[0, is_dense], offsets, chunk.weighted(sign)
    )
    losses = np.log1p(decay) + np.maximum(scores * sign, 0)
    return chunk.weighted(losses).sum(), np.insert(rest.sums(errors[None]), [1], sums, axis=1)


def _variances(scores: Floats) -> Floats:
    """p(1 − p), exact even where p rounds to 1."""
    decay = np.exp(-np.abs(scores))
    return np.asarray(decay / (1 + decay) ** 2)


def _binary_hessian(coefficients: Floats, chunk: Chunk) -> Sums:
    return (chunk.gram(chunk.weighted(_variances(chunk.scores(coefficients)[0]))),)


def _firth_correction(coefficients: Floats, whitener: Floats, chunk: Chunk) -> Sums:
    scores = chunk.scores(coefficients)
    leverages = chunk.weighted(_variances(scores)) * (chunk.scores(whitener) ** 2).sum(axis=0)
    return (chunk.sums(leverages * np.tanh(scores / 2) / 2),)


def _multinomial_loss(coefficients: Floats, chunk: Chunk) -> Sums:
    scores = chunk.scores(coefficients)
    scores -= scores.max(axis=0)
    truth = chunk.target.astype(np.intp) * len(chunk) + np.arange(len(chunk))
    true_scores = scores.take(truth)
    errors = np.exp(scores, out=scores)
    totals = errors.sum(axis=0)
    errors /= totals
    errors.put(truth, errors.take(truth) - 1)
    losses = np.log(totals) - true_scores
    return chunk.weighted(losses).sum(), chunk.sums(chunk.weighted(errors))


@cache
def _pairs_of(classes: int) -> tuple[Ints, ...]:
    return np.triu_indices(classes, 1)


def _multinomial_pairs(coefficients: Floats, chunk: Chunk) -> Sums:
    """Xᵀ diag(pₐ p_b) X for each pair of classes. Sums of these make the diagonal blocks too."""
    scores = chunk.scores(coefficients)
    odds = np.exp(scores - scores.max(axis=0))
    chances = odds / odds.sum(axis=0)
    if chunk.is_sparse:
        return (np.array([chunk.gram(chunk.weighted(a * b)) for a, b in combinations(chances, 2)]),)
    # One wide product is several times faster than a narrow one for each pair.
    columns = chunk.matrix(chunk.weight).T
    classes, width = len(chances), len(columns)
    products = np.zeros((classes * width, classes * width))
    for start in range(0, len(chunk), MIN_CHUNK_ROWS):
        rows = slice(start, start + MIN_CHUNK_ROWS)
        wide = np.multiply(chances[:, None, rows], columns[:, rows].copy()).reshape(
            len(products), -1
        )
        products += np.dot(wide, wide.T)
    first, second = _pairs_of(classes)
    return (products.reshape(classes, width, classes, width)[first, :, second],)
