"""linserve's own protocol, /predict and /probability. The replies are `schemas.Predictions`."""

import json
from codecs import BOM_UTF8
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from app.errors import Refusal
from app.http.protocols.calls import LOOP_BODY_BYTES, Answer, Call, dump_json
from app.http.protocols.media import CSV, json_document, prefers_csv, score_file
from app.http.protocols.numeric import FEWEST_BYTES, NumericRows, numeric_rows
from app.http.protocols.schemas import PathScoringRequest, ScoringQuery, ScoringRequest
from app.http.protocols.sent_files import file_as_sent
from app.serving.log import SentRows, as_objects
from app.serving.model import ServedModel
from app.serving.pipeline import Scored, Scoring, ScoringOptions, TooHeavyForTheLoop, answer_columns
from app.tables.csv_output import write_csv
from app.tables.scoring_input.rows import from_rows
from models_core.errors import Notice, quote
from models_core.scoring.explain import Explanation

HEADER_BYTES = 3_000
"""Proxies refuse a reply whose headers pass about 4 kB."""

_NO_QUERY = ScoringQuery()
_OPTIONS = frozenset(ScoringOptions.model_fields)
_SOME_ROWS: list[list[Any]] = [[]]

Decoded = tuple[PathScoringRequest, list[Any] | NumericRows]
"""A request, and apart from it its rows."""


class PredictCall(Call):
    with_probabilities = False
    query: ScoringQuery | None
    _decoded: Decoded | None = None
    _may_be_numbers = True

    def __getstate__(self) -> dict[str, Any]:
        """A helper parses the body sooner than it would be sent the rows."""
        return self.__dict__ | {"_decoded": None, "_may_be_numbers": True}

    def is_quick_to_read(self) -> bool:
        """Objects that are read in bulk cost Python no time, however many they are."""
        body = self.body
        if (
            FEWEST_BYTES <= len(body) <= LOOP_BODY_BYTES
            and not self.is_file
            and body.find(b"{", 1) > 0
        ):
            self._decoded, self._may_be_numbers = self._decode_numbers(), False
        return self._decoded is not None or Call.is_quick_to_read(self)

    def model_name(self) -> str:
        if self.path_name:
            return self.path_name
        if self.is_file:
            detail = (
                "CSV cannot name its model. Post it to /models/{model}/predict or /probability."
            )
            raise Refusal(415, "unsupported_media_type", detail)
        self._decoded = self._decoded or self._decode()
        return self._decoded[0].model_id or ""

    def answer(self, model: ServedModel, on_loop: bool) -> Answer:
        if self.is_file:
            query = self.query or _NO_QUERY
            scoring = Scoring(model, query, self.with_probabilities, self.settings, on_loop)
            scored = score_file(scoring, self.body, self.headers, query)
        else:
            scored = self._score_json(model, on_loop)
        return csv_reply(scored) if prefers_csv(self.headers.get(b"accept")) else json_reply(scored)

    def rows_as_sent(self, array_columns: Sequence[str], on_loop: bool) -> SentRows:
        if self.is_file:
            return file_as_sent(self, self.query or _NO_QUERY, array_columns, on_loop)
        self._decoded = self._decoded or self._decode()
        # Unlike the decoded rows, these have every digit of a long integer.
        rows = from_json(self.body.removeprefix(BOM_UTF8))["rows"]
        read = self.query.json_read_options() if self.query else None
        return SentRows(as_objects(rows, array_columns), read)

    def _score_json(self, model: ServedModel, on_loop: bool) -> Scored:
        request, rows = self._decoded or self._decode()
        if self.path_name and request.model_id not in (None, self.path_name, model.id):
            detail = f"`model_id` is {quote(request.model_id)}, but the path names another model."
            raise Refusal(422, "invalid_request", f"{detail} Leave `model_id` out.")
        scoring = Scoring(model, request, self.with_probabilities, self.settings, on_loop)
        read = self.query.json_read_options() if self.query else None
        if isinstance(rows, NumericRows):
            scoring.admit(len(rows.matrix))
            matrix = None if request.keep else rows.in_order(model.predictor.array_columns)
            if matrix is not None and (scored := scoring.of_matrix(matrix)):
                return scored
            if on_loop and not Call.is_quick_to_read(self):
                raise TooHeavyForTheLoop
            rows = list(json_document(self.body, self.settings)["rows"])
        scoring.admit(len(rows), read)
        scored = scoring.of_rows(rows, read)
        if scored.kept and any(map(_may_be_rounded, scored.kept.values())):
            exact = from_json(self.body.removeprefix(BOM_UTF8))["rows"]
            scored.kept = from_rows(exact, model.predictor, keep=request.keep, read=read).kept
        return scored

    def _decode(self) -> Decoded:
        is_long = len(self.body) >= FEWEST_BYTES
        if is_long and self._may_be_numbers and (decoded := self._decode_numbers()):
            return decoded
        document = json_document(self.body, self.settings)
        rows = document.get("rows") if type(document) is dict else None
        if rows and type(rows) is list:
            document["rows"] = _SOME_ROWS
        request = self.validated(self._schema, document)
        if self.query:
            # An option in the body wins over the same one in the query.
            unset = _OPTIONS - request.model_fields_set
            request = request.model_copy(update={name: getattr(self.query, name) for name in unset})
        return request, rows or []

    def _decode_numbers(self) -> Decoded | None:
        if not self.query and (rows := numeric_rows(self.body, self.settings.max_json_depth)):
            # A field that is still simdjson's own object cannot be marshalled.
            with suppress(Refusal, ValueError):
                return self.validated(self._schema, rows.fields | {"rows": _SOME_ROWS}), rows
        return None

    @property
    def _schema(self) -> type[PathScoringRequest]:
        return PathScoringRequest if self.path_name else ScoringRequest


