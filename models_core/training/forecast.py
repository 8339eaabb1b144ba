"""Learns an additive model from one part of the rows, so that it holds on later rows or new groups.

`learn_additive` is the way in. The fit itself, in `fit/additive`, takes rows to be independent.
With `validation.time`, `episodes.py` keeps a lone spike from it, `shrinkage.py` cuts back what rows
of other times do not bear out, and `trend.py` carries the trend on past the data. With
`validation.group`, the rows of other groups judge the shrinkage.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Ints
from models_core.blocks import Blocks
from models_core.columns.axis import Axis
from models_core.columns.curve import SmoothInput
from models_core.errors import Notice, listing, quote
from models_core.features.rows import Rows
from models_core.fit.additive.fitter import AdditiveFitter
from models_core.fit.additive.results import describe_terms, plain_errors, smooth_terms
from models_core.fit.additive.search import TermPlan, settle
from models_core.fit.additive.terms import Located, Term, line_term, variables_of
from models_core.fit.base import Fit, Inference
from models_core.predictor import Pair, Predictor
from models_core.records import Convergence, Smoothing, SmoothTerm
from models_core.training.additive import AdditiveProblem
from models_core.training.dataset import Dataset, FittedInputs
from models_core.training.episodes import Episodes, find_episodes
from models_core.training.joint import with_joint_term
from models_core.training.problem import PartitionFit
from models_core.training.progress import ProgressRange
from models_core.training.shrinkage import Partition, shrink
from models_core.training.trend import Outlook, outlooks

LEAST_JUDGED_ROWS = 20
UNDATED_WEIGHT = 1e-6
BRIEF_DAYS = 350
SLIGHT_TREND, RULING_TREND = 0.1, 4.0
"""The variance of a brief trend, over its season's."""
NOTABLY_SHRUNK = 0.75
"""A term is named if it keeps less than this share of its degrees of freedom."""
RECENT = 0.1
"""As a share of the training period."""
NOTABLE_CHANGE = 0.2
"""In standard deviations of the target, on the scale of the score."""

SHRUNK = (
    "The terms were chosen and shrunk on these rows, so p-values would mislead. /effects gives "
    "each curve, level and pair with its uncertainty."
)
NOT_CONVERGED = Notice(
    code="not_converged",
    message="The fit stopped short of its minimum, most often because some column gives the target "
    "away. Check the columns with the largest effects, and list any such column in `exclude`.",
)
LINK_CHOICES = {
    "log": "The log link fits the target better, so the effects multiply.",
    "identity": "The effects add up in the target's own units.",
}


def learn_additive(
    data: Dataset, fitted_inputs: FittedInputs, progress: ProgressRange, infer: bool
) -> PartitionFit:
    """Chooses and fits the curves, levels and pairs. With `infer`, it also gives their errors."""
    costs: list[float] = []

    def on_step(cost: float) -> None:
        costs.append(cost)
        progress.on_iteration(len(costs), cost)

    training = AdditiveProblem(data, fitted_inputs, on_step)
    _set_aside_undated(training)
    plan = training.plan()
    fitter = training.own_effects(plan)
    if episodes := _episodes(training, plan, fitter):
        training.rows = training.rows.derive(episodes)
        training.sample = training.sample.derive(episodes)
        fitter = training.own_effects(plan)
    simplified = _simplify_brief_trend(training, fitter)
    training.complete(plan, fitter)
    shrunk = list(_shrink(training, fitter))
    predictor, outlook = _with_outlook(training, fitter, training.rows)

    fit = Fit(
        intercepts=np.array(predictor.intercepts),
        coefficients=np.array(predictor.coefficients),
        link=predictor.link,
        convergence=_convergence(fitter, costs),
        notices=[] if fitter.has_converged else [NOT_CONVERGED],
        inference=_inference(training, fitter, predictor) if infer else None,
        no_inference_reason=SHRUNK,
    )
    choices = [*describe_terms(fitter, training.variables), *shrunk, *simplified, *outlook]
    if data.spec.transform.auto and data.spec.family.link == "identity":
        choices.insert(0, LINK_CHOICES[predictor.link])
    choices += training.weighing.in_words()
    choices += [_episodes_in_words(training, episodes)] if episodes else []
    terms = []
    if infer and fitter.posterior:
        served = variables_of(predictor.inputs)
        terms = list(smooth_terms(fitter.posterior, training.variables, served))
        terms = list(_with_errors_ahead(terms, fitter, predictor))
    smoothing = Smoothing(terms=terms, freedom=round(fitter.freedom, 2), choices=choices)
    fitted_inputs = replace(fitted_inputs, inputs=predictor.inputs)
    additive = PartitionFit(predictor, fit, None, fitted_inputs, None, None, smoothing)
    return with_joint_term(
        additive, training, fitter, lambda rows: _with_outlook(training, fitter, rows)[0]
    )


