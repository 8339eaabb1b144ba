"""Learns an additive model from one part of the rows, and tests it on later rows or new groups.

`learn_additive` is the way in. The fit itself, in `fit/additive`, takes rows to be independent.
Where they come in groups or in runs of time, a curve can tell the groups apart, and so fit far
better than it will ever predict. So `choose_form` tries simpler forms on the folds, and
`choose_for_time` asks later rows whether a trend lasts.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from operator import add
from typing import cast, get_args

import numpy as np

from models_core.arrays import Floats
from models_core.columns.curve import SmoothInput
from models_core.columns.kinds import KINDS
from models_core.errors import DataError, Notice, quote
from models_core.features.rows import Rows
from models_core.fit.additive.fitter import AdditiveFitter
from models_core.fit.additive.results import (
    CONTINUATION_WORDS,
    FORM_WORDS,
    Continuation,
    TrendForm,
    describe_terms,
    plain_errors,
    smooth_terms,
)
from models_core.fit.additive.search import fit_own_effects
from models_core.fit.additive.terms import variables_of
from models_core.fit.base import Fit, Inference
from models_core.losses import Loss
from models_core.predictor import Predictor
from models_core.records import Convergence, Smoothing
from models_core.scoring.scorer import Scorer
from models_core.spec import Spec
from models_core.splits import Part
from models_core.training.additive import AdditiveProblem
from models_core.training.dataset import Dataset, FittedInputs
from models_core.training.problem import PartitionFit
from models_core.training.progress import ProgressRange
from models_core.training.tune import held_out_losses

LEAST_EARLIER_ROWS = 30
CLEARLY_BETTER = 0.97
"""A choice replaces a more cautious one only if its loss is below this share of that one's."""

ENOUGH_HELD_ROWS = 3_000
"""Folds are tried, from the last, until they have held out so many rows."""
LATEST_FOLDS = 2
"""Earlier folds in time have too little history to speak for the model that is served."""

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


@dataclass(frozen=True)
class TimeChoice:
    """What later rows favoured for the trend in one column."""

    column: str
    form: TrendForm
    continuation: Continuation

    def in_words(self) -> str:
        text = f"Judged on later rows, the trend in {quote(self.column)} is {FORM_WORDS[self.form]}"
        if self.form == "none":
            return f"{text}."
        return f"{text}. Past the data, it {CONTINUATION_WORDS[self.continuation]}."


def fit_with_time(
    training: AdditiveProblem, time: TimeChoice | None
) -> tuple[AdditiveFitter, Predictor]:
    """The whole additive fit, with the trend that later rows favoured."""
    plan = training.plan(time.column, time.form) if time else training.plan()
    fitter = training.own_effects(plan)
    training.complete(plan, fitter)
    if time:
        return fitter, training.predictor(fitter, time.column, time.continuation)
    return fitter, training.predictor(fitter)


def choose_for_time(training: AdditiveProblem) -> TimeChoice | None:
    """None unless `validation.time` names a date or a curve of the model, with rows to judge on."""
    data, whole = training.data, training.fitted_inputs
    name = data.spec.validation.time
    time = next((column for column in whole.inputs if column.name == name), None)
    if name is None or time is None or not time.is_smooth or time.direction:
        return None
    parts = data.split.earlier_and_later(whole.part)
    if parts is None or data.split.count(parts[0]) < LEAST_EARLIER_ROWS:
        return None
    earlier, later = parts
    loss = training.own_effects(training.plan()).loss
    trial = AdditiveProblem(
        data, _with_own_trend(data.fit_inputs(earlier), whole, name), training.on_step
    )
    if not np.isfinite(loss.score(trial.prior)).all():
        # The earlier rows have only zeros, or only one class, and so no trend to judge.
        return None
    choices, scorers = [], []
    for form in get_args(TrendForm):
        fitter = fit_own_effects(
            trial.plan(name, form), loss, trial.prior, trial.sample, trial.on_step
        )
        for continuation in get_args(Continuation):
            choices.append(TimeChoice(name, form, continuation))
            scorers.append(Scorer(trial.predictor(fitter, name, continuation)))
    losses = data.rows(later, whole.names).aggregate(partial(_losses, loss, scorers), add)
    best = 0
    for at, total in enumerate(losses):
        if total < CLEARLY_BETTER * losses[best]:
            best = at
    return choices[best]


def _with_own_trend(earlier: FittedInputs, whole: FittedInputs, name: str) -> FittedInputs:
    """The inputs of all the rows, but with a trend that ends where the earlier rows do."""
    trend = next(column for column in earlier.inputs if column.name == name).own_axes()[0]
    inputs = [
        cast(SmoothInput, column).with_axes([trend, *column.own_axes()[1:]])
        if column.name == name
        else column
        for column in whole.inputs
    ]
    return replace(earlier, inputs=inputs)


