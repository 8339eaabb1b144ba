"""Carries a fitted trend on past the last row, by a blend of simple forecasts.

A trend is a series with a value at each knot, and a pair with the trend is one such series for each
slot of its other axis. Each *rule* takes a level that is an exponentially weighted mean, and may
add an exponentially weighted slope. The rules forecast the series' own later values from many
origins, and are blended by how well they did. A blend is far safer than the one best rule, since a
series holds only a few independent tests of its future.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple, cast

import numpy as np

from models_core.arrays import Floats
from models_core.blocks import Blocks, add_each
from models_core.columns.axis import Axis
from models_core.columns.curve import SmoothInput
from models_core.errors import quote
from models_core.fit.additive.fitter import AdditiveFitter
from models_core.fit.additive.passes import EllpackLayout
from models_core.fit.additive.search import settle
from models_core.fit.additive.terms import Located, Marginal, Term, line_term
from models_core.predictor import Pair, Predictor
from models_core.records import SmoothTerm
from models_core.training.additive import AdditiveProblem

# All times here are shares of the training period.
LEVEL_HALF_LIVES = (0.004, 0.012, 0.04, 0.2, 9.0)
SLOPED_LEVELS = 3
"""Only the first of those levels are recent enough for a slope to start from."""
SLOPE_HALF_LIVES = (0.03, 0.08, 0.25, 9.0)
SLOPE_SHARES = (0.6, 1.0)
SLOPE_LIFE = 16.0
"""A slope fades over so many of its half-lives: what was seen briefly is not trusted for long."""
AHEAD = np.array([0.001, 0.1, 0.25, 0.5, 1.0])
"""The new knots. Past the last, the trend stays level."""

FIRST_ORIGIN, MOST_ORIGINS, HORIZON = 0.25, 24, 0.1
ORIGIN_HALF_LIFE = 0.25
SHARPNESS = 3.0
"""A rule's weight is inversely as this power of its squared error."""
FLOOR = 0.15
"""Of the best rule's usual error. It is added to each, so that a lucky hit counts for little."""
LEAST_KNOTS = 6
SLIGHT_CURVATURE = 0.1
PAIR_SLOPE_ODDS = 0.1
"""A series' slope apart from the others' seldom lasts, so such a rule starts with less weight."""

BRIEF_DAYS = 350
SLIGHT_TREND, RULING_TREND = 0.1, 4.0
"""The variance of a brief trend, over its season's."""
RECENT = 0.1
"""As a share of the training period."""
NOTABLE_CHANGE = 0.2
"""In standard deviations of the target, on the scale of the score."""


@dataclass(frozen=True)
class Outlook:
    """How one term goes on."""

    knots: Floats
    table: Floats
    """New knots × slots of the term's other axis (1 without one) × scores."""
    memory: float
    """The half-life of the level, as a geometric mean over the rules."""


def _outlooks(fitter: AdditiveFitter, rows: Blocks[Located], trend: int) -> dict[Term, Outlook]:
    """For each term along the variable `trend` that has knots enough. It takes one pass."""
    grids = {
        term: sorted(term.marginals, key=lambda marginal: marginal.index != trend)
        for term in fitter.terms
        if any(m.index == trend and len(m.axis.knots) >= LEAST_KNOTS for m in term.marginals)
    }
    if not grids:
        return {}
    work = partial(_cell_sums, fitter.layout, fitter.values(), [*grids.values()])
    sums = rows.aggregate(work, add_each)
    return {
        term: _outlook(term, grid[0], own)
        for (term, grid), own in zip(grids.items(), sums, strict=True)
    }


def _cell_sums(
    layout: EllpackLayout, values: Floats, grids: Sequence[Sequence[Marginal]], rows: Located
) -> list[Floats]:
    """For each grid, (gradient, curvature, weight) × cells × scores. A row is in its nearest."""
    found = layout.derivatives(values, layout.entries(rows))
    by_row = np.vstack([*found, np.ones_like(found.weight)]) * rows.weight
    sums: list[Floats] = []
    for grid in grids:
        cells, is_present = np.zeros(len(rows.target), np.intp), np.full(len(rows.target), True)
        for marginal in grid:
            slots, shares = map(np.array, zip(*marginal.entries(rows), strict=True))
            cells = cells * marginal.axis.size + np.where(shares[-1] > 0.5, slots[-1], slots[0])
            is_present &= shares.sum(axis=0) > 0.5
        size = math.prod(marginal.axis.size for marginal in grid)
        by_cell = np.array([np.bincount(cells, own * is_present, size) for own in by_row], float)
        sums.append(by_cell.reshape(3, -1, size).swapaxes(1, 2))
    return sums


