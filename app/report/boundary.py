"""What the model answers across the one or two features that matter most."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import XAxis, YAxis
from matplotlib.collections import PathCollection
from matplotlib.colors import BoundaryNorm
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from app.report import canvas, wording
from app.report.canvas import Plot
from models_core.arrays import Floats, Mask
from models_core.columns.base import Input
from models_core.effects import affordable_rows
from models_core.features.encoding import Encoded
from models_core.model import Model
from models_core.records import Diagnostics, UnusualRows
from models_core.table import Label, Table

MOST_LEVELS = 8
MOST_STEPS, FEWEST_STEPS = 150, 20
NAME_ROOM = (0.22, 0.07)
"""What a region's name takes of the plot's width and height."""
RARE_SHARE = 0.15
CELLS_AT_ONCE = 1 << 21
HEIGHT = 3.9
FEW_VALUES = 30
"""With no more values than this, a number's rows are spread out so that they can be seen."""
_ON_TOP: dict[str, Any] = {
    "ha": "center",
    "zorder": 4,
    "bbox": {"color": canvas.PAPER, "alpha": 0.85, "pad": 1.5},
}
SHADES = colormaps["YlGnBu"]
SHADE_STEPS = 12


class PlottedRows:
    """The model's sample and its unusual rows, encoded and scored."""

    def __init__(self, model: Model, diagnostics: Diagnostics) -> None:
        self.predictor = model.predictor
        self.scorer = model.scorer()
        self.target_name = model.spec.target
        unusual = diagnostics.unusual or UnusualRows(cells={}, target=[], scores=[])
        self.table = Table.from_columns(
            {
                name: [*cells, *unusual.cells.get(name, [])]
                for name, cells in diagnostics.sample.items()
            }
        )
        self.rows = self.scorer.encoder.encode(self.table)
        self.target = np.array(diagnostics.sample_target + unusual.target)
        if diagnostics.sample_scores:
            self.scores = np.array(diagnostics.sample_scores + unusual.scores)
        else:
            self.scores = self.scorer.scores_of(self.rows)
        self._unusual_rows = len(unusual.target)
        self._training_rows = model.rows

    @cached_property
    def predictions(self) -> Floats:
        """A regression's prediction for each row, in the target's own units."""
        return self.scorer.means(self.scores)

    @property
    def note(self) -> str:
        """A sentence to end a caption, where the plot shows only some of the rows."""
        drawn = len(self.target) - self._unusual_rows
        if drawn >= self._training_rows:
            return ""
        text = f" It shows {drawn:,} of the {self._training_rows:,} rows, drawn at random"
        if not self._unusual_rows:
            return f"{text}."
        which = "from rare classes" if self.predictor.classes else "with the largest errors"
        return f"{text}, and {self._unusual_rows:,} more {which}."

    def column(self, rows: Encoded, name: str) -> NDArray[Any]:
        """A view of one input in these rows: its numbers, or its level indices."""
        return self.scorer.encoder.values(rows, self.predictor.features.index(name))


@dataclass(frozen=True)
class PlotAxis:
    """One feature, laid out along one side of a plot."""

    name: str
    grid: Floats
    """Places along the axis at which to score."""
    values: Floats
    """The feature at those places: a number, or a level's index."""
    points: Floats
    """The place of each sample row; NaN for one that has none."""
    bands: list[str] | None = None
    """For categories, the name of each band."""
    is_spread: bool = False
    """Whether the rows of a number were moved apart."""


def boundary(sample: PlottedRows, names: Sequence[str]) -> Plot:
    """`names` are the one or two features to draw."""
    chosen = [column for column in sample.predictor.inputs if column.name in names]
    # A category goes up the side, where its names have room.
    columns = sorted(chosen, key=lambda column: bool(column.level_shares()))
    steps = min(max(math.isqrt(affordable_rows(sample.scorer)), FEWEST_STEPS), MOST_STEPS)
    axes = [_axis(sample, column, steps) for column in columns]
    scores = _score_grid(sample, axes)
    if sample.predictor.task == "classification":
        return _regions(sample, axes, scores)
    scores = sample.scorer.link.inverse(scores)
    return _surface(sample, axes, scores) if len(axes) == 2 else _curve(sample, axes[0], scores)


def leads_over_rivals(scores: Floats) -> Floats:
    """Each score less the highest of the others, along the last axis."""
    ranked = np.sort(scores, axis=-1)
    best, second = ranked[..., -1:], ranked[..., -2:-1]
    return scores - np.where(scores == best, second, best)


