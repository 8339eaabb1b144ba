"""One penalised likelihood, and the fastest sure way to its minimum.

The coefficients are then nearly a multiple of the gradient at zero. A small sample finds that
multiple and the intercept; across that plane, every direction curves about alike.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, TypeGuard

import numpy as np

from models_core.arrays import Floats
from models_core.fit.base import NO_PENALTY
from models_core.fit.design import WIDTH_LIMIT, Design, DesignBlock
from models_core.fit.design_stats import DesignStats, Sample, Terms
from models_core.fit.factors import cholesky
from models_core.fit.losses import (
    Binary,
    ClassBlocks,
    FirthLoss,
    MultinomialLoss,
    PassLoss,
    RowLoss,
)
from models_core.fit.matrix import Chunker
from models_core.fit.objective import Objective, Run, Solution
from models_core.fit.solvers import MAX_HESSIAN, Curvature, limited_memory_bfgs, newton
from models_core.fit.standardizer import Standardizer
from models_core.records import Penalty

# Enough for a strong signal, and too few to run far out where the sample is separable.
STEPS = 8
TOLERANCE = 1e-2


def scaled_start(
    loss: PassLoss, l2: Floats, variances: Floats, pilot: Design
) -> tuple[Floats, Floats]:
    """The start and its Hessian. There must be an intercept. `variances` are by parameter."""
    direction = -loss.value_and_gradient(np.zeros(len(l2)))[1]
    direction[0] = 0
    direction /= np.linalg.norm(direction) or 1
    plane = np.column_stack([np.eye(len(l2), 1), direction])

    score = partial(_scored, loss.standardizer.chunker, loss.standardizer.for_chunks(direction))
    with pilot.blocks.derive(score).kept() as blocks:
        line = Design(blocks, 1, 0, pilot.classes, standardize=False)
        standardizer = Standardizer(np.arange(2), np.zeros(2), np.ones(2), Chunker.of(line))
        along = replace(loss, design=line, standardizer=standardizer)
        objective = Objective(along, np.zeros(2), l2 @ plane**2)
        in_plane = newton(objective, np.zeros(2), Run("newton", STEPS, TOLERANCE, None)).theta
        within = along.hessian(in_plane)

    across = within[0, 0] * variances
    correction = within - np.diag(across @ plane**2)
    return plane @ in_plane, np.diag(across + l2) + plane @ correction @ plane.T


def _scored(chunker: Chunker, coefficients: Floats, block: DesignBlock) -> DesignBlock:
    scores = np.hstack([chunk.scores(coefficients) for chunk in chunker(block)])
    return replace(block, dense=scores.T, indicators=block.indicators[:, :0])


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
    def loss(self) -> PassLoss:
        return self.loss_over(self.stats.design)

    @cached_property
    def objective(self) -> Objective:
        l1, l2 = (
            np.tile(s, self.scores) for s in self.stats.strengths(self.standardizer, self.penalty)
        )
        return Objective(self.loss, l1, l2, self.row_loss.score_unit, self.row_loss.curvature_unit)

    def loss_over(self, design: Design) -> PassLoss:
        parts = (self.row_loss, design, self.standardizer, self.stats.moments.weight)
        if self.scores > 1:
            return MultinomialLoss(*parts, has_l1=self.penalty.l1 > 0)
        return FirthLoss(*parts) if self.firth else PassLoss(*parts)

    def origin(self) -> Floats:
        """The θ that gives every row the loss's starting score."""
        one_score = np.where(self.standardizer.kept == 0, self.row_loss.start_score, 0.0)
        return np.tile(one_score, self.scores)

    def in_coordinates(self, standardizer: Standardizer) -> "Likelihood":
        return replace(self, terms=replace(self.terms, standardizer=standardizer))


@dataclass(frozen=True)
class Minimum:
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
        theta, guide = _start_if_uncorrelated(likelihood)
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
    return limited_memory_bfgs(objective, start, run, blocks)


def _guided_by_sample(
    likelihood: Likelihood,
    sample: Sample,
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


def _start_if_uncorrelated(likelihood: Likelihood) -> tuple[Floats, Curvature]:
    stats, standardizer, objective = likelihood.stats, likelihood.standardizer, likelihood.objective
    variances = (stats.varying.standardizer.scale / standardizer.scale)[standardizer.kept] ** 2
    if not (isinstance(likelihood.row_loss, Binary) and stats.intercept and stats.pilot):
        return likelihood.origin(), _guide_at_origin(likelihood, np.diag(variances))
    start, hessian = scaled_start(likelihood.loss, objective.l2, variances, stats.pilot.design)
    return start, Curvature(hessian, objective.l1)


def _guide_at_origin(likelihood: Likelihood, gram: Floats) -> Curvature:
    """The Hessian at the origin, from the Gram matrix in the likelihood's coordinates."""
    objective = likelihood.objective
    hessian = likelihood.loss.hessian_at_start(gram) + np.diag(objective.l2)
    return Curvature(hessian, objective.l1, is_shape_only=True)
