"""What each column and pair of a fitted model adds to its score, the most important first.

An effect is measured from the column's average. In a multinomial model it is also measured
against its mean over the classes, since what all their scores share changes no answer. So nothing
here depends on which class comes first.
"""

import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from pydantic import Field, ValidationError

from models_core.arrays import Floats
from models_core.columns.axis import Axis, DatePart, Position, interpolate
from models_core.columns.base import Input
from models_core.columns.category import CategoryInput
from models_core.columns.curve import SmoothInput
from models_core.columns.text import TextInput, text_inputs
from models_core.errors import DataError
from models_core.features.encoding import Encoded
from models_core.joint import Condition, JointTerm
from models_core.links import LinkName
from models_core.model import Model
from models_core.predictor import Predictor
from models_core.records import JointFindings, Record
from models_core.scoring.explain import Explainer, Rival, measured_against
from models_core.scoring.scorer import Scorer
from models_core.table import Label, Table

REACH = 2.5
"""Without a sample, a number's ends are taken to lie so many standard deviations from its mean."""

WORK = 300_000_000
"""Multiplications that one estimate may cost. A large model gets a rougher one, not a slow one."""

NORMAL_REACH = 1.959964
"""A margin, in standard errors."""

STRONGEST_WORDS, STRONGEST_RULES = 20, 10
LINE_STEPS = 24
PRODUCT_KNOTS = 7
MOST_FINE_LINES = 2_000
"""Inputs × scores. A larger model's straight lines are given only at their ends and means."""


class Points(Record):
    """The values of a column at which an effect is given."""

    part: DatePart | None
    """For a date: the part that the points run along."""
    labels: list[Label | None]
    """Each point's number, date or level. A blank number or date is null, and comes last."""
    positions: list[float] | None
    """Where the points but a blank lie on a line, along which the effect is interpolated. A trend
    counts days since 1970. It is null for levels and weekdays."""
    shares: list[float] | None
    """The share of the training data at or near each point; null where the model does not say."""
    level_count: int | None = None
    """Where a category has too many levels to list: how many. The points are then those that matter
    most, and last the mean of all the others."""


class Curve(Points):
    """The effect of a number, of a category's levels, or of one part of a date."""

    values: list[list[float]]
    """Scores × points."""
    lower: list[list[float | None]] | None
    """The lower end of each value's 95% interval, where there is one."""
    upper: list[list[float | None]] | None
    """The upper end of each value's 95% interval, where there is one."""
    freedom: float | None
    """The effective degrees of freedom of a penalised term."""


class PairTable(Record):
    """What two columns add together, beyond their own effects."""

    axes: list[Points]
    """The points along each of the two columns."""
    values: list[list[list[float]]]
    """Scores × points of the first column × points of the second."""
    lower: list[list[list[float | None]]] | None
    """The lower end of each value's 95% interval, where there is one."""
    upper: list[list[list[float | None]]] | None
    """The upper end of each value's 95% interval, where there is one."""
    freedom: float | None
    """The effective degrees of freedom of a penalised term."""


class Word(Record):
    word: str
    """A word, or a pair of words."""
    weight: float
    """Its weight in the score. A negative one lowers it."""


class StatedRule(Record):
    when: list[str]
    """Its conditions in words, such as `age < 30.5`. All must hold."""
    share: float
    """Of the training rows, how many it holds for."""
    values: list[float]
    """What it then adds to each score."""


class JointEffect(JointFindings):
    """What the columns add only together."""

    landmarks: int
    """How many landmarks the term has."""
    rules: int
    """How many rules it has."""
    strongest_rules: list[StatedRule]
    """Those that move the score most. Rules overlap, so a row's total is that of many."""


class Effect(Record):
    columns: list[str]
    """The column; the two of a pair, which for two parts of a date names it twice; or those that
    the joint term reads, from the one that it leans on most."""
    kind: str
    """The column's kind, `pair` or `joint`."""
    importance: float
    """The standard deviation of the effect over the training data."""
    least_importance: float | None = None
    """`importance` less what chance could give, or 0; null without standard errors. Columns that
    nearly repeat each other can have a large `importance` and none of this."""
    curves: list[Curve] = []
    """One for a number or a category, and one for each part of a date."""
    table: PairTable | None = None
    """The effect of a pair."""
    words: list[list[Word]] | None = None
    """For text: each score's strongest words. A lone score also has those that lower it most."""
    joint: JointEffect | None = None
    """For the joint term."""


