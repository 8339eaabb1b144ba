"""Builds an ONNX graph one operator at a time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from onnx import (
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

OPSETS = {"": 20, "ai.onnx.ml": 2}
IR_VERSION = 9
"""The oldest that has these operators, so that older runtimes load the file too."""


class Graph:
    def __init__(self, reserved: Iterable[str]) -> None:
        """`reserved` holds the names of the inputs and outputs, which no other value may have."""
        self._reserved = set(reserved)
        self._count = 0
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []

    def input(self, name: str, element_type: int) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, element_type, ["rows", 1]))
        return name

    def output(self, name: str, value: str, element_type: int, *widths: int) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, element_type, ["rows", *widths]))

    def apply(self, operator: str, *operands: object, results: int = 1, **attributes: Any) -> str:
        """Adds a node and names its first result. An operand is a name or a constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in operands]
        outputs = [self._new_name() for _ in range(results)]
        self._nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs[0]

    def serialise(self, properties: dict[str, str]) -> bytes:
        graph = helper.make_graph(
            self._nodes, "linserve", self._inputs, self._outputs, self._constants
        )
        model = helper.make_model(
            graph,
            producer_name="linserve",
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
        )
        helper.set_model_props(model, properties)
        content: bytes = model.SerializeToString()
        return content

    def constant(self, value: object) -> str:
        name = self._new_name()
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _new_name(self) -> str:
        self._count += 1
        name = f"value{self._count}"
        return self._new_name() if name in self._reserved else name
