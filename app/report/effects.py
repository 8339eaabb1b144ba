"""Plots of each curve, part of a date, category and pair, with intervals and the data's density."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from app.report import canvas, ranking, wording
from app.report.canvas import Plot
from app.report.ranking import point_name
from models_core.arrays import Floats
from models_core.effects import Curve, Effect, Effects, PairTable, Points, between_classes
from models_core.model import Model

MOST_LEVELS = 12
DENSITY_HEIGHT = 0.14
"""The share of a plot's height that the density takes."""
DENSITY_BINS = 30
LINE_STEPS = 80
BLANK_PLACE = 1.08
"""Where a blank is drawn: to the right of the axes, whose width is 1."""

MOST_EFFECTS = 12
MOST_CLASSES = 5
MOST_LINES = 4
LINE_QUANTILES = (0.1, 0.5, 0.9)
"""Where a pair's second column is a number, it gets a line at each of these."""


@dataclass(frozen=True)
class Series:
    """One line. Each array has an entry for each point, with NaN for an unknown end."""

    name: str
    colour: str
    values: Floats
    lower: Floats
    upper: Floats

    def at(self, points: NDArray[np.intp]) -> "Series":
        """The line at these points only."""
        return Series(
            self.name, self.colour, self.values[points], self.lower[points], self.upper[points]
        )


@dataclass(frozen=True)
class Scale:
    """How the effects of one model are shown."""

    name: str
    is_factor: bool
    """Whether an effect is shown as the factor by which it multiplies the prediction."""
    least_reach: float
    """Every plot reaches this far either side of no effect, so that a weak effect looks weak."""

    def shown(self, effects: Floats) -> Floats:
        return np.exp(effects) if self.is_factor else effects

    def limits(self, series: Sequence[Series]) -> tuple[float, float]:
        """They hold every value, and the intervals unless those would dwarf the values."""
        reach = [-self.least_reach, self.least_reach]
        values = self.shown(np.concatenate([reach, *(line.values for line in series)]))
        ends = self.shown(np.array([(line.lower, line.upper) for line in series]))
        room = float(np.ptp(values)) or 1.0
        ends = ends[~np.isnan(ends)].clip(values.min() - room / 2, values.max() + room / 2)
        seen = np.append(values, ends)
        return float(seen.min() - room / 20), float(seen.max() + room / 20)

    @property
    def neutral(self) -> float:
        return 1.0 if self.is_factor else 0.0


def draw_series(
    name: str, points: Points, series: Sequence[Series], scale: Scale
) -> tuple[Axes, list[str]]:
    """The plot, and sentences on what is unusual about it."""
    if points.positions is None or len(points.positions) <= 2:
        return _levels(points, series, scale)
    return _lines(name, points, series, scale)


def worth_drawing(model: Model, effects: Effects) -> list[Effect]:
    """Every effect but text, the joint term and straight lines, of which the ranking tells all."""
    transform = model.spec.transform
    numbers_bend = transform.degree > 1 or transform.kernel is not None
    return [
        effect
        for effect in ranking.in_order(effects)
        if effect.importance
        and (effect.curves or effect.table)
        and (effect.kind != "number" or numbers_bend)
    ]


def drawings(model: Model, effects: Effects) -> Iterator[Callable[[], Plot]]:
    """A function for each plot, so that one that fails costs no other."""
    largest = max((effect.importance for effect in ranking.in_order(effects)[:1]), default=0)
    scale = Scale(_scale_name(model), effects.link == "log", largest / 2)
    scores = [wording.label(label) if label is not None else "" for label in effects.score_labels]
    for effect in worth_drawing(model, effects)[:MOST_EFFECTS]:
        for curve in effect.curves:
            yield partial(_curve_plot, effect.columns[0], curve, scores, scale)
        if effect.table:
            yield partial(_pair_plot, effect, effect.table, scores, scale)


