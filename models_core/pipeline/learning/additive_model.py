"""The additive model of one part of the rows, as the pipeline asks for it."""

from dataclasses import replace

import numpy as np

from models_core.additive.fitter import Fitter
from models_core.additive.results import (
    describe_terms,
    plain_errors,
    smooth_terms,
)
from models_core.additive.variables import variables_of
from models_core.errors import Notice
from models_core.fitting.result import Fit, Inference
from models_core.pipeline.learning.additive_training import Training
from models_core.pipeline.learning.extrapolation import choose_for_time, fit_with_time
from models_core.pipeline.learning.fitted import PartitionFit
from models_core.pipeline.learning.simpler_forms import Form, choose_form
from models_core.pipeline.opening.dataset import Dataset, FittedInputs
from models_core.pipeline.progress import ProgressRange
from models_core.records.results import Convergence
from models_core.records.smoothing import Smoothing
from models_core.schema.predictor import Predictor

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
    costs: list[float] = []

    def on_step(cost: float) -> None:
        costs.append(cost)
        progress.on_iteration(len(costs), cost)

    training = Training(data, fitted_inputs, on_step)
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
    if form is not Form.FULL:
        choices.insert(0, form.in_words(data.spec))
    terms = []
    if infer and fitter.posterior:
        served = variables_of(predictor.inputs)
        terms = list(smooth_terms(fitter.posterior, training.variables, served))
    smoothing = Smoothing(terms=terms, freedom=round(fitter.freedom, 2), choices=choices)
    fitted_inputs = replace(fitted_inputs, inputs=predictor.inputs)
    return PartitionFit(predictor, fit, None, fitted_inputs, None, None, smoothing)


def _inference(training: Training, fitter: Fitter, predictor: Predictor) -> Inference | None:
    """For the plain columns beside a curve, as mgcv gives for a model's parametric terms."""
    spec, posterior = training.data.spec, fitter.posterior
    is_chosen = spec.transform.auto or any(column.direction for column in predictor.inputs)
    if is_chosen or spec.options.class_weight or not posterior or len(posterior.roots) > 1:
        return None
    errors = plain_errors(posterior, predictor.inputs, training.variables)
    if np.isnan(errors).all():
        return None
    return Inference(errors, None if spec.is_classifier else training.count - fitter.freedom)


def _convergence(fitter: Fitter, costs: list[float]) -> Convergence:
    return Convergence(
        converged=fitter.has_converged,
        reason="tolerance" if fitter.has_converged else "max_iterations",
        solver="additive",
        iterations=len(costs),
        cost=costs[-1],
        history=costs,
    )
