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
from itertools import product
from operator import add
from typing import NamedTuple, Self, cast, get_args

import numpy as np

from models_core.arrays import Floats
from models_core.blocks import Blocks, LocalBlocks
from models_core.columns.base import Input
from models_core.columns.curve import SmoothInput
from models_core.columns.kinds import KINDS
from models_core.errors import DataError, Notice, quote
from models_core.features.encoding import Encoder
from models_core.features.rows import Rows
from models_core.fit.additive import results, search
from models_core.fit.additive.evidence import (
    RowWeighing,
    choose_weighing,
    with_common_blanks,
    with_tame_levels,
)
from models_core.fit.additive.fitter import AdditiveFitter
from models_core.fit.additive.results import (
    CONTINUATION_WORDS,
    FORM_WORDS,
    Continuation,
    TrendForm,
    continued,
    describe_terms,
    extrapolated,
    plain_errors,
    smooth_terms,
    tables_of,
    weights_of,
)
from models_core.fit.additive.search import TermPlan, fit_own_effects
from models_core.fit.additive.terms import Located, Marginal, locate_rows, variables_of
from models_core.fit.base import Fit, Inference
from models_core.losses import Loss, Multinomial, Poisson
from models_core.predictor import Predictor
from models_core.records import Convergence, Smoothing
from models_core.scoring.scorer import Scorer
from models_core.spec import Spec
from models_core.spec_checks import not_applicable
from models_core.splits import Part
from models_core.training.dataset import Dataset, FittedInputs
from models_core.training.problem import PartitionFit, class_weights
from models_core.training.progress import ProgressRange
from models_core.training.tune import held_out_losses

SEARCH_ROWS = 60_000
"""The terms are chosen on a sample of this size, and then fitted on all the rows."""
SEARCH_CELLS = 1 << 24
ROWS_A_BLOCK = 30_000
LOG_LINK_MARGIN = 0.99
"""The log link is chosen if its error is below this share of the identity's."""
SKEWED_LOG_LINK_MARGIN = 1.005
"""For a target whose spread exceeds its mean it also wins a tie, as it keeps intervals above 0."""
OWN_SHARE = 0.7
"""Of the limit on terms, what the columns' own effects may fill before pairs."""
FINAL_UPDATES = 1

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