def _set_aside_undated(training: AdditiveProblem) -> None:
    """Takes the weight from rows whose blank or wild date is too rare for an effect of its own.

    Such a row misses the whole trend, so its error alone could choose the link.
    """
    asked = variables_of(training.fitted_inputs.inputs)
    for at, (before, variable) in enumerate(zip(asked, training.variables, strict=True)):
        axis = variable.axis
        if axis.part == "trend" and before.axis.has_blank and not axis.has_blank:
            lighten = partial(_lightened, at, axis.size)
            training.rows = training.rows.derive(lighten)
            training.sample = training.sample.derive(lighten)


def _lightened(variable: int, slots: int, rows: Located) -> Located:
    factors = np.where(rows.lower[variable] < slots, 1.0, UNDATED_WEIGHT)
    return replace(rows, weight=rows.weight * factors)


def _trend_of(training: AdditiveProblem) -> int | None:
    """The variable that is `validation.time`, if the model has it as a date or a free curve."""
    for at, variable in enumerate(training.variables):
        column = variable.column
        if column.name == training.data.spec.validation.time:
            return at if column.is_smooth and not column.direction else None
    return None


def _simplify_brief_trend(training: AdditiveProblem, fitter: AdditiveFitter) -> list[str]:
    """In under a year, a trend and a season can cancel on the rows and then part in the forecast.

    So unless the trend is by far the larger it becomes a line, and a slight one is left out.
    """
    at = _trend_of(training)
    if at is None or not training.data.spec.transform.auto:
        return []
    column, own = training.variables[at].column, {}
    for term in fitter.terms[1:]:
        if not term.is_pair and training.variables[term.marginals[0].index].column is column:
            own[term.marginals[0].axis.part] = term
    if (
        not {"trend", "season"} <= own.keys()
        or np.ptp(training.variables[at].axis.knots) > BRIEF_DAYS
    ):
        return []
    trend, season = (
        np.sum(own[part].marginals[0].axis.shares @ own[part].table() ** 2)
        for part in ("trend", "season")
    )
    if trend >= RULING_TREND * season:
        return []
    term, outcome = own["trend"], "left out"
    fitter.terms.remove(term)
    if trend > SLIGHT_TREND * season:
        fitter.add(line_term(term.marginals[0], float(trend)))
        outcome = "a straight line"
    with fitter.on(training.sample):
        settle(fitter)
    return [f"The trend in {quote(column.name)} is {outcome}, as under a year was seen."]


def _sample_of(training: AdditiveProblem) -> Located:
    """The rows that the terms were chosen on, which are in this process."""
    return Located.joined([*training.sample.map(lambda block: block)])


def _episodes(training: AdditiveProblem, plan: TermPlan, fitter: AdditiveFitter) -> Episodes | None:
    at = _trend_of(training)
    trend = next((m for m in plan.marginals if m.index == at and m.axis.part), None)
    if trend is None or fitter.loss.is_of_classes or not training.data.spec.transform.auto:
        return None
    return find_episodes(fitter, _sample_of(training), trend)


def _episodes_in_words(training: AdditiveProblem, episodes: Episodes) -> str:
    column = cast(SmoothInput, training.variables[episodes.trend.index].column)
    days = [column.knot_label(episodes.trend.axis, day) for day in episodes.days.tolist()]
    return f"Taken as one-off, and not learnt as a season or a trend: {listing(days, 12)}."


def _with_outlook(
    training: AdditiveProblem, fitter: AdditiveFitter, rows: Blocks[Located]
) -> tuple[Predictor, list[str]]:
    """The predictor of a fit on these rows, with its trend carried on, and a sentence on how."""
    trend, sentences = _trend_of(training), []
    if trend is None:
        return training.predictor(fitter), []
    name = training.variables[trend].column.name
    predictor = training.predictor(fitter, name)
    found = outlooks(fitter, rows, trend)
    for term, outlook in found.items():
        if not term.is_pair:
            predictor = _with_trend_ahead(predictor, name, term, outlook)
            sentences.append(_outlook_in_words(name, outlook, fitter.unit))
    terms = [term for term in fitter.terms if term.is_pair]
    pairs = [
        _pair_ahead(pair, term, trend, found[term]) if term in found else pair
        for pair, term in zip(predictor.pairs, terms, strict=True)
    ]
    return predictor.model_copy(update={"pairs": pairs}), sentences


def _shrink(training: AdditiveProblem, fitter: AdditiveFitter) -> Iterator[str]:
    """Shrinks the fit in place, and names the terms that lost much."""
    spec, variables = training.data.spec, training.variables
    by_time = spec.validation.time is not None
    by_group = spec.validation.group is not None and spec.transform.auto
    if not (by_time or by_group) or training.count < LEAST_JUDGED_ROWS:
        return
    sample = _sample_of(training)
    rows = training.data.rows(training.fitted_inputs.part, [])
    found = rows.aggregate(partial(_times_and_groups, sample.positions), add)
    times, groups = (np.concatenate(own) for own in zip(*found, strict=True))
    partitions = [Partition.by_time(times)] if by_time else []
    partitions += [Partition.by_group(groups)] if by_group else []
    stated = [at for at, v in enumerate(variables) if v.column.name in spec.declared_kinds]
    stated += [at for at, v in enumerate(variables) if v.column.direction]
    names = [
        " × ".join(variables[marginal.index].label for marginal in term.marginals)
        for term, kept in shrink(fitter, sample, partitions, _trend_of(training), stated).items()
        if kept < NOTABLY_SHRUNK and term.freedom > kept
    ]
    if names:
        others = " and ".join(["other times"] * by_time + ["new groups"] * by_group)
        yield f"Shrunk further, as rows of {others} did not bear them out: {listing(names, 12)}."