def _outlook(term: Term, trend: Marginal, sums: Floats) -> Outlook:
    knots, scores = np.array(trend.axis.knots), sums.shape[-1]
    table = np.moveaxis(term.table(), term.marginals.index(trend), 0)
    fitted = table.reshape(trend.axis.size, -1, scores)[: len(knots)]
    gradient, curvature, weight = sums.reshape(3, trend.axis.size, -1, scores)[:, : len(knots)]
    # A stretch of zeros has no curvature under the log link, but says as much as any other.
    weight = weight * curvature.sum(axis=0) / np.maximum(weight.sum(axis=0), 1e-300)
    weight = weight + 1e-12 * (weight.mean() or 1.0)
    # The fitted series was smoothed with hindsight, so the rules are tested on the rows' own means.
    residuals = -gradient / np.maximum(curvature, SLIGHT_CURVATURE * weight)
    if term.is_pair:
        residuals -= np.average(residuals, 1, weight, keepdims=True)
    period = knots[-1] - knots[0]
    times = (knots - knots[-1]) / period
    weight = weight.reshape(len(knots), -1) / weight.mean()
    blend = _blend(times, (fitted + residuals).reshape(weight.shape), weight)
    if term.is_pair:
        blend *= [PAIR_SLOPE_ODDS if rule.share else 1.0 for rule in _rules()]
    blend /= blend.sum()
    forecasts = _forecasts(times[None], fitted.reshape(weight.shape), weight, AHEAD[None])
    return Outlook(
        knots=knots[-1] + AHEAD * period,
        table=np.tensordot(blend, forecasts, 1).reshape(len(AHEAD), -1, scores),
        memory=math.exp(blend @ np.log([LEVEL_HALF_LIVES[rule.level] for rule in _rules()])),
    )


class _Rule(NamedTuple):
    level: int
    slope: int
    """Places in `LEVEL_HALF_LIVES` and `SLOPE_HALF_LIVES`."""
    share: float
    """Of the slope that is carried on."""


def _rules() -> list[_Rule]:
    flat = [_Rule(level, 0, 0.0) for level in range(len(LEVEL_HALF_LIVES))]
    sloped = product(range(SLOPED_LEVELS), range(len(SLOPE_HALF_LIVES)), SLOPE_SHARES)
    return [*flat, *map(_Rule._make, sloped)]


def _blend(times: Floats, series: Floats, weight: Floats) -> Floats:
    """Each rule's relative weight. Errors are averaged as logs, so no one crash decides."""
    origins = np.arange(len(times) - 2, int(FIRST_ORIGIN * len(times)) - 1, -1)
    origins = origins[:: math.ceil(len(origins) / MOST_ORIGINS)]
    since = times - times[origins, None]
    later = origins[:, None] + 1 + np.arange(math.ceil(HORIZON * len(times)))
    is_known, later = later < len(times), later.clip(max=len(times) - 1)
    misses = _forecasts(since, series, weight, times[later] - times[origins, None]) - series[later]
    errors = np.einsum("rohs,ohs->ro", misses**2, weight[later] * is_known[..., None])
    errors += FLOOR * np.median(errors.min(axis=0)) + 1e-300
    say = is_known.sum(axis=1) * 0.5 ** (-times[origins] / ORIGIN_HALF_LIFE)
    logs = np.log(errors) @ say / say.sum()
    return np.asarray(np.exp(SHARPNESS * (logs.min() - logs)))


def _forecasts(since: Floats, series: Floats, weight: Floats, ahead: Floats) -> Floats:
    """Rules × origins × horizons × series.

    `series` and `weight` are knots × series. `since` is origins × knots, each knot's time after
    each origin, and only knots up to the origin are used. `ahead` is origins × horizons.
    """

    def means(half_lives: Sequence[float]) -> list[Floats]:
        """Of t, y, t² and ty, each half-lives × origins × 1 × series."""
        decay = (since <= 0) * 0.5 ** (np.abs(since) / np.array(half_lives)[:, None, None])
        parts = [(1, 0), (0, 1), (2, 0), (1, 1)]
        found = [(decay * since**p) @ (weight * series**q) / (decay @ weight) for p, q in parts]
        return [own[:, :, None] for own in found]

    ages, levels, _, _ = means(LEVEL_HALF_LIVES)
    t, y, tt, ty = means(SLOPE_HALF_LIVES)
    slopes = (ty - t * y) / (tt - t * t + 1e-9)
    lives = SLOPE_LIFE * np.array(SLOPE_HALF_LIVES)[:, None, None, None]
    reach = -lives * np.expm1(-ahead[..., None] / lives)
    return np.array(
        [
            levels[level] + slopes[slope] * (share * reach[slope] - bool(share) * ages[level])
            for level, slope, share in _rules()
        ]
    )


def trend_of(training: AdditiveProblem) -> int | None:
    """The variable that is `validation.time`, if the model has it as a date or a free curve."""
    for at, variable in enumerate(training.variables):
        column = variable.column
        if column.name == training.data.spec.validation.time:
            return at if column.is_smooth and not column.direction else None
    return None


