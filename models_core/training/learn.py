"""Everything that is learnt from one part of the rows: tuning, selection, fit and calibration."""

from dataclasses import replace

from models_core.columns.date import without_brief_season
from models_core.columns.kinds import KINDS
from models_core.columns.text import text_inputs
from models_core.errors import DataError, Notice, listing
from models_core.spec_checks import declared_text, is_additive
from models_core.splits import EVERY_ROW, TEST, TRAIN
from models_core.training.calibration import MIN_ROWS_FOR_FOLDS, calibrated, with_margin_scale
from models_core.training.dataset import Dataset, FittedInputs
from models_core.training.problem import PartitionFit, PlainProblem, plain_problem
from models_core.training.progress import ProgressRange, whole_job
from models_core.training.select import select
from models_core.training.tune import LossSums, held_out_losses, tune

KNOTS_BESIDE_TEXT = 8
"""The fit with text has only a ridge to keep a curve smooth."""

ENOUGH_HELD_ROWS = 300
"""Folds are tried until they have held out so many rows."""


def learn(
    data: Dataset,
    fitted_inputs: FittedInputs,
    progress: ProgressRange,
    infer: bool = False,
    nearby: PartitionFit | None = None,
) -> PartitionFit:
    """Fits a text, additive or plain model, whichever the inputs and the spec call for.

    `nearby` was learnt from nearly the same rows. It only saves time.
    """
    # These two are imported on use, so that a plain model never waits for their loops.
    if text_inputs(fitted_inputs.inputs):
        from models_core.fit.additive.evidence import with_common_blanks
        from models_core.training.text import learn_with_text

        inputs = [column.coarsened(KNOTS_BESIDE_TEXT) for column in fitted_inputs.inputs]
        time = data.spec.validation.time
        inputs = [without_brief_season(own) if own.name == time else own for own in inputs]
        inputs = with_common_blanks(inputs, data.count(fitted_inputs.part))
        fitted_inputs = replace(fitted_inputs, inputs=inputs)
        predictor, fit = learn_with_text(data, fitted_inputs, progress)
        return PartitionFit(predictor, fit, None, fitted_inputs, None, None)
    if is_additive(data.spec):
        from models_core.training.forecast import learn_additive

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
    with plain_problem(data, fitted_inputs) as problem:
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


def _has_same_terms(problem: PlainProblem, other: PartitionFit) -> bool:
    ours, theirs = (
        [column.column_names() for column in side.fitted_inputs.inputs] for side in (problem, other)
    )
    return ours == theirs and not problem.projection


def unhelpful_text(data: Dataset) -> list[str]:
    """The text columns, if folds of the training rows are predicted better without them.

    The fit with text has no pairs, no log link and only coarse curves, and a column of names or
    addresses seldom makes up for those.
    """
    spec = data.spec
    texts = [name for name, kind in data.kinds.items() if KINDS[kind].has_words]
    others = [name for name in data.kinds if name not in texts]
    is_asked_for = declared_text(spec) or not set(texts).isdisjoint(spec.features or [])
    if is_asked_for or not (texts and others and is_additive(spec)):
        return []
    part = TRAIN if data.split.count(TEST) else EVERY_ROW
    if data.count(part) < MIN_ROWS_FOR_FOLDS or len(data.classes or []) > data.limits.classes:
        return []
    with_text, without_text, progress = LossSums(), LossSums(), whole_job(None)
    try:
        for training in reversed(data.split.without_each_fold(part, "transform.auto")):
            fold = data.fit_inputs(training)
            rivals = [learn(data, own, progress).predictor for own in (fold, fold.keeping(others))]
            first, second = held_out_losses(data, fold, rivals)
            with_text, without_text = with_text + first, without_text + second
            if with_text.rows >= ENOUGH_HELD_ROWS:
                break
    except DataError:
        # There are too few groups or times for folds, or one of the two fits does not apply.
        return []
    return texts if without_text.total < with_text.total else []


def unhelpful_text_notice(names: list[str]) -> Notice:
    """The warning for the columns that `unhelpful_text` found."""
    message = (
        f"Left out {listing(names)}: held-out rows were predicted better without this text, which "
        "rules out pairs and the log link. To use it anyway, give it the kind `text` in `columns`."
    )
    return Notice(code="free_text_column", message=message, columns=names)
