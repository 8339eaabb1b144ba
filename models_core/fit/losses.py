"""The losses that solvers minimise over a design: squared error, cross-entropy and deviance."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from operator import and_

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from models_core.arrays import Floats, Ints, Mask
from models_core.fit.compiled.passes import Flat
from models_core.fit.design import Design, DesignBlock
from models_core.fit.factors import cholesky, invert
from models_core.fit.matrix import Chunk, Chunker, Sums, reduce_chunks, sum_chunks, weighted_gram
from models_core.fit.moments import Moments
from models_core.fit.objective import GlmFamily
from models_core.fit.standardizer import Standardizer
from models_core.options import Options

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


# A multinomial Hessian is summed in strips of rows whose products fill so many numbers.
STRIP_CELLS = 1 << 22
# Below this many classes, the products of each two terms cost more to make than they save.
MANY_CLASSES = 16


class Binary(RowLoss):
    """log(1 + eᶻ) − yz, where y is 1 for the class `positive` and 0 for the rest."""

    start_curvature = 1 / 4
    is_compiled = True

    def __init__(self, positive: int) -> None:
        self.positive = positive

    def loss_and_sums(self, coefficients: Floats, chunk: Chunk) -> Sums:
        if chunk.is_compiled:
            return compiled_pass(self.positive, coefficients, chunk, 0.0)
        # From the score against the true class, nothing overflows and no small error is lost.
        signs = self._signs(chunk)
        against = chunk.scores(coefficients)
        against *= signs
        decay = np.exp(-np.abs(against))
        sums = chunk.sums(chunk.weighted(_errors(against, decay, signs)))
        losses = np.log1p(decay)
        losses += np.maximum(against, 0)
        return chunk.weighted(losses).sum(), sums

    def gradients(self, scores: Floats, chunk: Chunk) -> Floats:
        signs = self._signs(chunk)
        return _errors(scores * signs, np.exp(-np.abs(scores)), signs)

    def curvatures(self, scores: Floats, chunk: Chunk) -> Floats:
        return _variances(scores)

    def _signs(self, chunk: Chunk) -> Floats:
        """−1 for the rows of the positive class, and 1 for the rest."""
        is_positive: Floats = (chunk.target == self.positive).astype(np.float64)
        # Arithmetic is several times faster than `where` on labels in no order.
        return 1 - 2 * is_positive


def _errors(against: Floats, decay: Floats, signs: Floats) -> Floats:
    """p − y, from the score against the true class and exp(−|score|)."""
    # The numerator is 1 where the wrong class is the likelier, and otherwise the decay.
    errors: Floats = np.maximum(decay, np.sign(against))
    errors /= 1 + decay
    errors *= signs
    return errors


def _variances(scores: Floats) -> Floats:
    """p(1 − p), which stays exact even where p rounds to 1."""
    decay = np.exp(-np.abs(scores))
    return np.asarray(decay / (1 + decay) ** 2)


@dataclass(frozen=True)
class FirthLoss(PassLoss):
    """Cross-entropy − log det(information) / 2m. The information stands in for its Hessian."""

    def value_and_gradient(self, theta: Floats) -> tuple[float, Floats]:
        standardizer = self.standardizer
        value, gradient = super().value_and_gradient(theta)
        factor = cholesky(self.weight * self.hessian(theta))
        if factor is None:
            return np.inf, gradient
        whitener = standardizer.for_chunks(invert(factor).T)
        (sums,) = self.mean(partial(_firth_correction, self.coefficients(theta), whitener))
        pivots = np.diag(factor) * standardizer.scale[standardizer.kept]
        return value - np.log(pivots).sum() / self.weight, gradient + standardizer.project(sums[0])


def _firth_correction(coefficients: Floats, whitener: Floats, chunk: Chunk) -> Sums:
    scores = chunk.scores(coefficients)
    leverages = chunk.weighted(_variances(scores)) * (chunk.scores(whitener) ** 2).sum(axis=0)
    return (chunk.sums(leverages * np.tanh(scores / 2) / 2),)


class Softmax(RowLoss):
    """log Σₖ exp(zₖ) − z_y, with a score for every class."""

    start_curvature = 1 / 2

    def __init__(self, classes: int) -> None:
        self.score_count = classes

    def loss_and_sums(self, coefficients: Floats, chunk: Chunk) -> Sums:
        losses, errors = _softmax_losses_and_errors(chunk.scores(coefficients), chunk)
        return chunk.weighted(losses).sum(), chunk.sums(chunk.weighted(errors))

    def gradients(self, scores: Floats, chunk: Chunk) -> Floats:
        return _softmax_losses_and_errors(scores.copy(), chunk)[1]

    def curvatures(self, scores: Floats, chunk: Chunk) -> Floats:
        chances = _softmax(scores)
        # Where the likeliest class's chance rounds to 1, the others' sum still has its digits.
        is_likeliest = chances > 0.5
        others = chances.sum(axis=0, where=~is_likeliest)
        return chances * np.where(is_likeliest, others, 1 - chances)

    def hessian_sums(self, coefficients: Floats, chunk: Chunk) -> Sums:
        """Xᵀ diag(w pₐ p_b) X for each pair of classes. Their sums make the diagonal blocks too."""
        chances = _softmax(chunk.scores(coefficients))
        if chunk.weight is not None:
            chances *= np.sqrt(chunk.weight)
        first, second = _pairs_of(self.score_count)
        if chunk.is_sparse:
            pairs = zip(first, second, strict=True)
            return (np.array([chunk.gram(chances[a] * chances[b]) for a, b in pairs]),)
        if self.score_count < MANY_CLASSES:
            return (chunk.outer_gram(chances)[first, :, second],)
        return (_pairs_by_strips(chances, chunk),)


def _pairs_by_strips(chances: Floats, chunk: Chunk) -> Floats:
    """Each pair of classes against each pair of terms, which is half the work of every block."""
    first, _ = _pairs_of(len(chances))
    left, right = np.triu_indices(chunk.width)
    sums = np.zeros((len(first), len(left)))
    columns = chunk.to_array(None).T
    step = max(STRIP_CELLS // (len(first) + len(left)), 1)
    for start in range(0, chunk.rows, step):
        rows = slice(start, start + step)
        sums += _products(chances[:, rows], 1) @ _products(columns[:, rows].copy(), 0).T
    pairs = np.empty((len(first), chunk.width, chunk.width))
    pairs[:, left, right] = pairs[:, right, left] = sums
    return pairs


def _products(rows: Floats, gap: int) -> Floats:
    """Each row times each that is at least `gap` later, in the order of `triu_indices`."""
    count = len(rows) - gap
    products, end = np.empty((count * (count + 1) // 2, rows.shape[1])), 0
    for at in range(count):
        start, end = end, end + count - at
        np.multiply(rows[at], rows[at + gap :], out=products[start:end])
    return products


@cache
def _pairs_of(classes: int) -> tuple[Ints, ...]:
    return np.triu_indices(classes, 1)


def _softmax(scores: Floats) -> Floats:
    odds = np.exp(scores - scores.max(axis=0))
    return np.asarray(odds / odds.sum(axis=0))


def _softmax_losses_and_errors(scores: Floats, chunk: Chunk) -> tuple[Floats, Floats]:
    """Each row's loss, and p − y as classes × rows. It overwrites the scores."""
    scores -= scores.max(axis=0)
    truth = chunk.target.astype(np.intp) * chunk.rows + np.arange(chunk.rows)
    true_scores = scores.take(truth)
    errors = np.exp(scores, out=scores)
    # The true class's p − 1 is taken as minus the others' sum, which keeps a tiny error's digits.
    true_odds = errors.take(truth)
    errors.put(truth, 0)
    other_odds = errors.sum(axis=0)
    errors.put(truth, -other_odds)
    totals = true_odds + other_odds
    errors /= totals
    return np.log(totals) - true_scores, errors