class Effects(Record):
    link: LinkName
    """The effects' scale: the target's units for `identity`, their logarithm for `log`, log odds
    for `logistic` and `softmax`, and the perceptron's score for `sign`."""
    score_labels: list[Label | None] = Field(alias="classes")
    """The class that each score speaks for; one null for regression."""
    measured_against: Rival | None = None
    """With three or more classes: whether each class's effect is less the mean over the classes,
    or is that of its own model against the others."""
    additive: bool
    """Whether the curves and tables add up to the score, less a constant and any exposure. If not,
    there is a joint term, or a curve is the column's profile with the others at their averages."""
    choices: list[str]
    """What the fit chose, in sentences."""
    effects: list[Effect]
    """The most important first."""


def finer_axis(ends: Axis, mean: float, sample: Floats | None, steps: int) -> Axis:
    """The axis in even steps, with a knot at the mean, where the effect and its error are 0."""
    low, high = ends.knots[0], ends.knots[-1]
    seen = ends.knots if sample is None else sample
    if (low, high) == (0, 1) and np.isin(seen, [low, mean, high]).all():
        # This is a flag, whose ends are its only values.
        return ends
    even = np.linspace(low, high, steps + 1)
    is_apart = np.abs(even - mean) > (high - low) / steps / 4
    knots = np.unique([low, mean, high, *even[is_apart]])
    bare = Axis(knots=knots.tolist(), shares=[0.0] * len(knots))
    if sample is not None:
        return bare.with_shares(bare.basis(sample).mean(axis=0).tolist())
    at_ends = np.array(ends.shares) / REACH**2
    shares = np.append(at_ends, 1 - at_ends.sum()) @ bare.basis(np.array([*ends.knots, mean]))
    return bare.with_shares(shares.tolist())


def profile(scorer: Scorer, places: Sequence[int], axes: Sequence[Axis]) -> Floats:
    """How the scores change as the inputs at `places` leave their averages and the rest stay.

    It is slots × scores for one input, and slots × slots × scores for two.
    """
    slots = (axis.knots + [math.nan] * axis.has_blank or range(axis.size) for axis in axes)
    grids = np.meshgrid(*slots, indexing="ij")
    # The last row stays at every average.
    rows = scorer.encoder.typical(grids[0].size + 1)
    for place, grid in zip(places, grids, strict=True):
        scorer.encoder.values(rows, place)[:-1] = grid.ravel()
    scores = scorer.scores_of(rows)
    changes: Floats = scores[:-1] - scores[-1]
    return changes.reshape(*grids[0].shape, -1)


def interaction(scorer: Scorer, places: Sequence[int], axes: Sequence[Axis]) -> Floats:
    """Slots × slots × scores: the profile of two inputs, less that of each alone."""
    first, second = (profile(scorer, [at], [axis]) for at, axis in zip(places, axes, strict=True))
    return profile(scorer, places, axes) - first[:, None] - second[None, :]


def affordable_rows(scorer: Scorer) -> int:
    """How many rows this model can score within `WORK`."""
    predictor = scorer.predictor
    width = len(predictor.intercepts) + (len(scorer.weights.products) if predictor.kernel else 0)
    joint = scorer.joint_term.products_a_row if scorer.joint_term else 0
    return WORK // (max(len(predictor.terms), 1) * (width + 10) + joint)


