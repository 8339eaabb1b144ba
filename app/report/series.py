"""Draws effects along one axis, with their intervals and the density of the data."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from app.report import canvas, figures, scales
from app.report.ranking import point_name
from models_core.arrays import Floats
from models_core.effects.records import Points

MOST_LEVELS = 12
DENSITY_HEIGHT = 0.14
"""The share of a plot's height that the density takes."""
DENSITY_BINS = 30
LINE_STEPS = 80
BLANK_PLACE = 1.08
"""Where a blank is drawn: to the right of the axes, whose width is 1."""


@dataclass(frozen=True)
class Series:
    """One line. Each array has an entry for each point, with NaN for an unknown end."""

    name: str
    colour: str
    values: Floats
    lower: Floats
    upper: Floats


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
        scales.show_date_part(axes, points.part)
    elif scales.spread_long_tail(axes, knots, shares):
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
    low, high = scale.limits(
        [Series(s.name, s.colour, s.values[drawn], s.lower[drawn], s.upper[drawn]) for s in series]
    )
    if has_blank:
        _blank(axes, series, scale, (low, high))
        if points.shares:
            notes.append(f"It is blank in {figures.rough_percent(points.shares[-1])} of the rows.")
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
        notes.append(f"These are the {MOST_LEVELS} of {count:,} levels that matter most.")
    series = [
        Series(s.name, s.colour, s.values[shown], s.lower[shown], s.upper[shown]) for s in series
    ]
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
            axes.text(
                1.03,
                row,
                figures.rough_percent(share),
                color=canvas.GREY,
                va="center",
                transform=beside,
            )
    return axes, notes


def _offsets(count: int) -> Floats:
    """They set so many marks side by side, within a width of 0.7."""
    return (np.arange(count) - (count - 1) / 2) * 0.7 / count
