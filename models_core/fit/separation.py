"""Whether some direction lowers the loss for ever, so that no finite estimate is best.

At any θ, let d be the Newton step. If d changes no row's score by as much as 1, then the residuals
as d predicts them keep their signs and are orthogonal to every term. No separating direction can
exist beside such residuals (Stiemke's lemma). Large coefficients prove nothing.

A far outlier can defeat that test in two ways. It sets its term's scale, so that the other rows'
variation is lost to rounding; and it draws steps of 1 until its pull falls below theirs. So where
the test fails, the terms are scaled afresh by the rows that still bear on the fit, and the steps
are followed until they settle or have gone further than any outlier could draw them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.fit.base import Level
from models_core.fit.design import DesignBlock
from models_core.fit.design_stats import DesignStats, Terms
from models_core.fit.factors import GRAM_RESOLUTION, cholesky, damped_cholesky, solve
from models_core.fit.likelihood import MIN_REUSE, Likelihood, Minimum, without_hessian
from models_core.fit.objective import Run, Solution
from models_core.fit.solvers import newton

# With this much curvature in every direction, no outlier has cost the fit its digits.
CLEAR_CURVATURE = 1e-9
# Less curvature than this means that every row which bears on a direction is fitted exactly.
NO_CURVATURE = 1e-15
SECOND_LOOK_TOLERANCE = 1e-7
SECOND_LOOK_STEPS = 50
NO_COST = 1e-6
QUICK_STEPS = 100
FINER_SLOPE = 1e-9
FAR_SCORES = 100
# A term has outliers if the saturated rows stretch its scale by more than this factor.
STRETCHED = 30
# Outliers of very different sizes come to light one size at a time.
MAX_RESCALINGS = 20
STEPS_BETWEEN_TESTS = 5
SPARE_STEPS = 10


@dataclass(frozen=True)
class LevelOutcomes:
    """A way to sort rows by their target, such as into classes, or into zero and positive."""

    count: int
    of: Callable[[DesignBlock], Ints]
    """Each row's outcome, counted from 0."""
    required: Sequence[int]
    """The outcomes that every level needs, if its coefficient is to be finite."""


class _OutcomeCounts(NamedTuple):
    rows: Ints
    """Outcomes × slots. The indicator terms have the first slots, and the baselines the rest."""
    owners: Ints
    """For each indicator term, its categorical column, or −1 if it has not occurred."""


def one_sided_levels(stats: DesignStats, outcomes: LevelOutcomes) -> list[Level]:
    """The levels that lack a required outcome. Without an intercept, a baseline has no say."""
    design = stats.design
    if not design.indicator_terms:
        return []
    counts = design.blocks.aggregate(partial(_count, outcomes, design.indicator_terms), _merge)
    sizes = counts.rows.sum(axis=0)
    is_one_sided = (counts.rows[list(outcomes.required)] == 0).any(axis=0) & (sizes > 0)
    levels = []
    for slot in np.flatnonzero(is_one_sided).tolist():
        if slot < design.indicator_terms:
            levels.append(
                Level([design.dense_terms + slot], is_baseline=False, rows=int(sizes[slot]))
            )
        elif stats.intercept:
            others = np.flatnonzero(counts.owners == slot - design.indicator_terms)
            terms = (design.dense_terms + others).tolist()
            levels.append(Level(terms, is_baseline=True, rows=int(sizes[slot])))
    return levels


def _count(outcomes: LevelOutcomes, terms: int, block: DesignBlock) -> _OutcomeCounts:
    columns = block.indicators.shape[1]
    rows = np.zeros((outcomes.count, terms + columns), np.intp)
    owners = np.full(terms, -1)
    # Shifted by one, the code −1 of the baseline is counted in the first place.
    first_places = outcomes.of(block) * (1 + terms) + 1
    for column, codes in enumerate(block.indicators.T):
        counted = np.bincount(first_places + codes, minlength=outcomes.count * (1 + terms))
        counted = counted.reshape(outcomes.count, -1)
        rows[:, terms + column] = counted[:, 0]
        rows[:, :terms] += counted[:, 1:]
        owners[counted[:, 1:].any(axis=0)] = column
    return _OutcomeCounts(rows, owners)


def _merge(a: _OutcomeCounts, b: _OutcomeCounts) -> _OutcomeCounts:
    return _OutcomeCounts(a.rows + b.rows, np.maximum(a.owners, b.owners))


