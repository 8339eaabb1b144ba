"""Learns how a regression's errors depend on the row, which its quantiles and intervals follow.

The model is  y − μ = μ^power × exp(Σ table(x)) × (centre(μ) + width(μ) × z).  The size of the
errors is fitted by a small gamma regression, and their skew by smoothed quantile regressions on
the prediction. Both also learn from training rows, so the test rows correct the slope of each
regression. Their z then set every quantile, as in split conformal prediction.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, special

from models_core.arrays import Floats, Mask
from models_core.columns.axis import Axis, Position, interpolate
from models_core.columns.text import text_inputs
from models_core.features.rows import Rows
from models_core.metrics.evaluator import Evaluator
from models_core.predictor import Predictor, Spread, SpreadTable
from models_core.scoring.scorer import Scorer
from models_core.splits import TEST, TRAIN
from models_core.training.dataset import Dataset

SCORED_ROWS = 10_000
"""So many test rows are kept, and as many training rows help to fit the spread."""
LARGEST = 1e155
"""No target is larger, as it could not be squared."""

POWERS = np.arange(31) / 20
POWER_QUANTILE = 0.9
EXPECTED_POWER = 0.75
"""This lies between a count's 0.5 and an amount's 1. It decides only where the rows cannot."""
PULL = 1.0

ROWS_A_KNOT = 40
PREDICTION_KNOTS, COLUMN_KNOTS, MOST_SLOTS = 20, 6, 24
MOST_LEVELS = 200
MOST_CANDIDATES, MOST_TABLES = 100, 12
LEAST_EVIDENCE = 2.5
"""In standard errors: how clearly a column's slots must differ in their errors' size."""
MOST_RATIO = 5.0
"""An error counts as at most so many times its expected size, so that wild ones bend nothing."""
TAILS = (0.1, 0.9)
SHARPNESS = 8.0
"""The pinball loss is rounded over about 1 / SHARPNESS of an error's expected size."""
LEAST_WIDTH = 0.5
TILT_VARIANCE = 0.05
"""The prior of the test rows' correction at the last knot, in units of an error's expected size."""
PERIODS, ROWS_A_PERIOD = 6, 10
MOST_LASTING, WALK, PULL_TO_USUAL = 0.9, 0.7, 0.5
SHIFT_FACTORS = (1.5, -0.2, 0.7, -1.5, 0.2, -0.7)
USUAL_GROWTH = 2.5
"""A forecast's errors are typically so many times those on its own rows."""
HORIZONS = np.array([0, 0.25, 0.5, 1, 2, 4, 8, 16])
"""Past the last row, in lengths of the test period."""
FEWEST_TIES = 3
MOST_TIES = 0.5
"""A target that is mostly zero has quantiles that jump, which no smooth skew can follow."""
ROUNDS, FIRST_VARIANCE, SCEPTICISM = 8, 0.02, 0.5


class _Candidate(NamedTuple):
    """A variable on which the spread may depend."""

    column: str
    variable: int
    axis: Axis


@dataclass(frozen=True)
class Errors:
    """Some rows' true values, their predictions, and the variables that may explain the misses."""

    target: Floats
    means: Floats
    times: Floats
    variables: Floats
    """Rows × candidates."""

    @classmethod
    def of(cls, described: Floats) -> Self:
        """`described` comes from the function that `describe_errors` gives."""
        return cls(described[:, 0], described[:, 1], described[:, 2], described[:, 3:])


def with_intervals(data: Dataset, predictor: Predictor, tested: Evaluator) -> Predictor:
    """The predictor, with the errors on the test rows of `tested`, a fit that never saw them."""
    names = list(dict.fromkeys([*predictor.features, *tested.scorer.predictor.features]))
    if predictor.classes:
        found = data.sample(TEST, names, SCORED_ROWS, partial(class_nonconformity, tested))
        return predictor.model_copy(update={"nonconformity": sorted(found.tolist())})
    served = Scorer(predictor)
    draw = partial(data.sample, names=names, size=SCORED_ROWS)
    time = None if data.has_separate_test else data.spec.validation.time
    describe = describe_errors(served, tested, time)
    # A model of text fits its own rows almost exactly, so their errors tell nothing.
    training = None if text_inputs(predictor.inputs) else draw(TRAIN, describe=describe)
    return with_spread(served, draw(TEST, describe=describe), training, time)


