"""A model as one SELECT that SQLite, PostgreSQL and DuckDB all run alike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.export import sql_reading
from app.export.spellings import cannot_express, label_type
from app.export.sql_query import (
    DOUBLE,
    MOST_BRANCHES,
    Query,
    at_largest,
    case,
    literal,
    lookup,
    number,
    packed_lookup,
    searched,
    total,
    weighted,
)
from models_core.arrays import Floats
from models_core.columns.axis import Axis
from models_core.columns.base import UNSEEN
from models_core.columns.category import CategoryInput, packed_inputs
from models_core.columns.date import DateCells
from models_core.columns.number import NumericInput
from models_core.errors import DataError
from models_core.predictor import KernelMap, Predictor
from models_core.scoring.scorer import Scorer
from models_core.table import Label
from models_core.writer import Operator

MAX_NAME_BYTES = 63
"""PostgreSQL cuts longer names short."""
MAX_CONSTANTS = 50_000
"""Past this, SQLite and DuckDB spend minutes on planning the query."""
MAX_PACKED = 250_000
"""Levels × scores of the packed categories. Each takes about 50 bytes of the query."""
EXP_LIMIT = 500
"""PostgreSQL raises an error where EXP, or a product with its result, overflows or underflows."""
NOTHING = ""
"""An effect that adds nothing to its score."""


def to_sql(predictor: Predictor, table: str, keep: Sequence[str] = ()) -> str:
    """The query over `table`. It returns the `keep` columns, `prediction` and the probabilities."""
    _check_expressible(predictor)
    scorer, query = Scorer(predictor), Query(table, keep)
    writer = SqlWriter(query)
    scores = query.define_each("score", _scores(writer, scorer))
    if calibration := predictor.calibration:
        lines = zip(scores, calibration.slopes, calibration.offsets, strict=True)
        scores = query.define_each("z", [f"{z} * {number(a)} + {number(b)}" for z, a, b in lines])
    answers = scorer.link.export(writer, scores, len(scores))
    if predictor.task == "regression":
        return query.finish({"prediction": answers[0]})
    classes = predictor.classes or []
    if not predictor.has_probabilities:
        return query.finish({"prediction": _prediction(classes, answers, cut=0)})
    probabilities = dict(zip(_probability_names(classes), answers, strict=True))
    prediction = _prediction(classes, answers, predictor.threshold)
    return query.finish({"prediction": prediction, **probabilities})


def _check_expressible(predictor: Predictor) -> None:
    if predictor.joint:
        raise DataError(
            "not_exportable",
            "SQL cannot express the model's joint term. Use format=onnx or format=json, or train "
            "again with `transform.joint` false.",
        )
    constants = np.count_nonzero(predictor.coefficients)
    constants += sum(np.size(pair.values) for pair in predictor.pairs)
    if predictor.kernel:
        constants += len(predictor.kernel.landmarks) * len(predictor.terms)
    if constants > MAX_CONSTANTS:
        raise cannot_express("SQL", f"a model of more than {MAX_CONSTANTS:,} coefficients")
    levels = sum(len(c.levels) + len(c.pooled) for c in packed_inputs(predictor.inputs))
    if levels * len(predictor.intercepts) > MAX_PACKED:
        raise DataError(
            "not_exportable",
            f"SQL cannot express more than {MAX_PACKED:,} weights of levels. Use format=onnx or "
            "format=json.",
        )


class _SqlPosition(NamedTuple):
    lower: str
    fraction: str | None
    """None along a category, which has nothing between its slots."""


class SqlWriter:
    """The steps of `models_core.writer.Writer`. Scores are one expression for each score."""

    language = "SQL"

    def __init__(self, query: Query) -> None:
        self.query = query
        self._blank_flags: dict[str, str] = {}
        self._derived: dict[str, str] = {}
        self._positions: dict[tuple[str, str], _SqlPosition] = {}

    def read_number(self, column: NumericInput, blank: float) -> str:
        return sql_reading.read_number(self.query, column, blank)

    def read_level(self, column: CategoryInput) -> str:
        return sql_reading.read_level(self.query, column)

    def read_measure(self, column: NumericInput) -> str:
        value = self.read_number(column, column.mean)
        self._blank_flags[value] = sql_reading.is_blank(self.query, column)
        return value

    def read_date(self, column: DateCells) -> str:
        days, self._blank_flags[days] = sql_reading.read_date(self.query, column)
        return days

    def arithmetic(self, operator: Operator, left: str, right: str | float) -> str:
        return f"({left} {operator} {right if isinstance(right, str) else number(right)})"

    def log(self, value: str, of_zero: float) -> str:
        branches = (f"{value} > 0", f"LN({value})"), (f"{value} = 0", number(of_zero))
        return self.query.define("ln", case(*branches))

    def floor(self, value: str) -> str:
        # SQLite's parser has a small stack, so a formula is cut into steps here.
        return self._defined_once(f"FLOOR({value})")

    def derived(self, value: str, source: str) -> str:
        name = value if value == source else self._defined_once(value)
        self._blank_flags[name] = self._blank_flags[source]
        return name

    def _defined_once(self, expression: str) -> str:
        if expression not in self._derived:
            self._derived[expression] = self.query.define("part", expression)
        return self._derived[expression]

    def interpolate(self, sides: Sequence[tuple[str, Axis]], table: Floats) -> list[str]:
        positions = [self._locate(value, axis) for value, axis in sides]
        return [_interpolated(positions, values) for values in np.moveaxis(table, -1, 0)]

    def _locate(self, value: str, axis: Axis) -> _SqlPosition:
        key = value, axis.model_dump_json()
        if key not in self._positions:
            locate = self._locate_level if axis.groups else self._locate_number
            self._positions[key] = locate(value, axis)
        return self._positions[key]

    def _locate_level(self, level: str, axis: Axis) -> _SqlPosition:
        slots = [*enumerate(axis.groups), (UNSEEN, axis.blank_slot)]
        # Most of a large category's levels share the last slot. A NULL stays NULL.
        last = axis.size - 1
        branches = ((str(at), str(slot)) for at, slot in slots if slot != last)
        lower = case(*branches, otherwise=f"{last} + 0 * {level}", subject=level)
        return _SqlPosition(self.query.define("slot", lower), None)

    def _locate_number(self, value: str, axis: Axis) -> _SqlPosition:
        """A cell that could not be read has the slot NULL, and so gives a NULL score."""
        knots, define = axis.knots, self.query.define
        branches = [(f"{value} IS NULL", "NULL")]
        if flag := self._blank_flags.get(value):
            branches.insert(0, (f"{flag} = 1", str(axis.blank_slot)))
        slots = list(map(str, range(len(knots))))
        lower = define("slot", case(*branches, otherwise=searched(value, knots[1:], slots)))
        fractions = [
            (str(at), f"({value} - {number(knot)}) * {number(rate)}")
            for at, (knot, rate) in enumerate(zip(knots[:-1], axis.rates, strict=False))
        ]
        zero = f"CAST(0 AS {DOUBLE})"
        within = case(*fractions, otherwise=zero, subject=lower) if fractions else zero
        fraction = case((f"{value} <= {number(knots[0])}", zero), otherwise=within)
        return _SqlPosition(lower, define("fraction", fraction))

    def add(self, effects: Sequence[list[str]]) -> list[str]:
        return [total(list(filter(None, parts))) for parts in zip(*effects, strict=True)]

    def indicators(self, level: str, average: Sequence[float]) -> list[str]:
        return [lookup(level, {at: 1, UNSEEN: share}) for at, share in enumerate(average, 1)]

    def scale(self, value: str, weights: Floats) -> list[str]:
        return [f"{number(weight)} * {value}" if weight else NOTHING for weight in weights]

    def look_up(self, level: str, table: Floats) -> list[str]:
        if len(table) > MOST_BRANCHES + 1:
            return [packed_lookup(self.query, level, values) for values in table.T]
        effects = []
        for values in table.T:
            by_level = {at: value for at, value in enumerate(values[:UNSEEN]) if value}
            effect = lookup(level, by_level | {UNSEEN: values[UNSEEN]})
            effects.append(effect if values.any() else NOTHING)
        return effects

    def exp(self, scores: list[str]) -> list[str]:
        return [
            _within_exp_limit(z, below=number(0), between=f"EXP({z})", above="NULL") for z in scores
        ]

    def both_sigmoids(self, score: list[str]) -> list[str]:
        (z,) = score
        return self.query.define_each("p", [_sigmoid(f"(-{z})"), _sigmoid(z)])

    def log_sigmoid(self, scores: list[str]) -> list[str]:
        return self.query.define_each("log", [_log_sigmoid(score) for score in scores])

    def softmax(self, scores: list[str]) -> list[str]:
        top = self.query.define("top", at_largest(scores, scores))
        odds = self.query.define_each("odds", [decay(f"{score} - {top}") for score in scores])
        whole = self.query.define("whole", total(odds))
        return self.query.define_each("p", [f"{part} / {whole}" for part in odds])


def _scores(writer: SqlWriter, scorer: Scorer) -> list[str]:
    values = [column.export_value(writer) for column in scorer.predictor.inputs]
    effects = scorer.export_effects(writer, values)
    if len(scorer.weights.products):
        factors = scorer.product_values.export_factors(writer, values)
        terms = [f"({' * '.join(factors[at] for at in t)})" for t in scorer.product_values.terms]
        if scorer.predictor.kernel:
            terms = _similarities(writer.query, scorer.predictor.kernel, terms)
        effects.append([total(weighted(row, terms)) for row in scorer.weights.products.T])
    return [
        total([f"CAST({number(intercept)} AS {DOUBLE})", *(e[at] for e in effects if e[at])])
        for at, intercept in enumerate(scorer.predictor.intercepts)
    ]


def _similarities(query: Query, kernel: KernelMap, terms: list[str]) -> list[str]:
    scaled = [
        f"(CAST({term} AS {DOUBLE}) - {number(center)}) / {number(scale)}"
        for term, center, scale in zip(terms, kernel.center, kernel.scale, strict=True)
    ]
    point = query.define_each("u", scaled)
    gamma = number(kernel.gamma)
    if kernel.type == "polynomial":
        dots = [total(weighted(landmark, point)) for landmark in kernel.landmarks]
        return query.define_each(
            "k", [f"POWER({gamma} * ({dot}) + 1, {kernel.degree})" for dot in dots]
        )
    distances = [
        total([f"POWER({u} - {number(v)}, 2)" for u, v in zip(point, landmark, strict=True)])
        for landmark in kernel.landmarks
    ]
    exponents = query.define_each("d", [f"-{gamma} * ({distance})" for distance in distances])
    return query.define_each("k", [decay(exponent) for exponent in exponents])


def _prediction(classes: list[Label], values: list[str], cut: float | None) -> str:
    kind = label_type(classes, "SQL")
    labels = [literal(kind(label)) for label in classes]
    if cut is None or len(classes) > 2:
        return at_largest(values, labels)
    return case(
        (f"{values[-1]} >= {number(cut)}", labels[1]), (f"{values[-1]} < {number(cut)}", labels[0])
    )


def _probability_names(classes: list[Label]) -> list[str]:
    """By label, or by position where a database could not tell two of those names apart."""
    names = [f"probability_{str(c).lower() if isinstance(c, bool) else c}" for c in classes]
    if len({name.lower().encode()[:MAX_NAME_BYTES] for name in names}) < len(names):
        return [f"probability_{n}" for n in range(1, len(names) + 1)]
    return names


def _interpolated(positions: Sequence[_SqlPosition], values: Floats) -> str:
    """A CASE on each position in turn. `values` has a dimension for each."""
    (lower, fraction), *others = positions

    def within(table: Floats) -> str:
        return _interpolated(others, table) if others else number(float(table))

    branches = []
    for slot, step in enumerate(np.diff(values, axis=0)):
        result = within(values[slot])
        if fraction and np.any(step):
            result += f" + {fraction} * {within(step)}"
        branches.append((str(slot), result))
    return case(*branches, subject=lower)


def decay(exponent: str) -> str:
    """EXP of a value that is not above zero."""
    return case((f"{exponent} < -{EXP_LIMIT}", "0"), otherwise=f"EXP({exponent})")


def _sigmoid(z: str) -> str:
    return _within_exp_limit(z, below="0", between=f"1 / (1 + EXP(-{z}))", above="1")


def _log_sigmoid(z: str) -> str:
    return _within_exp_limit(z, below=z, between=f"-LN(1 + EXP(-{z}))", above="0")


def _within_exp_limit(z: str, *, below: str, between: str, above: str) -> str:
    return case((f"{z} < -{EXP_LIMIT}", below), (f"{z} > {EXP_LIMIT}", above), otherwise=between)
