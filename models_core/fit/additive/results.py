"""Turns a finished additive fit into a predictor's tables: monotone where asked, and extrapolated.

Between two knots the column's slope is its curve's plus each pair's, and a pair's is least at one
of its other axis's slots. Constraints are added as they are found broken (a cutting-plane method),
and each step is the nearest point that meets them, in the metric of the Hessian.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy import linalg, optimize

from models_core.arrays import Floats
from models_core.columns.axis import Axis
from models_core.columns.base import Input
from models_core.columns.category import CategoryInput
from models_core.errors import listing
from models_core.fit.additive.fitter import AdditiveFitter, Posterior
from models_core.fit.additive.levels import LevelTerm
from models_core.fit.additive.terms import Marginal, Term, Variable
from models_core.fit.factors import triangle
from models_core.fit.solvers import MAX_BACKTRACKS, line_search
from models_core.predictor import Pair
from models_core.records import SmoothTerm

LEAST_STRAIGHT_KNOTS = 3
STRAIGHTNESS = 0.98
"""A curve is straight if a line has this share of its variance over the knots."""

MOST_STEPS = 8
MOST_CUTS = 30
SLACK = 1e-9

NO_EFFECT = 0.3
"""A term with fewer degrees of freedom for each score has all but shrunk away."""
STRAIGHT = 1.5


def extrapolated(axis: Axis, table: Floats) -> tuple[Axis, Floats]:
    """A straight curve keeps its slope at both ends, as a plain model's would.

    It runs on for the width of its range, which is as far as a value is scored with no warning.
    """
    count = len(axis.knots)
    if count < LEAST_STRAIGHT_KNOTS:
        return axis, table
    knots, values = np.array(axis.knots), table[:count]
    width = knots[-1] - knots[0]
    along, spread = (knots - knots.mean()) / width, values - values.mean(axis=0)
    rise = (along @ spread) / (along @ along)
    if np.sum(np.outer(along, rise) ** 2) <= STRAIGHTNESS * np.sum(spread**2):
        return axis, table
    axis, table = _with_knot(axis, table, count, knots[-1] + width, values[-1] + rise)
    return _with_knot(axis, table, 0, knots[0] - width, values[0] - rise)


def _with_knot(
    axis: Axis, table: Floats, at: int, knot: float, value: Floats
) -> tuple[Axis, Floats]:
    """No training row lies there, so the new knot has no share."""
    knots, shares = np.insert(axis.knots, at, knot), np.insert(axis.shares, at, 0.0)
    return axis.with_shares(shares.tolist(), knots=knots.tolist()), np.insert(table, at, value, 0)


@dataclass(frozen=True)
class Rises:
    """How one term changes between each two knots of a monotone column, in its direction."""

    term: int
    shapes: Floats
    """Knot intervals × slots of the term's other axis (1 without one) × components."""

    @classmethod
    def of(cls, at: int, term: Term, marginal: Marginal, direction: int) -> "Rises":
        grid = term.shapes.reshape(*(own.axis.size for own in term.marginals), -1)
        along_marginal = np.moveaxis(grid, term.marginals.index(marginal), 0)
        steps = direction * np.diff(marginal.axis.basis(np.array(marginal.own_axis.knots)), axis=0)
        rises = np.tensordot(steps, along_marginal, (1, 0))
        return cls(at, rises.reshape(len(steps), -1, term.shapes.shape[1]))


def rises_of(terms: Sequence[Term], index: int, direction: int) -> list[Rises]:
    """For each term that involves the variable at this index."""
    return [
        Rises.of(at, term, marginal, direction)
        for at, term in enumerate(terms)
        for marginal in term.marginals
        if marginal.index == index and len(marginal.own_axis.knots) > 1
    ]


def constrain(posterior: Posterior, columns: list[list[Rises]]) -> None:
    """Moves the fit to the best one that keeps each column's direction. It has one score."""
    cuts: dict[tuple[int, ...], Floats] = {}
    objective = posterior.objective
    point = objective.at(_nearest(posterior, columns, cuts, posterior.stored()))
    for _ in range(MOST_STEPS):
        free = point.theta - posterior.solve(point.gradient)
        step = _nearest(posterior, columns, cuts, free) - point.theta
        if (gain := -float(step @ point.gradient)) < 1e-3:
            break
        point, _length = line_search(objective, point, step, gain, MAX_BACKTRACKS)
    posterior.store(point.theta)