def class_nonconformity(tested: Evaluator, rows: Rows) -> Floats:
    """How badly each row's true class fits its scores."""
    by_class = tested.scorer.class_nonconformity(tested.scores(rows))
    return by_class[np.arange(len(by_class)), rows.target.astype(np.intp)]


def describe_errors(
    served: Scorer, tested: Evaluator, time: str | None = None
) -> Callable[[Rows], Floats]:
    """A function from rows to their `Errors`: those of `tested`, as `served` reads the rows."""
    indices = [own.variable for own in _candidates(served)]
    return partial(_describe, served, tested, indices, _trend(served, time))


def with_spread(
    served: Scorer, test: Floats, training: Floats | None = None, time: str | None = None
) -> Predictor:
    """The predictor, ready for quantiles. `test` and `training` come from `describe_errors`.

    Training rows have smaller errors, so they only say where errors are larger than elsewhere.
    `time` is the column by which the test rows are the latest.
    """
    predictor, held = served.predictor, len(test)
    rows = Errors.of(test if training is None else np.vstack([test, training]))
    # The fit that was tested may have chosen another link.
    power = _power(rows) if predictor.link == "log" and rows.means.min() >= 0 else 0.0
    with np.errstate(over="ignore"):
        errors = ((rows.target - rows.means) / _units(rows.means, power)).clip(-LARGEST, LARGEST)
    shifts, horizon = np.zeros(held), list[SpreadTable]()
    if time is not None:
        errors[:held], shifts, horizon = _for_later_rows(
            errors, rows.times, held, _trend(served, time)
        )
    size = float(np.abs(errors[:held]).mean())
    spread = Spread(predictions=[0.0], centres=[0.0], widths=[size or 1.0])
    scales = np.ones(len(errors))
    if size and len(errors) >= 3 * ROWS_A_KNOT:
        relative = errors / size
        if training is not None and errors[held:].any():
            relative[held:] = errors[held:] / np.abs(errors[held:]).mean()
        # Later rows err together, so their slope would be that of one period.
        judges = held if training is not None and time is None else 0
        spread, scales = _fit_spread(_candidates(served), rows, relative, size, judges)
    # A forecast that ran high in a test period may run low in the next, and by more or less.
    errors[:held] += np.resize(SHIFT_FACTORS, held) * shifts
    standard = _standardised(spread, rows.means[:held], (errors / scales)[:held])
    least = rows.target.min()
    share_below = _share_below(standard, rows.target[:held] == least)
    ends = {
        "is_never_negative": bool(least >= 0),
        "share_below": share_below,
        "tables": spread.tables + horizon,
    }
    spread = spread.model_copy(update=ends)
    found = {"spread": spread, "spread_power": power, "nonconformity": np.sort(standard).tolist()}
    return predictor.model_copy(update=found)


def _candidates(served: Scorer) -> list[_Candidate]:
    """A trend is left out, as it would only say which rows were tested."""
    return [
        _Candidate(column.name, served.variables.index[place, axis.part], axis)
        for place, column in enumerate(served.predictor.inputs)
        if column.width
        for axis in column.own_axes()
        if axis.size > 1 and axis.part != "trend" and len(axis.groups) <= MOST_LEVELS
    ][:MOST_CANDIDATES]


def _trend(served: Scorer, time: str | None) -> _Candidate | None:
    """The variable along which time passes, if the model reads it."""
    for place, column in enumerate(served.predictor.inputs):
        for axis in column.own_axes() if column.name == time else []:
            if axis.knots and axis.part in (None, "trend"):
                return _Candidate(column.name, served.variables.index[place, axis.part], axis)
    return None


def _describe(
    served: Scorer, tested: Evaluator, indices: list[int], trend: _Candidate | None, rows: Rows
) -> Floats:
    values = served.variables.stack(served.encoder.encode(rows.table), check_words=False)
    variables = np.hstack([values.leading, values.rest])
    times = np.zeros(len(rows.target)) if rows.times is None else rows.times
    times = variables[:, trend.variable] if trend else times
    return np.column_stack([rows.target, tested.means(rows), times, variables[:, indices]])


