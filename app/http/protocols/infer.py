"""An inference request of the Open Inference Protocol, as an adapter over the one scoring path."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from pydantic import Field, ValidationError

from app.documents import MOST_NAMES, parse_json, validated
from app.errors import Refusal
from app.http.protocols import tensors
from app.http.protocols.calls import Answer, Call
from app.http.protocols.numeric import split_tensor
from app.http.protocols.options import ProtocolOptions, Tolerant, TolerantOptions
from app.http.protocols.replies import dump_json
from app.http.protocols.schemas import Reply
from app.http.protocols.tensors import Cells, InputTensor, unsupported
from app.serving.pipeline import Scored, Scoring, ServedModel, from_matrix
from app.tables.scoring_input.rows import ScoringRows, from_columns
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


class OutputTensor(Reply):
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


class InferReply(Reply):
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
    def __init__(self, model: str, version: str | None = None) -> None:
        super().__init__(model)
        self._version = version

    def answer(self, model: ServedModel, on_loop: bool) -> Answer:
        if self._version is not None:
            check_version(self.path_name, model, self._version)
        request, cells = self._read(model)
        parameters = request.parameters or _DEFAULT_PARAMETERS
        wanted = _wanted_outputs(request.outputs or _DEFAULT_OUTPUTS, parameters)
        scoring = Scoring(model, parameters.native, PREDICT_PROBA in wanted, self.settings, on_loop)
        scored = scoring.score(_typed(request.inputs, cells, scoring))

        reply: dict[str, Any] = {"model_name": self.path_name, "model_version": model.id}
        if request.id is not None:
            reply["id"] = request.id
        if scored.warnings:
            warnings = [warning.model_dump() for warning in scored.warnings]
            reply["parameters"] = {"warnings": dump_json(warnings).decode()}
        reply["outputs"], binary = _outputs(model, scored, wanted)
        text = dump_json(reply)
        if not binary:
            return Answer(text, scored.usage)
        headers = {LENGTH_HEADER: str(len(text))}
        return Answer(b"".join([text, *binary]), scored.usage, "application/octet-stream", headers)

    def _read(self, model: ServedModel) -> tuple[InferRequest, list[Cells]]:
        length, max_depth = self.json_length(), self.settings.max_json_depth
        # As floats, long integers that name categories would lose digits.
        is_numeric = length == len(self.body) and model.scorer.encoder.takes_only_numbers
        if is_numeric and (split := split_tensor(self.body, max_depth)):
            with suppress(ValidationError):
                request = InferRequest.model_validate(split[0])
                if request.inputs[0].is_plainly(len(split[1])):
                    return request, [split[1]]
        request = validated(InferRequest, parse_json(self.body[:length], max_depth))
        return request, tensors.read_cells(request.inputs, memoryview(self.body)[length:])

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


def _typed(inputs: list[InputTensor], cells: list[Cells], scoring: Scoring) -> ScoringRows:
    predictor, first = scoring.model.predictor, inputs[0]
    is_column = math.prod(first.shape[1:]) == 1
    if len(inputs) == 1 and not (
        is_column and match_key(first.name) in map(match_key, predictor.features)
    ):
        return _typed_matrix(first, cells[0], scoring)
    columns = {}
    for tensor, values in zip(inputs, cells, strict=True):
        if len(values) != tensor.shape[0] or tensor.name in columns:
            raise DataError(
                "invalid_tensor",
                "Where there are several tensors, each is one column, with a name of its own and "
                f"the shape [rows] or [rows, 1]. {quote(tensor.name)} is not.",
            )
        columns[tensor.name] = values
    scoring.admit(max(map(len, cells)))
    return from_columns(columns, predictor)


def _typed_matrix(tensor: InputTensor, cells: Cells, scoring: Scoring) -> ScoringRows:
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
    if _are_numbers(cells):
        # The JSON before it leaves a tensor unaligned, and NumPy is slow on such an array.
        matrix = np.array(cells, np.float64).reshape(-1, width)
        if not np.isinf(matrix).any() and (rows := from_matrix(matrix, scoring.model)):
            return rows
    columns = {name: cells[at::width] for at, name in enumerate(names)}
    return from_columns(columns, scoring.model.predictor)


def _are_numbers(cells: Cells) -> bool:
    if isinstance(cells, np.ndarray):
        return cells.dtype.kind != "b"
    return set(map(type, cells)) <= {int, float}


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
