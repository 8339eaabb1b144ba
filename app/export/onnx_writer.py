"""The steps of `models_core.writer.Writer`, in ONNX. Scores are a tensor of rows × scores."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from onnx import TensorProto

from app.export import onnx_dates, onnx_reading
from app.export.onnx_graph import Graph
from models_core.arrays import Floats
from models_core.columns.axis import Axis
from models_core.columns.base import UNSEEN
from models_core.columns.category import CategoryInput
from models_core.columns.date import DateCells
from models_core.columns.number import NumericInput
from models_core.writer import Operator

OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}


class OnnxWriter:
    language = "ONNX"

    def __init__(self, graph: Graph, input_names: Mapping[str, str]) -> None:
        """`input_names` gives the graph's name for each of the model's columns."""
        self.graph = graph
        self._input_names = input_names
        self._unreadable: list[str] = []
        self._positions: dict[tuple[str, str], tuple[str, str]] = {}

    def read_number(self, column: NumericInput, blank: float) -> str:
        return onnx_reading.read_number(self.graph, self._input_names[column.name], column, blank)

    def read_level(self, column: CategoryInput) -> str:
        return onnx_reading.read_level(self.graph, self._input_names[column.name], column)

    def read_measure(self, column: NumericInput) -> str:
        return self.read_number(column, math.nan)

    def read_date(self, column: DateCells) -> str:
        days, is_unread = onnx_dates.read_date(self.graph, self._input_names[column.name], column)
        self._unreadable.append(is_unread)
        return days

    def without_unreadable(self, scores: str) -> str:
        """The scores, with NaN in each row that has a cell which the graph could not read."""
        for is_unread in self._unreadable:
            scores = self.graph.apply("Where", self.as_column(is_unread), math.nan, scores)
        return scores

    def arithmetic(self, operator: Operator, left: str, right: str | float) -> str:
        return self.graph.apply(OPERATORS[operator], left, right)

    def log(self, value: str, of_zero: float) -> str:
        apply = self.graph.apply
        return apply("Where", apply("Equal", value, 0.0), of_zero, apply("Log", value))

    def floor(self, value: str) -> str:
        return self.graph.apply("Floor", value)

    def derived(self, value: str, source: str) -> str:
        # A blank is NaN, which arithmetic keeps.
        return value

    def interpolate(self, sides: Sequence[tuple[str, Axis]], table: Floats) -> str:
        apply = self.graph.apply
        cells = self.graph.constant(table.reshape(-1, table.shape[-1]))
        strides = [table.shape[1], 1] if len(sides) == 2 else [1]
        positions = [self._locate(value, axis) for value, axis in sides]

        def along(side: int, start: str | int) -> str:
            """Interpolates along this side and those after it, from the cell `start` on."""
            if side == len(sides):
                return apply("Gather", cells, start)
            lower, fraction = positions[side]
            first = apply("Add", apply("Mul", lower, strides[side]), start)
            below, above = (
                along(side + 1, first),
                along(side + 1, apply("Add", first, strides[side])),
            )
            return apply("Add", below, apply("Mul", fraction, apply("Sub", above, below)))

        return along(0, 0)

    def _locate(self, value: str, axis: Axis) -> tuple[str, str]:
        """Each row's slot, and as rows × 1 its fraction of the way to the next."""
        key = value, axis.model_dump_json()
        if key in self._positions:
            return self._positions[key]
        apply = self.graph.apply
        if axis.groups:
            lower = apply("Gather", [*axis.groups, axis.blank_slot], value)
            fraction = apply("Gather", np.zeros(axis.size + 1), lower)
        else:
            knots, is_blank = np.array(axis.knots), apply("IsNaN", value)
            held = apply(
                "Min", apply("Max", apply("Where", is_blank, knots[0], value), knots[0]), knots[-1]
            )
            reached = apply("GreaterOrEqual", self.as_column(held), knots)
            count = apply(
                "ReduceSum", apply("Cast", reached, to=TensorProto.INT64), [1], keepdims=0
            )
            knot = apply("Sub", count, 1)
            past = apply("Sub", held, apply("Gather", knots, knot))
            fraction = apply("Mul", past, apply("Gather", axis.rates, knot))
            lower = apply("Where", is_blank, axis.blank_slot, knot)
        self._positions[key] = lower, self.as_column(fraction)
        return self._positions[key]

    def add(self, effects: Sequence[str]) -> str:
        return self.graph.apply("Sum", *effects)

    def indicators(self, level: str, average: Sequence[float]) -> list[str]:
        apply = self.graph.apply
        is_unseen = apply("Equal", level, UNSEEN)
        matches = (apply("Equal", level, at) for at in range(1, len(average) + 1))
        return [
            apply("Where", is_unseen, share, apply("Cast", match, to=TensorProto.DOUBLE))
            for share, match in zip(average, matches, strict=True)
        ]

    def scale(self, value: str, weights: Floats) -> str:
        return self.graph.apply("Mul", self.as_column(value), weights[None, :])

    def look_up(self, level: str, table: Floats) -> str:
        # Gather counts UNSEEN, −1, from the end, which is where its weights are.
        return self.graph.apply("Gather", table, level)

    def exp(self, scores: str) -> str:
        return self.graph.apply("Exp", scores)

    def both_sigmoids(self, score: str) -> str:
        return self.softmax(self.graph.apply("Pad", score, [0, 1, 0, 0]))

    def log_sigmoid(self, scores: str) -> str:
        """min(z, 0) − log(1 + e^−|z|), as plain σ gives 0/0 where every class is unlikely."""
        apply = self.graph.apply
        tail = apply("Exp", apply("Neg", apply("Abs", scores)))
        return apply("Sub", apply("Min", scores, 0.0), apply("Log", apply("Add", tail, 1.0)))

    def softmax(self, scores: str) -> str:
        return self.graph.apply("Softmax", scores, axis=1)

    def as_column(self, value: str) -> str:
        return self.graph.apply("Unsqueeze", value, [1])
