"""Lists a model's effects, the most important first."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pydantic import ValidationError

from models_core.arrays import Floats
from models_core.data.table import Table
from models_core.effects import joint
from models_core.effects.lines import finer_axis
from models_core.effects.margins import Certainty, Margins, slope_chance
from models_core.effects.records import Curve, Effect, Effects, PairTable, Points, Word
from models_core.errors import DataError
from models_core.inputs.axis import Axis, Position, interpolate
from models_core.inputs.text import TextInput, text_inputs
from models_core.model import Model
from models_core.scoring.pairs import bilinear

STRONGEST_WORDS = 20
LINE_STEPS = 24
PRODUCT_KNOTS = 7
MOST_FINE_LINES = 2_000
"""Inputs × scores. A larger model's straight lines are given only at their ends and means."""


def effects_of(model: Model) -> Effects:
    try:
        with np.errstate(all="ignore"):
            reader = _Reader(model)
            effects = [*reader.own_effects(), *reader.pairs(), *reader.products()]
    except (ValidationError, OverflowError):
        detail = "An effect is too large for a number. Check the columns' values and their units."
        raise DataError("not_finite", detail) from None
    effects += map(_text_effect, text_inputs(model.predictor.inputs))
    return Effects(
        link=model.predictor.link,
        score_labels=model.predictor.score_labels,
        additive=reader.is_additive,
        choices=model.smoothing.choices if model.smoothing else [],
        effects=sorted(effects, key=lambda effect: -effect.importance),
    )


def _text_effect(text: TextInput) -> Effect:
    strongest = text.strongest_words(STRONGEST_WORDS)
    words = [[Word(word=word, weight=weight) for word, weight in own] for own in strongest]
    return Effect(columns=[text.name], kind=text.kind, importance=text.importance, words=words)