def simplify_brief_trend(training: AdditiveProblem, fitter: AdditiveFitter) -> list[str]:
    """In under a year, a trend and a season can cancel on the rows and then part in the forecast.

    So unless the trend is by far the larger it becomes a line, and a slight one is left out.
    """
    at = trend_of(training)
    if at is None or not training.data.spec.transform.auto:
        return []
    column, own = training.variables[at].column, {}
    for term in fitter.terms[1:]:
        if not term.is_pair and training.variables[term.marginals[0].index].column is column:
            own[term.marginals[0].axis.part] = term
    if (
        not {"trend", "season"} <= own.keys()
        or np.ptp(training.variables[at].axis.knots) > BRIEF_DAYS
    ):
        return []
    trend, season = (
        np.sum(own[part].marginals[0].axis.shares @ own[part].table() ** 2)
        for part in ("trend", "season")
    )
    if trend >= RULING_TREND * season:
        return []
    term, outcome = own["trend"], "left out"
    fitter.terms.remove(term)
    if trend > SLIGHT_TREND * season:
        fitter.add(line_term(term.marginals[0], float(trend)))
        outcome = "a straight line"
    with fitter.on(training.sample):
        settle(fitter)
    return [f"The trend in {quote(column.name)} is {outcome}, as under a year was seen."]


def with_outlook(
    training: AdditiveProblem, fitter: AdditiveFitter, rows: Blocks[Located]
) -> tuple[Predictor, list[str]]:
    """The predictor of a fit on these rows, with its trend carried on, and a sentence on how."""
    trend, sentences = trend_of(training), []
    if trend is None:
        return training.predictor(fitter), []
    name = training.variables[trend].column.name
    predictor = training.predictor(fitter, name)
    found = _outlooks(fitter, rows, trend)
    for term, outlook in found.items():
        if not term.is_pair:
            predictor = _with_trend_ahead(predictor, name, term, outlook)
            sentences.append(_outlook_in_words(name, outlook, fitter.unit))
    terms = [term for term in fitter.terms if term.is_pair]
    pairs = [
        _pair_ahead(pair, term, trend, found[term]) if term in found else pair
        for pair, term in zip(predictor.pairs, terms, strict=True)
    ]
    return predictor.model_copy(update={"pairs": pairs}), sentences


def _axis_ahead(axis: Axis, outlook: Outlook) -> Axis:
    """No training row lies at the new knots, so they have no share."""
    shares = np.insert(axis.shares, len(axis.knots), np.zeros(len(outlook.knots)))
    return axis.with_shares(shares.tolist(), knots=[*axis.knots, *outlook.knots.tolist()])


def _with_trend_ahead(predictor: Predictor, name: str, term: Term, outlook: Outlook) -> Predictor:
    """A curve's coefficients are its values at each knot but the first, measured from that one."""
    at, inputs = predictor.features.index(name), list(predictor.inputs)
    column = cast(SmoothInput, inputs[at])
    trend, *others = column.own_axes()
    end = sum(earlier.width for earlier in inputs[:at]) + len(trend.knots) - 1
    ahead = outlook.table[:, 0] - term.table()[0]
    coefficients = np.insert(np.array(predictor.coefficients).T, end, ahead, axis=0)
    inputs[at] = column.with_axes([_axis_ahead(trend, outlook), *others])
    terms = [[encoded] for encoded in range(len(coefficients))]
    changes = {"inputs": inputs, "terms": terms, "coefficients": coefficients.T.tolist()}
    return predictor.model_copy(update=changes)


def _pair_ahead(pair: Pair, term: Term, trend: int, outlook: Outlook) -> Pair:
    side, axes = [marginal.index for marginal in term.marginals].index(trend), list(pair.axes)
    table = np.moveaxis(term.table(), side, 0)
    table = np.insert(table, len(axes[side].knots), outlook.table, axis=0)
    axes[side] = _axis_ahead(axes[side], outlook)
    values = np.moveaxis(np.moveaxis(table, 0, side), -1, 0)
    return Pair(columns=pair.columns, axes=axes, values=values.tolist())


def with_errors_ahead(
    terms: list[SmoothTerm], fitter: AdditiveFitter, predictor: Predictor
) -> Iterator[SmoothTerm]:
    """A pair's new knots take the errors of its last fitted one, as a curve's do."""
    pairs = zip((term for term in fitter.terms if term.is_pair), predictor.pairs, strict=True)
    for term in terms:
        if len(term.columns) == 1:
            yield term
            continue
        fitted, served = next(pairs)
        errors = np.reshape(term.std_errors, (-1, *(m.axis.size for m in fitted.marginals)))
        for side, (marginal, axis) in enumerate(zip(fitted.marginals, served.axes, strict=True)):
            repeats = np.ones(marginal.axis.size, np.intp)
            repeats[len(marginal.axis.knots) - 1] += axis.size - marginal.axis.size
            errors = np.repeat(errors, repeats, axis=side + 1)
        yield term.model_copy(update={"std_errors": errors.reshape(len(errors), -1).tolist()})


def _outlook_in_words(name: str, outlook: Outlook, unit: float) -> str:
    level = "its latest level" if outlook.memory < RECENT else "its average level"
    change = (outlook.table[-1] - outlook.table[0]).ravel()
    course = "stays about there"
    if np.abs(change).max() > NOTABLE_CHANGE * np.sqrt(unit):
        way = "changing" if len(change) > 1 else "rising" if change[0] > 0 else "falling"
        course = f"keeps {way}, ever more slowly"
    return f"Judged on later rows, the trend in {quote(name)} goes on from {level}, and {course}."