def _lines(
    name: str, points: Points, series: Sequence[Series], scale: Scale
) -> tuple[Axes, list[str]]:
    axes, notes = canvas.new_axes(name, "", height=2.9), []
    axes.set_ylabel(textwrap.fill(scale.name, 28))
    knots = np.array(points.positions)
    shares = np.array(points.shares or [1.0] * len(knots))[: len(knots)]
    # A curve may run on to a knot beyond the data, where there is nothing to show.
    filled = np.flatnonzero(shares)
    seen = slice(filled[0], filled[-1] + 1) if len(filled) > 1 else slice(len(knots))
    has_blank = len(points.labels) > len(knots)
    knots, shares = knots[seen], shares[seen]
    if points.part:
        canvas.show_date_part(axes, points.part)
    elif canvas.spread_long_tail(axes, knots, shares):
        notes.append("The horizontal scale is logarithmic.")
    axes.set_xlim(knots[0], knots[-1])
    # Straight pieces bend on a logarithmic scale, so they are drawn in short steps.
    across = np.union1d(knots, _even_steps(axes, LINE_STEPS))
    axes.axhline(scale.neutral, color=canvas.LIGHT, linewidth=1)
    for line in series:
        values, lower, upper = (
            scale.shown(np.interp(across, knots, heights[seen]))
            for heights in (line.values, line.lower, line.upper)
        )
        axes.fill_between(across, lower, upper, color=line.colour, alpha=0.18, linewidth=0)
        axes.plot(across, values, color=line.colour, linewidth=1.8)
    places = np.arange(len(points.labels))
    drawn = np.append(places[seen], places[-1]) if has_blank else places[seen]
    low, high = scale.limits([line.at(drawn) for line in series])
    if has_blank:
        _blank(axes, series, scale, (low, high))
        if points.shares:
            notes.append(f"It is blank in {wording.rough_percent(points.shares[-1])} of the rows.")
    if points.shares:
        _density(axes, knots, shares)
        low -= (high - low) * DENSITY_HEIGHT / (1 - DENSITY_HEIGHT)
    axes.set_ylim(low, high)
    return axes, notes


def _even_steps(axes: Axes, count: int) -> Floats:
    """Places that look evenly spaced along the x axis, whatever its scale."""
    transform = axes.xaxis.get_transform()
    first, last = transform.transform(np.array(axes.get_xlim()))
    return np.asarray(transform.inverted().transform(np.linspace(first, last, count + 1)))


def _density(axes: Axes, knots: Floats, shares: Floats) -> None:
    """A histogram, in which each knot's share is spread half way to its neighbours."""
    borders = np.concatenate([knots[:1], (knots[1:] + knots[:-1]) / 2, knots[-1:]])
    if len(knots) < DENSITY_BINS and (knots == knots.round()).all():
        # These are separate values, so the outer ones are as wide as the rest.
        borders[[0, -1]] = 2 * knots[[0, -1]] - borders[[1, -2]]
    edges = _even_steps(axes, DENSITY_BINS)
    masses = np.diff(np.interp(edges, borders, np.append(0, shares.cumsum())))
    heights = 0.9 * DENSITY_HEIGHT * masses / (masses.max() or 1)
    axes.stairs(heights, edges, fill=True, color=canvas.LIGHT, transform=axes.get_xaxis_transform())


def _blank(axes: Axes, series: Sequence[Series], scale: Scale, limits: tuple[float, float]) -> None:
    beside = axes.get_yaxis_transform()
    for line, offset in zip(series, _offsets(len(series)), strict=True):
        place = BLANK_PLACE + offset / 10
        ends = scale.shown(np.array([line.lower[-1], line.upper[-1]])).clip(*limits)
        style = {"color": line.colour, "transform": beside, "clip_on": False}
        axes.plot([place, place], ends, linewidth=1.4, **style)  # type: ignore[arg-type]
        axes.plot(place, scale.shown(line.values[-1:]), "o", markersize=4.5, **style)  # type: ignore[arg-type]
    axes.text(BLANK_PLACE, 0.02, "blank", color=canvas.GREY, ha="center", transform=axes.transAxes)


def _levels(points: Points, series: Sequence[Series], scale: Scale) -> tuple[Axes, list[str]]:
    count, notes = len(points.labels), []
    shares = np.array(points.shares or [1.0] * count)
    sizes = shares * np.sum([line.values**2 for line in series], axis=0)
    shown = np.sort(np.argsort(-sizes, kind="stable")[:MOST_LEVELS])
    if len(series) == 1 and points.part is None and points.positions is None:
        shown = shown[np.argsort(-series[0].values[shown], kind="stable")]
    if count > MOST_LEVELS:
        count = points.level_count or count
        notes.append(f"These are the {MOST_LEVELS} of {count:,} levels that matter most.")
    series = [line.at(shown) for line in series]
    names = [point_name(points, at) for at in shown]
    axes = canvas.ranked_axes(scale.name, names, row_height=0.2 + 0.04 * len(series))
    axes.axvline(scale.neutral, color=canvas.LIGHT, linewidth=1)
    rows = np.arange(len(shown))
    for line, offset in zip(series, _offsets(len(series)), strict=True):
        ends = scale.shown(line.lower), scale.shown(line.upper)
        axes.hlines(rows + offset, *ends, line.colour, linewidth=1.4)
        axes.plot(scale.shown(line.values), rows + offset, "o", color=line.colour, markersize=4.5)
    axes.set_xlim(scale.limits(series))
    axes.locator_params(axis="x", nbins=5)
    if points.shares:
        beside = axes.get_yaxis_transform()
        for row, share in enumerate(shares[shown]):
            text = wording.rough_percent(share)
            axes.text(1.03, row, text, color=canvas.GREY, va="center", transform=beside)
    return axes, notes