def product_influence(scorer: Scorer, sample: Encoded) -> Floats:
    """Each input's importance with its share of the products, which its profile would miss."""
    inputs = len(scorer.predictor.inputs)
    if scorer.predictor.kernel:
        rows = sample.take(slice(max(affordable_rows(scorer) // inputs, 4)))
        scores = scorer.scores_of(rows)
        return np.array([_shuffled(scorer, rows, scores, place) for place in range(inputs)])
    rows = sample.take(slice(max(affordable_rows(scorer) // 50, 30)))
    contributions = Explainer(scorer).explain(rows).contributions
    spread: Floats = np.sqrt(between_classes(contributions).var(axis=0).mean(axis=0))
    return spread


def _shuffled(scorer: Scorer, rows: Encoded, scores: Floats, place: int) -> float:
    """A kernel's score cannot be split by input, so this sees what shuffling one does to it."""
    rows = deepcopy(rows)
    np.random.default_rng(0).shuffle(scorer.encoder.values(rows, place))
    return math.sqrt(np.mean(between_classes(scorer.scores_of(rows) - scores) ** 2) / 2)


def bilinear(table: Floats, first: Position, second: Position) -> Floats:
    """Rows × scores, from an extended table of slots × slots × scores."""
    across = second.fraction[:, None]

    def along_second(row: Any) -> Floats:
        start = table[row, second.lower]
        values: Floats = start + across * (table[row, second.lower + 1] - start)
        return values

    near = along_second(first.lower)
    return near + first.fraction[:, None] * (along_second(first.lower + 1) - near)


def between_classes(scores: Floats) -> Floats:
    """With a score for each class, along axis 1, a change that all share changes no answer."""
    return scores - scores.mean(axis=1, keepdims=True) if scores.shape[1] > 1 else scores


@dataclass(frozen=True)
class Certainty:
    """What is known of one effect's error."""

    margins: Floats | None = None
    """Slots × scores, or for a pair slots × slots × scores. NaN is a margin that is unknown."""
    freedom: float | None = None
    """The effective degrees of freedom of a penalised term."""
    chance: float | None = None
    """About the 95th percentile of the importance that the term would get if it had no effect."""
    chance_share: float | None = None
    """In place of `chance`, from a test of the whole column: the same over the importance."""


class Margins:
    """Finds margins in the smoothing record, or else in the coefficient table."""

    def __init__(self, model: Model) -> None:
        predictor = model.predictor
        self._scores = len(predictor.intercepts)
        terms = model.smoothing.terms if model.smoothing else []
        self._smooth = {(*term.columns, *term.parts): term for term in terms}
        self._tests = model.summary.column_tests
        self._by_column = _coefficient_margins(model)

    def of_smooth(self, columns: Sequence[str], axes: Sequence[Axis], table: Floats) -> Certainty:
        """For one axis of a column, or the two of a pair. `table` is the centred effect."""
        term = self._smooth.get((*columns, *(axis.part for axis in axes)))
        if term is None or len({len(row) for row in term.std_errors}) != 1:
            return Certainty()
        margins = NORMAL_REACH * np.abs(term.std_errors).T
        shares = np.array(axes[0].shares)
        if len(axes) == 2:
            shares = np.outer(shares, axes[1].shares)
        if margins.shape != (shares.size, self._scores):
            return Certainty()
        typical = _typical_margin(table.reshape(margins.shape), margins, shares.ravel())
        chance = _chance(typical, term.freedom)
        return Certainty(margins.reshape(*shares.shape, -1), term.freedom, chance)

    def of_column(self, column: Input, axis: Axis, slots: slice, table: Floats) -> Certainty:
        """`slots` are the column's encoded columns."""
        smooth, margins = self.of_smooth([column.name], [axis], table), self._by_column[slots]
        if smooth.margins is not None or not len(margins):
            return smooth
        test = self._tests.get(column.name)
        if test is None or [len(row) for row in test.std_errors] != [len(margins)] * self._scores:
            return self._of_coefficients(column, axis, margins)
        found = self._of_coefficients(column, axis, NORMAL_REACH * np.abs(test.std_errors).T)
        # The effect is then more than chance just where the test is significant at 5%.
        share = math.sqrt(_chi_squared_limit(max(test.freedom, 1)) / max(test.chi_squared, 1e-12))
        return Certainty(found.margins, chance_share=share)

    def of_packed(self, column: CategoryInput, points: int) -> Certainty:
        """The last point, which stands for the other levels, has no error."""
        term = self._smooth.get((column.name, None))
        if term is None or [len(row) for row in term.std_errors] != [points - 1] * self._scores:
            return Certainty()
        margins = np.vstack([np.abs(term.std_errors).T, np.full(self._scores, np.nan)])
        # L levels with no effect get up to about 1.64 √(2L) degrees of freedom, and a weak effect's
        # importance grows in proportion to those.
        by_chance = 1.644854 * math.sqrt(2 * len(column.levels) * self._scores)
        share = by_chance / max(term.freedom, by_chance)
        return Certainty(NORMAL_REACH * margins, term.freedom, chance_share=share)

    def _of_coefficients(self, column: Input, axis: Axis, margins: Floats) -> Certainty:
        """`margins` are the column's encoded columns × scores."""
        if np.isnan(margins).all():
            return Certainty()
        if len(margins) == 1:
            # One coefficient makes the whole effect, so its interval scales with it.
            unit = column.slot_tables(np.ones((1, 1)))[0][:, 0]
            sizes = np.abs(unit - np.dot(axis.shares, unit))
            chance = math.sqrt(np.dot(axis.shares, sizes**2)) * slope_chance(margins[0])
            return Certainty(np.outer(sizes, margins[0]), chance=chance)
        if not axis.groups:
            return Certainty()
        # Centred levels would need the coefficients' covariance, so they get no intervals. Chance
        # is estimated as in a one-way analysis of variance, where a level's contrast with the
        # baseline has a variance in proportion to 1 / its share + 1 / the baseline's share.
        shares = np.array(axis.shares)
        unit_margins = margins / np.sqrt(1 / shares[1:, None] + 1 / shares[0])
        is_known = ~np.isnan(unit_margins[:, -1])
        if not is_known.any():
            return Certainty()
        typical = math.sqrt(len(margins)) * _over_scores(np.median(unit_margins[is_known], axis=0))
        return Certainty(chance=_chance(typical, len(margins) * max(self._scores - 1, 1)))


def _typical_margin(table: Floats, margins: Floats, shares: Floats) -> float:
    """One margin for slots × scores, on the scale of the effect's importance.

    Each class counts by its precision, or a rare one's wide margins would hide a clear effect.
    """
    squares = shares @ margins**2
    if len(squares) > 1 and squares.all():
        departures = table - np.average(table, axis=1, weights=1 / squares)[:, None]
        if ratio := math.sqrt(np.mean(shares @ departures**2 / squares)):
            return _deviation(table, shares.tolist()) / ratio
    return math.sqrt(squares.mean())


def slope_chance(margins: Floats) -> float:
    """`Certainty.chance` for a term with a standard deviation of 1, from each score's margin."""
    return _chance(_over_scores(margins), len(margins) - 1)


def _over_scores(margins: Floats) -> float:
    """The typical margin of a coefficient, once what all classes share is taken from it."""
    mean_square, classes = float(np.nanmean(margins**2)), len(margins)
    if classes > 1 and np.isnan(margins[0]):
        # The others are contrasts with the first class, and so hold its error as well as their own.
        mean_square *= (classes - 1) / classes / 2
    return math.sqrt(mean_square)


def _chance(typical_margin: float, freedom: float) -> float:
    """The error times the root of χ²'s 95th percentile over its degrees of freedom, to 5%."""
    reach = 1 + (NORMAL_REACH - 1) / math.sqrt(max(freedom, 1))
    return reach * typical_margin / NORMAL_REACH


def _chi_squared_limit(freedom: int) -> float:
    """χ²'s 95th percentile, by Wilson and Hilferty's formula, as the API does not load SciPy."""
    variance = 2 / (9 * freedom)
    return freedom * (1 - variance + 1.644854 * math.sqrt(variance)) ** 3


def _coefficient_margins(model: Model) -> Floats:
    """Encoded columns × scores, with NaN where the summary has no interval."""
    predictor = model.predictor
    width = sum(column.width for column in predictor.inputs)
    margins = np.full((width, len(predictor.intercepts)), np.nan)
    if predictor.kernel:
        return margins
    named = zip(predictor.coefficient_names(), predictor.terms, strict=True)
    columns = {name: term[0] for name, term in named if len(term) == 1}
    scores = {label: at for at, label in enumerate(predictor.score_labels)}
    for row in model.summary.terms:
        is_known = row.term in columns and row.label in scores
        if is_known and row.lower is not None and row.upper is not None:
            margins[columns[row.term], scores[row.label]] = abs(row.upper - row.lower) / 2
    return margins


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
        label = cast(SmoothInput, column).knot_label(axis, math.ceil(value))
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
            axes, tables, certainties = zip(*self._own_tables(place), strict=True)
            if influence is not None and place in self.mixed:
                importance = float(influence[place])
            else:
                importance = self._importance(place, axes, tables)
            curves = [
                Curve(**dict(self._points(place, axis)), **self._estimates(table, certainty))
                for axis, table, certainty in zip(axes, tables, certainties, strict=True)
            ]
            yield Effect(
                columns=[column.name],
                kind=column.kind,
                importance=importance,
                least_importance=_least(importance, certainties),
                curves=curves,
            )

    def _packed_effect(self, place: int, column: CategoryInput) -> Effect:
        effects, shares = column.level_effects(), np.array(column.shares)
        axis = column.own_axes()[0].keeping(column.strongest_levels())
        totals = np.column_stack([np.bincount(axis.groups, shares * own) for own in effects.T])
        table = totals / np.maximum(axis.shares, 1e-300)[:, None]
        certainty = self.margins.of_packed(column, axis.size)
        points, importance = self._points(place, axis), _deviation(effects, column.shares)
        estimates = self._estimates(table, certainty)
        return Effect(
            columns=[column.name],
            kind=column.kind,
            importance=importance,
            least_importance=_least(importance, [certainty]),
            curves=[Curve(**dict(points), **estimates)],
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
        spread = self._importance(place, [axis], [distances[:, None]])
        chance = spread * slope_chance(per_unit)
        return replace(at_ends, margins=np.outer(np.abs(distances), per_unit), chance=chance)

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


def _deviation(effects: Floats, shares: Sequence[float] | None = None) -> float:
    """The standard deviation of rows × scores, as a root mean square over the scores."""
    effects = between_classes(effects)
    weights = np.full(len(effects), 1 / len(effects)) if shares is None else np.array(shares)
    return math.sqrt(np.mean(weights @ (effects - weights @ effects) ** 2))


def _least(importance: float, certainties: Sequence[Certainty]) -> float | None:
    found = (
        c.chance if c.chance_share is None else c.chance_share * importance for c in certainties
    )
    chances = [chance for chance in found if chance is not None]
    return max(0.0, importance - math.hypot(*chances)) if chances else None
