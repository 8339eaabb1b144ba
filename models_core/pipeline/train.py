"""The one fit pipeline, from blocks of rows and a spec to a model."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import add

from models_core.data.blocks import Blocks, one_blas_thread
from models_core.data.splits import EVERY_ROW, TEST, TRAIN
from models_core.data.table import ColumnProfile, Table
from models_core.errors import DataError, Notice
from models_core.features.rows import RawRows, as_blocks, unlabelled_notices, usable_rows
from models_core.metrics.evaluator import Measured
from models_core.model import Model
from models_core.pipeline.advice import class_advice, quality_advice
from models_core.pipeline.calibration import MIN_ROWS_FOR_FOLDS
from models_core.pipeline.column_advice import collinearity_advice, fit_advice, leak_advice
from models_core.pipeline.dataset import Dataset, FittedInputs
from models_core.pipeline.diagnostics import Sample, draw_sample, nonconformity
from models_core.pipeline.partition_fit import PartitionFit, learn
from models_core.pipeline.progress import ProgressRange, whole_job
from models_core.pipeline.roles import choose_kinds, cleaning_notices
from models_core.pipeline.scan import ColumnScan
from models_core.pipeline.summary import summarise, why_no_inference
from models_core.records.options import Limits
from models_core.records.results import Diagnostics, Metrics, Progress
from models_core.schema.checks import (
    check_class_sizes,
    check_classes,
    check_components,
    check_label_lengths,
    check_spec,
    check_width,
    no_rows,
)
from models_core.schema.roles import match_columns
from models_core.schema.spec import Spec


def train(
    data: Table | Blocks[Table],
    spec: Spec,
    *,
    limits: Limits = Limits(),  # noqa: B008
    profiles: Sequence[ColumnProfile] = (),
    notices: Sequence[Notice] = (),
    positional: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> Model:
    """Fits a model on every row, and tests a separate fit on rows that it never saw.

    `profiles` tell which columns are dates, and `notices` are the reader's warnings. A `positional`
    model takes array rows as wide as its training rows, even where it leaves a column out.
    """
    spec = check_spec(spec, profiles, limits)
    reading, working = whole_job(on_progress).divide([1, 9])
    reading.begin("reading")
    source = as_blocks(data)
    names = [profile.name for profile in profiles] or source.in_one_place(_column_names)
    spec = match_columns(spec, names)
    dates = _unused_dates(spec, profiles)
    with one_blas_thread(), source.derive(partial(usable_rows, spec, dates)).kept() as blocks:
        scan = blocks.aggregate(partial(ColumnScan.of, spec, limits), add)
        dataset, fitted_inputs, found = _open(blocks, spec, scan, limits, dates)
        model = _build(dataset, fitted_inputs, working)
    predictor = model.predictor
    if positional:
        columns = [name for name in names if name != spec.target]
        predictor = predictor.model_copy(update={"array_columns": columns})
    warnings = [*notices, *found, *model.warnings]
    return model.model_copy(update={"predictor": predictor, "warnings": warnings})


def _column_names(loaders: Sequence[Callable[[], Table]]) -> list[str]:
    return list(loaders[0]().names)


def _unused_dates(spec: Spec, profiles: Sequence[ColumnProfile]) -> list[str]:
    declared = spec.declared_kinds
    offered = set(spec.feature_names([profile.name for profile in profiles])) - declared.keys()
    return [p.name for p in profiles if p.type == "date" and p.name in offered]


def _open(
    blocks: Blocks[RawRows], spec: Spec, scan: ColumnScan, limits: Limits, dates: list[str]
) -> tuple[Dataset, FittedInputs, list[Notice]]:
    if not scan.rows:
        raise no_rows(spec)
    if spec.is_classifier:
        classes = scan.classes(spec.positive)
        check_label_lengths(spec.target, classes)
        check_classes(spec, classes, limits)
        check_class_sizes(spec, len(classes), scan.rows)
    kinds, left_out = choose_kinds(spec, scan, dates)
    data = Dataset(blocks, spec, scan, kinds)
    fitted_inputs = data.fit_inputs(EVERY_ROW)
    inputs = fitted_inputs.inputs
    for column in inputs:
        check_label_lengths(column.name, column.known_labels)
        if options := spec.columns.get(column.name):
            column.check_options(options)
    numbers = [column.name for column in inputs if column.has_powers]
    widths = {column.name: column.width for column in inputs if not column.has_powers}
    check_width(spec, numbers, widths, limits)
    check_components(spec, len(numbers), list(widths.values()))
    unlabelled = unlabelled_notices(spec.target, scan.unlabelled)
    return data, fitted_inputs, [*unlabelled, *left_out, *cleaning_notices(spec, scan, inputs)]


def _build(data: Dataset, fitted_inputs: FittedInputs, progress: ProgressRange) -> Model:
    spec = data.spec
    fitting, measuring, testing = progress.divide([8, 1, 7 if data.split.count(TEST) else 0])
    served = learn(data, fitted_inputs, fitting.begin("fitting"), infer=not why_no_inference(spec))
    measuring.begin("measuring")
    own = served.evaluator(data, EVERY_ROW).measure(
        data.rows(EVERY_ROW, served.fitted_inputs.names)
    )
    sample = draw_sample(data, fitted_inputs)
    test, held_out_scores, notices = _test(data, testing)

    metrics = Metrics(train=own.scores, test=test.scores if test else None)
    predictor = served.predictor.model_copy(update={"nonconformity": held_out_scores})
    return Model(
        spec=spec,
        predictor=predictor,
        metrics=metrics,
        prior=fitted_inputs.prior.tolist(),
        convergence=served.fit.convergence,
        summary=summarise(spec, predictor, served.fit, served.builder.order),
        warnings=[*_advice(data, fitted_inputs, served, sample, metrics), *notices],
        penalty=served.fit.penalty,
        selection=served.selection,
        pca=served.pca,
        thresholds=test.thresholds if test else None,
        diagnostics=Diagnostics(
            held_out=test is not None,
            roc=(test or own).roc,
            calibration=(test or own).calibration,
            sample=sample.by_name(predictor.features),
            sample_target=sample.target.tolist(),
        ),
    )


def _test(
    data: Dataset, progress: ProgressRange
) -> tuple[Measured | None, list[float], list[Notice]]:
    """The whole method again, from the training rows alone, scored once on the test rows."""
    if not data.split.count(TEST):
        return None, [], []
    try:
        partition_fit = learn(data, data.fit_inputs(TRAIN), progress.begin("testing"))
        evaluator = partition_fit.evaluator(data, TEST)
        return (
            evaluator.measure(data.rows(TEST, partition_fit.fitted_inputs.names)),
            nonconformity(data, evaluator),
            [],
        )
    except DataError as error:
        message = f"There are no test metrics, as the fit without the test rows failed. {error}"
        return None, [], [Notice(code="not_tested", message=message)]


def _advice(
    data: Dataset,
    fitted_inputs: FittedInputs,
    served: PartitionFit,
    sample: Sample,
    metrics: Metrics,
) -> Iterator[Notice]:
    spec, predictor = data.spec, served.predictor
    yield from leak_advice(spec, sample)
    if spec.transform.pca or spec.transform.kernel:
        yield from served.fit.notices
    else:
        found = list(fit_advice(served.fit, predictor, served.builder))
        yield from found
        told = {name for n in found if n.code == "collinear_columns" for name in n.columns}
        yield from collinearity_advice(sample, set(predictor.features) - told)
    yield from class_advice(data, fitted_inputs)
    terms = int(served.fit.coefficients.any(axis=0).sum())
    yield from quality_advice(metrics, spec.target, terms)
    if spec.options.calibrate and metrics.train.rows < MIN_ROWS_FOR_FOLDS:
        message = (
            f"With under {MIN_ROWS_FOR_FOLDS} rows there are too few for folds, so the "
            "probabilities were fitted on the training scores and may be too sure. Add rows."
        )
        yield Notice(code="calibrated_in_sample", message=message)