def _nearest(
    posterior: Posterior,
    columns: list[list[Rises]],
    cuts: dict[tuple[int, ...], Floats],
    free: Floats,
) -> Floats:
    """By the dual of the quadratic programme, which is a non-negative least squares problem."""
    (factor,) = posterior.factors
    free, levels = free[: len(factor)], free[len(factor) :]
    nearest = free
    for _ in range(MOST_CUTS):
        if cuts:
            whitened = linalg.solve_triangular(factor, np.array([*cuts.values()]).T, trans="T")
            whitened /= np.maximum(np.linalg.norm(whitened, axis=0), 1e-300)
            pushes, _ = optimize.nnls(whitened, -factor @ free, maxiter=50 * len(cuts))
            nearest = free + linalg.solve_triangular(factor, whitened @ pushes)
        if not _add_broken(posterior, columns, cuts, nearest):
            break
    return np.append(nearest, levels)


def _add_broken(
    posterior: Posterior,
    columns: list[list[Rises]],
    cuts: dict[tuple[int, ...], Floats],
    parameters: Floats,
) -> bool:
    subspace, known = posterior.subspace, len(cuts)
    coefficients = subspace.scatter(parameters * posterior.deviations)
    for column, parts in enumerate(columns):
        rises = [part.shapes @ coefficients[part.term] for part in parts]
        least = np.sum([own.min(axis=1) for own in rises], axis=0)
        for interval in np.flatnonzero(least < -SLACK * np.abs(least).max()).tolist():
            slots = [int(own[interval].argmin()) for own in rises]
            row = np.zeros(len(posterior.deviations))
            for part, slot in zip(parts, slots, strict=True):
                is_fitted = subspace.is_fitted[part.term]
                row[subspace.runs[part.term]] = part.shapes[interval, slot, is_fitted]
            cuts[column, interval, *slots] = row * posterior.deviations
    return len(cuts) > known


def shortfall(terms: Sequence[Term], parts: list[Rises]) -> Floats:
    """For each knot, what the column's own curve must still gain for no step to go backwards."""
    rises = [(part.shapes @ terms[part.term].coefficients[0]).min(axis=1) for part in parts]
    return np.append(0.0, np.cumsum(np.maximum(-np.sum(rises, axis=0), 0)))


@dataclass(frozen=True)
class EffectTables:
    """A fit as plain tables, which may still be changed before they become weights."""

    intercepts: Floats
    own: list[Floats]
    """For each variable, slots × scores."""
    pairs: list[Pair]


def tables_of(fitter: AdditiveFitter, variables: Sequence[Variable]) -> EffectTables:
    """The fitted terms as tables by slot, with every monotone column made exactly so."""
    own = [np.zeros((variable.axis.size, len(fitter.origin))) for variable in variables]
    pairs, intercepts = [], fitter.origin + fitter.terms[0].table().ravel()
    for term in fitter.terms[1:]:
        if term.is_pair:
            pair = Pair(
                columns=[variables[marginal.index].column.name for marginal in term.marginals],
                axes=[marginal.axis for marginal in term.marginals],
                values=np.moveaxis(term.table(), -1, 0).tolist(),
            )
            pairs.append(pair)
        else:
            marginal = term.marginals[0]
            own[marginal.index] = term.table()[marginal.axis.groups or slice(None)]
    for levels in fitter.levels:
        average = levels.marginal.axis.shares @ levels.table()
        own[levels.marginal.index] += levels.table() - average
        intercepts += average
    for index, variable in enumerate(variables):
        direction = variable.column.direction
        if direction and (parts := rises_of(fitter.terms, index, direction)):
            missing = shortfall(fitter.terms, parts)
            own[index][: len(missing), 0] += direction * missing
    return EffectTables(intercepts, own, pairs)


def weights_of(inputs: Sequence[Input], tables: EffectTables) -> tuple[Floats, Floats]:
    """The intercepts, and scores × encoded columns."""
    intercepts, own = tables.intercepts.copy(), iter(tables.own)
    weights = [np.zeros((0, len(intercepts)))]
    for column in inputs:
        if axes := column.own_axes():
            found, left_over = column.weights_of([next(own) for _ in axes])
            weights.append(found)
            intercepts += left_over
    return intercepts, np.vstack(weights).T


