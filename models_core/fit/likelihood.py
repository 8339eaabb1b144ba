"""A penalised likelihood over a design, and the fastest sure way to its minimum.

The cost is Σ wᵢ loss(yᵢ, zᵢ) / Σ wᵢ plus the penalties, where the scores z are linear in the
standardised parameters θ. `RowLoss` applies a loss of `losses.py` to a chunk of rows, `MeanLoss`
sums that in a pass, `Likelihood` adds the penalties, and `find_minimum` chooses the steps.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from operator import and_
from typing import NamedTuple, Self, TypeGuard

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from models_core.arrays import Floats, Ints, Mask
from models_core.fit.base import NO_PENALTY
from models_core.fit.compiled.passes import Flat
from models_core.fit.design import WIDTH_LIMIT, Design, DesignBlock
from models_core.fit.design_stats import DesignSample, DesignStats, Terms
from models_core.fit.factors import cholesky, invert, largest_eigenvalue
from models_core.fit.matrix import Chunk, Chunker, Sums, reduce_chunks, sum_chunks, weighted_gram
from models_core.fit.moments import Moments
from models_core.fit.objective import Objective, Run, Solution
from models_core.fit.solvers import MAX_HESSIAN, Curvature, Preconditioner, lbfgs, newton
from models_core.fit.standardizer import Standardizer
from models_core.losses import Binomial, Loss, Poisson
from models_core.records import Penalty

# A row is saturated once it curves by less than this share of what rows do at the start.
SATURATED = 1e-4
# Under separation, every Newton step moves some row's score by at least 1.
SETTLED_MOVE = 0.5
# A multinomial Hessian is summed in strips of rows whose products fill so many numbers.
STRIP_CELLS = 1 << 22
# Below this many classes, the products of each two terms cost more to make than they save.
MANY_CLASSES = 16
# `ClassBlocks` are renewed only if they fill no more numbers than this.
MAX_BLOCK_CELLS = 1 << 22
MIN_STEPS_BETWEEN_RENEWALS = 15
# Keeps a block invertible where terms repeat one another or a class is separable.
DAMPING = 1e-10
# Below this many multiplications a Hessian costs no more than the calls around it.
CHEAP_HESSIAN = 1e8
# A Hessian costs about one pass for each so many parameters.
PARAMETERS_PER_PASS = 25
MIN_REUSE = 10
# Under this much L2, L-BFGS is sure to end soon, however the terms correlate or separate.
FIRM_L2 = 0.1
# With more parameters than this, one multinomial Hessian costs as much as all the steps of L-BFGS.
COSTLY_PARAMETERS = 600
# The sample's minimum is itself further than this from the true one.
SAMPLE_TOLERANCE = 3e-3
# A guide that curves more than so many times as much as the sample could end the steps too soon.
MOST_CURVATURE = 3


class RowLoss:
    """A loss as a pass applies it to a chunk of rows. Every pass sends it to each block.

    `scores` below are score count × rows, as `Chunk.scores` gives them. The logarithm of a row's
    exposure is an offset, which is added to them here.
    """

    def __init__(self, loss: Loss, positive: int | None = None) -> None:
        """`positive` is the class that a binomial loss sets against the rest."""
        self.loss, self.positive = loss, positive
        self.score_count = loss.score_count
        self.start_score = 0.0
        """The intercept from which a fit starts."""
        self.start_curvature = 1 / 4 if loss.score_count == 1 else 1 / 2
        """The second derivative by a score there. For classes, it is the greatest of all."""
        self.curvature_unit = 1.0
        """See `Objective.curvature`."""
        self.score_unit = 1.0
        """See `Objective.unit`."""

    @classmethod
    def of_numbers(cls, loss: Loss, totals: Moments, *, intercept: bool) -> Self:
        """For a numeric target, whose mean and spread set the start and the units."""
        own, mean = cls(loss), np.array([totals.target_mean])
        if intercept:
            own.start_score = loss.score(mean / totals.mean_exposure).item()
        at_mean = loss.derivatives(mean, loss.score(mean))
        own.start_curvature = own.curvature_unit = at_mean.weight.item()
        if loss.link == "identity":
            own.score_unit = totals.target_variance**0.5 or abs(totals.target_mean) or 1.0
        return own

    @property
    def is_compiled(self) -> bool:
        """Whether `loss_and_sums` reads a large design with a compiled pass."""
        return self.positive is not None or isinstance(self.loss, Poisson)

    def loss_and_sums(self, coefficients: Floats, chunk: Chunk) -> Sums:
        """The chunk's weighted loss, and its gradient as score count × (1 + terms)."""
        if self.is_compiled and chunk.is_compiled:
            block = chunk.block
            offsets = 0.0 if block.exposure is None else np.log(block.exposure)
            total, sums = Flat.of(chunk.dense.values).gradient(
                self.positive,
                coefficients[0],
                block.indicators,
                offsets,
                block.target,
                block.weight,
            )
            return np.asarray(total), sums[None]
        values, gradients = self.loss.value_and_gradient(
            *self.arguments(chunk.scores(coefficients), chunk)
        )
        return chunk.weighted(values).sum(), chunk.sums(chunk.weighted(gradients))

    def gradients(self, scores: Floats, chunk: Chunk) -> Floats:
        """The derivative by each score, before the row weights."""
        return self.loss.derivatives(*self.arguments(scores, chunk)).gradient

    def curvatures(self, scores: Floats, chunk: Chunk) -> Floats:
        """The second derivative by each score, before the row weights."""
        return self.loss.curvature(*self.arguments(scores, chunk))

    def arguments(self, scores: Floats, chunk: Chunk) -> tuple[Floats, Floats]:
        """The targets and the whole scores, as the loss takes them."""
        y, exposure = chunk.target, chunk.block.exposure
        if self.positive is not None:
            y = (y == self.positive).astype(np.float64)
        return y, scores if exposure is None else scores + np.log(exposure)

    def hessian_sums(self, coefficients: Floats, chunk: Chunk) -> Sums:
        """The chunk's share of what `MeanLoss.hessian` needs."""
        scores = chunk.scores(coefficients)
        if self.score_count > 1:
            return (_class_pair_grams(self.loss.mean(scores), chunk),)
        return (chunk.gram(chunk.weighted(self.curvatures(scores, chunk)[0])),)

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
class MeanLoss:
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
            largest = largest_eigenvalue(self.standardizer.project_gram(gram))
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


