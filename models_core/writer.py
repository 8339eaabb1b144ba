"""The steps from which kinds of column and links write themselves as SQL or ONNX."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

from models_core.arrays import Floats

Scores = TypeVar("Scores")
"""A writer's own handle on a rows × scores result."""

Value = str
"""A writer's name for a result that has one number for each row."""


class Writer(Protocol[Scores]):
    language: str

    def read_number(self, column: Any, blank: float) -> Value:
        """A `NumericInput`'s cell as a number, with `blank` for a missing one."""

    def read_level(self, column: Any) -> Value:
        """A `CategoryInput`'s cell as its level's index, or UNSEEN."""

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
