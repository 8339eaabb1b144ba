"""Plots of each curve, part of a date, category and pair."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from app.report import canvas, figures, ranking
from app.report.canvas import Plot
from app.report.series import Scale, Series, draw_series
from models_core.arrays import Floats
from models_core.effects.joint import between_classes
from models_core.effects.records import Curve, Effect, Effects, PairTable, Points
from models_core.model import Model

MOST_EFFECTS = 12
MOST_CLASSES = 5
MOST_LINES = 4
LINE_QUANTILES = (0.1, 0.5, 0.9)
"""Where a pair's second column is a number, it gets a line at each of these."""


def worth_drawing(model: Model, effects: Effects) -> list[Effect]:
    """Every effect but text and straight lines, of which the ranking tells all."""
    transform = model.spec.transform
    numbers_bend = transform.degree > 1 or transform.kernel is not None
    return [
        effect
        for effect in ranking.in_order(effects)
        if effect.importance and effect.words is None and (effect.kind != "number" or numbers_bend)
    ]


def drawings(model: Model, effects: Effects) -> Iterator[Callable[[], Plot]]:
    largest = max((effect.importance for effect in ranking.in_order(effects)[:1]), default=0)
    scale = Scale(_scale_name(model), effects.link == "log", largest / 2)
    scores = [figures.label(label) if label is not None else "" for label in effects.score_labels]
    for effect in worth_drawing(model, effects)[:MOST_EFFECTS]:
        for curve in effect.curves:
            yield partial(_curve_plot, effect.columns[0], curve, scores, scale)
        if effect.table:
            yield partial(_pair_plot, effect, effect.table, scores, scale)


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
        return f"{name} ({figures.rough_percent(points.shares[at])})"
    return name
