"""Fits, tests and measures a model, and puts the results together."""

from collections.abc import Iterator

from models_core.data.splits import EVERY_ROW, TEST, TRAIN, Part
from models_core.errors import DataError, Notice
from models_core.metrics.evaluator import Evaluator, Measured
from models_core.metrics.measure import measure, measure_with_uncertainty
from models_core.model import Model
from models_core.pipeline.advice import class_advice, quality_advice
from models_core.pipeline.calibration import MIN_ROWS_FOR_FOLDS
from models_core.pipeline.column_advice import collinearity_advice, fit_advice, leak_advice
from models_core.pipeline.dataset import Dataset, FittedInputs
from models_core.pipeline.diagnostics import Sample, draw_sample, nonconformity
from models_core.pipeline.partition_fit import PartitionFit, learn
from models_core.pipeline.progress import ProgressRange
from models_core.pipeline.summary import summarise, why_no_inference
from models_core.records.results import Diagnostics, Metrics


def assemble(data: Dataset, fitted_inputs: FittedInputs, progress: ProgressRange) -> Model:
    spec = data.spec
    fitting, measuring, testing = progress.divide([8, 1, 7 if data.split.count(TEST) else 0])
    served = learn(data, fitted_inputs, fitting.begin("fitting"), infer=not why_no_inference(spec))
    measuring.begin("measuring")
    own = measure(
        _evaluator(data, served, EVERY_ROW), data.rows(EVERY_ROW, served.fitted_inputs.names)
    )
    sample = draw_sample(data, fitted_inputs)
    test, held_out_scores, notices = _test(data, testing)

    metrics = Metrics(train=own.scores, test=test.scores if test else None)
    predictor = served.predictor.model_copy(update={"nonconformity": held_out_scores})
    return Model(
        spec=spec,
        predictor=predictor,
        metrics=metrics,
        uncertainty=test.uncertainty if test else None,
        prior=fitted_inputs.prior.tolist(),
        convergence=served.fit.convergence,
        summary=summarise(spec, predictor, served.fit, served.order),
        warnings=[*_advice(data, fitted_inputs, served, sample, metrics), *notices],
        penalty=served.fit.penalty,
        selection=served.selection,
        pca=served.pca,
        smoothing=served.smoothing,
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
        evaluator = _evaluator(data, partition_fit, TEST)
        rows = data.rows(TEST, partition_fit.fitted_inputs.names)
        return measure_with_uncertainty(evaluator, rows), nonconformity(data, evaluator), []
    except DataError as error:
        message = f"There are no test metrics, as the fit without the test rows failed. {error}"
        return None, [], [Notice(code="not_tested", message=message)]


def _evaluator(data: Dataset, partition_fit: PartitionFit, part: Part) -> Evaluator:
    return Evaluator.of(
        data.spec,
        partition_fit.predictor,
        partition_fit.fitted_inputs.prior,
        complete=data.is_complete,
        rows=data.split.count(part),
        with_thresholds=part == TEST,
    )


def _advice(
    data: Dataset,
    fitted_inputs: FittedInputs,
    served: PartitionFit,
    sample: Sample,
    metrics: Metrics,
) -> Iterator[Notice]:
    spec, predictor = data.spec, served.predictor
    yield from leak_advice(spec, sample)
    if spec.transform.pca or spec.transform.kernel or not served.builder:
        yield from served.fit.notices
    else:
        found = list(fit_advice(served.fit, predictor, served.builder))
        yield from found
        told = {name for n in found if n.code == "collinear_columns" for name in n.columns}
        yield from collinearity_advice(sample, set(predictor.features) - told)
    yield from class_advice(data, fitted_inputs)
    terms = int(served.fit.coefficients.any(axis=0).sum())
    if served.smoothing:
        terms = round(served.smoothing.freedom)
    yield from quality_advice(metrics, spec.target, terms)
    if spec.options.calibrate and metrics.train.rows < MIN_ROWS_FOR_FOLDS:
        message = (
            f"With under {MIN_ROWS_FOR_FOLDS} rows there are too few for folds, so the "
            "probabilities were fitted on the training scores and may be too sure. Add rows."
        )
        yield Notice(code="calibrated_in_sample", message=message)
