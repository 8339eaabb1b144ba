"""The tensors of the Open Inference Protocol, as JSON and as bytes."""

import math
from functools import cached_property
from itertools import chain
from typing import Annotated, Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import Field

from app.errors import Refusal
from app.http.protocols.calls import Tolerant, TolerantOptions
from models_core.errors import DataError, quote
from models_core.table import Label, level_name

NUMBER_TYPES = {
    "BOOL": "?",
    **{f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}
TEXT_TYPE = "BYTES"
JSON_CELLS = "pd_json"
LENGTH_BYTES = 4

Length = Annotated[int, Field(ge=1, lt=2**63, strict=False)]
"""It is not strict, since some JSON writers spell every number as a float."""
Cells = NDArray[Any] | list[Any]
"""A tensor's elements, in row-major order."""


class InputParameters(TolerantOptions):
    binary_data_size: int | None = Field(None, ge=0)
    """How many of the bytes after the JSON are this tensor's."""
    content_type: str | None = None
    """`pd_json` if each element is JSON text, as MLServer's codec writes mixed columns."""
    shared_memory_region: str | None = None
    """Not supported."""


_NO_PARAMETERS = InputParameters()


class InputTensor(Tolerant):
    name: str
    """The column's name; or any name, for a matrix."""
    shape: list[Length] = Field(min_length=1, max_length=2)
    """The rows, and for a matrix the columns."""
    datatype: str
    """BOOL, INT8 to INT64, UINT8 to UINT64, FP16 to FP64, or BYTES for text."""
    data: list[Any] | None = None
    """Flat or nested. Absent for a binary tensor."""
    parameters: InputParameters | None = None
    """How the tensor is encoded."""

    @cached_property
    def count(self) -> int:
        return math.prod(self.shape)

    def is_plainly(self, count: int) -> bool:
        """Whether `read_cells` would take so many numbers as `data`, and leave them as they are."""
        parameters = self.parameters or _NO_PARAMETERS
        return (
            self.datatype in NUMBER_TYPES
            and self.count == count
            and parameters.binary_data_size is None
            and parameters.shared_memory_region is None
            and parameters.content_type != JSON_CELLS
        )


def unsupported(feature: str, remedy: str) -> DataError:
    return DataError("unsupported_feature", f"This server does not support {feature}. {remedy}")


class TensorLayout(NamedTuple):
    """How a tensor is laid out. Requests with one outline share this."""

    tensor: InputTensor
    size: int
    binary_bytes: int
    is_json_text: bool


def layout_of(tensor: InputTensor) -> TensorLayout:
    """It refuses a tensor that cannot be read, whatever its cells."""
    parameters = tensor.parameters or _NO_PARAMETERS
    if parameters.shared_memory_region is not None:
        raise unsupported("shared memory", "Send each tensor in the request's body.")
    if tensor.datatype != TEXT_TYPE and tensor.datatype not in NUMBER_TYPES:
        raise unsupported(f"the datatype {quote(tensor.datatype)}", "Use FP64, FP32 or BYTES.")
    binary_bytes = parameters.binary_data_size
    if (binary_bytes is None) == (tensor.data is None):
        raise _fault(tensor, "needs either `data` or `parameters.binary_data_size`")
    return TensorLayout(
        tensor, tensor.count, binary_bytes or 0, parameters.content_type == JSON_CELLS
    )


def read_cells(layouts: list[TensorLayout], data: list[Any], binary: memoryview) -> list[Cells]:
    """Each tensor's elements, from its `data` or from `binary`, which follows the JSON."""
    found, start = [], 0
    for (tensor, size, binary_bytes, is_json_text), cells in zip(layouts, data, strict=True):
        if cells is None:
            if start + binary_bytes > len(binary):
                raise _unreadable(f"The body ends inside the tensor {quote(tensor.name)}.")
            cells = _decoded(tensor, binary[start : start + binary_bytes])
            start += binary_bytes
        elif cells and type(cells[0]) is list:
            cells = _flattened(tensor, cells)
        if len(cells) != size:
            raise _fault(tensor, f"has {len(cells):,} values, but its shape is {tensor.shape}")
        found.append(_from_json_text(tensor, cells) if is_json_text else cells)
    if start < len(binary):
        raise _unreadable(f"{len(binary) - start:,} bytes after the JSON belong to no tensor.")
    return found


def _flattened(tensor: InputTensor, data: list[Any]) -> list[Any]:
    width = math.prod(tensor.shape[1:])
    for number, row in enumerate(data, 1):
        if not isinstance(row, list) or len(row) != width:
            raise _fault(tensor, f"has the shape {tensor.shape}, which row {number} does not fit")
    return list(chain.from_iterable(data))


def _decoded(tensor: InputTensor, raw: memoryview) -> Cells:
    if tensor.datatype == TEXT_TYPE:
        return _texts(tensor, raw)
    dtype = np.dtype(NUMBER_TYPES[tensor.datatype])
    if len(raw) != tensor.count * dtype.itemsize:
        raise _fault(
            tensor, f"has {len(raw):,} bytes, which is not {tensor.datatype}{tensor.shape}"
        )
    return np.frombuffer(raw, dtype)


def _texts(tensor: InputTensor, raw: memoryview) -> list[str]:
    texts: list[str] = []
    end, count = 0, tensor.count
    while end < len(raw):
        start = end + LENGTH_BYTES
        end = start + int.from_bytes(raw[end:start], "little")
        if end > len(raw) or len(texts) == count:
            raise _fault(tensor, f"does not hold {count:,} texts, each after its 4-byte length")
        try:
            texts.append(str(raw[start:end], "utf-8"))
        except UnicodeDecodeError:
            raise _fault(tensor, f"is not UTF-8 at element {len(texts) + 1}") from None
    return texts


def _from_json_text(tensor: InputTensor, cells: Cells) -> list[Any]:
    """MLServer's pandas codec writes each cell of a mixed column as JSON."""
    try:
        return [orjson.loads(cell) for cell in cells]
    except orjson.JSONDecodeError:
        raise _fault(tensor, "is marked `pd_json`, but not every value is JSON text") from None


def _fault(tensor: InputTensor, problem: str) -> DataError:
    return DataError("invalid_tensor", f"The tensor {quote(tensor.name)} {problem}.")


def _unreadable(detail: str) -> Refusal:
    return Refusal(400, "invalid_tensor", f"{detail} Check each `binary_data_size`.")


def datatype_of(classes: list[Label] | None) -> str:
    """The one type that holds every prediction exactly."""
    kinds = set(map(type, classes or [0.0]))
    if kinds == {bool}:
        return "BOOL"
    if kinds == {int}:
        fits = all(-(2**63) <= int(label) < 2**63 for label in classes or [])
        return "INT64" if fits else TEXT_TYPE
    return "FP64" if kinds <= {int, float} else TEXT_TYPE


def as_json(cells: Cells, datatype: str) -> Cells:
    if datatype != TEXT_TYPE:
        return cells
    return [cell if isinstance(cell, str) else level_name(cell) for cell in cells]


def as_bytes(cells: Cells, datatype: str) -> bytes:
    if datatype != TEXT_TYPE:
        return np.asarray(cells, NUMBER_TYPES[datatype]).tobytes()
    texts = (text.encode() for text in as_json(cells, datatype))
    return b"".join(len(text).to_bytes(LENGTH_BYTES, "little") + text for text in texts)
