"""Chooses how a model treats time, by fitting on earlier rows and judging on later ones.

Only later rows can tell whether a trend lasts. On rows drawn at random, any wiggle in it helps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import cast, get_args

import numpy as np

from models_core.additive.fitter import Fitter
from models_core.additive.likelihood import Likelihood
from models_core.additive.run_on import CONTINUATION_WORDS, FORM_WORDS, Continuation, TrendForm
from models_core.additive.search import fit_own_effects
from models_core.arrays import Floats
from models_core.errors import quote
from models_core.features.rows import Rows
from models_core.inputs.smooth import SmoothInput
from models_core.pipeline.learning.additive_training import Training
from models_core.pipeline.opening.dataset import FittedInputs
from models_core.schema.predictor import Predictor
from models_core.scoring.scorer import Scorer

LEAST_EARLIER_ROWS = 30
CLEARLY_BETTER = 0.97
"""A choice replaces a more cautious one only if its loss is below this share of that one's."""


@dataclass(frozen=True)
class TimeChoice:
    column: str
    form: TrendForm
    continuation: Continuation

    def in_words(self) -> str:
        text = f"Judged on later rows, the trend in {quote(self.column)} is {FORM_WORDS[self.form]}"
        if self.form == "none":
            return f"{text}."
        return f"{text}. Past the data, it {CONTINUATION_WORDS[self.continuation]}."


def fit_with_time(training: Training, time: TimeChoice | None) -> tuple[Fitter, Predictor]:
    """The whole additive fit, with the trend that later rows favoured."""
    plan = training.plan(time.column, time.form) if time else training.plan()
    fitter = training.own_effects(plan)
    training.complete(plan, fitter)
    if time:
        return fitter, training.predictor(fitter, time.column, time.continuation)
    return fitter, training.predictor(fitter)


def choose_for_time(training: Training) -> TimeChoice | None:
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
    likelihood = training.own_effects(training.plan()).likelihood
    trial = Training(data, _with_own_trend(data.fit_inputs(earlier), whole, name), training.on_step)
    choices, scorers = [], []
    for form in get_args(TrendForm):
        fitter = fit_own_effects(
            trial.plan(name, form), likelihood, trial.prior, trial.sample, trial.on_step
        )
        for continuation in get_args(Continuation):
            choices.append(TimeChoice(name, form, continuation))
            scorers.append(Scorer(trial.predictor(fitter, name, continuation)))
    losses = data.rows(later, whole.names).aggregate(partial(_losses, likelihood, scorers), add)
    best = 0
    for at, loss in enumerate(losses):
        if loss < CLEARLY_BETTER * losses[best]:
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


def _losses(likelihood: Likelihood, scorers: Sequence[Scorer], rows: Rows) -> Floats:
    found = (likelihood.derivatives(rows.target, scorer.scores(rows.table).T) for scorer in scorers)
    return np.array([rows.total(derivatives.loss) for derivatives in found])