@dataclass(frozen=True)
class Likelihood:
    """A row loss over a design, with a penalty. θ is `scores` runs of standardised parameters."""

    stats: DesignStats
    terms: Terms
    penalty: Penalty
    row_loss: RowLoss
    firth: bool = False

    @property
    def standardizer(self) -> Standardizer:
        return self.terms.standardizer

    @property
    def scores(self) -> int:
        return self.row_loss.score_count

    @property
    def size(self) -> int:
        return self.scores * len(self.standardizer)

    @property
    def is_too_wide_for_newton(self) -> bool:
        return self.size > MAX_HESSIAN

    @property
    def is_matrix_free(self) -> bool:
        """Whether `auto` steps without a Hessian, which would cost as much as many passes.

        Unpenalised, that is only if the classes make it large: the terms can then be whitened.
        """
        if self.stats.design.is_wide:
            return self.penalty != NO_PENALTY or self.is_too_wide_for_newton
        if self.scores > 1 and self.size > WIDTH_LIMIT:
            return True
        if self.penalty.l2 < FIRM_L2 or self.penalty.l1:
            return False
        has_many_classes = self.scores > 1 and self.size > COSTLY_PARAMETERS
        return self.stats.is_short or (has_many_classes and not self.stats.sample)

    @cached_property
    def loss(self) -> MeanLoss:
        return self.loss_over(self.stats.design)

    @cached_property
    def objective(self) -> Objective:
        l1, l2 = (
            np.tile(s, self.scores) for s in self.stats.strengths(self.standardizer, self.penalty)
        )
        return Objective(self.loss, l1, l2, self.row_loss.score_unit, self.row_loss.curvature_unit)

    def loss_over(self, design: Design) -> MeanLoss:
        parts = (self.row_loss, design, self.standardizer, self.stats.moments.weight)
        if self.scores > 1:
            return MultinomialMeanLoss(*parts, has_l1=self.penalty.l1 > 0)
        return FirthMeanLoss(*parts) if self.firth else MeanLoss(*parts)

    def origin(self) -> Floats:
        """The θ that gives every row the loss's starting score."""
        one_score = np.where(self.standardizer.kept == 0, self.row_loss.start_score, 0.0)
        return np.tile(one_score, self.scores)

    def in_coordinates(self, standardizer: Standardizer) -> "Likelihood":
        return replace(self, terms=replace(self.terms, standardizer=standardizer))