def _losses(loss: Loss, scorers: Sequence[Scorer], rows: Rows) -> Floats:
    with np.errstate(all="ignore"):
        found = [loss.value(rows.target, scorer.scores(rows.table).T) for scorer in scorers]
    return np.array([rows.total(values) for values in found])


class Form(Enum):
    """What `transform.auto` does without. What the request states always stays."""

    FULL = ""
    CURVES = "pairs or the log link"
    SLOPES = "curves, pairs or the log link"

    def training(
        self, data: Dataset, part: Part, names: list[str], on_step: Callable[[float], None]
    ) -> AdditiveProblem:
        """These columns of the part, with the kinds that this form gives them."""
        if self is Form.SLOPES:
            data = copy(data)
            data.kinds = data.kinds | dict.fromkeys(_guessed_curves(data), "number")
        fitted_inputs = data.fit_inputs(part).keeping(names)
        return AdditiveProblem(data, fitted_inputs, on_step, is_simple=self is not Form.FULL)

    def in_words(self, spec: Spec) -> str:
        rows = "Later rows" if spec.validation.time else "New groups"
        return f"{rows} were predicted better without {self.value}, so none were chosen."


def choose_form(data: Dataset, whole: FittedInputs, time: TimeChoice | None) -> Form:
    """The full form, unless the folds of `validation.group` or `.time` clearly favour another."""
    spec = data.spec
    if not (spec.transform.auto and (spec.validation.group or spec.validation.time)):
        return Form.FULL
    forms = [*Form] if _guessed_curves(data) else [Form.FULL, Form.CURVES]
    totals, held_rows = dict.fromkeys(forms, 0.0), 0
    try:
        folds = data.split.without_each_fold(whole.part, "transform.auto")
        for part in reversed(folds[-LATEST_FOLDS:] if spec.validation.time else folds):
            trials = [form.training(data, part, whole.names, lambda _: None) for form in totals]
            predictors = [fit_with_time(trial, time)[1] for trial in trials]
            losses = held_out_losses(data, trials[0].fitted_inputs, predictors)
            totals = {
                form: total + loss.total
                for (form, total), loss in zip(totals.items(), losses, strict=True)
                # One odd period can favour any form, so a simpler one must win in each.
                if not (spec.validation.time and loss.total > losses[0].total)
            }
            held_rows += losses[0].rows
            if held_rows >= ENOUGH_HELD_ROWS or len(totals) == 1:
                break
    except DataError:
        # There are too few groups or times for folds.
        return Form.FULL
    best = min(totals, key=lambda form: totals[form])
    return best if totals[best] < CLEARLY_BETTER * totals[Form.FULL] else Form.FULL


def _guessed_curves(data: Dataset) -> list[str]:
    kept = {*data.spec.declared_kinds, data.spec.validation.time}
    guessed = {name: KINDS[kind] for name, kind in data.kinds.items() if name not in kept}
    return [name for name, kind in guessed.items() if kind.is_smooth and kind.holds_numbers]


def learn_additive(
    data: Dataset, fitted_inputs: FittedInputs, progress: ProgressRange, infer: bool
) -> PartitionFit:
    """Chooses and fits the curves, levels and pairs. With `infer`, it also gives their errors."""
    costs: list[float] = []

    def on_step(cost: float) -> None:
        costs.append(cost)
        progress.on_iteration(len(costs), cost)

    training = AdditiveProblem(data, fitted_inputs, on_step)
    time = choose_for_time(training)
    form = choose_form(data, fitted_inputs, time)
    if form is not Form.FULL:
        training = form.training(data, fitted_inputs.part, fitted_inputs.names, on_step)
    fitter, predictor = fit_with_time(training, time)

    fit = Fit(
        intercepts=np.array(predictor.intercepts),
        coefficients=np.array(predictor.coefficients),
        link=predictor.link,
        convergence=_convergence(fitter, costs),
        notices=[] if fitter.has_converged else [NOT_CONVERGED],
        inference=_inference(training, fitter, predictor) if infer else None,
        no_inference_reason=SHRUNK,
    )
    choices = list(describe_terms(fitter, training.variables))
    if data.spec.transform.auto and data.spec.family.link == "identity":
        choices.insert(0, LINK_CHOICES[predictor.link])
    if time:
        choices.append(time.in_words())
    choices += training.weighing.in_words()
    if form is not Form.FULL:
        choices.insert(0, form.in_words(data.spec))
    terms = []
    if infer and fitter.posterior:
        served = variables_of(predictor.inputs)
        terms = list(smooth_terms(fitter.posterior, training.variables, served))
    smoothing = Smoothing(terms=terms, freedom=round(fitter.freedom, 2), choices=choices)
    fitted_inputs = replace(fitted_inputs, inputs=predictor.inputs)
    return PartitionFit(predictor, fit, None, fitted_inputs, None, None, smoothing)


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
