"""One binary or multinomial logistic problem, and the fastest sure way to its minimum."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from models_core.arrays import Floats
from models_core.fitting.design_stats import DesignStats, Sample
from models_core.fitting.request import NO_PENALTY
from models_core.fitting.scaled_start import scaled_start
from models_core.matrix.design import Design
from models_core.matrix.standardizer import Standardizer
from models_core.records.results import Penalty
from models_core.solvers.losses import Binary, CrossEntropy, Firth, Multinomial
from models_core.solvers.minimize import MAX_HESSIAN, minimize
from models_core.solvers.newton import Curvature, newton
from models_core.solvers.objective import Objective, Run, Solution

# Below this many multiplications a Hessian costs no more than the calls around it.
CHEAP_HESSIAN = 1e8
# A Hessian costs about one pass for each so many parameters.
PARAMETERS_PER_PASS = 25
MIN_REUSE = 10
# The sample's minimum is itself further than this from the true one.
SAMPLE_TOLERANCE = 3e-3
# Where classes are separable, every Newton step moves some row's log odds by at least 1.
SETTLED_MOVE = 0.5


@dataclass(frozen=True)
class Problem:
    stats: DesignStats
    basis: Standardizer
    penalty: Penalty
    positive: int | None
    """The class set against the rest, or None for multinomial."""
    firth: bool

    @property
    def scores(self) -> int:
        return self.stats.design.classes if self.positive is None else 1

    @property
    def size(self) -> int:
        return self.scores * len(self.basis)

    @property
    def is_too_wide_for_newton(self) -> bool:
        return self.size > MAX_HESSIAN

    @cached_property
    def loss(self) -> CrossEntropy:
        return self.loss_over(self.stats.design)

    @cached_property
    def objective(self) -> Objective:
        l1, l2 = self.stats.strengths(self.basis, self.penalty)
        return Objective(self.loss, np.tile(l1, self.scores), np.tile(l2, self.scores))

    def loss_over(self, design: Design) -> CrossEntropy:
        weight = self.stats.moments.weight
        if self.positive is None:
            # L2 alone keeps the classes' sum at 0 too. L1 does not: it moves their median there.
            is_level = (self.basis.kept == 0) | (self.penalty.l1 == 0)
            return Multinomial(design, self.basis, weight, is_level * 1.0)
        return (Firth if self.firth else Binary)(design, self.basis, weight, self.positive)


@dataclass(frozen=True)
class Minimum:
    problem: Problem
    solution: Solution
    overlap_is_known: bool = False
    """Whether a sample has shown that the classes are not separable."""

    @cached_property
    def hessian(self) -> Floats:
        return self.problem.loss.hessian(self.solution.theta)


def find_minimum(problem: Problem, start: Floats | None, run: Run) -> Minimum:
    """Newton's method, with as few Hessians over all the rows as the problem allows."""
    objective, stats = problem.objective, problem.stats
    theta = np.zeros(problem.size) if start is None else start
    if problem.is_too_wide_for_newton:
        return Minimum(problem, minimize(objective, theta, run))
    if problem.firth:
        return Minimum(problem, newton(objective, theta, run, reuse=MIN_REUSE))

    # BFGS corrections do not carry over to L1, where a stale Hessian converges slowly.
    is_costly = stats.moments.rows * problem.size**2 > CHEAP_HESSIAN and not problem.penalty.l1
    reuse = 2 + problem.size // PARAMETERS_PER_PASS if is_costly else 1
    guide = None
    if start is None and is_costly and stats.is_nearly_uncorrelated:
        # The identity is then a better guide than a sample's Gram matrix, noise and all.
        theta, guide = _start_if_uncorrelated(problem)
    elif stats.sample:
        return _guided_by_sample(problem, stats.sample, start, run, max(reuse, MIN_REUSE))
    elif start is None:
        guide = _hessian_at_zero(problem, problem.basis.project_gram(stats.gram))
    return Minimum(problem, newton(objective, theta, run, guide=guide, reuse=reuse))


def _guided_by_sample(
    problem: Problem, sample: Sample, start: Floats | None, run: Run, reuse: int
) -> Minimum:
    loss = problem.loss_over(sample.design)
    sampled = replace(problem.objective, loss=loss)
    if start is None:
        rough = Run("newton", 50, SAMPLE_TOLERANCE, None)
        guide = _hessian_at_zero(problem, problem.basis.project_gram(sample.gram))
        start = newton(sampled, np.zeros(problem.size), rough, guide=guide, reuse=reuse).theta
    guide = Curvature(sampled.hessian(start), sampled.l1)
    overlaps = (
        problem.penalty == NO_PENALTY
        and sample.has_full_rank
        and loss.largest_move(guide.step(sampled.at(start))) < SETTLED_MOVE
    )
    solution = newton(problem.objective, start, run, guide=guide, reuse=reuse)
    return Minimum(problem, solution, overlaps)


def _start_if_uncorrelated(problem: Problem) -> tuple[Floats, Curvature]:
    stats, basis, loss = problem.stats, problem.basis, problem.loss
    variances = (stats.varying.basis.scale / basis.scale)[basis.kept] ** 2
    if not (isinstance(loss, Binary) and stats.intercept and stats.pilot):
        return np.zeros(problem.size), _hessian_at_zero(problem, np.diag(variances))
    start, hessian = scaled_start(loss, problem.objective.l2, variances, stats.pilot.design)
    return start, Curvature(hessian, problem.objective.l1)


def _hessian_at_zero(problem: Problem, gram: Floats) -> Curvature:
    """From the Gram matrix in the problem's basis."""
    objective = problem.objective
    hessian = problem.loss.hessian_at_zero(gram) + np.diag(objective.l2)
    return Curvature(hessian, objective.l1, is_shape_only=True)
