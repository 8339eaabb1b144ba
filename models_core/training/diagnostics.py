"""What a model keeps beside its predictor: the coefficient table, and samples of rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any, Literal, Self

import numpy as np
from scipy import special

from models_core.arrays import Floats, Ints, Mask
from models_core.blocks import Blocks, draws
from models_core.columns.base import Input
from models_core.columns.date_parsing import remembering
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
from models_core.training.dataset import Dataset, share_for
from models_core.training.problem import PartFit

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
    serials: Ints
    """Each row's number among all the usable rows."""

    @classmethod
    def of(cls, inputs: list[Input], rows: Rows) -> Self:
        """Texts stay out, as the sample is stored with the model."""
        encoder = Encoder(inputs)
        encoded = encoder.encode(rows.table, complete=True)
        others = [np.zeros(len(v)) if v.dtype == object else v for v in encoded.others]
        columns = np.column_stack([encoded.numbers, *others]).T
        return cls([*encoder.numbers.inputs, *encoder.others], columns, rows.target, rows.serials)

    def by_name(self) -> dict[str, list[float | None] | list[str]]:
        """Each column's cells."""
        return {c.name: c.cells_of(own) for c, own in zip(self.inputs, self.columns, strict=True)}


def reference_size(inputs: Sequence[Input]) -> int:
    """How many rows the drift reference is learnt from: fewer, the wider the table."""
    if text_inputs(inputs):
        return LEAST_ROWS
    return min(max(REFERENCE_CELLS // max(len(inputs), 1), LEAST_ROWS), MOST_ROWS)


def sample_size(inputs: Sequence[Input], classes: int = 1) -> int:
    """How many rows the advice examines and the report draws. It is never over `reference_size`."""
    size = min(max(SAMPLE_CELLS // len(inputs), LEAST_SAMPLE_ROWS), SAMPLE_ROWS)
    # Beside text the scores of these rows are stored too, and there is one for each class.
    return min(size, SAMPLE_CELLS // classes) if text_inputs(inputs) else size


def draw_rows(data: Dataset, part: Part, names: Sequence[str], size: int) -> Rows:
    """A seeded sample of the part in random order, so that its first rows are a sample too."""
    blocks = data.rows(part, names, share_for(size, data.count(part)))
    rows = shuffled(blocks, data.spec.seed).take(slice(size))
    # The advice and the drift reference both read it, and share one parse of its dates.
    coded = {name: remembering(cells) for name, cells in rows.table.coded.items()}
    return replace(rows, table=replace(rows.table, coded=coded))


def shuffled(blocks: Blocks[Rows], seed: int) -> Rows:
    """A few rows in one block, in the order of their `draws`."""
    rows = _joined(blocks.collect(_compacted))
    return rows.take(np.argsort(draws(rows.serials, seed)))


@dataclass(frozen=True)
class ChosenRows:
    """The `count` rows of each group that have the lowest keys."""

    count: int
    rows: Rows
    groups: Ints
    keys: Floats

    @classmethod
    def of(cls, count: int, rows: Rows, groups: Ints, keys: Floats) -> Self:
        order = np.lexsort((keys, groups))
        ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
        kept = order[ranks < count]
        return cls(count, _compacted(rows.take(kept)), groups[kept], keys[kept])

    @classmethod
    def worst(cls, count: int, rows: Rows, losses: Floats) -> Self:
        """The largest losses come first, and `keys` are their negatives."""
        # Sorting only the worst rows keeps a pass as cheap as scoring.
        bar = np.partition(losses, -count)[-count] if len(losses) > count else -np.inf
        worst = np.flatnonzero(losses >= bar)
        return cls.of(count, rows.take(worst), np.zeros_like(worst), -losses[worst])

    def __add__(self, other: Self) -> Self:
        groups, keys = np.append(self.groups, other.groups), np.append(self.keys, other.keys)
        return self.of(self.count, _joined([self.rows, other.rows]), groups, keys)


def unusual_rows(data: Dataset, evaluator: Evaluator, sample: RowSample) -> UnusualRows | None:
    """A regression's largest errors, or further rows of the classes that the sample has few of."""
    if len(sample.target) == data.count(EVERY_ROW):
        return None
    if data.classes:
        count = min(ROWS_A_CLASS, len(sample.target) // (2 * len(data.classes)))
        is_rare = np.bincount(sample.target.astype(np.intp), minlength=len(data.classes)) < count
        if not is_rare.any():
            return None
        choose = partial(_of_rare_classes, count, is_rare, data.spec.seed)
    else:
        choose = partial(_with_largest_errors, evaluator)
    predictor = evaluator.scorer.predictor
    rows = data.rows(EVERY_ROW, predictor.features).aggregate(choose, add).rows
    rows = rows.take(np.flatnonzero(~np.isin(rows.serials, sample.serials)))
    if not len(rows.target):
        return None
    return UnusualRows(
        cells=RowSample.of(predictor.inputs, rows).by_name(),
        target=rows.target.tolist(),
        scores=evaluator.scores(rows).tolist(),
    )


def training_reference(
    data: Dataset,
    served: PartFit,
    drawn: Rows,
    trial: Evaluator | None,
    calibration: list[CalibrationBin],
) -> Reference | None:
    """Learnt from the `drawn` rows. `trial` never saw the test rows. An overflow gives None."""
    predictor, held_out = served.predictor, None
    groups = None if drawn.groups is None else len(np.unique(drawn.groups))
    if trial and text_inputs(predictor.inputs):
        tested = trial.scorer.predictor
        rows = draw_rows(data, TEST, tested.features, reference_size(tested.inputs))
        held_out = tested, rows.table
    try:
        return learn_reference(
            data.spec,
            predictor,
            drawn.table,
            training_rows=data.count(EVERY_ROW),
            freedom=served.smoothing.freedom if served.smoothing else None,
            calibration=calibration,
            groups=groups if data.spec.validation.group or data.has_copies else None,
            serials=drawn.serials,
            times=drawn.times,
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


def _of_rare_classes(count: int, is_rare: Mask, seed: int, rows: Rows) -> ChosenRows:
    rows = rows.take(np.flatnonzero(is_rare[rows.target.astype(np.intp)]))
    # The sample has the rows with the lowest draws, so these carry on where it stopped.
    keys = draws(rows.serials, seed).astype(np.float64)
    return ChosenRows.of(count, rows, rows.target.astype(np.intp), keys)


def _with_largest_errors(evaluator: Evaluator, rows: Rows) -> ChosenRows:
    return ChosenRows.worst(LARGEST_ERRORS, rows, np.abs(rows.target - evaluator.means(rows)))


def _compacted(rows: Rows) -> Rows:
    return replace(rows, table=compacted(rows.table))


def _joined(parts: Sequence[Rows]) -> Rows:
    arrays: dict[str, Any] = {
        name: None if own is None else np.concatenate([getattr(rows, name) for rows in parts])
        for name, own in vars(parts[0]).items()
        if name != "table"
    }
    return replace(parts[0], table=joined([rows.table for rows in parts]), **arrays)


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