@dataclass(frozen=True)
class Verdict:
    """What the test for separation found at a minimum."""

    minimum: Minimum
    """The estimates to report."""
    closest: Minimum
    """The furthest that the steps went. Under separation, its Hessian is nearest to the limit."""
    separating: list[int] | None
    """The terms that separate, or None if the estimates exist."""
    has_outliers: bool = False
    """Whether `minimum` is in coordinates of its own, as outliers had stretched the usual ones."""


def examine(minimum: Minimum) -> Verdict:
    """Judges where Newton's method stopped on a likelihood with no penalty."""
    likelihood, solution = minimum.likelihood, minimum.solution
    if likelihood.is_too_wide_for_newton:
        return Verdict(minimum, minimum, _separating_if_costless(likelihood, solution))
    is_settled = minimum.overlap_is_known or _escape(minimum, CLEAR_CURVATURE) is None
    # A term that seems to repeat others may only share an outlier with them.
    if is_settled and not any(likelihood.terms.dropped.values()):
        return Verdict(minimum, minimum, None)

    closest = minimum if is_settled else _continued(likelihood, solution.theta, minimum)
    has_outliers = False
    for _ in range(MAX_RESCALINGS):
        rescaled = _past_outliers(closest)
        if rescaled is None:
            break
        closest, has_outliers = rescaled, True
    if is_settled and not has_outliers:
        return Verdict(minimum, minimum, None)
    # The further steps past outliers take a separating direction's curvature down to rounding.
    is_doubtful = has_outliers and not closest.overlap_is_known
    direction = _escape(closest, GRAM_RESOLUTION if is_doubtful else NO_CURVATURE)
    if direction is None:
        return Verdict(closest, closest, None, has_outliers)
    if closest.overlap_is_known:
        # The other rows prove that a minimum exists, but it lies beyond double precision.
        stalled = {"converged": False, "reason": "stalled"}
        report = closest.solution.convergence.model_copy(update=stalled)
        closest = replace(closest, solution=replace(closest.solution, convergence=report))
        return Verdict(closest, closest, None, has_outliers)
    terms = _leading_terms(closest.likelihood, direction)
    return Verdict(closest if has_outliers else minimum, closest, terms, has_outliers)


def examine_cheaply(minimum: Minimum) -> Verdict:
    """For a fit that needs no Hessian of its own, and whose many classes make one costly.

    Along a separating direction, a slope a hundred times smaller lies several units of score
    further out. So if the steps to it move no score that far, the minimum is taken to exist.
    One long step may already have gone where no slope is left, so far scores get the full test.
    """
    likelihood, solution = minimum.likelihood, minimum.solution
    if (
        likelihood.scores > 1
        and likelihood.is_matrix_free
        and solution.convergence.reason == "tolerance"
        and not any(likelihood.terms.dropped.values())
        and likelihood.loss.is_settled(likelihood.origin(), solution.theta / FAR_SCORES)
    ):
        run = Run("lbfgs", QUICK_STEPS, FINER_SLOPE, None)
        finer = without_hessian(likelihood, solution.theta, run)
        if finer.convergence.reason == "tolerance" and likelihood.loss.is_settled(
            solution.theta, finer.theta - solution.theta
        ):
            return Verdict(minimum, minimum, None)
    return examine(minimum)


def complete_separation(likelihood: Likelihood) -> list[int] | None:
    """The separating terms, if a few steps of L-BFGS take the cost of every row to nothing."""
    run = Run("lbfgs", QUICK_STEPS, NO_COST / 100, None)
    solution = without_hessian(likelihood, likelihood.origin(), run)
    return _separating_if_costless(likelihood, solution)


def _separating_if_costless(likelihood: Likelihood, solution: Solution) -> list[int] | None:
    """Only cross-entropy is judged so, as a deviance can reach 0 with finite coefficients."""
    is_costless = (
        solution.convergence.cost or 0
    ) < NO_COST and likelihood.row_loss.loss.is_of_classes
    return _leading_terms(likelihood, solution.theta) if is_costless else None


def _escape(minimum: Minimum, least_curvature: float) -> Floats | None:
    """A direction in which the cost may fall for ever, or None if there is proof of none."""
    likelihood, theta, hessian = minimum.likelihood, minimum.solution.theta, minimum.hessian
    sizes = np.maximum(np.diag(hessian), likelihood.row_loss.curvature_unit)
    is_curved = cholesky(hessian, shift=-least_curvature * sizes) is not None
    factor = damped_cholesky(hessian)
    if not is_curved:
        return solve(factor, theta)
    step = -solve(factor, likelihood.loss.value_and_gradient(theta)[1])
    return None if likelihood.loss.is_settled(theta, step) else step


