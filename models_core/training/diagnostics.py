"""What a model keeps beside its predictor: the coefficient table, and samples of rows."""

import math
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Literal, Self

import numpy as np
from scipy import special

from models_core.arrays import Floats, Ints, Mask
from models_core.blocks import draws
from models_core.columns.base import Input
from models_core.columns.text import text_inputs
from models_core.drift.counting import compacted, joined
from models_core.drift.learning import learn_reference
from models_core.drift.reference import Reference
from models_core.errors import DataError
from models_core.features.encoding import Encoder
from models_core.features.rows import Rows
from models_core.fit.base import Fit, Inference
from models_core.metrics.evaluator import Evaluator
from models_core.options import Options
from models_core.predictor import Predictor
from models_core.records import CalibrationBin, Summary, TermEstimate, UnusualRows
from models_core.spec import Spec
from models_core.splits import EVERY_ROW, TEST, Part
from models_core.training.dataset import Dataset, FittedInputs
from models_core.training.problem import PartitionFit

SAMPLE_ROWS = 1_000
LEAST_SAMPLE_ROWS = 200
SAMPLE_CELLS = 50_000

LARGEST_ERRORS = 20
ROWS_A_CLASS = 100
"""The plots show so many rows of each class, unless there are many classes."""

MOST_ROWS = 5_000
"""Their shares are within about 0.02 of the whole table's, and an alarm needs 0.1."""
LEAST_ROWS = 1_000
REFERENCE_CELLS = 100_000

INTERCEPT = "(intercept)"
UPPER_QUANTILE = 0.975


@dataclass(frozen=True)
class RowSample:
    """A random sample of the training table, as the inputs read it."""

    inputs: list[Input]
    columns: Floats
    """Inputs × rows, in random order: each input's values, with NaN for a missing number."""
    target: Floats
    serials: Floats
    """Each row's number among all the usable rows."""

    @classmethod
    def of(cls, encoder: Encoder, described: Floats) -> Self:
        """`described` comes from `describe_rows`."""
        serials, target, columns = described[:, 0], described[:, 1], described[:, 2:].T
        return cls([*encoder.numbers.inputs, *encoder.others], columns, target, serials)

    def by_name(self, names: list[str]) -> dict[str, list[float | None] | list[str]]:
        """The cells of these columns."""
        wanted = set(names)
        return {
            column.name: column.cells_of(values)
            for column, values in zip(self.inputs, self.columns, strict=True)
            if column.name in wanted
        }