@dataclass(frozen=True)
class MultinomialLoss(PassLoss):
    """Adding one vector to every class's parameters changes nothing, so the Hessian is singular.

    It is given curvature along those directions. The gradient is 0 there, so no step changes.
    """

    has_l1: bool = False
    """L2 keeps the classes' sum at 0. L1 moves their median there, so only intercepts are free."""

    def hessian(self, theta: Floats) -> Floats:
        classes, width = self.row_loss.score_count, len(self.standardizer)
        pairs = super().hessian(theta)
        hessian = np.zeros((classes, width, classes, width))
        (first, second), each = _pairs_of(classes), np.arange(classes)
        hessian[first, :, second] = hessian[second, :, first] = np.negative(pairs, out=pairs)
        hessian[each, :, each] = -hessian.sum(axis=2)
        return self._made_regular(hessian)

    def hessian_at_start(self, gram: Floats) -> Floats:
        classes = self.row_loss.score_count
        spread = (np.eye(classes) - 1 / classes) / classes
        return self._made_regular(np.asarray(np.kron(spread, gram)))

    def _made_regular(self, information: Floats) -> Floats:
        classes, width = self.row_loss.score_count, len(self.standardizer)
        by_class = information.reshape(classes, width, classes, width)
        free = np.flatnonzero((self.standardizer.kept == 0) | (not self.has_l1))
        by_class[:, free, :, free] += 1 / classes**2
        return by_class.reshape(classes * width, classes * width)


