"""Reads every column's and pair's effect off a model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from pydantic import ValidationError

from models_core.arrays import Floats
from models_core.columns.axis import Axis, Position, bilinear, interpolate
from models_core.columns.base import Input
from models_core.columns.category import CategoryInput
from models_core.columns.text import TextInput, text_inputs
from models_core.effects.margins import Certainty, Margins, least_importance, slope_chance
from models_core.effects.profiles import (
    between_classes,
    finer_axis,
    importance_of,
    interaction,
    product_influence,
    profile,
)
from models_core.effects.records import (
    Curve,
    Effect,
    Effects,
    JointEffect,
    PairTable,
    Points,
    StatedRule,
    Word,
)
from models_core.errors import DataError
from models_core.joint import Condition, JointTerm
from models_core.model import Model
from models_core.predictor import Predictor
from models_core.records import JointFindings
from models_core.scoring.explain import measured_against
from models_core.table import Label, Table

STRONGEST_WORDS, STRONGEST_RULES = 20, 10
LINE_STEPS = 24
PRODUCT_KNOTS = 7
MOST_FINE_LINES = 2_000
"""Inputs × scores. A larger model's straight lines are given only at their ends and means."""


def effects_of(model: Model) -> Effects:
    """Reads every column's and pair's effect off a model, with no need of its dataset."""
    model.predictor.check_averages("no_averages", "Each effect")
    try:
        with np.errstate(all="ignore"):
            reader = _EffectFinder(model)
            effects = [*reader.own_effects(), *reader.pairs(), *reader.products()]
    except (ValidationError, OverflowError):
        detail = "An effect is too large for a number. Check the columns' values and their units."
        raise DataError("not_finite", detail) from None
    effects += map(_text_effect, text_inputs(model.predictor.inputs))
    if (term := model.predictor.joint) and model.smoothing and model.smoothing.joint:
        effects.append(_joint_effect(model.predictor, term, model.smoothing.joint))
    return Effects(
        link=model.predictor.link,
        score_labels=model.predictor.score_labels,
        measured_against=measured_against(model.predictor),
        additive=reader.is_additive and term is None,
        choices=model.smoothing.choices if model.smoothing else [],
        effects=sorted(effects, key=lambda effect: -effect.importance),
    )


def _text_effect(text: TextInput) -> Effect:
    strongest = text.strongest_words(STRONGEST_WORDS)
    words = [[Word(word=word, weight=weight) for word, weight in own] for own in strongest]
    return Effect(columns=[text.name], kind=text.kind, importance=text.importance, words=words)


def _joint_effect(predictor: Predictor, term: JointTerm, findings: JointFindings) -> Effect:
    inputs = {column.name: column for column in predictor.inputs}
    strongest = [
        StatedRule(
            when=[_condition_in_words(own, inputs[own.column]) for own in rule.plain_conditions()],
            share=rule.share,
            values=between_classes(np.array([rule.values]))[0].tolist(),
        )
        for rule in term.rules[:STRONGEST_RULES]
    ]
    counts = {"landmarks": len(term.landmarks), "rules": len(term.rules)}
    joint = JointEffect(**dict(findings), **counts, strongest_rules=strongest)
    return Effect(columns=[*joint.leans_on], kind="joint", importance=joint.importance, joint=joint)


def _condition_in_words(condition: Condition, column: Input) -> str:
    part, value = condition.part, condition.value
    name = f"{column.name} ({part})" if part else column.name
    test = {"<": "<", ">=": "≥", "=": "is", "!=": "is not"}[condition.test]
    if value is None:
        return f"{name} {test} blank"
    if column.is_one_hot:
        return f"{name} {test} {column.known_labels[int(value)] or 'blank'}"
    label: Label = f"{value:.15g}"
    axis = next(own for own in column.own_axes() if own.part == part)
    if part in ("weekday", "season") and axis.knots[0] <= value <= axis.knots[-1]:
        label = column.knot_label(axis, math.ceil(value))
    return f"{name} {test} {label}{' or blank' if condition.or_blank and axis.has_blank else ''}"


