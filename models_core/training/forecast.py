"""Learns an additive model from one part of the rows, so that it holds on later rows or new groups.

`learn_additive` is the way in. The fit itself, in `fit/additive`, takes rows to be independent.
With `validation.time`, `Episodes` keep a lone spike from it, `shrinkage.py` cuts back what rows
of other times do not bear out, and `trend.py` carries the trend on past the data. With
`validation.group`, the rows of other groups judge the shrinkage.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from models_core.arrays import Floats, Ints, Mask
from models_core.columns.curve import SmoothInput
from models_core.errors import Notice, listing
from models_core.features.rows import Rows
from models_core.fit.additive.fitter import AdditiveFitter
from models_core.fit.additive.results import describe_terms, plain_errors, smooth_terms
from models_core.fit.additive.search import TermPlan
from models_core.fit.additive.terms import Located, Marginal, variables_of
from models_core.fit.base import Fit, Inference
from models_core.predictor import Predictor
from models_core.records import Convergence, Smoothing
from models_core.training.additive import AdditiveProblem, Adjustment
from models_core.training.dataset import Dataset, FittedInputs
from models_core.training.joint import with_joint_term
from models_core.training.problem import PartFit
from models_core.training.progress import ProgressRange
from models_core.training.shrinkage import Quartering, shrink
from models_core.training.trend import (
    simplify_brief_trend,
    trend_of,
    with_errors_ahead,
    with_outlook,
)

LEAST_JUDGED_ROWS = 20
UNDATED_WEIGHT = 1e-6
NOISIER = 2.0
"""Rows with no time lose weight if their mean loss is over so many times the other rows'."""
NOTABLY_SHRUNK = 0.75
"""A term is named if it keeps less than this share of its degrees of freedom."""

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

SHORT_CYCLES = (None, "weekday", "hour")
"""These parts come round too often to take up much of a spike, and other columns explain it."""
NEIGHBOURS = 15
"""The days in the running median. An episode is shorter than half of them."""
LEAST_DAYS = 4 * NEIGHBOURS
FAR_SPREADS = 12.0
"""In median absolute errors, which is about 8 standard deviations."""
LEAST_SHARE = 0.25
"""Of the largest error, for a day to count; and of all the squared errors, for the episodes to."""
MOST_DAYS = 0.02
"""As a share. More spikes than that are the nature of the series."""
YEAR, ECHO_DAYS, ECHO_SHARE = 365.25, 8, 0.3
"""An error of this share, within so many days in another year, makes a spike a holiday."""


@dataclass(frozen=True)
class Episodes:
    """Gives the rows of some days their offsets. It goes to each block."""

    trend: Marginal
    days: Floats
    shifts: Floats
    average: float
    """The shift that is taken off every row, so that forecasts still allow for such days."""

    def __call__(self, rows: Located) -> Located:
        days = _days_of(self.trend, rows)
        at = self.days.searchsorted(days).clip(max=len(self.days) - 1)
        shifts = np.where(self.days[at] == days, self.shifts[at], 0.0)
        return replace(rows, offset=rows.offset + shifts - self.average)


def learn_additive(
    data: Dataset, fitted_inputs: FittedInputs, progress: ProgressRange, infer: bool
) -> PartFit:
    """Chooses and fits the curves, levels and pairs. With `infer`, it also gives their errors."""
    costs: list[float] = []

    def on_step(cost: float) -> None:
        costs.append(cost)
        progress.on_iteration(len(costs), cost)

    training = AdditiveProblem(data, fitted_inputs, on_step)
    _set_aside_undated(training)
    plan = training.plan()
    fitter = training.own_effects(plan)
    if lighten := _lightening(training, fitter):
        training.adjust(lighten)
        fitter = training.own_effects(plan)
    if episodes := _episodes(training, plan, fitter):
        training.adjust(episodes)
        fitter = training.own_effects(plan)
    simplified = simplify_brief_trend(training, fitter)
    training.complete(plan, fitter)
    shrunk = list(_shrink(training, fitter))
    predictor, outlook = with_outlook(training, fitter, training.rows)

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
        terms = list(with_errors_ahead(terms, fitter, predictor))
    smoothing = Smoothing(terms=terms, freedom=round(fitter.freedom, 2), choices=choices)
    fitted_inputs = replace(fitted_inputs, inputs=predictor.inputs)
    additive = PartFit(predictor, fit, None, fitted_inputs, None, None, smoothing)
    return with_joint_term(
        additive, training, fitter, lambda rows: with_outlook(training, fitter, rows)[0]
    )