class _Reader:
    """Reads effects off a model. An input is known by its place among the model's inputs."""

    def __init__(self, model: Model) -> None:
        self.predictor, self.inputs = model.predictor, model.predictor.inputs
        self.scorer = model.scorer()
        self.margins = Margins(model)
        self.places = {column.name: at for at, column in enumerate(self.inputs)}
        self.sample = None
        if model.diagnostics and model.diagnostics.sample_target and self.inputs:
            self.sample = self.scorer.encoder.encode(Table.from_columns(model.diagnostics.sample))

        owners = self.scorer.encoder.owners
        mixes = {frozenset(owners[term].tolist()) for term in self.scorer.weights.joint_terms}
        chosen = {
            frozenset(self.places.get(name, -1) for name in names)
            for names in model.spec.transform.interactions
        }
        self.mixed: set[int] = set().union(*mixes)
        """The inputs that are in a product, a power or a kernel."""
        self.chosen_pairs = sorted(sorted(mix) for mix in mixes & chosen if len(mix) == 2)
        self.is_additive = not self.predictor.kernel and all(
            len(mix) == 1 or (len(mix) == 2 and mix in chosen) for mix in mixes
        )

    def own_effects(self) -> Iterator[Effect]:
        influence = None
        if not self.is_additive and self.sample is not None:
            influence = joint.influence(self.scorer, self.sample)
        for place, column in enumerate(self.inputs):
            if not column.is_feature or not column.own_axes():
                continue
            axes, tables, certainties = zip(*self._own_tables(place), strict=True)
            if influence is not None and place in self.mixed:
                importance = float(influence[place])
            else:
                importance = self._importance(place, axes, tables)
            curves = [
                Curve(**dict(self._points(place, axis)), **_estimates(table, certainty))
                for axis, table, certainty in zip(axes, tables, certainties, strict=True)
            ]
            yield Effect(
                columns=[column.name],
                kind=column.kind,
                importance=importance,
                least_importance=_least(importance, certainties),
                curves=curves,
            )

    def _own_tables(self, place: int) -> Iterator[tuple[Axis, Floats, Certainty]]:
        """For each axis of the input, its centred effect as slots × scores."""
        column, slots = self.inputs[place], self.scorer.encoder.slots[place]
        tables = column.slot_tables(self.scorer.weights.by_column[slots])
        for axis, table in zip(column.own_axes(), tables, strict=True):
            shown = self._finer(place, axis)
            if place in self.mixed and not column.is_smooth:
                yield shown, joint.profile(self.scorer, [place], [shown]), Certainty()
                continue
            centred = table - np.array(axis.shares) @ table
            certainty = self.margins.of_column(column, axis, slots)
            if shown is not axis:
                centred = axis.basis(np.array(shown.knots)) @ centred
                certainty = self._along_line(place, shown, certainty)
            yield shown, centred, certainty

    def _finer(self, place: int, axis: Axis) -> Axis:
        column = self.inputs[place]
        if not column.has_powers or axis.size == 1:
            return axis
        is_large = len(self.inputs) * len(self.predictor.intercepts) > MOST_FINE_LINES
        steps = 1 if is_large and place not in self.mixed else LINE_STEPS
        values = None if self.sample is None else self.scorer.encoder.values(self.sample, place)
        return finer_axis(axis, column.typical_value(), values, steps)

    def _along_line(self, place: int, axis: Axis, at_ends: Certainty) -> Certainty:
        """A line's margins grow in proportion to the distance from the mean."""
        if at_ends.margins is None:
            return at_ends
        per_unit = at_ends.margins.sum(axis=0) / (axis.knots[-1] - axis.knots[0])
        distances = np.array(axis.knots) - self.inputs[place].typical_value()
        spread = self._importance(place, [axis], [distances[:, None]])
        chance = spread * slope_chance(per_unit)
        return Certainty(np.outer(np.abs(distances), per_unit), at_ends.freedom, chance)

    def _importance(self, place: int, axes: Sequence[Axis], tables: Sequence[Floats]) -> float:
        parts = list(zip(axes, tables, strict=True))
        # A category's shares are exact, where the sample may miss a rare level.
        if self.sample is None or axes[0].groups:
            return math.hypot(*(_deviation(table, axis.shares) for axis, table in parts))
        by_row = [interpolate(axis.extended(own), self._locate(place, axis)) for axis, own in parts]
        return _deviation(np.sum(by_row, axis=0))

    def _locate(self, place: int, axis: Axis) -> Position:
        assert self.sample is not None
        values = self.scorer.encoder.values(self.sample, place)
        return axis.locate(self.inputs[place].variable(values, axis.part))

    def pairs(self) -> Iterator[Effect]:
        for pair, extended in zip(self.predictor.pairs, self.scorer.pairs.tables, strict=True):
            first, second = pair.axes
            # The last cell of an extended table is the average.
            table = extended[: first.size, : second.size] - extended[-1, -1]
            places = [self.places[name] for name in pair.columns]
            certainty = self.margins.of_smooth(pair.columns, pair.axes)
            yield self._pair(places, pair.axes, table, certainty)

    def products(self) -> Iterator[Effect]:
        for places in self.chosen_pairs:
            columns = [self.inputs[place] for place in places]
            if any(column.is_smooth for column in columns):
                continue
            axes = [self._finer(place, self.inputs[place].own_axes()[0]) for place in places]
            axes = [axis if axis.groups else axis.coarsened(PRODUCT_KNOTS) for axis in axes]
            yield self._pair(
                places, axes, joint.interaction(self.scorer, places, axes), Certainty()
            )

    def _pair(
        self, places: Sequence[int], axes: Sequence[Axis], table: Floats, certainty: Certainty
    ) -> Effect:
        """`table` is slots × slots × scores."""
        first, second = axes
        if self.sample is None:
            shares = np.outer(first.shares, second.shares).ravel().tolist()
            importance = _deviation(table.reshape(len(shares), -1), shares)
        else:
            extended = second.extended(first.extended(table), along=1)
            importance = _deviation(bilinear(extended, *map(self._locate, places, axes)))
        return Effect(
            columns=[self.inputs[place].name for place in places],
            kind="pair",
            importance=importance,
            least_importance=_least(importance, [certainty]),
            table=PairTable(
                axes=list(map(self._points, places, axes)), **_estimates(table, certainty)
            ),
        )

    def _points(self, place: int, axis: Axis) -> Points:
        column = self.inputs[place]
        return Points(
            part=axis.part,
            labels=column.slot_labels(axis),
            positions=None if axis.groups or axis.part == "weekday" else axis.knots,
            shares=None if column.has_powers and self.sample is None else axis.shares,
        )


def _deviation(effects: Floats, shares: Sequence[float] | None = None) -> float:
    """The standard deviation of rows × scores, as a root mean square over the scores."""
    effects = joint.between_classes(effects)
    weights = np.full(len(effects), 1 / len(effects)) if shares is None else np.array(shares)
    return math.sqrt(np.mean(weights @ (effects - weights @ effects) ** 2))


def _least(importance: float, certainties: Sequence[Certainty]) -> float | None:
    chances = [certainty.chance for certainty in certainties if certainty.chance is not None]
    return max(0.0, importance - math.hypot(*chances)) if chances else None


def _estimates(table: Floats, certainty: Certainty) -> dict[str, Any]:
    """The fields that a curve and a pair share, with the scores moved first."""

    def listed(values: Floats) -> Any:
        by_score = np.moveaxis(values, -1, 0)
        return np.where(np.isnan(by_score), np.array(None), by_score).tolist()

    margins = certainty.margins
    return {
        "values": listed(table),
        "lower": None if margins is None else listed(table - margins),
        "upper": None if margins is None else listed(table + margins),
        "freedom": certainty.freedom,
    }