def draw_sample(data: Dataset, fitted_inputs: FittedInputs) -> RowSample:
    """The rows that the advice examines and the report draws: fewer, the wider the table."""
    size = min(max(SAMPLE_CELLS // len(fitted_inputs.inputs), LEAST_SAMPLE_ROWS), SAMPLE_ROWS)
    encoder = Encoder(fitted_inputs.inputs)
    if text_inputs(fitted_inputs.inputs):
        # The scores of these rows are stored too, and there is one for each class.
        size = min(size, SAMPLE_CELLS // len(fitted_inputs.prior))
    describe = partial(describe_rows, encoder)
    return RowSample.of(encoder, data.sample(EVERY_ROW, fitted_inputs.names, size, describe))


def describe_rows(encoder: Encoder, rows: Rows) -> Floats:
    """For each row: its serial number, its target, and each input's value."""
    encoded = encoder.encode(rows.table, complete=True)
    # Texts come as objects. They stay out, as the sample is stored with the model.
    others = [np.zeros(len(v)) if v.dtype == object else v for v in encoded.others]
    return np.column_stack([rows.serials, rows.target, encoded.numbers, *others])


def score_sample(data: Dataset, evaluator: Evaluator, sample: RowSample) -> Floats:
    """Rows × scores for the sample's rows, which the same seed draws again."""
    names = evaluator.scorer.predictor.features
    return data.sample(EVERY_ROW, names, len(sample.target), evaluator.scores)


def draw_predictions(
    data: Dataset, evaluator: Evaluator, part: Part, size: int
) -> tuple[Floats, Floats]:
    """A regression's target and its prediction, for a sample of the part's rows."""
    names = evaluator.scorer.predictor.features
    target, means = data.sample(part, names, size, partial(_predictions, evaluator)).T
    return target, means


@dataclass(frozen=True)
class _Chosen:
    """The `count` rows of each group that have the lowest keys."""

    count: int
    groups: Ints
    keys: Floats
    described: Floats
    scores: Floats

    @classmethod
    def of(cls, evaluator: Evaluator, count: int, rows: Rows, groups: Ints, keys: Floats) -> Self:
        kept = _lowest(count, groups, keys)
        rows = rows.take(kept)
        described = describe_rows(evaluator.scorer.encoder, rows)
        return cls(count, groups[kept], keys[kept], described, evaluator.scores(rows))

    def __add__(self, other: Self) -> Self:
        groups = np.concatenate([self.groups, other.groups])
        keys = np.concatenate([self.keys, other.keys])
        kept = _lowest(self.count, groups, keys)
        described = np.vstack([self.described, other.described])[kept]
        scores = np.vstack([self.scores, other.scores])[kept]
        return type(self)(self.count, groups[kept], keys[kept], described, scores)


def unusual_rows(data: Dataset, evaluator: Evaluator, sample: RowSample) -> UnusualRows | None:
    """A regression's largest errors, or further rows of the classes that the sample has few of."""
    if len(sample.target) == data.split.count(EVERY_ROW):
        return None
    if data.classes:
        count = min(ROWS_A_CLASS, len(sample.target) // (2 * len(data.classes)))
        is_rare = np.bincount(sample.target.astype(np.intp), minlength=len(data.classes)) < count
        if not is_rare.any():
            return None
        choose = partial(_of_rare_classes, evaluator, count, is_rare, data.spec.seed)
    else:
        choose = partial(_with_largest_errors, evaluator)
    names = evaluator.scorer.predictor.features
    chosen = data.rows(EVERY_ROW, names).aggregate(choose, add)
    return _beyond(sample, chosen, evaluator.scorer.encoder, names)


def training_reference(
    data: Dataset, served: PartitionFit, trial: Evaluator | None, calibration: list[CalibrationBin]
) -> Reference | None:
    """`trial` holds the fit that never saw the test rows. Values that overflow give None."""
    predictor = served.predictor
    sample = _reference_rows(data, EVERY_ROW, predictor)
    groups = None if sample.groups is None else len(np.unique(sample.groups))
    held_out = None
    if trial and text_inputs(predictor.inputs):
        tested = trial.scorer.predictor
        held_out = tested, _reference_rows(data, TEST, tested).table
    try:
        return learn_reference(
            data.spec,
            predictor,
            sample.table,
            training_rows=data.split.count(EVERY_ROW),
            freedom=served.smoothing.freedom if served.smoothing else None,
            calibration=calibration,
            groups=groups if data.spec.validation.group or data.has_copies else None,
            serials=sample.serials,
            times=sample.times,
            held_out=held_out,
        )
    except DataError:
        return None


def why_no_inference(spec: Spec) -> str | None:
    """Why the request rules out standard errors, if it does. The fit may find other reasons."""
    if spec.selection:
        return "The columns were selected on these rows, so standard errors would be too small."
    if spec.transform.pca:
        return "The fit is on principal components, which constrain the terms' coefficients."
    if spec.transform.kernel:
        return "A kernel's coefficients belong to landmarks, and have no meaning one by one."
    return None


def summarise(spec: Spec, predictor: Predictor, fit: Fit, order: Ints) -> Summary:
    """`order` is the place in the predictor of each of the fit's terms."""
    estimates = np.column_stack([predictor.intercepts, predictor.coefficients])
    errors, freedom = np.full_like(estimates, np.nan), None
    if fit.inference:
        errors[:, np.concatenate([[0], order + 1])] = fit.inference.std_errors
        freedom = fit.inference.degrees_of_freedom
    figures = _figures(estimates, errors, freedom)
    if spec.family.ratio and not predictor.kernel:
        with np.errstate(over="ignore"):
            figures[spec.family.ratio] = np.exp(estimates)
    names = [INTERCEPT, *predictor.coefficient_names()]
    terms = [
        TermEstimate.model_validate(
            {"class": label, "term": names[at]}
            | {field: _finite(values[score, at]) for field, values in figures.items()}
        )
        for score, label in enumerate(predictor.score_labels)
        for at in range(0 if spec.options.intercept else 1, len(names))
    ]
    return Summary(
        terms=terms,
        baselines=baselines(predictor),
        column_tests=fit.inference.column_tests if fit.inference else {},
        covariance=_covariance(spec.options, fit.inference) if fit.inference else None,
        dispersion=_finite(fit.dispersion),
        residual_sd=_finite(fit.residual_sd),
        deviance=_finite(fit.deviance),
        null_deviance=_finite(fit.null_deviance),
        aic=_finite(fit.aic),
        reason=None if fit.inference else why_no_inference(spec) or fit.no_inference_reason,
    )


def baselines(predictor: Predictor) -> dict[str, str]:
    """The baseline level of each column that has one."""
    levels = {column.name: column.baseline() for column in predictor.inputs}
    return {name: level for name, level in levels.items() if level is not None}


def _predictions(evaluator: Evaluator, rows: Rows) -> Floats:
    return np.column_stack([rows.target, evaluator.means(rows)])


def _lowest(count: int, groups: Ints, keys: Floats) -> Ints:
    order = np.lexsort((keys, groups))
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return order[ranks < count]


def _of_rare_classes(
    evaluator: Evaluator, count: int, is_rare: Mask, seed: int, rows: Rows
) -> _Chosen:
    rows = rows.take(np.flatnonzero(is_rare[rows.target.astype(np.intp)]))
    # The sample has the rows with the lowest draws, so these carry on where it stopped.
    keys = draws(rows.serials, seed).astype(np.float64)
    return _Chosen.of(evaluator, count, rows, rows.target.astype(np.intp), keys)


def _with_largest_errors(evaluator: Evaluator, rows: Rows) -> _Chosen:
    errors = np.abs(rows.target - evaluator.means(rows))
    # Sorting only the worst rows keeps this pass as cheap as scoring.
    bar = 0.0
    if len(errors) > LARGEST_ERRORS:
        bar = np.partition(errors, -LARGEST_ERRORS)[-LARGEST_ERRORS]
    worst = np.flatnonzero(errors >= bar)
    groups = np.zeros(len(worst), np.intp)
    return _Chosen.of(evaluator, LARGEST_ERRORS, rows.take(worst), groups, -errors[worst])


def _beyond(
    sample: RowSample, chosen: _Chosen, encoder: Encoder, names: list[str]
) -> UnusualRows | None:
    """The chosen rows that the sample does not have already."""
    is_new = ~np.isin(RowSample.of(encoder, chosen.described).serials, sample.serials)
    if not is_new.any():
        return None
    new = RowSample.of(encoder, chosen.described[is_new])
    scores = chosen.scores[is_new].tolist()
    return UnusualRows(cells=new.by_name(names), target=new.target.tolist(), scores=scores)


def _reference_rows(data: Dataset, part: Part, predictor: Predictor) -> Rows:
    """The rows with the least random keys, which are the same for any blocks."""
    size = min(max(REFERENCE_CELLS // max(len(predictor.inputs), 1), LEAST_ROWS), MOST_ROWS)
    if text_inputs(predictor.inputs):
        size = LEAST_ROWS
    # The margin makes a shortfall all but impossible.
    share = (size + 6 * size**0.5) / data.split.count(part)
    drawn = data.rows(part, predictor.features, share).aggregate(_listed, add)
    arrays = {
        name: np.concatenate([getattr(rows, name) for rows in drawn])
        for name in ("target", "serials", "groups", "times")
        if getattr(drawn[0], name) is not None
    }
    whole = Rows(joined([rows.table for rows in drawn]), weight=None, **arrays)
    return whole.take(np.argsort(draws(whole.serials, data.spec.seed))[:size])


def _listed(rows: Rows) -> list[Rows]:
    return [replace(rows, table=compacted(rows.table))]


def _covariance(
    options: Options, inference: Inference
) -> Literal["classical", "robust", "clustered"]:
    if options.cluster is not None:
        return "clustered"
    return "robust" if inference.is_robust else options.covariance or "classical"


def _figures(estimates: Floats, errors: Floats, freedom: float | None) -> dict[str, Floats]:
    """Wald's tests and intervals, by Student's t or, with no `freedom`, the normal distribution."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        tail = -np.abs(estimates / errors)
        if freedom is None:
            p_values, reach = 2 * special.ndtr(tail), float(special.ndtri(UPPER_QUANTILE))
        else:
            p_values = 2 * special.stdtr(freedom, tail)
            reach = float(special.stdtrit(freedom, UPPER_QUANTILE))
        return {
            "estimate": estimates,
            "std_error": errors,
            "p_value": p_values,
            "lower": estimates - reach * errors,
            "upper": estimates + reach * errors,
        }


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