def _set_aside_undated(training: AdditiveProblem) -> None:
    """Takes the weight from rows whose blank or wild date is too rare for an effect of its own.

    Such a row misses the whole trend, so its error alone could choose the link.
    """
    asked = variables_of(training.fitted_inputs.inputs)
    for at, (before, variable) in enumerate(zip(asked, training.variables, strict=True)):
        axis = variable.axis
        if axis.part == "trend" and before.axis.has_blank and not axis.has_blank:
            training.adjust(partial(_lightened, at, len(axis.knots), UNDATED_WEIGHT))


def _lightening(training: AdditiveProblem, fitter: AdditiveFitter) -> Adjustment | None:
    """Weights the rows with no time by the inverse of their errors' variance, if that is far more.

    They too miss the trend. At full weight, their noise would blur every other effect, unseen by
    the test, which leaves them out.
    """
    at = trend_of(training)
    if at is None or fitter.loss.is_of_classes or not training.variables[at].axis.has_blank:
        return None
    rows, layout, knots = (
        _sample_of(training),
        fitter.layout,
        len(training.variables[at].axis.knots),
    )
    means = fitter.loss.mean(layout.scores(fitter.values(), layout.entries(rows))[0])
    losses, is_dated = (
        rows.weight * fitter.loss.deviance(rows.target, means),
        rows.lower[at] < knots,
    )
    if is_dated.all() or not is_dated.any():
        return None
    dated, undated = losses[is_dated].mean(), losses[~is_dated].mean()
    if not undated > NOISIER * dated:
        return None
    return partial(_lightened, at, knots, max(dated / undated, UNDATED_WEIGHT))


def _lightened(variable: int, knots: int, factor: float, rows: Located) -> Located:
    return replace(rows, weight=rows.weight * np.where(rows.lower[variable] < knots, 1.0, factor))


def _sample_of(training: AdditiveProblem) -> Located:
    """The rows that the terms were chosen on, which are in this process."""
    return Located.joined([*training.sample.map(lambda block: block)])


def _shrink(training: AdditiveProblem, fitter: AdditiveFitter) -> Iterator[str]:
    """Shrinks the fit in place, and names the terms that lost much."""
    spec, variables = training.data.spec, training.variables
    by_time = spec.validation.time is not None
    by_group = spec.validation.group is not None and spec.transform.auto
    if not (by_time or by_group) or training.count < LEAST_JUDGED_ROWS:
        return
    sample = _sample_of(training)
    rows = training.data.rows(training.fitted_inputs.part, [])
    times, groups = rows.gather(partial(_times_and_groups, sample.positions))
    quarterings = [Quartering.by_time(times)] if by_time else []
    quarterings += [Quartering.by_group(groups)] if by_group else []
    stated = [at for at, v in enumerate(variables) if v.column.name in spec.declared_kinds]
    stated += [at for at, v in enumerate(variables) if v.column.direction]
    names = [
        " × ".join(variables[marginal.index].label for marginal in term.marginals)
        for term, kept in shrink(fitter, sample, quarterings, trend_of(training), stated).items()
        if kept < NOTABLY_SHRUNK and term.freedom > kept
    ]
    if names:
        others = " and ".join(["other times"] * by_time + ["new groups"] * by_group)
        yield f"Shrunk further, as rows of {others} did not bear them out: {listing(names, 12)}."


def _times_and_groups(wanted: Ints, rows: Rows) -> list[NDArray[Any]]:
    """Of the rows at these positions, in order."""
    is_wanted = np.isin(rows.serials if rows.positions is None else rows.positions, wanted)
    times, groups = (rows.serials if own is None else own for own in (rows.times, rows.groups))
    return [times[is_wanted], groups[is_wanted]]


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


