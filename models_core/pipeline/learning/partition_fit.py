"""Everything that is learnt from one part of the rows: tuning, selection, fit and calibration."""

from dataclasses import replace

from models_core.inputs.text import text_inputs
from models_core.pipeline.learning.calibration import calibrated, with_margin_scale
from models_core.pipeline.learning.fitted import PartitionFit
from models_core.pipeline.learning.problem import Problem, prepare
from models_core.pipeline.learning.selection import select
from models_core.pipeline.learning.tuning import tune
from models_core.pipeline.opening.dataset import Dataset, FittedInputs
from models_core.pipeline.progress import ProgressRange
from models_core.schema.additive_checks import is_additive

KNOTS_BESIDE_TEXT = 8
"""The fit with text has only a ridge to keep a curve smooth."""


def learn(
    data: Dataset,
    fitted_inputs: FittedInputs,
    progress: ProgressRange,
    infer: bool = False,
    nearby: PartitionFit | None = None,
) -> PartitionFit:
    """`nearby` was learnt from nearly the same rows. It only saves time."""
    # These two are imported on use, so that a plain model never waits for Numba.
    if text_inputs(fitted_inputs.inputs):
        from models_core.pipeline.learning.text_fit.learn import learn_with_text

        inputs = [column.coarsened(KNOTS_BESIDE_TEXT) for column in fitted_inputs.inputs]
        fitted_inputs = replace(fitted_inputs, inputs=inputs)
        predictor, fit = learn_with_text(data, fitted_inputs, progress)
        return PartitionFit(predictor, fit, None, fitted_inputs, None, None)
    if is_additive(data.spec):
        from models_core.pipeline.learning.additive_model import learn_additive

        return learn_additive(data, fitted_inputs, progress, infer)
    spec, folds = data.spec, data.split.folds
    tuning_effort = 5 * folds if "auto" in (spec.options.l1, spec.options.l2) else 0
    tuning, selecting, retuning, fitting, calibrating = progress.divide(
        [
            tuning_effort,
            folds * len(fitted_inputs.inputs) ** 2 / 2 if spec.selection else 0,
            tuning_effort if spec.selection else 0,
            1,
            folds if spec.options.calibrate else 0,
        ]
    )

    options = tune(data, fitted_inputs, tuning)
    selection = select(data, fitted_inputs, options, selecting) if spec.selection else None
    if selection and selection.dropped:
        fitted_inputs = fitted_inputs.keeping(selection.kept)
        options = tune(data, fitted_inputs, retuning)
    fitting.reach(0.0)
    with prepare(data, fitted_inputs) as problem:
        head_start = nearby.fit if nearby and _has_same_terms(problem, nearby) else None
        fit = problem.solve(
            options, infer=infer, on_iteration=fitting.on_iteration, nearby=head_start
        )
    predictor = problem.predictor(fit)
    if fit.link == "sign":
        predictor = with_margin_scale(data, fitted_inputs, predictor)
    if options.calibrate:
        predictor = calibrated(data, fitted_inputs, predictor, calibrating)
    return PartitionFit(predictor, fit, problem.builder, fitted_inputs, problem.pca, selection)


def _has_same_terms(problem: Problem, other: PartitionFit) -> bool:
    ours, theirs = (
        [column.column_names() for column in side.fitted_inputs.inputs] for side in (problem, other)
    )
    return ours == theirs and not problem.projection