def _units(means: Floats, power: float) -> Floats:
    units: Floats = np.clip(means**power, np.finfo(np.float64).tiny, np.finfo(np.float64).max)
    return units


def _power(rows: Errors) -> float:
    """The power of the prediction to which the large errors are proportional.

    It is the slope of a quantile regression of log |error| on log prediction. Unlike a table, it
    goes on past the predictions that were seen.
    """
    target, means = rows.target[rows.means > 0], rows.means[rows.means > 0]
    if not len(means):
        return EXPECTED_POWER
    log_means = np.log(means)
    with np.errstate(over="ignore"):
        log_errors = log_means + np.log(np.clip(np.abs(target / means - 1), 1e-6, LARGEST))
    residuals = log_errors - POWERS[:, None] * log_means
    residuals -= np.quantile(residuals, POWER_QUANTILE, axis=1, keepdims=True)
    pinball = np.maximum(POWER_QUANTILE * residuals, (POWER_QUANTILE - 1) * residuals).sum(axis=1)
    return float(POWERS[np.argmin(pinball + PULL * (POWERS - EXPECTED_POWER) ** 2)])


class _Positions(NamedTuple):
    """An axis, and where the rows lie on it."""

    axis: Axis
    position: Position

    @classmethod
    def of(cls, values: Floats, knots: int, own: Axis | None = None) -> Self:
        """A number gets knots of its own, each the mean of many rows, so that none is a row's."""
        if own and (own.groups or own.part):
            axis = own.coarsened(MOST_SLOTS)
            return cls(axis, axis.locate(values))
        known = np.sort(values[~np.isnan(values)])
        count = max(min(4 * knots, len(known) // ROWS_A_KNOT), 1)
        runs = np.array_split(known if len(known) else np.zeros(1), count)
        means = np.unique([run[0] + (run - run[0]).mean() for run in runs])
        means = means[np.append(True, np.diff(means) > max(1e-12 * np.abs(means).max(), 1e-290))]
        chosen = means[np.unique(np.linspace(0, len(means) - 1, knots).round().astype(np.intp))]
        slots = len(chosen) + (has_blank := len(known) < len(values))
        axis = Axis(knots=chosen.tolist(), has_blank=has_blank, shares=[1 / slots] * slots)
        return cls(axis, axis.locate(values))

    def at_rows(self, table: Floats) -> Floats:
        """Each row's entry of a table, whose first axis is the slots."""
        found = interpolate(self.axis.extended(table.reshape(len(table), -1)), self.position)
        return found.reshape(len(found), *table.shape[1:])

    def shapes(self) -> Floats:
        """Slots × components, whose independent priors make a curve a random walk."""
        axis, knots = self.axis, len(self.axis.knots)
        if axis.groups or axis.part == "weekday":
            return np.eye(axis.size)
        steps = np.tril(np.ones((knots, knots)), -1) * 1.5 / math.sqrt(knots)
        shapes: Floats = linalg.block_diag(steps, np.eye(axis.size - knots))
        return shapes

    def evidence(self, residuals: Floats) -> float:
        """The χ² of the slots' mean residuals, as a normal score (Wilson and Hilferty 1931)."""
        slots = self.position.lower + (self.position.fraction > 0.5)
        counts, sums = np.bincount(slots), np.bincount(slots, residuals - residuals.mean())
        if (freedom := np.count_nonzero(counts) - 1) < 1 or not residuals.var():
            return 0.0
        ratio = (sums**2 / counts.clip(min=1)).sum() / residuals.var() / freedom
        return float((ratio ** (1 / 3) - 1 + 2 / (9 * freedom)) / math.sqrt(2 / (9 * freedom)))


Derivatives = Callable[[Floats], tuple[Floats, float]]
"""From the rows' scores: each one's negative gradient, and their mean curvature."""


def _fit_tables(sides: Sequence[_Positions], derivatives: Derivatives) -> list[Floats]:
    """A table for each side, of which the first holds the intercept.

    It is Fisher scoring with one Gram matrix, and MacKay's update of each table's prior variance.
    """
    shapes = [side.shapes() for side in sides]
    shapes[0] = np.column_stack([np.ones(len(shapes[0])), shapes[0]])
    basis = np.hstack([side.at_rows(own) for side, own in zip(sides, shapes, strict=True)])
    owners = np.repeat(np.arange(1, len(sides) + 1), [own.shape[1] for own in shapes])
    owners[0] = 0
    gram, weights = basis.T @ basis, np.zeros(len(owners))
    variances = np.full(len(sides) + 1, FIRST_VARIANCE)
    for _ in range(ROUNDS):
        penalties = np.where(owners, 1 / variances[owners], 0.0)
        step, covariance = _scoring_step(
            basis, gram, weights, penalties, *derivatives(basis @ weights)
        )
        weights += step
        freedom = np.bincount(owners, 1 - np.diag(covariance) * penalties)
        charged = (freedom + SCEPTICISM * freedom.clip(max=1)).clip(min=1e-12)
        variances = (np.bincount(owners, weights**2) / charged).clip(1e-8, 100)
    return [own @ weights[owners.clip(min=1) == at] for at, own in enumerate(shapes, 1)]


def _scoring_step(
    basis: Floats,
    gram: Floats,
    weights: Floats,
    penalties: Floats,
    descent: Floats,
    curvature: float,
) -> tuple[Floats, Floats]:
    """The change in the weights, and their covariance. The last two arguments are `Derivatives`."""
    dispersion = max(float(np.mean(descent**2)) / curvature**2, 1e-3)
    covariance = np.asarray(np.linalg.inv(gram / dispersion + np.diag(penalties)), np.float64)
    return covariance @ (descent @ basis / curvature / dispersion - penalties * weights), covariance


def _gamma_derivatives(sizes: Floats, scores: Floats) -> tuple[Floats, float]:
    return np.minimum(sizes * np.exp(-scores), MOST_RATIO) - 1, 1.0


def _pinball_derivatives(level: float, errors: Floats, scores: Floats) -> tuple[Floats, float]:
    under = special.expit(SHARPNESS * (scores - errors))
    return level - under, max(SHARPNESS * float(np.mean(under * (1 - under))), 0.05)


def _tilt(along: _Positions, level: float, errors: Floats) -> Floats:
    """A line over the knots, by a ridge quantile regression of the first rows' remaining errors.

    A fit follows its own rows more closely at some predictions than at others, and the more so the
    fewer they are. A line is as much of that as a few test rows can show.
    """
    line = np.linspace(-1, 1, along.axis.size)
    shapes = np.column_stack([np.ones_like(line), line])
    basis, penalties = along.at_rows(shapes)[: len(errors)], np.array([0, 1 / TILT_VARIANCE])
    gram, weights = basis.T @ basis, np.array([np.quantile(errors, level), 0])
    for _ in range(ROUNDS):
        found = _pinball_derivatives(level, errors, basis @ weights)
        weights += _scoring_step(basis, gram, weights, penalties, *found)[0]
    tilt: Floats = shapes @ weights
    return tilt


def _fit_spread(
    candidates: Sequence[_Candidate], rows: Errors, errors: Floats, size: float, judges: int
) -> tuple[Spread, Floats]:
    """Also gives each row's exp(Σ table). `errors` are in units of `size`, which is their mean.

    The first `judges` rows were held out, and correct what the others suggest.
    """
    along = _Positions.of(rows.means, PREDICTION_KNOTS)
    derivatives = partial(_gamma_derivatives, np.abs(errors))
    [own] = _fit_tables([along], derivatives)
    residuals, _ = derivatives(along.at_rows(own))
    sides = [
        _Positions.of(values, COLUMN_KNOTS, candidate.axis)
        for candidate, values in zip(candidates, rows.variables.T, strict=True)
    ]
    evidence = np.array([side.evidence(residuals) for side in sides])
    chosen = [at for at in np.argsort(-evidence)[:MOST_TABLES] if evidence[at] > LEAST_EVIDENCE]
    own, *tables = (
        _fit_tables([along, *(sides[at] for at in chosen)], derivatives) if chosen else [own]
    )
    scales = np.ones(len(errors))
    for at, table in zip(chosen, tables, strict=True):
        scales *= np.exp(sides[at].at_rows(table))

    standard = errors / scales / along.at_rows(np.exp(own))
    ends = np.tile(np.quantile(standard, TAILS)[:, None], len(own))
    if np.mean(rows.target == rows.target.min()) < MOST_TIES:
        for level, end in zip(TAILS, ends, strict=True):
            end += _fit_tables([along], partial(_pinball_derivatives, level, standard - end[0]))[0]
            if judges:
                end += _tilt(along, level, (standard - along.at_rows(end))[:judges])
    low, high = ends
    spread = Spread(
        predictions=along.axis.knots,
        centres=(size * np.exp(own) * (low + high) / 2).tolist(),
        widths=(size * np.exp(own) * (high - low).clip(min=LEAST_WIDTH)).tolist(),
        tables=[
            SpreadTable(column=candidates[at].column, axis=sides[at].axis, values=table.tolist())
            for at, table in zip(chosen, tables, strict=True)
        ],
    )
    return spread, scales


def _standardised(spread: Spread, means: Floats, errors: Floats) -> Floats:
    """Each row's z. The errors are already divided by the power and the tables."""
    centres = np.interp(means, spread.predictions, spread.centres)
    widths = np.interp(means, spread.predictions, spread.widths)
    with np.errstate(over="ignore"):
        standard: Floats = ((errors - centres) / widths).clip(-LARGEST, LARGEST)
    return standard


def _share_below(standard: Floats, is_least: Mask) -> float:
    """Half, less as far as the lowest errors are those of rows that share the least value.

    A bound just above zero would miss every zero, and be no more useful than zero itself.
    """
    if is_least.sum() < FEWEST_TIES:
        return 0.5
    return 0.5 * (1 - float(is_least[standard <= np.quantile(standard, 0.05)].mean()))


def _for_later_rows(
    errors: Floats, times: Floats, held: int, trend: _Candidate | None
) -> tuple[Floats, Floats, list[SpreadTable]]:
    """Splits the first `held` errors into noise and their periods' shifts, and gives their growth.

    As far as shifts make up the errors, the test is but one draw of them. Its size is then drawn
    towards that of a usual forecast, and its variance is taken to grow with the horizon, as a
    random walk's does. The table holds that growth, and the errors are returned without it.
    """
    tested, own = errors[:held], errors[held:]
    if not (size := float(np.abs(tested).mean())):
        return tested, np.zeros(held), []
    lasting = _lasting_share(tested, times[:held])
    if own.any():
        lasting = max(lasting, _lasting_share(own, times[held:], 4 * PERIODS))
    times = times[:held]
    # A fit that already misses the first test rows, as a straight line may, is no better up close.
    first = np.argsort(times, kind="stable")[: max(held // PERIODS, 1)]
    least = min(float(np.abs(tested[first]).mean()) / size, 1.0)
    if own.any():
        usual = USUAL_GROWTH * float(np.abs(own).mean())
        tested = tested * max(min(usual / size, 4) ** (lasting * PULL_TO_USUAL), least, 0.7)
    tables, known = [], times[~np.isnan(times)]
    knots = known.max() + np.ptp(known) * HORIZONS if len(known) else np.zeros(2)
    if trend and (np.diff(knots) > 1e-290).all():
        walk = WALK * lasting
        ahead = np.nan_to_num((times - known.min()) / np.ptp(known), nan=0.5)
        tested = tested / np.sqrt(1 - walk + 2 * walk * ahead).clip(min=least)
        axis = Axis(
            part=trend.axis.part, knots=knots.tolist(), shares=[1 / len(knots)] * len(knots)
        )
        growth = np.log(np.sqrt(1 - walk + 2 * walk * HORIZONS).clip(min=least))
        tables = [SpreadTable(column=trend.column, axis=axis, values=growth.tolist())]
    shifts = _shifts(tested, times)
    return tested - shifts, shifts, tables


def _lasting_share(errors: Floats, times: Floats, periods: int = PERIODS) -> float:
    shifts = _shifts(errors, times, periods)
    return min(float(np.abs(shifts).mean() / np.abs(errors).mean()), MOST_LASTING)


def _shifts(errors: Floats, times: Floats, periods: int = PERIODS) -> Floats:
    """For each row, the median error of its period."""
    shifts, count = np.empty(len(errors)), min(max(len(errors) // ROWS_A_PERIOD, 1), periods)
    for period in np.array_split(np.argsort(times, kind="stable"), count):
        shifts[period] = np.median(errors[period])
    return shifts