class _EffectFinder:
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
        mixes = {frozenset(owners[term].tolist()) for term in self.scorer.weights.product_terms}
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
            influence = product_influence(self.scorer, self.sample)
        for place, column in enumerate(self.inputs):
            if not column.is_feature or not column.effect_axes():
                continue
            if column.is_packed:
                yield self._packed_effect(place, cast(CategoryInput, column))
                continue
            parts = list(self._own_tables(place))
            if influence is not None and place in self.mixed:
                importance = float(influence[place])
            else:
                importance = self._importance(place, [(axis, table) for axis, table, _ in parts])
            yield self._own(place, importance, parts)

    def _packed_effect(self, place: int, column: CategoryInput) -> Effect:
        effects, shares = column.level_effects(), np.array(column.shares)
        axis = column.own_axes()[0].keeping(column.strongest_levels())
        totals = np.column_stack([np.bincount(axis.groups, shares * own) for own in effects.T])
        table = totals / np.maximum(axis.shares, 1e-300)[:, None]
        certainty = self.margins.of_packed(column, axis.size)
        return self._own(place, importance_of(effects, column.shares), [(axis, table, certainty)])

    def _own(
        self, place: int, importance: float, parts: Sequence[tuple[Axis, Floats, Certainty]]
    ) -> Effect:
        """A column's effect, with a curve for each of its axes."""
        return Effect(
            columns=[self.inputs[place].name],
            kind=self.inputs[place].kind,
            importance=importance,
            least_importance=least_importance(importance, [certainty for *_, certainty in parts]),
            curves=[
                Curve(**dict(self._points(place, axis)), **self._estimates(table, certainty))
                for axis, table, certainty in parts
            ],
        )

    def _own_tables(self, place: int) -> Iterator[tuple[Axis, Floats, Certainty]]:
        """For each axis of the input, its centred effect as slots × scores."""
        column, slots = self.inputs[place], self.scorer.encoder.slots[place]
        tables = column.slot_tables(self.scorer.weights.by_column[slots])
        for axis, table in zip(column.effect_axes(), tables, strict=True):
            shown = self._finer(place, axis)
            if place in self.mixed and not column.is_smooth:
                yield shown, profile(self.scorer, [place], [shown]), Certainty()
                continue
            centred = table - np.array(axis.shares) @ table
            certainty = self.margins.of_column(column, axis, slots, centred)
            if shown is not axis:
                centred = axis.basis(np.array(shown.knots)) @ centred
                certainty = self._along_line(place, shown, certainty)
            yield shown, centred, certainty

    def _finer(self, place: int, axis: Axis) -> Axis:
        column = self.inputs[place]
        if not column.has_powers or axis.size == 1 or axis.has_blank:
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
        spread = self._importance(place, [(axis, distances[:, None])])
        chance = spread * slope_chance(per_unit)
        return replace(at_ends, margins=np.outer(np.abs(distances), per_unit), chance=chance)

    def _importance(self, place: int, parts: Sequence[tuple[Axis, Floats]]) -> float:
        # A category's shares are exact, where the sample may miss a rare level.
        if self.sample is None or parts[0][0].groups:
            return math.hypot(*(importance_of(table, axis.shares) for axis, table in parts))
        by_row = [interpolate(axis.extended(own), self._locate(place, axis)) for axis, own in parts]
        return importance_of(np.sum(by_row, axis=0))

    def _locate(self, place: int, axis: Axis) -> Position:
        assert self.sample is not None
        values = self.scorer.encoder.values(self.sample, place)
        return axis.locate(self.inputs[place].variable(values, axis.part))

    def pairs(self) -> Iterator[Effect]:
        for pair, shared in zip(self.predictor.pairs, self.scorer.shared_tables, strict=True):
            (first, second), extended = pair.axes, shared.cells
            # The last cell of an extended table is the average.
            table = extended[: first.size, : second.size] - extended[-1, -1]
            places = [self.places[name] for name in pair.columns]
            certainty = self.margins.of_smooth(pair.columns, pair.axes, table)
            yield self._pair(places, pair.axes, table, certainty)

    def products(self) -> Iterator[Effect]:
        for places in self.chosen_pairs:
            columns = [self.inputs[place] for place in places]
            if any(column.is_smooth for column in columns):
                continue
            axes = [self._finer(place, self.inputs[place].effect_axes()[0]) for place in places]
            axes = [axis if axis.groups else axis.coarsened(PRODUCT_KNOTS) for axis in axes]
            yield self._pair(places, axes, interaction(self.scorer, places, axes), Certainty())

    def _pair(
        self, places: Sequence[int], axes: Sequence[Axis], table: Floats, certainty: Certainty
    ) -> Effect:
        """`table` is slots × slots × scores."""
        first, second = axes
        if self.sample is None:
            shares = np.outer(first.shares, second.shares).ravel().tolist()
            importance = importance_of(table.reshape(len(shares), -1), shares)
        else:
            extended = second.extended(first.extended(table), along=1)
            importance = importance_of(bilinear(extended, *map(self._locate, places, axes)))
        return Effect(
            columns=[self.inputs[place].name for place in places],
            kind="pair",
            importance=importance,
            least_importance=least_importance(importance, [certainty]),
            table=PairTable(
                axes=list(map(self._points, places, axes)), **self._estimates(table, certainty)
            ),
        )

    def _estimates(self, table: Floats, certainty: Certainty) -> dict[str, Any]:
        """The fields that a curve and a pair share, with the scores moved first."""

        def listed(values: Floats) -> Any:
            by_score = np.moveaxis(values, -1, 0)
            return np.where(np.isnan(by_score), np.array(None), by_score).tolist()

        margins = certainty.margins
        if measured_against(self.predictor) == "mean_of_classes":
            table = table - table.mean(axis=-1, keepdims=True)
            if margins is not None and np.isnan(margins[..., 0]).all():
                # They are of contrasts with the first class, as the column has no test.
                margins = None
        return {
            "values": listed(table),
            "lower": None if margins is None else listed(table - margins),
            "upper": None if margins is None else listed(table + margins),
            "freedom": certainty.freedom,
        }

    def _points(self, place: int, axis: Axis) -> Points:
        column = self.inputs[place]
        return Points(
            part=axis.part,
            labels=column.slot_labels(axis),
            level_count=len(axis.groups) if column.is_packed else None,
            positions=None if axis.groups or axis.part == "weekday" else axis.knots,
            shares=None if column.has_powers and self.sample is None else axis.shares,
        )