class AdditiveProblem:
    """One part of the rows, located on its inputs' axes."""

    def __init__(
        self,
        data: Dataset,
        fitted_inputs: FittedInputs,
        on_step: Callable[[float], None],
        is_simple: bool = False,
    ) -> None:
        """A simple model has only the pairs and the link that the request states."""
        self.data, self.fitted_inputs, self.on_step = data, fitted_inputs, on_step
        self.may_choose = data.spec.transform.auto and not is_simple
        self.inputs = within_limit(fitted_inputs.inputs, int(OWN_SHARE * data.limits.terms))
        self.variables = variables_of(self.inputs)
        if len(self.variables) < sum(1 for column in self.inputs if column.width):
            raise not_applicable("A column of this kind does not work beside curves or dates.")
        spec, classes = data.spec, len(data.classes or [])
        self.loss = Multinomial(classes) if classes > 2 else spec.family.loss(spec.options)
        part, names = fitted_inputs.part, fitted_inputs.names
        self.count = data.split.count(part)
        share = min(SEARCH_ROWS, SEARCH_CELLS // len(self.variables), self.count) / self.count
        self.is_sampled = share < 1

        locate = partial(locate_rows, Encoder(self.inputs))
        drawn = Located.joined(data.rows(part, names, share).derive(locate).aggregate(_listed, add))
        whole = bare = _in_blocks(drawn)
        if self.is_sampled:
            whole = data.pieces(part, names, len(self.variables)).derive(locate)
            bare = data.rows(part, []).derive(partial(locate_rows, Encoder([])))
        self.weighing = choose_weighing(
            self.loss,
            self.variables,
            drawn,
            bare,
            whole,
            is_weighted=spec.weight is not None,
            is_automatic=spec.transform.auto,
        )
        weigh = partial(_weighed, self.weighing, class_weights(data, fitted_inputs))
        self.rows, self._drawn = whole.derive(weigh), weigh(drawn)
        self.sample = _in_blocks(self._drawn)
        totals = bare.derive(weigh).aggregate(
            partial(_TargetTotals.of, classes), _TargetTotals.plus
        )
        self.prior, self.observations = totals.by_class / totals.size, totals.observations
        self._is_positive = totals.least >= 0 and self.prior[0] > 0
        # A blank's slot is the last, so a row that was located there is left with none.
        self.inputs = with_common_blanks(self.inputs, self.observations)
        self.variables = variables_of(self.inputs)

    def plan(self, time: str | None = None, form: TrendForm = "curve") -> TermPlan:
        """`form` is that of the trend in the column `time`."""
        spec = self.data.spec
        is_between = [bool(fractions.any()) for fractions in self._drawn.fraction]
        marginals = [
            # A sample cannot show that no row of a number lies between its knots.
            Marginal(at, v.axis, v.axis, bool(is_between[at] or (self.is_sampled and v.axis.knots)))
            for at, v in enumerate(self.variables)
            if v.axis.size > 1
        ]
        trend = next(
            (marginal for marginal in marginals if marginal.index == self._first_variable(time)),
            None,
        )
        if form == "none":
            marginals = [marginal for marginal in marginals if marginal is not trend]
        by_name: dict[str, list[Marginal]] = {}
        for marginal in marginals:
            by_name.setdefault(self.variables[marginal.index].column.name, []).append(marginal)
        named = dict.fromkeys(tuple(sorted(names)) for names in spec.transform.interactions)
        required = [p for a, b in named for p in product(by_name.get(a, []), by_name.get(b, []))]
        strength = spec.options.l2
        if strength is None:
            strength = "auto" if spec.transform.auto else 0.0
        return TermPlan(
            variables=self.variables,
            marginals=marginals,
            plain_strength=None if strength == "auto" else strength,
            required_pairs=required,
            chooses_pairs=self.may_choose,
            most_slots=self.data.limits.terms,
            rows=self.count,
            straight=trend if form == "line" and trend and len(trend.axis.knots) > 1 else None,
        )

    def _first_variable(self, name: str | None) -> int | None:
        return next((at for at, v in enumerate(self.variables) if v.column.name == name), None)

    def predictor(
        self, fitter: AdditiveFitter, time: str | None = None, continuation: Continuation = "hold"
    ) -> Predictor:
        """`continuation` is how the trend in the column `time` runs on past the data."""
        tables, link = tables_of(fitter, self.variables), fitter.loss.link
        inputs = {column.name: column for column in self.inputs}
        # A log link that the fit chose makes a line exponential growth, which seldom lasts.
        extrapolates = link == self.loss.link
        for at, variable in enumerate(self.variables):
            column, axis = variable.column, variable.axis
            if axis.groups and self.data.spec.transform.auto:
                tables.own[at] = with_tame_levels(variable, tables.own[at], self.observations)
            if at == self._first_variable(time):
                axis, tables.own[at] = continued(axis, tables.own[at], continuation)
            elif column.is_smooth and extrapolates and not axis.part:
                axis, tables.own[at] = extrapolated(axis, tables.own[at])
            else:
                continue
            inputs[column.name] = cast(SmoothInput, column).with_axes(
                [axis, *column.own_axes()[1:]]
            )
        intercepts, coefficients = weights_of([*inputs.values()], tables)
        return Predictor(
            inputs=[*inputs.values()],
            array_columns=self.fitted_inputs.names,
            terms=[[column] for column in range(coefficients.shape[1])],
            pairs=tables.pairs,
            intercepts=intercepts.tolist(),
            coefficients=coefficients.tolist(),
            classes=self.data.classes,
            link=link,
            threshold=self.data.spec.options.chosen_threshold if link == "logistic" else None,
        )

    def own_effects(self, plan: TermPlan) -> AdditiveFitter:
        """Fitted under whichever link the request leaves open and the data favours."""
        loss = self.loss
        if loss.score_count > 1 and any(column.direction for column in self.inputs):
            raise not_applicable(
                "`monotone` needs a number or two classes to predict: with more classes there is "
                "no one direction. Leave it out."
            )
        fit = partial(
            search.fit_own_effects, prior=self.prior, rows=self.sample, on_step=self.on_step
        )
        fitter = fit(plan, loss)
        if self.may_choose and loss.link == "identity" and self._is_positive:
            logged = fit(plan, Poisson())
            is_skewed = fitter.unit > self.prior[0] ** 2
            margin = SKEWED_LOG_LINK_MARGIN if is_skewed else LOG_LINK_MARGIN
            if logged.gcv < margin * fitter.gcv:
                return logged
        return fitter

    def complete(self, plan: TermPlan, fitter: AdditiveFitter) -> None:
        """Adds the pairs, and fits on all the rows."""
        search.add_pairs(plan, fitter, self.sample, search.ROUNDS)
        if not self.is_sampled:
            self._finish(fitter, self.sample, FINAL_UPDATES)
            return
        with self.rows.kept() as rows:
            search.add_pairs(plan, fitter, rows, rounds=1)
            self._finish(fitter, rows, FINAL_UPDATES)

    def _finish(self, fitter: AdditiveFitter, rows: Blocks[Located], updates: int) -> None:
        with fitter.on(rows):
            fitter.improve(updates, is_last=True)
            directions = enumerate(variable.column.direction for variable in self.variables)
            rises = [results.rises_of(fitter.terms, at, way) for at, way in directions if way]
            if fitter.posterior and any(rises):
                results.constrain(fitter.posterior, [parts for parts in rises if parts])


def within_limit(inputs: Sequence[Input], most_terms: int) -> list[Input]:
    """The inputs, with fewer knots on every curve until their terms are few enough."""
    fitting = list(inputs)
    for knots in (60, 24, 16, 12, 8, 6, 4, 3, 2):
        if sum(column.width for column in fitting) <= most_terms:
            break
        fitting = [column.coarsened(knots) for column in inputs]
    return fitting


class _TargetTotals(NamedTuple):
    by_class: Floats
    """Each class's weight, or the weighted sum of a numeric target."""
    size: float
    """The sum of the weights times the exposures."""
    observations: float
    least: float

    @classmethod
    def of(cls, classes: int, rows: Located) -> Self:
        by_class = np.array([rows.weight @ rows.target])
        if classes:
            by_class = np.bincount(rows.target.astype(np.intp), rows.weight, classes).astype(float)
        size = float(rows.weight @ np.exp(rows.offset))
        return cls(by_class, size, float(rows.count.sum()), float(rows.target.min(initial=np.inf)))

    def plus(self, other: Self) -> "_TargetTotals":
        return _TargetTotals._make([*map(add, self[:3], other[:3]), min(self.least, other.least)])


def _weighed(weighing: RowWeighing, by_class: Floats | None, rows: Located) -> Located:
    rows = weighing(rows)
    if by_class is None:
        return rows
    return replace(rows, weight=rows.weight * by_class[rows.target.astype(np.intp)])


def _listed(block: Located) -> list[Located]:
    return [block]


def _in_blocks(rows: Located) -> Blocks[Located]:
    count = max(round(len(rows.target) / ROWS_A_BLOCK), 1)
    ends = np.linspace(0, len(rows.target), count + 1).astype(int).tolist()
    return LocalBlocks([partial(rows.take, run) for run in map(slice, ends, ends[1:])])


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
