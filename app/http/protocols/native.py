"""A request to /predict or /probability."""

from codecs import BOM_UTF8
from contextlib import suppress
from functools import cached_property

from pydantic import ValidationError
from pydantic_core import from_json

from app.documents import parse_json, validated
from app.errors import Refusal
from app.http.protocols.calls import LOOP_BODY_BYTES, Answer, Call
from app.http.protocols.media import csv_rows, is_csv, json_document, prefers_csv
from app.http.protocols.records import NumericRows, numeric_rows
from app.http.protocols.replies import clean_rows_reply, csv_reply, json_reply
from app.http.protocols.schemas import PathScoringRequest, ScoringQuery, ScoringRequest
from app.serving.cache import ModelCache
from app.serving.pipeline import (
    Scored,
    Scoring,
    ScoringOptions,
    ServedModel,
    TooHeavyForTheLoop,
    from_matrix,
)
from app.tables.scoring_input.rows import from_rows
from models_core.errors import quote

FEW_ROWS = 10
FEW_BYTES = 8_192


class PredictCall(Call):
    with_probabilities = False

    def __init__(self, model: str = "", query: ScoringQuery | None = None) -> None:
        super().__init__(model)
        self._query = query

    def answer_at_once(self, cache: ModelCache) -> tuple[ServedModel, Answer] | None:
        """Scores a few clean rows, sent with no options, for a model that is in the cache."""
        headers, settings = self.headers, self.settings
        if self._query is not None or len(self.body) > FEW_BYTES:
            return None
        if is_csv(headers) or prefers_csv(headers.get(b"accept")):
            return None
        try:
            request = parse_json(self.body, settings.max_json_depth)
        except Refusal:
            return None
        required_fields = 1 if self.path_name else 2
        if type(request) is not dict or len(request) != required_fields:
            return None
        name, rows = self.path_name or request.get("model_id"), request.get("rows")
        if type(name) is not str or type(rows) is not list or not 0 < len(rows) <= FEW_ROWS:
            return None
        model = cache.cached(name)
        if (
            model is None
            or len(rows) > settings.max_request_rows
            or len(rows) * model.answer_bytes > settings.max_reply_bytes
        ):
            return None
        answer = clean_rows_reply(model, rows, self.with_probabilities)
        return (model, answer) if answer else None

    def is_quick_to_read(self) -> bool:
        """Objects that are read in bulk cost Python no time, however many they are."""
        may_fit = len(self.body) <= LOOP_BODY_BYTES and not is_csv(self.headers)
        if may_fit and self.body.find(b"{", 1) > 0 and self._split:
            return True
        return super().is_quick_to_read()

    def model_name(self) -> str:
        if self.path_name:
            return self.path_name
        if is_csv(self.headers):
            detail = (
                "CSV cannot name its model. Post it to /models/{model}/predict or /probability."
            )
            raise Refusal(415, "unsupported_media_type", detail)
        return self._read[0].model_id or ""

    def answer(self, model: ServedModel, on_loop: bool) -> Answer:
        score = self._score_csv if is_csv(self.headers) else self._score_json
        write = csv_reply if prefers_csv(self.headers.get(b"accept")) else json_reply
        return write(model, score(model, on_loop))

    def _scoring(self, model: ServedModel, options: ScoringOptions, on_loop: bool) -> Scoring:
        return Scoring(model, options, self.with_probabilities, self.settings, on_loop)

    def _score_csv(self, model: ServedModel, on_loop: bool) -> Scored:
        query = self._query or ScoringQuery()
        scoring = self._scoring(model, query, on_loop)
        rows = csv_rows(
            self.body,
            self.headers,
            query,
            model.predictor,
            self.settings,
            check_rows=scoring.admit,
            keep=query.keep,
        )
        return scoring.score(rows)

    def _score_json(self, model: ServedModel, on_loop: bool) -> Scored:
        request, split = self._read
        if self.path_name and request.model_id not in (None, self.path_name, model.id):
            detail = f"`model_id` is {quote(request.model_id)}, but the path names another model."
            raise Refusal(422, "invalid_request", f"{detail} Leave `model_id` out.")
        scoring = self._scoring(model, request, on_loop)
        read = self._query.json_read_options() if self._query else None
        scoring.admit(len(split.matrix if split else request.rows), read)
        if split:
            matrix = None if request.keep else split.in_order(model.predictor.array_columns)
            if matrix is not None and (rows := from_matrix(matrix, model)):
                return scoring.score(rows)
            if on_loop and not super().is_quick_to_read():
                raise TooHeavyForTheLoop
            request = self._read_by_schema()
        rows = from_rows(request.rows, model.predictor, keep=request.keep, read=read)
        if rows.kept and any(map(_may_be_rounded, rows.kept.values())):
            exact = from_json(self.body.removeprefix(BOM_UTF8))["rows"]
            rows.kept = from_rows(exact, model.predictor, keep=request.keep, read=read).kept
        return scoring.score(rows)

    @property
    def _schema(self) -> type[PathScoringRequest]:
        return PathScoringRequest if self.path_name else ScoringRequest

    @cached_property
    def _read(self) -> tuple[PathScoringRequest, NumericRows | None]:
        return self._split or (self._read_by_schema(), None)

    @cached_property
    def _split(self) -> tuple[PathScoringRequest, NumericRows] | None:
        """The request, and its rows apart from it, where they are plain numbers."""
        if self._query is None and (rows := numeric_rows(self.body, self.settings.max_json_depth)):
            with suppress(ValidationError):
                return self._schema.model_validate(rows.fields | {"rows": [[]]}), rows
        return None

    def _read_by_schema(self) -> PathScoringRequest:
        request = validated(self._schema, json_document(self.body, self.settings))
        if self._query is None:
            return request
        # An option in the body wins over the same one in the query.
        unset = ScoringOptions.model_fields.keys() - request.model_fields_set
        return request.model_copy(update={name: getattr(self._query, name) for name in unset})


class ProbabilityCall(PredictCall):
    with_probabilities = True


def _may_be_rounded(values: list[object]) -> bool:
    """orjson reads an integer of more than 64 bits as a float, which would spoil a long ID."""
    return any(type(value) is float and abs(value) >= 2**63 for value in values)
