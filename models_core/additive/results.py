"""Turns a finished additive fit into a predictor's weights and pairs, and says what was chosen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from models_core.additive import monotone
from models_core.additive.fitter import Fitter
from models_core.additive.posterior import Posterior
from models_core.additive.terms import Term
from models_core.additive.variables import Variable
from models_core.arrays import Floats
from models_core.errors import listing
from models_core.inputs.axis import Axis
from models_core.inputs.base import Input
from models_core.records.smoothing import SmoothTerm
from models_core.schema.predictor import Pair
from models_core.solvers.factors import triangle

NO_EFFECT = 0.3
"""A term with fewer degrees of freedom for each score has all but shrunk away."""
STRAIGHT = 1.5


@dataclass(frozen=True)
class Tables:
    """A fit as plain tables, which may still be changed before they become weights."""

    intercepts: Floats
    own: list[Floats]
    """For each variable, slots × scores."""
    pairs: list[Pair]


def tables_of(fitter: Fitter, variables: Sequence[Variable]) -> Tables:
    own = [np.zeros((variable.axis.size, len(fitter.origin))) for variable in variables]
    pairs = []
    for term in fitter.terms[1:]:
        if term.is_pair:
            pair = Pair(
                columns=[variables[side.index].column.name for side in term.sides],
                axes=[side.axis for side in term.sides],
                values=np.moveaxis(term.table(), -1, 0).tolist(),
            )
            pairs.append(pair)
        else:
            own[term.sides[0].index] = term.table()
    for index, variable in enumerate(variables):
        direction = variable.column.direction
        if direction and (parts := monotone.rises_of(fitter.terms, index, direction)):
            missing = monotone.shortfall(fitter.terms, parts)
            own[index][: len(missing), 0] += direction * missing
    return Tables(fitter.origin + fitter.terms[0].table().ravel(), own, pairs)


def weights_of(inputs: Sequence[Input], tables: Tables) -> tuple[Floats, Floats]:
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
        is_left_out = ~subspace.is_fitted[at]
        unseen = (
            term.shapes[:, is_left_out] ** 2 @ term.variances(posterior.dispersion)[is_left_out]
        )
        errors = np.sqrt((_table_roots(posterior, at) ** 2).sum(axis=-1) + unseen)
        if not term.is_pair:
            errors = errors[:, _nearest_slots(term.sides[0].axis, served[term.sides[0].index].axis)]
        yield SmoothTerm(
            columns=[variables[side.index].column.name for side in term.sides],
            parts=[side.axis.part for side in term.sides],
            freedom=round(term.freedom, 2),
            std_errors=[[float(f"{error:.3g}") for error in row] for row in errors.tolist()],
        )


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
            column = variables[term.sides[0].index].column
            run = slice(first_of[column.name], first_of[column.name] + column.width)
            for score, root in enumerate(_table_roots(posterior, at)):
                errors[score, run] = np.linalg.norm(column.weights_of([root])[0], axis=1)
    return errors


def describe_terms(fitter: Fitter, variables: Sequence[Variable]) -> Iterator[str]:
    """Sentences that group the variables by what the fit made of them."""
    groups: dict[str, list[str]] = {}
    for term in fitter.terms[1:]:
        if term.is_penalised:
            name = " × ".join(variables[side.index].label for side in term.sides)
            groups.setdefault(_outcome(term, fitter.likelihood.scores), []).append(name)
    return (f"{outcome}: {listing(names, 12)}." for outcome, names in sorted(groups.items()))


def _outcome(term: Term, scores: int) -> str:
    axis, freedom = term.sides[0].axis, term.freedom / scores
    if term.is_pair:
        return "Pairs, in which the effect of one depends on the other"
    if freedom < NO_EFFECT:
        return "Shrunk to almost nothing, as the data shows no clear effect"
    if axis.groups or axis.part == "weekday":
        return "Levels, with the rare ones drawn towards the average"
    return "Nearly straight lines" if freedom < STRAIGHT else "Curves"