def _times_and_groups(wanted: Ints, rows: Rows) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """Of the rows at these positions, in order."""
    is_wanted = np.isin(rows.serials if rows.positions is None else rows.positions, wanted)
    times, groups = (rows.serials if own is None else own for own in (rows.times, rows.groups))
    return [(times[is_wanted], groups[is_wanted])]


def _axis_ahead(axis: Axis, outlook: Outlook) -> Axis:
    """No training row lies at the new knots, so they have no share."""
    shares = np.insert(axis.shares, len(axis.knots), np.zeros(len(outlook.knots)))
    return axis.with_shares(shares.tolist(), knots=[*axis.knots, *outlook.knots.tolist()])


def _with_trend_ahead(predictor: Predictor, name: str, term: Term, outlook: Outlook) -> Predictor:
    """A curve's coefficients are its values at each knot but the first, measured from that one."""
    at, inputs = predictor.features.index(name), list(predictor.inputs)
    column = cast(SmoothInput, inputs[at])
    trend, *others = column.own_axes()
    end = sum(earlier.width for earlier in inputs[:at]) + len(trend.knots) - 1
    ahead = outlook.table[:, 0] - term.table()[0]
    coefficients = np.insert(np.array(predictor.coefficients).T, end, ahead, axis=0)
    inputs[at] = column.with_axes([_axis_ahead(trend, outlook), *others])
    terms = [[encoded] for encoded in range(len(coefficients))]
    changes = {"inputs": inputs, "terms": terms, "coefficients": coefficients.T.tolist()}
    return predictor.model_copy(update=changes)


def _pair_ahead(pair: Pair, term: Term, trend: int, outlook: Outlook) -> Pair:
    side, axes = [marginal.index for marginal in term.marginals].index(trend), list(pair.axes)
    table = np.moveaxis(term.table(), side, 0)
    table = np.insert(table, len(axes[side].knots), outlook.table, axis=0)
    axes[side] = _axis_ahead(axes[side], outlook)
    values = np.moveaxis(np.moveaxis(table, 0, side), -1, 0)
    return Pair(columns=pair.columns, axes=axes, values=values.tolist())


def _with_errors_ahead(
    terms: list[SmoothTerm], fitter: AdditiveFitter, predictor: Predictor
) -> Iterator[SmoothTerm]:
    """A pair's new knots take the errors of its last fitted one, as a curve's do."""
    pairs = zip((term for term in fitter.terms if term.is_pair), predictor.pairs, strict=True)
    for term in terms:
        if len(term.columns) == 1:
            yield term
            continue
        fitted, served = next(pairs)
        errors = np.reshape(term.std_errors, (-1, *(m.axis.size for m in fitted.marginals)))
        for side, (marginal, axis) in enumerate(zip(fitted.marginals, served.axes, strict=True)):
            repeats = np.ones(marginal.axis.size, np.intp)
            repeats[len(marginal.axis.knots) - 1] += axis.size - marginal.axis.size
            errors = np.repeat(errors, repeats, axis=side + 1)
        yield term.model_copy(update={"std_errors": errors.reshape(len(errors), -1).tolist()})


def _outlook_in_words(name: str, outlook: Outlook, unit: float) -> str:
    level = "its latest level" if outlook.memory < RECENT else "its average level"
    change = (outlook.table[-1] - outlook.table[0]).ravel()
    course = "stays about there"
    if np.abs(change).max() > NOTABLE_CHANGE * np.sqrt(unit):
        way = "changing" if len(change) > 1 else "rising" if change[0] > 0 else "falling"
        course = f"keeps {way}, ever more slowly"
    return f"Judged on later rows, the trend in {quote(name)} goes on from {level}, and {course}."


def _inference(
    training: AdditiveProblem, fitter: AdditiveFitter, predictor: Predictor
) -> Inference | None:
    """For the plain columns beside a curve, as mgcv gives for a model's parametric terms."""
    spec, posterior = training.data.spec, fitter.posterior
    is_chosen = spec.transform.auto or any(column.direction for column in predictor.inputs)
    if is_chosen or spec.options.class_weight or not posterior or len(posterior.roots) > 1:
        return None
    errors = plain_errors(posterior, predictor.inputs, training.variables)
    if np.isnan(errors).all():
        return None
    return Inference(errors, None if spec.is_classifier else training.observations - fitter.freedom)


def _convergence(fitter: AdditiveFitter, costs: list[float]) -> Convergence:
    return Convergence(
        converged=fitter.has_converged,
        reason="tolerance" if fitter.has_converged else "max_iterations",
        solver="additive",
        iterations=len(costs),
        cost=costs[-1],
        history=costs,
    )
