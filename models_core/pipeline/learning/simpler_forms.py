"""Tests curves and pairs on new groups or later rows, and falls back on a simpler model.

The additive fit takes rows to be independent. Where rows come in groups or in runs of time, a
curve can tell the groups apart, and so fit far better than it will ever predict.
"""

from copy import copy
from enum import Enum

from models_core.data.splits import Part
from models_core.errors import DataError
from models_core.pipeline.learning.additive_training import Training
from models_core.pipeline.learning.cross_validation import Loss, add_each, held_out_losses
from models_core.pipeline.learning.extrapolation import CLEARLY_BETTER, fit_with_time
from models_core.pipeline.opening.dataset import Dataset, FittedInputs
from models_core.schema.spec import Spec

ENOUGH_HELD_ROWS = 3_000
"""Folds are tried, from the last, until they have held out so many rows."""


class Form(Enum):
    """What `transform.auto` does without. What the request states always stays."""

    FULL = ""
    CURVES = "pairs or the log link"
    SLOPES = "curves, pairs or the log link"

    def rows(self, data: Dataset) -> Dataset:
        """The same rows, with the kinds of column that this form has."""
        if self is not Form.SLOPES:
            return data
        kept = {*data.spec.declared_kinds, data.spec.validation.time}
        straight = copy(data)
        straight.kinds = {
            name: "number" if kind == "curve" and name not in kept else kind
            for name, kind in data.kinds.items()
        }
        return straight

    def in_words(self, spec: Spec) -> str:
        rows = "Later rows" if spec.validation.time else "New groups"
        return f"{rows} were predicted better without {self.value}, so none were chosen."


def choose_form(data: Dataset, whole: FittedInputs) -> Form:
    """The full form, unless the folds of `validation.group` or `.time` clearly favour another."""
    spec = data.spec
    if not (spec.transform.auto and (spec.validation.group or spec.validation.time)):
        return Form.FULL
    forms = [Form.FULL, Form.CURVES]
    if Form.SLOPES.rows(data).kinds != data.kinds:
        forms.append(Form.SLOPES)
    losses = [Loss()] * len(forms)
    try:
        for training in reversed(data.split.without_each_fold(whole.part, "transform.auto")):
            losses = add_each(losses, _fold_losses(data, training, whole.names, forms))
            if losses[0].rows >= ENOUGH_HELD_ROWS:
                break
    except DataError:
        # There are too few groups or times for folds.
        return Form.FULL
    best = min(range(len(forms)), key=lambda at: losses[at].total)
    return forms[best] if losses[best].total < CLEARLY_BETTER * losses[0].total else Form.FULL


def _fold_losses(data: Dataset, part: Part, names: list[str], forms: list[Form]) -> list[Loss]:
    """Each form's loss on the fold that the part leaves out."""
    predictors = []
    for form in forms:
        rows = form.rows(data)
        fitted_inputs = rows.fit_inputs(part).keeping(names)
        training = Training(rows, fitted_inputs, lambda _: None, form is not Form.FULL)
        _, _, predictor = fit_with_time(training)
        predictors.append(predictor)
    return held_out_losses(data, fitted_inputs, predictors)
