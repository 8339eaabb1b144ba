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
from models_core.pipeline.roles import choose_inputs
from models_core.pipeline.scan import ColumnScan
from models_core.pipeline.summary import summarise, why_no_inference
from models_core.records.options import Limits
from models_core.records.results import Diagnostics, Metrics, Progress
from models_core.schema.checks import (
    check_class_sizes,
    check_classes,
    check_components,
    check_spec,
    check_width,
    match_columns,
    no_rows,
)
from models_core.schema.predictor import CategoryInput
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
    dates = _unused_dates(spec, profiles)
    usable = as_blocks(data).derive(partial(usable_rows, spec, dates))
    with one_blas_thread(), usable.kept() as blocks:
        scan = blocks.aggregate(partial(ColumnScan.of, spec, limits), add)
        names = [profile.name for profile in profiles] or scan.source_names
        spec = match_columns(spec, names)
        dataset, found = _open(blocks, spec, scan, limits, dates)
        model = _build(dataset, working)
    predictor = model.predictor
    if positional:
        columns = [name for name in names if name != spec.target]
        predictor = predictor.model_copy(update={"array_columns": columns})
    warnings = [*notices, *found, *model.warnings]
    return model.model_copy(update={"predictor": predictor, "warnings": warnings})


def _unused_dates(spec: Spec, profiles: Sequence[ColumnProfile]) -> list[str]:
    used_otherwise = (spec.target, *spec.categorical)
    return [
        profile.name
        for profile in profiles
        if profile.type == "date"
        and profile.name not in used_otherwise
        and (spec.features is None or profile.name in spec.features)
    ]


def _open(
    blocks: Blocks[RawRows], spec: Spec, scan: ColumnScan, limits: Limits, dates: list[str]
) -> tuple[Dataset, list[Notice]]:
    if not scan.rows:
        raise no_rows(spec)
    if spec.is_classifier:
        check_classes(spec, scan.classes(), limits)
        check_class_sizes(spec, len(scan.classes()), scan.rows)
    inputs, notices = choose_inputs(spec, scan, dates)
    indicators = [len(c.levels) - 1 for c in inputs if isinstance(c, CategoryInput)]
    numbers = len(inputs) - len(indicators)
    check_width(spec, numbers, indicators, limits)
    check_components(spec, numbers, indicators)
    notices = unlabelled_notices(spec.target, scan.unlabelled) + notices
    return Dataset(blocks, spec, scan, inputs), notices


def _build(data: Dataset, progress: ProgressRange) -> Model:
    spec, is_tested = data.spec, bool(data.split.count(TEST))
    fitting, measuring, testing = progress.divide([8, 1, 7 * is_tested])
    fitted_inputs = data.fit_inputs(EVERY_ROW)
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