class ProbabilityCall(PredictCall):
    with_probabilities = True


def _may_be_rounded(values: list[object]) -> bool:
    """orjson reads an integer of more than 64 bits as a float, which would spoil a long ID."""
    return any(type(value) is float and abs(value) >= 2**63 for value in values)


def json_reply(scored: Scored) -> Answer:
    model = scored.model
    reply: dict[str, Any] = {"model_id": model.id, "predictions": scored.predictions}
    if scored.probabilities is not None:
        reply["classes"] = model.predictor.classes
        reply["probabilities"] = scored.probabilities
    if scored.intervals is not None:
        reply["intervals"] = scored.intervals
    if scored.quantiles is not None:
        reply["quantiles"] = scored.quantiles
    if scored.sets is not None:
        reply["sets"] = scored.set_members()
    if scored.explanation:
        reply["explanations"] = _explanations(scored, scored.explanation)
    if scored.kept:
        rows = zip(*scored.kept.values(), strict=True)
        reply["kept"] = [dict(zip(scored.kept, row, strict=True)) for row in rows]
    reply["warnings"] = list(map(vars, scored.warnings))
    return Answer(dump_json(reply), scored.usage, scored=scored)


def csv_reply(scored: Scored) -> Answer:
    columns = answer_columns(scored)
    headers = {"X-Warnings": _header(scored.warnings)} if scored.warnings else None
    content = write_csv(list(columns), list(columns.values()))
    return Answer(content, scored.usage, f"{CSV}; charset=utf-8", headers, scored)


def _explanations(scored: Scored, explanation: Explanation) -> list[dict[str, Any]]:
    model, explanations = scored.model, []
    names, labels = model.contributors, model.predictor.score_labels
    scores, baselines, contributions = (array.tolist() for array in explanation)
    for row, predicted in enumerate(scored.predicted_scores()):
        parts: list[dict[str, Any]] = [
            {
                "class": label,
                "score": scores[row][at],
                "baseline": baselines[at],
                "contributions": dict(zip(names, contributions[row][at], strict=True)),
            }
            for at, label in enumerate(labels)
        ]
        main = parts.pop(predicted)
        if scored.moving_words:
            main["words"] = scored.moving_words[row]
        if parts:
            main |= {"measured_against": model.measured_against, "other_classes": parts}
        explanations.append(main)
    return explanations


def _header(warnings: list[Notice]) -> str:
    """The warnings as ASCII JSON. Where that is too long, only the codes and rows are left."""
    text = json.dumps([warning.model_dump() for warning in warnings])
    if len(text) <= HEADER_BYTES:
        return text
    rows = {warning.code: warning.rows for warning in warnings}
    message = "Ask for a JSON reply to see this warning in full."
    return _header([Notice(code=code, message=message, rows=rows[code]) for code in rows])
