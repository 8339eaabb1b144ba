"""The steps of `models_core.writer.Writer`, in ONNX. Scores are a tensor of rows × scores."""

from collections.abc import Mapping, Sequence

from onnx import TensorProto

from app.export import onnx_reading
from app.export.onnx_graph import Graph
from models_core.arrays import Floats
from models_core.inputs.category import CategoryInput
from models_core.inputs.encoded import UNSEEN
from models_core.inputs.number import NumericInput


class OnnxWriter:
    language = "ONNX"

    def __init__(self, graph: Graph, input_names: Mapping[str, str]) -> None:
        """`input_names` gives the graph's name for each of the model's columns."""
        self.graph = graph
        self._input_names = input_names

    def read_number(self, column: NumericInput, blank: float) -> str:
        return onnx_reading.read_number(self.graph, self._input_names[column.name], column, blank)

    def read_level(self, column: CategoryInput) -> str:
        return onnx_reading.read_level(self.graph, self._input_names[column.name], column)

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
