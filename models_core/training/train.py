"""The one training pipeline, from blocks of rows and a spec to a tested model.

`train` scans the rows, chooses each column's kind, finds any copies and plans the split. It then
fits all the rows, and tests a second fit that never saw the test rows.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from models_core.blocks import Blocks, one_blas_thread
from models_core.columns.parsing import ReadingRules
from models_core.columns.text import text_inputs
from models_core.errors import DataError, Notice
from models_core.features.rows import Rows, as_blocks, column_names
from models_core.fingerprints import learn_fingerprints
from models_core.metrics.evaluator import Evaluator, Measured
from models_core.metrics.measure import measure, measure_with_uncertainty
from models_core.model import Model
from models_core.options import Limits
from models_core.predictor import Predictor
from models_core.records import Diagnostics, Metrics, Progress, TestedBy
from models_core.spec import Spec
from models_core.spec_checks import check_spec, match_columns, not_applicable
from models_core.splits import EVERY_ROW, TEST, TRAIN, Part
from models_core.table import ColumnProfile, Table
from models_core.training.advice import (
    class_advice,
    collinearity_advice,
    copies_advice,
    fit_advice,
    leak_advice,
    outlier_advice,
    quality_advice,
    skew_advice,
)
from models_core.training.calibration import MIN_ROWS_FOR_FOLDS
from models_core.training.dataset import Dataset, FittedInputs
from models_core.training.diagnostics import (
    RowSample,
    draw_rows,
    reference_size,
    sample_size,
    summarise,
    training_reference,
    unusual_rows,
    why_no_inference,
)
from models_core.training.learn import learn
from models_core.training.problem import PartitionFit
from models_core.training.progress import ProgressRange, whole_job
from models_core.training.setup import training_data
from models_core.training.spread import with_intervals

ROWS_PER_TERM = 10
"""With so many rows for each term, a wild test error is the row's fault and not the model's."""


@dataclass(frozen=True)
class HeldOut:
    """What the test rows showed. By default there were none."""

    measured: Measured | None = None
    evaluator: Evaluator | None = None
    predictor: Predictor | None = None
    """The served predictor, with what its intervals need."""
    notices: list[Notice] = field(default_factory=list)


def train(
    data: Table | Blocks[Table],
    spec: Spec,
    *,
    test_data: Table | Blocks[Table] | None = None,
    limits: Limits = Limits(),  # noqa: B008
    profiles: Sequence[ColumnProfile] = (),
    notices: Sequence[Notice] = (),
    readings: Mapping[str, ReadingRules] | None = None,
    positional: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> Model:
    """Fits a model on every row, and tests a separate fit on rows that it never saw.

    Given `test_data`, no rows are held out, and the model itself is tested on those.
    `profiles` tell which columns are dates, and `notices` are the reader's warnings. `readings` say
    how it read each column, and the model keeps them. A `positional` model takes array rows as wide
    as its training rows, even where it leaves a column out.
    """
    spec = check_spec(spec, profiles, limits)
    if spec.validation.dataset_id is not None and test_data is None:
        raise not_applicable("`validation.dataset_id` needs the service. Here, pass `test_data`.")
    reading, working = whole_job(on_progress).divide([1, 9])
    reading.begin("reading")
    source = as_blocks(data)
    names = [profile.name for profile in profiles] or column_names(source)
    spec = match_columns(spec, names)
    typed_as_dates = {profile.name for profile in profiles if profile.type == "date"}
    dates = [name for name in names if name in typed_as_dates or name == spec.formatted_time]
    with one_blas_thread(), training_data(source, test_data, spec, dates, limits) as opened:
        model = assemble(opened.dataset, opened.fitted_inputs, working)
    predictor = model.predictor.with_readings(readings or {}, spec.roles.values())
    if positional:
        columns = [name for name in names if name != spec.target]
        predictor = predictor.model_copy(update={"array_columns": columns})
    as_dates = {column.name for column in predictor.inputs if column.is_time}
    notices = [n for n in notices if n.code != "date_as_number" or as_dates.isdisjoint(n.columns)]
    warnings = [*notices, *opened.notices, *model.warnings]
    tested_by = model.tested_by
    if tested_by and test_data is not None:
        tested_by = TestedBy(method="dataset")
    # The spec stays the request's, so that a training `like` this one chooses its own time.
    return model.model_copy(
        update={"spec": spec, "tested_by": tested_by, "predictor": predictor, "warnings": warnings}
    )


def assemble(data: Dataset, fitted_inputs: FittedInputs, progress: ProgressRange) -> Model:
    """Fits the model, measures it, tests its method, and gathers what it reports."""
    spec = data.spec
    fits_again = data.split.count(TEST) > 0
    fitting, measuring, testing = progress.divide([8, 1, 7 if fits_again else 0])
    served = learn(data, fitted_inputs, fitting.begin("fitting"), infer=not why_no_inference(spec))
    measuring.begin("measuring")
    evaluator = _evaluator(data, served, EVERY_ROW)
    own = measure(evaluator, _rows_to_measure(data, EVERY_ROW, served))
    inputs, names = served.predictor.inputs, served.predictor.features
    drawn = draw_rows(data, EVERY_ROW, fitted_inputs.names, reference_size(inputs))
    shown = drawn.take(slice(sample_size(fitted_inputs.inputs, len(fitted_inputs.prior))))
    sample = RowSample.of(fitted_inputs.inputs, shown)
    held_out = _test(data, served, testing)

    test = held_out.measured
    metrics = Metrics(train=own.scores, test=test.scores if test else None)
    predictor = held_out.predictor or served.predictor
    # Wild rows rule the metrics, which then say nothing of skill or of overfitting.
    outliers = list(outlier_advice(data, EVERY_ROW, evaluator, own.scores, sample))
    warnings = [
        *_column_advice(data, served, sample),
        *class_advice(data, fitted_inputs, predictor),
        *skew_advice(data, evaluator, sample),
        *(outliers or _skill_advice(data, served, sample, metrics, held_out)),
        *_calibration_advice(data),
        *held_out.notices,
    ]
    # Beside a class of negligible weight, rounding can take the other's share past 1.
    prior = fitted_inputs.prior.clip(max=1) if spec.is_classifier else fitted_inputs.prior
    return Model(
        spec=spec,
        predictor=predictor,
        metrics=metrics,
        uncertainty=test.uncertainty if test else None,
        prior=prior.tolist(),
        convergence=served.fit.convergence,
        summary=summarise(spec, predictor, served.fit, served.order),
        warnings=warnings,
        penalty=served.fit.penalty,
        selection=served.selection,
        pca=served.pca,
        smoothing=served.smoothing,
        thresholds=test.thresholds if test else None,
        reference=training_reference(
            data, served, drawn, held_out.evaluator, (test or own).calibration
        ),
        fingerprints=learn_fingerprints(inputs, data.rows(EVERY_ROW, names), data.has_copies),
        diagnostics=Diagnostics(
            held_out=test is not None,
            roc=(test or own).roc,
            calibration=(test or own).calibration,
            sample={name: cells for name, cells in sample.by_name().items() if name in names},
            sample_scores=evaluator.scores(shown).tolist() if text_inputs(inputs) else [],
            sample_target=sample.target.tolist(),
            unusual=unusual_rows(data, evaluator, sample),
        ),
    )


def _test(data: Dataset, served: PartitionFit, progress: ProgressRange) -> HeldOut:
    """Runs the whole method again on the training rows alone, and scores it on the test rows."""
    if not data.count(TEST):
        return HeldOut()
    try:
        testing = progress.begin("testing")
        trial = served
        if not data.has_separate_test:
            trial = learn(data, data.fit_inputs(TRAIN), testing, nearby=served)
        evaluator = _evaluator(data, trial, TEST)
        measured = measure_with_uncertainty(evaluator, _rows_to_measure(data, TEST, trial))
        return HeldOut(measured, evaluator, with_intervals(data, served.predictor, evaluator))
    except DataError as error:
        step = "scoring them" if data.has_separate_test else "the fit without them"
        message = f"There are no metrics for the test rows, as {step} failed. {error}"
        return HeldOut(notices=[Notice(code="not_tested", message=message)])


def _rows_to_measure(data: Dataset, part: Part, partition_fit: PartitionFit) -> Blocks[Rows]:
    """Measuring gives each row a score for every class, so many classes need smaller blocks."""
    return data.pieces(part, partition_fit.fitted_inputs.names, len(data.classes or []))


def _evaluator(data: Dataset, partition_fit: PartitionFit, part: Part) -> Evaluator:
    return Evaluator.of(
        data.spec,
        partition_fit.predictor,
        partition_fit.fitted_inputs.prior,
        complete=data.is_complete,
        rows=data.count(part),
        with_thresholds=part == TEST,
    )


def _column_advice(data: Dataset, served: PartitionFit, sample: RowSample) -> Iterator[Notice]:
    spec, predictor = data.spec, served.predictor
    yield from leak_advice(spec, sample)
    if served.fit.inference and not served.smoothing:
        yield from copies_advice(data)
    if spec.transform.pca or spec.transform.kernel or not served.builder:
        yield from served.fit.notices
        return
    found = list(fit_advice(served.fit, predictor, served.builder))
    yield from found
    told = {name for n in found if n.code == "collinear_columns" for name in n.columns}
    yield from collinearity_advice(sample, set(predictor.features) - told)


def _skill_advice(
    data: Dataset, served: PartitionFit, sample: RowSample, metrics: Metrics, held_out: HeldOut
) -> list[Notice]:
    uncertainty = held_out.measured.uncertainty if held_out.measured else None
    notices = list(quality_advice(data, served, metrics, uncertainty or {}))
    has_few_terms = served.freedom * ROWS_PER_TERM <= data.count(EVERY_ROW)
    if notices and has_few_terms and held_out.evaluator and metrics.test:
        # A wild row can bend the served fit towards itself, and so show only where it is held out.
        return list(outlier_advice(data, TEST, held_out.evaluator, metrics.test, sample)) or notices
    return notices


def _calibration_advice(data: Dataset) -> Iterator[Notice]:
    if data.spec.options.calibrate and data.count(EVERY_ROW) < MIN_ROWS_FOR_FOLDS:
        message = (
            f"With under {MIN_ROWS_FOR_FOLDS} rows there are too few for folds, so the "
            "probabilities were fitted on the training scores and may be too sure. Add rows."
        )
        yield Notice(code="calibrated_in_sample", message=message)