@dataclass(frozen=True)
class Minimum:
    """Where a solver ended on a likelihood."""

    likelihood: Likelihood
    solution: Solution
    overlap_is_known: bool = False
    """Whether some of the rows have already shown that there is no separation."""

    @cached_property
    def hessian(self) -> Floats:
        """The Hessian of the mean loss, without the penalty."""
        return self.likelihood.loss.hessian(self.solution.theta)

    @property
    def coefficients(self) -> Floats:
        """Scores × (1 + terms), in the terms' own units."""
        standardizer = self.likelihood.standardizer
        theta = self.solution.theta.reshape(self.likelihood.scores, len(standardizer))
        return standardizer.to_units(theta)


class Nearby(NamedTuple):
    """The minimum of nearly the same rows, and the Hessian there if it is known."""

    theta: Floats
    hessian: Floats | None


def find_minimum(
    likelihood: Likelihood, start: Floats | None, run: Run, nearby: Nearby | None = None
) -> Minimum:
    """Newton's method, with as few Hessians over all the rows as will do; or else L-BFGS."""
    objective, stats = likelihood.objective, likelihood.stats
    theta = likelihood.origin() if start is None else start
    if likelihood.is_matrix_free:
        return Minimum(likelihood, without_hessian(likelihood, theta, run))
    if likelihood.firth:
        return Minimum(likelihood, newton(objective, theta, run, reuse=MIN_REUSE))

    # BFGS corrections do not carry over to L1, where a stale Hessian converges slowly.
    is_costly = stats.moments.rows * likelihood.size**2 > CHEAP_HESSIAN and objective.is_smooth
    reuse = 2 + likelihood.size // PARAMETERS_PER_PASS if is_costly else 1
    guide = None
    if start is None and is_costly and stats.is_nearly_uncorrelated:
        # The identity is then a better guide than a sample's Gram matrix, noise and all.
        standardizer = likelihood.standardizer
        spreads = (stats.varying.standardizer.scale / standardizer.scale)[standardizer.kept]
        guide = _guide_at_origin(likelihood, np.diag(spreads**2))
    elif stats.sample:
        reuse = max(reuse, MIN_REUSE)
        return _guided_by_sample(likelihood, stats.sample, start, run, reuse, nearby)
    elif start is None:
        guide = _guide_at_origin(likelihood, likelihood.standardizer.project_gram(stats.gram))
    return Minimum(likelihood, newton(objective, theta, run, guide=guide, reuse=reuse))


def without_hessian(likelihood: Likelihood, start: Floats, run: Run) -> Solution:
    """L-BFGS. Where only the classes make the parameters many, each has a Hessian of its own."""
    stats, objective, standardizer = likelihood.stats, likelihood.objective, likelihood.standardizer
    blocks = None
    if likelihood.scores > 1 and objective.is_smooth and not stats.design.is_wide:
        gram = standardizer.project_gram(stats.gram)
        blocks = ClassBlocks(likelihood.loss, gram, objective.l2[: len(standardizer)])
    return lbfgs(objective, start, run, blocks)