def _continued(likelihood: Likelihood, theta: Floats, earlier: Minimum) -> Minimum:
    """More of Newton's steps from θ, to a finer tolerance, with the history carried on."""
    run = Run("newton", SECOND_LOOK_STEPS, SECOND_LOOK_TOLERANCE, None)
    run.costs.extend(earlier.solution.convergence.history[:-1])
    run.max_iterations += len(run.costs)
    reuse = MIN_REUSE if likelihood.is_matrix_free else 1
    return Minimum(likelihood, newton(likelihood.objective, theta, run, reuse=reuse))


def _past_outliers(minimum: Minimum) -> Minimum | None:
    """The minimum in coordinates set by the unsaturated rows, or None if they are much the same."""
    likelihood = minimum.likelihood
    stats, current = likelihood.stats, likelihood.standardizer
    blocks = stats.design.blocks.derive(likelihood.loss.unsaturated(minimum.solution.theta))
    if not (
        stats.design.dense_terms and 0 < blocks.aggregate(_row_count, add) < stats.moments.rows
    ):
        return None
    inner = DesignStats(replace(stats.design, blocks=blocks), intercept=stats.intercept)
    narrow = inner.varying.standardizer
    stretch = float((current.scale / narrow.scale)[narrow.kept].max(initial=0))
    if stretch < STRETCHED:
        return None

    inner_likelihood = replace(likelihood, stats=inner, terms=inner.independent)
    inner_minimum = _continued(inner_likelihood, inner_likelihood.origin(), minimum)
    rescaled = replace(likelihood, terms=_rescaled_terms(likelihood, inner))
    # Outliers that agree with the other rows cost nothing at those rows' own minimum.
    starts = [
        rescaled.standardizer.from_units(m.coefficients).ravel() for m in (minimum, inner_minimum)
    ]
    start = min(
        starts, key=lambda theta: np.nan_to_num(rescaled.objective.at(theta).cost, nan=np.inf)
    )
    # Each step cuts an outlier's pull by a factor of e, whatever little that does to the cost.
    result = _continued(rescaled, start, minimum)
    if _escape(result, GRAM_RESOLUTION) is not None:
        theta = _followed(rescaled, result.solution.theta, int(np.log(stretch)) + SPARE_STEPS)
        result = _continued(rescaled, theta, result)
    has_every_term = len(inner_likelihood.standardizer) == len(rescaled.standardizer)
    overlaps = has_every_term and _escape(inner_minimum, CLEAR_CURVATURE) is None
    return replace(result, overlap_is_known=overlaps or minimum.overlap_is_known)


def _followed(likelihood: Likelihood, theta: Floats, steps: int) -> Floats:
    """Up to that many of Newton's steps, ended by their size and not by what they gain."""
    for _ in range(0, steps, STEPS_BETWEEN_TESTS):
        solution = newton(likelihood.objective, theta, Run("newton", STEPS_BETWEEN_TESTS, 0, None))
        theta = solution.theta
        is_stuck = solution.convergence.reason != "max_iterations"
        if is_stuck or _escape(Minimum(likelihood, solution), GRAM_RESOLUTION) is None:
            break
    return theta


def _rescaled_terms(likelihood: Likelihood, inner: DesignStats) -> Terms:
    """Takes each term's centre and scale from the inner rows, if it varies there.

    One row that is huge in two terms makes them look alike, so a term that was dropped comes back
    if the inner rows tell it from the others.
    """
    current, narrow = likelihood.standardizer, inner.varying.standardizer
    varies = np.isin(np.arange(len(current.scale)), narrow.kept)
    in_order = likelihood.stats.varying.standardizer.kept
    is_kept = np.isin(in_order, np.union1d(current.kept, inner.independent.standardizer.kept))
    standardizer = replace(
        narrow,
        kept=in_order[is_kept],
        center=np.where(varies, narrow.center, current.center),
        scale=np.where(varies, narrow.scale, current.scale),
    )
    dropped = likelihood.terms.dropped
    return Terms(
        standardizer, {t: of for t, of in dropped.items() if t + 1 not in standardizer.kept}
    )


def _row_count(block: DesignBlock) -> int:
    return len(block.target)


def _leading_terms(likelihood: Likelihood, direction: Floats) -> list[int]:
    """The terms that have a large part in a direction."""
    kept = likelihood.standardizer.kept
    sizes = np.abs(direction).reshape(likelihood.scores, -1).max(axis=0)[kept > 0]
    return sorted((kept[kept > 0][sizes > sizes.max(initial=0) / 5] - 1).tolist())