def _axis(sample: PlottedRows, column: Input, steps: int) -> PlotAxis:
    if shares := column.level_shares():
        levels = sample.column(sample.rows, column.name)
        return _bands(column.name, [*shares], np.array([*shares.values()]), levels)
    points, typical = column.values(sample.table), column.typical_value()
    distinct = np.unique(points[~np.isnan(points)])
    is_spread = 1 < len(distinct) <= min(FEW_VALUES, len(points) / 4)
    if is_spread:
        points = points + _jitter(column.name, len(points)) * np.diff(distinct).min() / 2
    known = np.append(points[~np.isnan(points)], typical)
    margin = 0.05 * (np.ptp(known) or abs(typical) or 1)
    grid = np.linspace(known.min() - margin, known.max() + margin, steps)
    return PlotAxis(column.name, grid, grid, points, is_spread=is_spread)


def _jitter(name: str, count: int) -> Floats:
    return np.random.default_rng([*name.encode()]).uniform(-0.36, 0.36, count)


def _bands(name: str, levels: list[str], shares: Floats, rows: Floats) -> PlotAxis:
    """A band for each of the commonest levels, with its rows spread out across it."""
    shown = np.sort(np.argsort(-shares, kind="stable")[:MOST_LEVELS])
    places = np.arange(len(shown), dtype=float)
    by_level = np.full(len(levels) + 1, np.nan)
    by_level[shown] = places
    edges = np.column_stack([places - 0.499, places + 0.499]).ravel()
    points = by_level[rows.astype(np.intp)] + _jitter(name, len(rows))
    return PlotAxis(name, edges, np.repeat(shown, 2), points, [levels[at] for at in shown])


def _score_grid(sample: PlottedRows, axes: list[PlotAxis]) -> Floats:
    """Places up × places across × scores, with every other feature at its training average."""
    meshes = np.meshgrid(*(axis.values for axis in axes))
    cells = meshes[0].size * len(sample.predictor.inputs)
    scores = []
    for places in np.array_split(np.arange(meshes[0].size), math.ceil(cells / CELLS_AT_ONCE)):
        rows = sample.scorer.encoder.typical(len(places))
        for name in _averaged_dates(sample):
            sample.column(rows, name)[:] = np.nan
        for axis, mesh in zip(axes, meshes, strict=True):
            sample.column(rows, axis.name)[:] = mesh.ravel()[places]
        scores.append(sample.scorer.scores_of(rows))
    return np.vstack(scores).reshape(-1, len(axes[0].grid), len(sample.predictor.intercepts))


def _averaged_dates(sample: PlottedRows) -> list[str]:
    """The dates in which a blank has the average effect. A mean date would have one weekday's."""
    axes = {column.name: column.own_axes() for column in sample.predictor.inputs}
    return [name for name, own in axes.items() if own and own[0].part and not own[0].has_blank]


def _regions(sample: PlottedRows, axes: list[PlotAxis], scores: Floats) -> Plot:
    classes = sample.predictor.classes or []
    actual = sample.target.astype(np.intp)
    across, up = axes[0], axes[-1]
    if len(axes) == 1:
        shares = np.bincount(actual, minlength=len(classes)).astype(float)
        names = [wording.label(label) for label in classes]
        up = _bands(f"Actual {sample.target_name}", names, shares, sample.target)
        scores = scores.repeat(len(up.grid), axis=0)
    plot = _frame(across, up)
    leads = _leads(sample, scores)
    winners = np.flatnonzero((leads >= 0).any(axis=(0, 1))).tolist()
    for at in winners:
        lead, colour = leads[:, :, at], canvas.colour(at)
        plot.contourf(across.grid, up.grid, lead, [0, lead.max() + 1], colors=[colour], alpha=0.16)
        if lead.min() < 0:
            plot.contour(across.grid, up.grid, lead, [0], colors=[canvas.INK], linewidths=1)
    # A rare class is drawn last, so that the others do not bury it.
    is_rare = np.bincount(actual)[actual] < RARE_SHARE * len(actual)
    order = np.argsort(is_rare, kind="stable")
    _dots(plot, across.points[order], up.points[order], c=list(map(canvas.colour, actual[order])))
    legend = canvas.class_legend(classes)
    if not legend:
        _name_regions(plot, across, up, {classes[at]: leads[:, :, at] >= 0 for at in winners})
    caption = "Shading shows the predicted class. Each dot is a row, coloured by its actual class."
    if len(winners) == 1:
        caption += " It predicts one class throughout this view."
    return canvas.finish(plot, "Decision boundary", caption + _view(sample, axes), legend)


def _name_regions(plot: Axes, across: PlotAxis, up: PlotAxis, regions: dict[Label, Mask]) -> None:
    """Names each large region at its middle, unless the name would cover another."""
    taken: list[Floats] = []
    for label, region in regions.items():
        rows, columns = np.nonzero(region)
        if len(rows) <= region.size / 40:
            continue
        middle = np.array([across.grid[columns].mean(), up.grid[rows].mean()])
        place = middle / [np.ptp(across.grid), np.ptp(up.grid)]
        if not any((np.abs(place - other) < NAME_ROOM).all() for other in taken):
            taken.append(place)
            plot.text(middle[0], middle[1], canvas.short(label, 12), **_ON_TOP)


