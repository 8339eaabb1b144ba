"""The joint term as plain data: what the columns add to the score only together.

It is linear in two kinds of feature. One is a row's similarity (1 + d) exp(−d) to each
*landmark*, where d is its distance from the row's *point*: a sum of tables, one for each column.
The other is a *rule*, which is 1 where a few conditions all hold, and otherwise 0.
"""

import math
from collections.abc import Iterable, Mapping
from operator import not_
from typing import Annotated, Literal

from pydantic import Field

from models_core.columns.axis import Axis, DatePart
from models_core.columns.base import Input
from models_core.records import Record

JOINT_NAME = "(joint)"
MOST_CONDITIONS = 6
MOST_DIMENSIONS = 256

Coordinate = Annotated[float, Field(ge=-1e100, le=1e100)]
"""Squared distances between these stay finite."""


class Placement(Record):
    """What one column, or one part of a date, adds to a row's point."""

    column: str
    """The input's name."""
    axis: Axis
    """The slots along it."""
    values: list[list[Coordinate]]
    """Slots × dimensions."""


class Condition(Record):
    column: str
    """The input's name."""
    part: DatePart | None = Field(None, exclude_if=not_)
    """Of a date: the part that is tested."""
    test: Literal["<", ">=", "=", "!="]
    """The first two are for a number, and the others for a level or a blank."""
    value: float | None
    """A number, the index of a level, or null for a blank."""
    or_blank: bool = Field(False, exclude_if=not_)
    """For a number: whether a blank passes too."""

    @property
    def variable(self) -> tuple[str, DatePart | None]:
        return self.column, self.part

    def fits(self, axis: Axis) -> bool:
        is_ordered = self.test in ("<", ">=")
        if axis.groups:
            is_level = self.value is not None and self.value.is_integer()
            return is_level and not is_ordered and 0 <= (self.value or 0) < len(axis.groups)
        return is_ordered == (self.value is not None)


class Rule(Record):
    conditions: list[Condition] = Field(min_length=1, max_length=MOST_CONDITIONS)
    """All must hold."""
    values: list[float]
    """What the rule then adds to each score."""
    share: float = Field(ge=0, le=1)
    """Of the training rows, how many it holds for."""

    @property
    def importance(self) -> float:
        """The standard deviation of what it adds, as a root mean square over the scores."""
        return math.hypot(*self.values) * math.sqrt(
            self.share * (1 - self.share) / len(self.values)
        )

    def plain_conditions(self) -> list[Condition]:
        """The same rule, with "x < 1" in place of "x is not blank, and x < 1 or blank"."""
        bounded = {own.variable for own in self.conditions if own.test in ("<", ">=")}
        filled = {own.variable for own in self.conditions if own.test != "=" and not own.or_blank}
        return [
            own.model_copy(update={"or_blank": False}) if own.variable in filled else own
            for own in self.conditions
            if not (own.test == "!=" and own.variable in bounded)
        ]


class JointTerm(Record):
    intercepts: list[float]
    """For each score, what makes the term's mean 0 over the training rows."""
    placements: list[Placement] = []
    """Their sum is a row's point."""
    landmarks: list[list[Coordinate]] = []
    """Landmarks × dimensions. Each is a blend of several training rows' points."""
    weights: list[list[float]] = []
    """Scores × landmarks."""
    rules: list[Rule] = []
    """The strongest first."""

    @property
    def columns(self) -> list[str]:
        """The inputs that it reads."""
        conditions = [condition for rule in self.rules for condition in rule.conditions]
        return list({each.column: None for own in (self.placements, conditions) for each in own})

    def fits(self, inputs: Mapping[str, Input], scores: int) -> bool:
        """Whether a model with these inputs can score it. It may read no monotone column."""
        if not all(name in inputs and not inputs[name].direction for name in self.columns):
            return False
        axes = {
            (name, axis.part): axis for name in self.columns for axis in inputs[name].own_axes()
        }
        return (
            bool(self.landmarks or self.rules)
            and len(self.intercepts) == scores
            and self._landmarks_fit(axes, scores)
            and all(len(rule.values) == scores for rule in self.rules)
            and all(
                each.variable in axes and each.fits(axes[each.variable])
                for rule in self.rules
                for each in rule.conditions
            )
        )

    def _landmarks_fit(self, axes: Mapping[tuple[str, DatePart | None], Axis], scores: int) -> bool:
        if not (self.landmarks and self.placements):
            return not (self.landmarks or self.placements or self.weights)
        widths = {len(row) for own in self.placements for row in own.values}
        widths |= {len(row) for row in self.landmarks}
        return (
            len(widths) == 1
            and 1 <= widths.pop() <= MOST_DIMENSIONS
            and [len(row) for row in self.weights] == [len(self.landmarks)] * scores
            and all(
                (key := (own.column, own.axis.part)) in axes
                and len(own.axis.groups) == len(axes[key].groups)
                and len(own.values) == own.axis.size
                for own in self.placements
            )
        )


def joint_name(features: Iterable[str]) -> str:
    """The term's name among a model's columns, one of which may itself be called so."""
    name, taken = JOINT_NAME, set(features)
    while name in taken:
        name += "'"
    return name
