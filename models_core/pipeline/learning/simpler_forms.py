"""Tests curves and pairs on new groups or later rows, and falls back on a simpler model.

The additive fit takes rows to be independent. Where rows come in groups or in runs of time, a
curve can tell the groups apart, and so fit far better than it will ever predict.
"""

from collections.abc import Callable
from copy import copy
from enum import Enum

from models_core.data.splits import Part
from models_core.errors import DataError
from models_core.inputs.kinds import KINDS
from models_core.pipeline.learning.additive_training import Training
from models_core.pipeline.learning.cross_validation import held_out_losses
from models_core.pipeline.learning.extrapolation import CLEARLY_BETTER, TimeChoice, fit_with_time
from models_core.pipeline.opening.dataset import Dataset, FittedInputs
from models_core.schema.spec import Spec

ENOUGH_HELD_ROWS = 3_000
"""Folds are tried, from the last, until they have held out so many rows."""
LATEST_FOLDS = 2
"""Earlier folds in time have too little history to speak for the model that is served."""


class Form(Enum):
    """What `transform.auto` does without. What the request states always stays."""

    FULL = ""
    CURVES = "pairs or the log link"
    SLOPES = "curves, pairs or the log link"

    def training(
        self, data: Dataset, part: Part, names: list[str], on_step: Callable[[float], None]
    ) -> Training:
        """These columns of the part, with the kinds that this form gives them."""
        if self is Form.SLOPES:
            data = copy(data)
            data.kinds = data.kinds | dict.fromkeys(_guessed_curves(data), "number")
        fitted_inputs = data.fit_inputs(part).keeping(names)
        return Training(data, fitted_inputs, on_step, is_simple=self is not Form.FULL)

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