def _leads(sample: PlottedRows, scores: Floats) -> Floats:
    """How far each class is ahead of its best rival. It is smooth, so its zero contour is too."""
    predictor = sample.predictor
    if calibration := predictor.calibration:
        scores = scores * calibration.slopes + calibration.offsets
    if scores.shape[-1] == 1:
        cut = np.clip(0.5 if predictor.threshold is None else predictor.threshold, 1e-15, 1 - 1e-15)
        scores = np.concatenate([np.full_like(scores, math.log(cut / (1 - cut))), scores], axis=-1)
    return leads_over_rivals(scores)


def _surface(sample: PlottedRows, axes: list[PlotAxis], scores: Floats) -> Plot:
    across, up = axes
    plot = _frame(across, up)
    surface = scores[:, :, 0]
    # The shading, the dots and the colour bar share one set of steps. A few extreme rows would
    # take most of them, so those get the outer colours.
    low, high = np.quantile(sample.target, [0.01, 0.99])
    steps = np.asarray(MaxNLocator(SHADE_STEPS).tick_values(low, high if high > low else low + 1))
    scale = BoundaryNorm(steps, SHADES.N, extend="both")
    plot.contourf(across.grid, up.grid, surface, steps, cmap=SHADES, norm=scale, extend="both")
    dots = _dots(plot, across.points, up.points, c=sample.target, cmap=SHADES, norm=scale)
    dots.set_edgecolor(canvas.INK)
    dots.set_linewidth(0.3)
    plot.figure.colorbar(dots, aspect=35, pad=0.02, label=canvas.short(sample.target_name))
    caption = "Shading shows the prediction. Each dot is a row, coloured by its actual value."
    return canvas.finish(plot, "Fitted surface", caption + _view(sample, axes))


def _curve(sample: PlottedRows, across: PlotAxis, scores: Floats) -> Plot:
    plot = canvas.new_axes(across.name, sample.target_name, height=HEIGHT)
    _lay_out(plot.xaxis, across)
    _dots(plot, across.points, sample.target, color=canvas.BLUE)
    plot.plot(across.grid, scores.ravel(), color=canvas.ORANGE, linewidth=2)
    legend = [(canvas.BLUE, "Actual"), (canvas.ORANGE, "Predicted")]
    caption = "The line is the prediction; each dot is a row." + _view(sample, [across])
    return canvas.finish(plot, "Fitted curve", caption, legend)


def _frame(across: PlotAxis, up: PlotAxis) -> Axes:
    plot = canvas.new_axes(across.name, up.name, height=HEIGHT)
    plot.set(xlim=across.grid[[0, -1]], ylim=up.grid[[0, -1]])
    _lay_out(plot.xaxis, across)
    _lay_out(plot.yaxis, up)
    return plot


def _lay_out(drawn: XAxis | YAxis, axis: PlotAxis) -> None:
    if axis.bands:
        room = 16 if isinstance(drawn, YAxis) else 44 // len(axis.bands)
        drawn.set_ticks(range(len(axis.bands)), canvas.distinct_labels(axis.bands, room))
        drawn.set_ticks(np.arange(1, len(axis.bands)) - 0.5, minor=True)
        drawn.grid(which="minor", color=canvas.LIGHT)


def _dots(plot: Axes, across: Floats, up: Floats, **colours: Any) -> PathCollection:
    size = 22 if len(across) < 400 else 9
    return plot.scatter(across, up, size, edgecolors="white", linewidths=0.3, zorder=3, **colours)


def _view(sample: PlottedRows, axes: list[PlotAxis]) -> str:
    """Says what the picture leaves out."""
    inputs = {column.name: column for column in sample.predictor.inputs}
    text = sample.note
    if others := sum(1 for column in inputs.values() if column.is_feature) - len(axes):
        subject = "two features that matter most" if len(axes) == 2 else "feature that matters most"
        if any(column.is_time for column in inputs.values()):
            subject += " apart from dates"
        text += (
            f" This is a slice through the {subject}, {' and '.join(axis.name for axis in axes)}, "
            f"with {wording.count(others, 'other feature')} held at the training average. A row "
            "has its own values for those, so its prediction may differ from what is drawn."
        )
    if any(not column.is_feature for column in inputs.values()):
        text += " The prediction is for the average exposure."
    for axis in axes:
        column = inputs[axis.name]
        if len(column.level_shares()) > MOST_LEVELS:
            text += f" Only the {MOST_LEVELS} commonest levels of {axis.name} are shown."
        if axis.is_spread:
            text += f" Rows with equal {axis.name} are spread out a little."
    return text