class Deviance(RowLoss):
    """The logarithm of a row's exposure is an offset, which is added to its score."""

    def __init__(self, family: GlmFamily, options: Options, totals: Moments) -> None:
        self.family = family
        self.options = options
        self.is_compiled = family.has_poisson_loss
        if options.intercept:
            self.start_score = family.score(totals.target_mean / totals.mean_exposure)
        mean = np.array([totals.target_mean])
        at_mean = family.derivatives(mean, np.array([family.score(mean[0])]), options)
        self.start_curvature = self.curvature_unit = float(at_mean.weight[0])
        if family.link == "identity":
            self.score_unit = totals.target_variance**0.5 or abs(totals.target_mean) or 1.0

    def with_offsets(self, scores: Floats, chunk: Chunk) -> Floats:
        """Each row's whole score, from 1 × rows."""
        exposure = chunk.block.exposure
        return np.asarray(scores[0] if exposure is None else scores[0] + np.log(exposure))

    def loss_and_sums(self, coefficients: Floats, chunk: Chunk) -> Sums:
        if self.is_compiled and chunk.is_compiled:
            offsets = 0.0 if chunk.block.exposure is None else np.log(chunk.block.exposure)
            return compiled_pass(None, coefficients, chunk, offsets)
        scores = self.with_offsets(chunk.scores(coefficients), chunk)
        gradient = self.family.derivatives(chunk.target, scores, self.options).gradient
        means, sums = self.family.mean(scores), chunk.sums(chunk.weighted(gradient[None]))
        deviances = self.family.row_loss(chunk.target, means, self.options)
        return chunk.weighted(deviances).sum() / 2, sums

    def gradients(self, scores: Floats, chunk: Chunk) -> Floats:
        scores = self.with_offsets(scores, chunk)
        return self.family.derivatives(chunk.target, scores, self.options).gradient[None]

    def curvatures(self, scores: Floats, chunk: Chunk) -> Floats:
        scores = self.with_offsets(scores, chunk)
        return self.family.curvature(chunk.target, scores, self.options)[None]


# The blocks are renewed only if they fill no more numbers than this.
MAX_CELLS = 1 << 22
MIN_STEPS_BETWEEN_RENEWALS = 15
# Keeps a block invertible where terms repeat one another or a class is separable.
DAMPING = 1e-10


class ClassBlocks:
    """The classes start alike, from the standardised Gram matrix. `l2` is for one class."""

    def __init__(self, loss: PassLoss, gram: Floats, l2: Floats) -> None:
        self._loss = loss
        self._ridge = np.diag(l2 + DAMPING)
        self._inverses = np.linalg.inv(gram / loss.row_loss.score_count + self._ridge)[None]
        self._steps = 0

    def solve(self, gradient: Floats) -> Floats:
        by_class = gradient.reshape(-1, 1, len(self._ridge))
        steps = (by_class @ self._inverses)[:, 0]
        # A shift of all the classes alike changes no probability, so none is made.
        return np.asarray(steps - steps.mean(axis=0)).ravel()

    def notice_step(self, theta: Floats) -> None:
        """Renews the blocks once the steps since the last time have cost as much as that does."""
        loss, width = self._loss, len(self._ridge)
        self._steps += 1
        is_due = self._steps % max(MIN_STEPS_BETWEEN_RENEWALS, width // 3) == 0
        if is_due and len(theta) * width <= MAX_CELLS:
            (grams,) = loss.mean(partial(_class_grams, loss.row_loss, loss.coefficients(theta)))
            self._inverses = np.linalg.inv(loss.standardizer.project_gram(grams) + self._ridge)


def _class_grams(row_loss: RowLoss, coefficients: Floats, chunk: Chunk) -> Sums:
    curvatures = chunk.weighted(row_loss.curvatures(chunk.scores(coefficients), chunk))
    return (np.array([chunk.gram(weight) for weight in curvatures]),)