def _offsets(count: int) -> Floats:
    """They set so many marks side by side, within a width of 0.7."""
    return (np.arange(count) - (count - 1) / 2) * 0.7 / count


def _scale_name(model: Model) -> str:
    predictor, target = model.predictor, canvas.short(model.spec.target, 20)
    if predictor.classes is None:
        return f"Factor on {target}" if predictor.link == "log" else f"Change in {target}"
    if len(predictor.classes) > 2:
        return "Change in the class's score"
    measure = "log odds of" if predictor.link == "logistic" else "score for"
    return f"Change in {measure} “{canvas.short(predictor.classes[1], 14)}”"


def _arrays(estimates: Curve | PairTable) -> Floats:
    """The values, the lower ends and the upper ends, stacked, with NaN for an unknown end."""
    unknown = np.full(np.shape(estimates.values), np.nan).tolist()
    parts = [estimates.values, estimates.lower or unknown, estimates.upper or unknown]
    return np.array(parts, dtype=np.float64)


def _curve_plot(column: str, curve: Curve, scores: Sequence[str], scale: Scale) -> Plot:
    arrays = _arrays(curve)
    sizes = np.abs(between_classes(arrays[0].T)).max(axis=0)
    shown = sorted(np.argsort(-sizes, kind="stable")[:MOST_CLASSES].tolist())
    # A class keeps its colour from plot to plot, unless there are more classes than colours.
    colours = shown if len(scores) <= len(canvas.PALETTE) else range(len(shown))
    series = [
        Series(scores[score], canvas.colour(colour), *arrays[:, score])
        for score, colour in zip(shown, colours, strict=True)
    ]
    name = ranking.axis_name(column, curve)
    axes, notes = draw_series(name, curve, series, scale)
    if len(scores) > MOST_CLASSES:
        notes.append(f"These are the {MOST_CLASSES} of {len(scores)} classes that it moves most.")
    legend = [(line.colour, line.name) for line in series if len(scores) > 1]
    return canvas.finish(axes, name, " ".join(notes), legend)


def _pair_plot(effect: Effect, table: PairTable, scores: Sequence[str], scale: Scale) -> Plot:
    """The effect along one column, with a line for each of a few values of the other."""
    arrays = _arrays(table)
    score = int(np.abs(arrays[0]).mean(axis=(1, 2)).argmax())
    arrays = arrays[:, score]
    sides = list(zip(effect.columns, table.axes, strict=True))
    if _suits_lines(table.axes[0]) > _suits_lines(table.axes[1]):
        sides, arrays = sides[::-1], arrays.swapaxes(1, 2)
    (column, points), (other_column, other) = sides
    chosen = _line_points(other, arrays[0])
    series = [
        Series(_line_name(other, at), canvas.colour(line), *arrays[:, :, at])
        for line, at in enumerate(chosen)
    ]
    axes, notes = draw_series(ranking.axis_name(column, points), points, series, scale)
    caption = (
        "What the pair adds to the two columns' own effects, for "
        f"{'each value' if len(chosen) == len(other.labels) else 'some values'} of "
        f"{ranking.axis_name(other_column, other)}."
    )
    if len(scores) > 1:
        notes.append(f"It is drawn for “{scores[score]}”, the class that it moves most.")
    legend = [(line.colour, line.name) for line in series]
    return canvas.finish(axes, ranking.name_of(effect), " ".join([caption, *notes]), legend)


def _suits_lines(points: Points) -> tuple[bool, int]:
    """Levels suit separate lines better than numbers do, and few points better than many."""
    return points.positions is None, -len(points.labels)


def _line_points(points: Points, values: Floats) -> list[int]:
    """`values` is the first column's points × these points."""
    count = len(points.labels)
    shares = np.array(points.shares or [1.0] * count)
    if count <= MOST_LINES:
        return list(range(count))
    if points.positions is None or points.part in ("season", "hour"):
        sizes = shares * (values**2).mean(axis=0)
        return sorted(np.argsort(-sizes, kind="stable")[:MOST_LINES].tolist())
    reached = shares[: len(points.positions)].cumsum()
    return sorted(set(np.searchsorted(reached, reached[-1] * np.array(LINE_QUANTILES)).tolist()))


def _line_name(points: Points, at: int) -> str:
    name = ranking.point_name(points, at)
    if points.positions is None and points.shares:
        return f"{name} ({wording.rough_percent(points.shares[at])})"
    return name
