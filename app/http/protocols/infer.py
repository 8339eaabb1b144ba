"""An inference request of the Open Inference Protocol, as an adapter over the one scoring path."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import Field

from app.documents import MOST_NAMES, parse_json
from app.errors import Refusal
from app.http.protocols import tensors
from app.http.protocols.calls import (
    Answer,
    Call,
    ProtocolOptions,
    Tolerant,
    TolerantOptions,
    dump_json,
)
from app.http.protocols.numeric import split_tensor
from app.http.protocols.schemas import ScoringReply
from app.http.protocols.tensors import Cells, InputTensor, unsupported
from app.serving.log import SentRows, as_objects
from app.serving.model import ServedModel
from app.serving.pipeline import Scored, Scoring
from app.tables.scoring_input.rows import as_list
from models_core.errors import DataError, quote
from models_core.table import match_key

LENGTH_HEADER = "Inference-Header-Content-Length"
PREDICT, PREDICT_PROBA = "predict", "predict_proba"


class OutputParameters(TolerantOptions):
    binary_data: bool | None = None
    """Whether to send this output as bytes after the JSON."""
    classification: int | None = None
    """Not supported."""
    shared_memory_region: str | None = None
    """Not supported."""


class RequestedOutput(Tolerant):
    name: str
    """`predict` or `predict_proba`."""
    parameters: OutputParameters | None = None
    """How to send this output."""


class RequestParameters(ProtocolOptions):
    binary_data_output: bool = False
    """Whether outputs are sent as bytes after the JSON, unless they say otherwise."""


class InferRequest(Tolerant):
    id: str | None = None
    """Any text, which the reply repeats."""
    inputs: list[InputTensor] = Field(min_length=1, max_length=MOST_NAMES, fail_fast=True)
    """One tensor of rows × features, of any name; or one for each column, named after it."""
    outputs: list[RequestedOutput] | None = Field(None, max_length=2)
    """By default, `predict` alone."""
    parameters: RequestParameters | None = None
    """Options for the whole request."""

    @cached_property
    def layouts(self) -> list[tensors.TensorLayout]:
        return list(map(tensors.layout_of, self.inputs))

    @cached_property
    def column_names(self) -> list[str]:
        """The tensors' names, where each is one column."""
        names: dict[str, None] = {}
        for tensor in self.inputs:
            if tensor.count != tensor.shape[0] or tensor.name in names:
                raise DataError(
                    "invalid_tensor",
                    "Where there are several tensors, each is one column, with a name of its own "
                    f"and the shape [rows] or [rows, 1]. {quote(tensor.name)} is not.",
                )
            names[tensor.name] = None
        return list(names)


class OutputTensor(ScoringReply):
    name: str
    """`predict` or `predict_proba`."""
    datatype: str
    """The type of its elements, such as FP64 or BYTES."""
    shape: list[int]
    """The rows, and for a matrix the columns."""
    data: list[Any] = []
    """The elements, row by row."""
    parameters: dict[str, int] = {}
    """For a binary tensor, in place of `data`: its `binary_data_size`."""


class InferReply(ScoringReply):
    model_name: str
    """The ID or alias in the path."""
    model_version: str
    """The ID of the model that answered."""
    id: str = ""
    """The request's `id`, if it had one."""
    parameters: dict[str, str] = {}
    """`warnings`, as JSON text, if there are any."""
    outputs: list[OutputTensor]
    """A tensor for each output that was asked for."""


_NO_CELLS: list[Any] = []
_DEFAULT_OUTPUTS = [RequestedOutput(name=PREDICT)]
_DEFAULT_PARAMETERS = RequestParameters()


def check_version(name: str, model: ServedModel, version: str) -> None:
    """A name has one version at a time: the ID of the model that it means."""
    if version != model.id:
        detail = (
            f"{quote(name)} has no version {quote(version)}. Its version is {model.id}. To stay "
            "with one model while an alias moves, give the model's ID as the name."
        )
        raise Refusal(404, "model_not_found", detail)


