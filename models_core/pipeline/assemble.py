"""Fits, tests and measures a model, and puts the results together."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from models_core.data.blocks import Blocks
from models_core.data.splits import EVERY_ROW, TEST, TRAIN, Part
from models_core.errors import DataError, Notice
from models_core.features.rows import Rows
from models_core.inputs.text import text_inputs
from models_core.metrics.evaluator import Evaluator, Measured
from models_core.metrics.measure import measure, measure_with_uncertainty
from models_core.model import Model
from models_core.pipeline.advice.classes import class_advice
from models_core.pipeline.advice.columns import (
    baseline_advice,
    collinearity_advice,
    fit_advice,
    leak_advice,
)
from models_core.pipeline.advice.skill import quality_advice
from models_core.pipeline.advice.target import outlier_advice, skew_advice
from models_core.pipeline.learning.calibration import MIN_ROWS_FOR_FOLDS
from models_core.pipeline.learning.fitted import PartitionFit
from models_core.pipeline.learning.partition_fit import learn
from models_core.pipeline.opening.dataset import Dataset, FittedInputs
from models_core.pipeline.progress import ProgressRange
from models_core.pipeline.reporting.diagnostics import (
    Sample,
    draw_sample,
    nonconformity,
    score_sample,
)
from models_core.pipeline.reporting.reference import training_reference
from models_core.pipeline.reporting.spread import spread_power
from models_core.pipeline.reporting.summary import summarise, why_no_inference
from models_core.pipeline.reporting.unusual_rows import unusual_rows
from models_core.records.results import Diagnostics, Metrics

ROWS_PER_TERM = 10
"""With so many rows for each term, a wild test error is the row's fault and not the model's."""


@dataclass(frozen=True)
class HeldOut:
    """What the test rows showed. By default there were none."""

    measured: Measured | None = None
    evaluator: Evaluator | None = None
    nonconformity: list[float] = field(default_factory=list)
    spread_power: float = 0.0
    notices: list[Notice] = field(default_factory=list)


def assemble(data: Dataset, fitted_inputs: FittedInputs, progress: ProgressRange) -> Model:
    spec = data.spec
    fits_again = data.split.count(TEST) > 0 and not data.has_separate_test
    fitting, measuring, testing = progress.divide([8, 1, 7 if fits_again else 0])
    served = learn(data, fitted_inputs, fitting.begin("fitting"), infer=not why_no_inference(spec))
    measuring.begin("measuring")
    evaluator = _evaluator(data, served, EVERY_ROW)
    own = measure(evaluator, _rows_to_measure(data, EVERY_ROW, served))
    sample = draw_sample(data, fitted_inputs)
    sample_scores = []
    if text_inputs(fitted_inputs.inputs):
        sample_scores = score_sample(data, evaluator, sample).tolist()
    held_out = _test(data, served, testing)

    test = held_out.measured
    metrics = Metrics(train=own.scores, test=test.scores if test else None)
    predictor = served.predictor.model_copy(
        update={"nonconformity": held_out.nonconformity, "spread_power": held_out.spread_power}
    )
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
        reference=training_reference(data, served, held_out.evaluator, (test or own).calibration),
        diagnostics=Diagnostics(
            held_out=test is not None,
            roc=(test or own).roc,
            calibration=(test or own).calibration,
            sample=sample.by_name(predictor.features),
            sample_scores=sample_scores,
            sample_target=sample.target.tolist(),
            unusual=unusual_rows(data, evaluator, sample),
        ),
    )


def _test(data: Dataset, served: PartitionFit, progress: ProgressRange) -> HeldOut:
    """Runs the whole method again on the training rows alone, and scores it on the test rows."""
    if not data.split.count(TEST):
        return HeldOut()
    try:
        testing = progress.begin("testing")
        trial = served
        if not data.has_separate_test:
            trial = learn(data, data.fit_inputs(TRAIN), testing, nearby=served)
        power = 0.0
        if trial.predictor.link == "log":
            power = spread_power(data, _evaluator(data, trial, TRAIN))
        trial = replace(trial, predictor=trial.predictor.model_copy(update={"spread_power": power}))
        evaluator = _evaluator(data, trial, TEST)
        measured = measure_with_uncertainty(evaluator, _rows_to_measure(data, TEST, trial))
        return HeldOut(measured, evaluator, nonconformity(data, evaluator), power)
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
        rows=data.split.count(part),
        with_thresholds=part == TEST,
    )


def _column_advice(data: Dataset, served: PartitionFit, sample: Sample) -> Iterator[Notice]:
    spec, predictor = data.spec, served.predictor
    yield from leak_advice(spec, sample)
    if spec.transform.pca or spec.transform.kernel or not served.builder:
        yield from served.fit.notices
        return
    found = list(fit_advice(served.fit, predictor, served.builder))
    yield from found
    told = {name for n in found if n.code == "collinear_columns" for name in n.columns}
    yield from collinearity_advice(sample, set(predictor.features) - told)
    if served.fit.inference:
        yield from baseline_advice(spec, predictor, data.split.count(EVERY_ROW))


def _skill_advice(
    data: Dataset, served: PartitionFit, sample: Sample, metrics: Metrics, held_out: HeldOut
) -> list[Notice]:
    terms = int(served.fit.coefficients.any(axis=0).sum())
    if served.smoothing:
        terms = round(served.smoothing.freedom)
    uncertainty = held_out.measured.uncertainty if held_out.measured else None
    if text_inputs(served.predictor.inputs):
        # A good model of text also fits its own rows almost exactly, so only the test rows tell.
        tested = metrics.test and Metrics(train=metrics.test, test=metrics.test)
        return list(quality_advice(data.spec, tested, uncertainty or {}, 1)) if tested else []
    notices = list(quality_advice(data.spec, metrics, uncertainty or {}, terms))
    has_few_terms = terms * ROWS_PER_TERM <= metrics.train.rows
    if notices and has_few_terms and held_out.evaluator and metrics.test:
        # A wild row can bend the served fit towards itself, and so show only where it is held out.
        return list(outlier_advice(data, TEST, held_out.evaluator, metrics.test, sample)) or notices
    return notices


def _calibration_advice(data: Dataset) -> Iterator[Notice]:
    if data.spec.options.calibrate and data.split.count(EVERY_ROW) < MIN_ROWS_FOR_FOLDS:
        message = (
            f"With under {MIN_ROWS_FOR_FOLDS} rows there are too few for folds, so the "
            "probabilities were fitted on the training scores and may be too sure. Add rows."
        )
        yield Notice(code="calibrated_in_sample", message=message)