def _episodes(training: AdditiveProblem, plan: TermPlan, fitter: AdditiveFitter) -> Episodes | None:
    """Finds a spike that came once, so that no season learns it and no trend starts from it.

    Each day's error is taken from the fit without its trend, season and days of the month, less the
    median of the days around it. An episode is a few days whose errors are huge, and have no like
    in another year. An offset explains their rows away, as an indicator for each day would.
    """
    at = trend_of(training)
    trend = next((m for m in plan.marginals if m.index == at and m.axis.part), None)
    if trend is None or fitter.loss.is_of_classes or not training.data.spec.transform.auto:
        return None
    sample = _sample_of(training)
    layout, values = fitter.layout, fitter.values()
    for term, first in zip(fitter.terms, layout.first_slots, strict=False):
        if any(marginal.axis.part not in SHORT_CYCLES for marginal in term.marginals):
            values[:, first : first + term.size] = 0
    rows = sample.take(np.flatnonzero(~np.isnan(_days_of(trend, sample))))
    days, places, counts = np.unique(_days_of(trend, rows), False, True, True)
    if len(days) < LEAST_DAYS:
        return None
    means = fitter.loss.mean(layout.scores(values, layout.entries(rows))[0])
    actual, expected, weight = (
        np.bincount(places, own * rows.weight) for own in (rows.target, means, 1.0)
    )
    if np.count_nonzero(actual) < len(days) / 2:
        # Rare events are the point of such a model.
        return None
    is_log = fitter.loss.link == "log"
    levels = actual / np.maximum(expected, 1e-300) if is_log else (actual - expected) / weight
    usual = ndimage.median_filter(levels, NEIGHBOURS, mode="nearest")
    # In the target's units, for a row of the day. A day of few rows errs more by chance.
    errors = (levels - usual) * (expected / weight if is_log else 1.0)
    sizes = np.abs(errors) * np.sqrt(np.minimum(counts / np.median(counts), 1))
    is_lone = sizes > max(FAR_SPREADS * np.median(sizes), LEAST_SHARE * sizes.max())
    if is_lone.mean() > MOST_DAYS:
        return None
    is_lone[is_lone] = _lack_echoes(days, errors, is_lone)
    is_lone &= usual > 0 if is_log else True
    if (weight * errors**2)[is_lone].sum() <= LEAST_SHARE * fitter.totals.squared_error:
        return None
    excess = weight[is_lone] @ errors[is_lone]
    if not is_log:
        return Episodes(trend, days[is_lone], errors[is_lone], excess / weight.sum())
    shifts = np.log(np.maximum(levels[is_lone] / usual[is_lone], 1e-3))
    return Episodes(trend, days[is_lone], shifts, -np.log1p(-excess / actual.sum()))


def _lack_echoes(days: Floats, errors: Floats, is_spike: Mask) -> list[bool]:
    """For each spike, whether no other year has its like at that time of year."""
    found = []
    for day, error in zip(days[is_spike], errors[is_spike], strict=True):
        years = (days - day) / YEAR
        is_near = (np.abs(years - years.round()) * YEAR <= ECHO_DAYS) & (np.abs(years) > 0.5)
        found.append(bool((errors[is_near] / error < ECHO_SHARE).all()))
    return found


def _days_of(trend: Marginal, rows: Located) -> Floats:
    """Whole days since 1970, or NaN. The allowance is for the rounding of a row's fraction."""
    knots = trend.axis.knots
    places = rows.lower[trend.index] + rows.fraction[trend.index].astype(np.float64)
    days: Floats = np.floor(np.interp(places, range(len(knots)), knots, right=np.nan) + 1e-4)
    return days


def _episodes_in_words(training: AdditiveProblem, episodes: Episodes) -> str:
    column = cast(SmoothInput, training.variables[episodes.trend.index].column)
    days = [column.knot_label(episodes.trend.axis, day) for day in episodes.days.tolist()]
    return f"Taken as one-off, and not learnt as a season or a trend: {listing(days, 12)}."
