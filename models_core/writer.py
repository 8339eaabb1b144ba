"""The steps from which kinds of column and links write themselves as SQL or ONNX."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self, TypeVar

from models_core.arrays import Floats

Scores = TypeVar("Scores")
"""A writer's own handle on a rows × scores result."""

Value = str
"""A writer's name for a result that has one number for each row."""
Operator = Literal["+", "-", "*", "/"]


class Writer(Protocol[Scores]):
    language: str

    def read_number(self, column: Any, blank: float) -> Value:
        """A `NumericInput`'s cell as a number, with `blank` for a missing one."""

    def read_level(self, column: Any) -> Value:
        """A `CategoryInput`'s cell as its level's index, or UNSEEN."""

    def read_measure(self, column: Any) -> Value:
        """A `NumericInput`'s cell as a number. The writer remembers where it is blank."""

    def read_date(self, column: Any) -> Value:
        """A `DateCells`' cell as days since 1970. The writer remembers where it is blank."""

    def arithmetic(self, operator: Operator, left: Value, right: Value | float) -> Value: ...

    def log(self, value: Value, of_zero: float) -> Value:
        """The natural logarithm: `of_zero` for 0, and NULL or NaN for a negative value."""

    def floor(self, value: Value) -> Value: ...

    def derived(self, value: Value, source: Value) -> Value:
        """The result of some arithmetic, which is blank wherever `source` is."""

    def interpolate(self, sides: Sequence[tuple[Value, Any]], table: Floats) -> Scores:
        """An extended table's value at one or two variables, each with its `Axis`."""

    def add(self, effects: Sequence[Scores]) -> Scores: ...

    def indicators(self, level: Value, average: Sequence[float]) -> list[Value]:
        """1 or 0 for each level but the first, and `average` for an unseen level."""

    def scale(self, value: Value, weights: Floats) -> Scores:
        """The value times a weight for each score."""

    def look_up(self, level: Value, table: Floats) -> Scores:
        """The level's row of a levels × scores table. The last row is for UNSEEN."""

    def exp(self, scores: Scores) -> Scores: ...

    def both_sigmoids(self, score: Scores) -> Scores:
        """σ(−z) and σ(z), from one score z."""

    def log_sigmoid(self, scores: Scores) -> Scores: ...

    def softmax(self, scores: Scores) -> Scores: ...


@dataclass(frozen=True)
class Formula:
    """A value on which Python's operators write arithmetic, so that one function serves all."""

    writer: Writer[Any]
    value: Value

    def __add__(self, other: Self | float) -> Self:
        return self._combined("+", other)

    def __sub__(self, other: Self | float) -> Self:
        return self._combined("-", other)

    def __mul__(self, other: Self | float) -> Self:
        return self._combined("*", other)

    def __truediv__(self, other: Self | float) -> Self:
        return self._combined("/", other)

    def floor(self) -> Self:
        return type(self)(self.writer, self.writer.floor(self.value))

    def _combined(self, operator: Operator, other: Self | float) -> Self:
        right = other.value if isinstance(other, Formula) else float(other)
        return type(self)(self.writer, self.writer.arithmetic(operator, self.value, right))