class InferCall(Call):
    def __init__(self, model: str, *, version: str | None = None) -> None:
        super().__init__(model)
        self._version = version
        self.names_a_version = version is not None

    def answer(self, model: ServedModel, on_loop: bool) -> Answer:
        if self._version is not None:
            check_version(self.path_name, model, self._version)
        request, request_id, cells = self._decode(model.scorer.encoder.takes_only_numbers)
        parameters = request.parameters or _DEFAULT_PARAMETERS
        wanted = _wanted_outputs(request.outputs or _DEFAULT_OUTPUTS, parameters)
        scoring = Scoring(model, parameters.native, PREDICT_PROBA in wanted, self.settings, on_loop)
        scored = _score(scoring, request, cells)

        reply: dict[str, Any] = {"model_name": self.path_name, "model_version": model.id}
        if request_id is not None:
            reply["id"] = request_id
        if scored.warnings:
            warnings = list(map(vars, scored.warnings))
            reply["parameters"] = {"warnings": dump_json(warnings).decode()}
        reply["outputs"], binary = _outputs(model, scored, wanted)
        text = dump_json(reply)
        if not binary:
            return Answer(text, scored.usage, scored=scored)
        headers = {LENGTH_HEADER: str(len(text))}
        content = b"".join([text, *binary])
        return Answer(content, scored.usage, "application/octet-stream", headers, scored)

    def rows_as_sent(self, array_columns: Sequence[str], on_loop: bool) -> SentRows:
        request, _, cells = self._decode(takes_only_numbers=False)
        columns, names, width = list(map(as_list, cells)), array_columns, len(array_columns)
        if _is_matrix(request, array_columns):
            columns = [columns[0][at::width] for at in range(width)]
        else:
            names = request.column_names
        return SentRows(as_objects(zip(*columns, strict=False), names))

    def _decode(self, takes_only_numbers: bool) -> tuple[InferRequest, str | None, list[Cells]]:
        """The request, and apart from it what differs each time: its `id` and its cells."""
        length, max_depth = self.json_length(), self.settings.max_json_depth
        # As floats, long integers that name categories would lose digits.
        is_numeric = length == len(self.body) and takes_only_numbers
        if is_numeric and (split := split_tensor(self.body, max_depth)):
            with suppress(Refusal):
                request = self.validated(InferRequest, split[0])
                if request.inputs[0].is_plainly(len(split[1])):
                    return request, request.id, [split[1]]
        document = parse_json(self.body[:length], max_depth)
        request_id, data = None, []
        if type(document) is dict and type(document.get("inputs")) is list:
            request_id = document.pop("id") if type(document.get("id")) is str else None
            for tensor in document["inputs"]:
                data.append(cells := tensor.get("data") if type(tensor) is dict else None)
                if type(cells) is list:
                    tensor["data"] = _NO_CELLS
        request = self.validated(InferRequest, document)
        binary = memoryview(self.body)[length:]
        return request, request_id, tensors.read_cells(request.layouts, data, binary)

    def json_length(self) -> int:
        declared = self.headers.get(LENGTH_HEADER.lower().encode())
        if declared is None:
            return len(self.body)
        if not declared.isdigit() or len(declared) > 18 or int(declared) > len(self.body):
            detail = f"{LENGTH_HEADER} must be the length of the JSON at the start of the body."
            raise Refusal(400, "invalid_tensor", detail)
        return int(declared) or len(self.body)


def _wanted_outputs(outputs: list[RequestedOutput], request: RequestParameters) -> dict[str, bool]:
    """Each output's name, and whether it is to be binary."""
    wanted = {}
    for output in outputs:
        own = output.parameters or OutputParameters()
        if own.shared_memory_region is not None:
            raise unsupported("shared memory", "Take each output from the reply's body.")
        if own.classification:
            raise unsupported("`classification` outputs", f"Ask for `{PREDICT_PROBA}`.")
        if output.name not in (PREDICT, PREDICT_PROBA):
            detail = f"{quote(output.name)} is not an output: use `{PREDICT}` or `{PREDICT_PROBA}`."
            raise DataError("unknown_output", detail)
        is_binary = request.binary_data_output if own.binary_data is None else own.binary_data
        wanted[output.name] = is_binary
    return wanted


def _is_matrix(request: InferRequest, features: Sequence[str]) -> bool:
    """Whether one tensor has all the columns. Otherwise each has one, and is named after it."""
    first = request.inputs[0]
    is_column = first.count == first.shape[0] and match_key(first.name) in map(match_key, features)
    return len(request.inputs) == 1 and not is_column


def _score(scoring: Scoring, request: InferRequest, cells: list[Cells]) -> Scored:
    if _is_matrix(request, scoring.model.features):
        return _score_matrix(scoring, request.inputs[0], cells[0])
    columns = dict(zip(request.column_names, cells, strict=True))
    scoring.admit(max(map(len, cells)))
    return scoring.of_columns(columns)


def _score_matrix(scoring: Scoring, tensor: InputTensor, cells: Cells) -> Scored:
    names = scoring.model.predictor.array_columns
    width = len(names)
    is_vector = len(tensor.shape) == 1 and width in (1, len(cells))
    if not is_vector and tensor.shape[1:] != [width]:
        raise DataError(
            "invalid_tensor",
            f"The tensor {quote(tensor.name)} has the shape {tensor.shape}, but the model takes "
            f"[rows, {width}], or one tensor for each column. GET /v2/models/{{model}} lists them.",
        )
    scoring.admit(len(cells) // width)
    if not isinstance(cells, np.ndarray) or len(cells) == width:
        cells = as_list(cells)
        return scoring.of_rows([cells[at : at + width] for at in range(0, len(cells), width)])
    if cells.dtype.kind != "b":
        # The JSON before it leaves a tensor unaligned, and NumPy is slow on such an array.
        matrix = np.array(cells, np.float64).reshape(-1, width)
        if not np.isinf(matrix).any() and (scored := scoring.of_matrix(matrix)):
            return scored
    return scoring.of_columns({name: cells[at::width] for at, name in enumerate(names)})


def _outputs(
    model: ServedModel, scored: Scored, wanted: dict[str, bool]
) -> tuple[list[dict[str, Any]], list[bytes]]:
    outputs, binary = [], []
    for name, is_binary in wanted.items():
        cells: Cells = scored.predictions
        datatype, shape = tensors.datatype_of(model.predictor.classes), [len(cells)]
        if name == PREDICT_PROBA and scored.probabilities is not None:
            cells = scored.probabilities.ravel()
            datatype, shape = "FP64", list(scored.probabilities.shape)
        output: dict[str, Any] = {"name": name, "datatype": datatype, "shape": shape}
        if is_binary:
            binary.append(tensors.as_bytes(cells, datatype))
            output["parameters"] = {"binary_data_size": len(binary[-1])}
        else:
            output["data"] = tensors.as_json(cells, datatype)
        outputs.append(output)
    return outputs, binary
