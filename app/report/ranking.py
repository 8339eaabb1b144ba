"""The report's one ranking of what matters, with each effect's direction in words."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from app.report import wording
from models_core.arrays import Floats
from models_core.effects import Curve, Effect, Effects, Points, between_classes, effects_of
from models_core.errors import DataError
from models_core.model import Model
from models_core.table import Label

MOST_RANKED = 15
SMALL_TURN = 0.15
"""A curve still rises, or falls, if it turns back by less than this share of its range."""
THIN_TAIL = 0.02
"""The share of the data at each end of a curve that has no say in its direction."""

PART_NAMES: dict[str | None, str] = {
    "monthday": "day of the month",
    "month_end": "days to month end",
}


@dataclass(frozen=True)
class Rank:
    """One line of the ranking."""

    name: str
    direction: str
    importance: float
    length: float
    """The bar's length, as a share of the longest."""
    sure_length: float
    """The part of that length which chance could not give."""


def finite_effects(model: Model) -> Effects | None:
    """None where they overflow, which must not cost the rest of the page."""
    with suppress(DataError):
        return effects_of(model)
    return None


def in_order(effects: Effects) -> list[Effect]:
    """Ranked by what chance could not give, as twin columns can have large effects that cancel."""
    return sorted(effects.effects, key=lambda effect: -_sure_importance(effect))


def ranks(effects: Effects, classes: Sequence[Label] | None) -> list[Rank]:
    """The effects that matter most, in order."""
    shown = in_order(effects)[:MOST_RANKED]
    # An unclear effect may be vast, so it sets the scale only where none is clear.
    clear = [effect for effect in shown if _sure_importance(effect)] or shown
    longest = max((effect.importance for effect in clear), default=0) or 1
    return [
        Rank(
            name=name_of(effect),
            direction=_direction(effect, classes, effects.additive),
            importance=effect.importance,
            length=min(effect.importance / longest, 1),
            sure_length=_sure_importance(effect) / longest,
        )
        for effect in shown
    ]


def name_of(effect: Effect) -> str:
    """The column's name, or a pair's two."""
    if effect.joint:
        return "Joint term"
    if effect.table is None:
        return effect.columns[0]
    return " × ".join(map(axis_name, effect.columns, effect.table.axes))


def axis_name(column: str, points: Points) -> str:
    """A column's name, with the part of a date."""
    return f"{column} ({PART_NAMES.get(points.part, points.part)})" if points.part else column


def spread(curve: Curve) -> float:
    """The root mean square of a curve over the data."""
    squares = (between_classes(np.array(curve.values).T) ** 2).mean(axis=1)
    return float(np.sqrt(np.average(squares, weights=curve.shares)))


def point_name(points: Points, at: int) -> str:
    """A level, a knot or a blank, in words."""
    label = points.labels[at]
    if label is None:
        return wording.BLANK
    if points.part == "hour":
        return wording.clock(float(label))
    if points.part == "season" and points.positions:
        return wording.day_of_year(points.positions[at])
    if points.part == "monthday":
        return f"day {label:g}"
    if points.part == "month_end":
        return f"{wording.count(int(label), 'day')} before the last" if label else "the last day"
    if points.part == "trend":
        return str(label)[: len("2000-01-01")]
    return wording.figure(label, 3) if isinstance(label, float) else wording.label(label)


def _sure_importance(effect: Effect) -> float:
    return effect.importance if effect.least_importance is None else effect.least_importance


def _direction(effect: Effect, classes: Sequence[Label] | None, is_additive: bool) -> str:
    if not effect.importance:
        return "No effect."
    if effect.least_importance == 0:
        return "Unclear: it may be chance, or overlap with another feature."
    if effect.joint:
        return "What the features add only together. See below."
    if effect.table:
        return "The effect of each depends on the other."
    if not effect.curves:
        return "See its strongest words, below."
    curve = max(effect.curves, key=spread)
    if spread(curve) < effect.importance / 3 and curve.shares and not is_additive:
        return "It acts mostly together with other features."
    if len(effect.curves) > 1 and curve.part != "trend":
        return f"Mostly by {PART_NAMES.get(curve.part, curve.part)}. {_shape(curve, classes)}"
    return _shape(curve, classes)


def _shape(curve: Curve, classes: Sequence[Label] | None) -> str:
    values = between_classes(np.array(curve.values).T)
    points = _well_filled(curve)
    # Of several classes, the sentence speaks of the one that the column moves most.
    score = int(np.ptp(values[points], axis=0).argmax())
    heights = values[points, score]
    subject = "the prediction"
    if classes:
        subject = f"the chance of “{wording.label(classes[score if len(classes) > 2 else -1])}”"
    if curve.positions and not np.ptp(heights):
        return "What matters is whether it is blank."
    if curve.positions and curve.part in (None, "trend"):
        for sign, moves, verb in ((1, "rises", "raise"), (-1, "falls", "lower")):
            if _rises(sign * heights):
                if curve.part:
                    return f"Over time, {subject} {moves}."
                return f"Higher values {verb} {subject}."
    highest, lowest = (point_name(curve, points[at]) for at in (heights.argmax(), heights.argmin()))
    if curve.positions:
        return f"Near {highest} {subject} is highest, and near {lowest} lowest."
    return f"For “{highest}” {subject} is highest, and for “{lowest}” lowest."


def _well_filled(curve: Curve) -> list[int]:
    """Every level, or a curve's points between its thin tails."""
    count = len(curve.positions or curve.labels)
    if not (curve.positions and curve.shares):
        return list(range(count))
    reached = np.cumsum(curve.shares[:count])
    first, last = np.searchsorted(reached, reached[-1] * np.array([THIN_TAIL, 1 - THIN_TAIL]))
    return list(range(first, last + 1) if last > first else range(count))


def _rises(heights: Floats) -> bool:
    return bool((np.maximum.accumulate(heights) - heights).max() <= SMALL_TURN * np.ptp(heights))