def smooth_terms(
    posterior: Posterior, variables: Sequence[Variable], served: Sequence[Variable]
) -> Iterator[SmoothTerm]:
    """With the Bayesian standard errors of Wahba and of mgcv.

    `served` are the same variables, perhaps with more knots, which take their neighbours' errors.
    """
    subspace = posterior.subspace
    for at, term in enumerate(subspace.terms[1:], 1):
        if _is_of_bands(term):
            continue
        is_left_out = ~subspace.is_fitted[at]
        unseen = (
            term.shapes[:, is_left_out] ** 2 @ term.variances(posterior.dispersion)[is_left_out]
        )
        errors = np.sqrt((_table_roots(posterior, at) ** 2).sum(axis=-1) + unseen)
        if not term.is_pair:
            errors = errors[
                :, _nearest_slots(term.marginals[0].axis, served[term.marginals[0].index].axis)
            ]
        yield SmoothTerm(
            columns=[variables[marginal.index].column.name for marginal in term.marginals],
            parts=[marginal.axis.part for marginal in term.marginals],
            freedom=round(term.freedom, 2),
            std_errors=_rounded(errors),
        )
    for levels in posterior.levels:
        column = cast(CategoryInput, served[levels.marginal.index].column)
        yield SmoothTerm(
            columns=[column.name],
            parts=[None],
            freedom=round(_level_freedom(levels, subspace.terms), 2),
            std_errors=_rounded(levels.std_errors()[column.strongest_levels()].T),
        )


def _rounded(errors: Floats) -> list[list[float]]:
    return [[float(f"{error:.3g}") for error in row] for row in errors.tolist()]


def _is_of_bands(term: Term) -> bool:
    """Whether it is the part of a packed category's effect that goes by the levels' frequency."""
    return len(term.marginals) == 1 and term.marginals[0].axis is not term.marginals[0].own_axis


def _level_freedom(levels: LevelTerm, terms: Sequence[Term]) -> float:
    own = (t for t in terms if _is_of_bands(t) and t.marginals[0].index == levels.marginal.index)
    return levels.freedom + sum(term.freedom for term in own)


def _nearest_slots(fitted: Axis, served: Axis) -> list[int]:
    count = len(fitted.knots)
    by_knot: list[int] = np.searchsorted(fitted.knots, served.knots).clip(max=count - 1).tolist()
    return [*by_knot, *range(count, fitted.size)]


def _table_roots(posterior: Posterior, at: int) -> Floats:
    """Scores × slots × anything: R with RRᵀ the covariance of a term's table."""
    run = posterior.subspace.runs[at]
    scaled = posterior.subspace.shapes[at] * posterior.deviations[run]
    return np.array([scaled @ triangle(root[run].T).T for root in posterior.roots])


def plain_errors(
    posterior: Posterior, inputs: Sequence[Input], variables: Sequence[Variable]
) -> Floats:
    """Scores × (1 + encoded columns): standard errors of the unpenalised terms, and else NaN."""
    firsts = np.cumsum([1, *(column.width for column in inputs)]).tolist()
    first_of = {column.name: first for column, first in zip(inputs, firsts, strict=False)}
    errors = np.full((len(posterior.roots), firsts[-1]), np.nan)
    for at, term in enumerate(posterior.subspace.terms[1:], 1):
        if not term.is_penalised:
            column = variables[term.marginals[0].index].column
            run = slice(first_of[column.name], first_of[column.name] + column.width)
            for score, root in enumerate(_table_roots(posterior, at)):
                errors[score, run] = np.linalg.norm(column.weights_of([root])[0], axis=1)
    return errors


def describe_terms(fitter: AdditiveFitter, variables: Sequence[Variable]) -> Iterator[str]:
    """Sentences that group the variables by what the fit made of them."""
    groups: dict[str, list[str]] = {}
    found = [
        (t.marginals, t.freedom) for t in fitter.terms[1:] if t.is_penalised and not _is_of_bands(t)
    ]
    found += [((own.marginal,), _level_freedom(own, fitter.terms)) for own in fitter.levels]
    for marginals, freedom in found:
        name = " × ".join(variables[marginal.index].label for marginal in marginals)
        groups.setdefault(_outcome(marginals, freedom / fitter.loss.score_count), []).append(name)
    return (f"{outcome}: {listing(names, 12)}." for outcome, names in sorted(groups.items()))


def _outcome(marginals: Sequence[Marginal], freedom: float) -> str:
    axis = marginals[0].axis
    if len(marginals) > 1:
        return "Pairs, in which the effect of one depends on the other"
    if freedom < NO_EFFECT:
        return "Shrunk to almost nothing, as the data shows no clear effect"
    if axis.groups or axis.part == "weekday":
        return "Levels, with the rare ones drawn towards the average"
    return "Nearly straight lines" if freedom < STRAIGHT else "Curves"
