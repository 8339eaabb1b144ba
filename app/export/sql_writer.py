"""The steps of `models_core.writer.Writer`, in SQL. Scores are one expression for each score."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.export import sql_dates, sql_reading
from app.export.sql_query import Query
from app.export.sql_text import DOUBLE, at_largest, case, lookup, number, searched, total
from models_core.arrays import Floats
from models_core.columns.axis import Axis
from models_core.columns.base import UNSEEN
from models_core.columns.category import CategoryInput
from models_core.columns.date import DateCells
from models_core.columns.number import NumericInput
from models_core.writer import Operator

EXP_LIMIT = 500
"""PostgreSQL raises an error where EXP, or a product with its result, overflows or underflows."""
NOTHING = ""
"""An effect that adds nothing to its score."""


class _Position(NamedTuple):
    lower: str
    fraction: str | None
    """None along a category, which has nothing between its slots."""


class SqlWriter:
    language = "SQL"

    def __init__(self, query: Query) -> None:
        self.query = query
        self._blank_flags: dict[str, str] = {}
        self._derived: dict[str, str] = {}
        self._positions: dict[tuple[str, str], _Position] = {}

    def read_number(self, column: NumericInput, blank: float) -> str:
        return sql_reading.read_number(self.query, column, blank)

    def read_level(self, column: CategoryInput) -> str:
        return sql_reading.read_level(self.query, column)

    def read_measure(self, column: NumericInput) -> str:
        value = self.read_number(column, column.mean)
        self._blank_flags[value] = sql_reading.is_blank(self.query, column)
        return value

    def read_date(self, column: DateCells) -> str:
        days, self._blank_flags[days] = sql_dates.read_date(self.query, column)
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

    def _locate(self, value: str, axis: Axis) -> _Position:
        key = value, axis.model_dump_json()
        if key not in self._positions:
            locate = self._locate_level if axis.groups else self._locate_number
            self._positions[key] = locate(value, axis)
        return self._positions[key]

    def _locate_level(self, level: str, axis: Axis) -> _Position:
        slots = [*enumerate(axis.groups), (UNSEEN, axis.blank_slot)]
        lower = case(*((str(at), str(slot)) for at, slot in slots), subject=level)
        return _Position(self.query.define("slot", lower), None)

    def _locate_number(self, value: str, axis: Axis) -> _Position:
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
        return _Position(lower, define("fraction", fraction))

    def add(self, effects: Sequence[list[str]]) -> list[str]:
        return [total(list(filter(None, parts))) for parts in zip(*effects, strict=True)]

    def indicators(self, level: str, average: Sequence[float]) -> list[str]:
        return [lookup(level, {at: 1, UNSEEN: share}) for at, share in enumerate(average, 1)]

    def scale(self, value: str, weights: Floats) -> list[str]:
        return [f"{number(weight)} * {value}" if weight else NOTHING for weight in weights]

    def look_up(self, level: str, table: Floats) -> list[str]:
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


def _interpolated(positions: Sequence[_Position], values: Floats) -> str:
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