def _guided_by_sample(
    likelihood: Likelihood,
    sample: DesignSample,
    start: Floats | None,
    run: Run,
    reuse: int,
    nearby: Nearby | None,
) -> Minimum:
    loss = likelihood.loss_over(sample.design)
    sampled = replace(likelihood.objective, loss=loss)
    if start is None:
        rough = Run("newton", 50, SAMPLE_TOLERANCE, None)
        guide = _guide_at_origin(likelihood, likelihood.standardizer.project_gram(sample.gram))
        start = newton(sampled, likelihood.origin(), rough, guide=guide, reuse=reuse).theta
    hessian = sampled.hessian(start)
    guide = Curvature(hessian, sampled.l1)
    overlaps = (
        likelihood.penalty == NO_PENALTY
        and sample.has_full_rank
        and loss.is_settled(start, guide.step(sampled.at(start)))
    )
    # With no proof of a single minimum, where the steps end could depend on where they began.
    if nearby and overlaps:
        start = nearby.theta
        if _can_guide(nearby.hessian, hessian):
            guide = Curvature(nearby.hessian, sampled.l1)
    solution = newton(likelihood.objective, start, run, guide=guide, reuse=reuse)
    return Minimum(likelihood, solution, overlaps)


def _can_guide(hessian: Floats | None, sampled: Floats) -> TypeGuard[Floats]:
    return hessian is not None and cholesky(MOST_CURVATURE * sampled - hessian) is not None


def _guide_at_origin(likelihood: Likelihood, gram: Floats) -> Curvature:
    """The Hessian at the origin, from the Gram matrix in the likelihood's coordinates."""
    objective = likelihood.objective
    hessian = likelihood.loss.hessian_at_start(gram) + np.diag(objective.l2)
    return Curvature(hessian, objective.l1, is_shape_only=True)


def _gram_times(coefficients: Floats, chunk: Chunk) -> Sums:
    return (chunk.sums(chunk.weighted(chunk.scores(coefficients))),)


def _unsaturated(
    row_loss: RowLoss, standardizer: Standardizer, coefficients: Floats, block: DesignBlock
) -> DesignBlock:
    with np.errstate(all="ignore"):
        masks = [row_loss.is_saturated(coefficients, c) for c in standardizer.chunker(block)]
    return block.take(np.flatnonzero(~np.concatenate(masks)))


@dataclass(frozen=True)
class FirthMeanLoss(MeanLoss):
    """Cross-entropy − log det(information) / 2m (Firth 1993). The information is its Hessian."""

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
    leverages = chunk.weighted(Binomial().curvature(chunk.target, scores)) * (
        chunk.scores(whitener) ** 2
    ).sum(axis=0)
    return (chunk.sums(leverages * np.tanh(scores / 2) / 2),)


@dataclass(frozen=True)
class MultinomialMeanLoss(MeanLoss):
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


def _class_pair_grams(chances: Floats, chunk: Chunk) -> Floats:
    """Xᵀ diag(w pₐ p_b) X for each pair of classes. Their sums make the diagonal blocks too."""
    if chunk.weight is not None:
        chances = chances * np.sqrt(chunk.weight)
    first, second = _pairs_of(len(chances))
    if chunk.is_sparse:
        pairs = zip(first, second, strict=True)
        return np.array([chunk.gram(chances[a] * chances[b]) for a, b in pairs])
    if len(chances) < MANY_CLASSES:
        return chunk.outer_gram(chances)[first, :, second]
    return _pairs_by_strips(chances, chunk)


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


class ClassBlocks(Preconditioner):
    """Each class's own block of a multinomial Hessian.

    The classes start alike, from the standardised Gram matrix. `l2` is for one class.
    """

    def __init__(self, loss: MeanLoss, gram: Floats, l2: Floats) -> None:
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
        if is_due and len(theta) * width <= MAX_BLOCK_CELLS:
            (grams,) = loss.mean(partial(_class_grams, loss.row_loss, loss.coefficients(theta)))
            self._inverses = np.linalg.inv(loss.standardizer.project_gram(grams) + self._ridge)


def _class_grams(row_loss: RowLoss, coefficients: Floats, chunk: Chunk) -> Sums:
    curvatures = chunk.weighted(row_loss.curvatures(chunk.scores(coefficients), chunk))
    return (np.array([chunk.gram(weight) for weight in curvatures]),)
