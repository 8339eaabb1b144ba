"""Answers as JSON or as CSV. The shapes are those of `schemas.Predictions`."""

import json
from typing import Any

import orjson
from pydantic_core import to_json

from app.http.protocols.calls import Answer
from app.http.protocols.media import CSV
from app.serving.pipeline import (
    Scored,
    ServedModel,
    Usage,
    answer_columns,
    predicted_scores,
    set_members,
)
from app.tables.csv_output import write_csv
from models_core.errors import Notice
from models_core.predictor import Predictor
from models_core.scoring.explain import Explanation

HEADER_BYTES = 3_000
"""Proxies refuse a reply whose headers pass about 4 kB."""


def dump_json(document: object) -> bytes:
    try:
        return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
    except TypeError:
        # orjson writes no integer of more than 64 bits, and a label or a kept ID may be one.
        return to_json(document, fallback=lambda array: array.tolist())


def json_reply(model: ServedModel, scored: Scored) -> Answer:
    predictor = model.predictor
    reply: dict[str, Any] = {"model_id": model.id, "predictions": scored.predictions}
    if scored.probabilities is not None:
        reply["classes"] = predictor.classes
        reply["probabilities"] = scored.probabilities
    if scored.intervals is not None:
        reply["intervals"] = scored.intervals
    if scored.sets is not None:
        reply["sets"] = set_members(predictor, scored.sets)
    if scored.explanation:
        reply["explanations"] = _explanations(predictor, scored, scored.explanation)
    if scored.kept:
        rows = zip(*scored.kept.values(), strict=True)
        reply["kept"] = [dict(zip(scored.kept, row, strict=True)) for row in rows]
    reply["warnings"] = [warning.model_dump() for warning in scored.warnings]
    return Answer(dump_json(reply), scored.usage)


def clean_rows_reply(
    model: ServedModel, rows: list[Any], with_probabilities: bool
) -> Answer | None:
    """What `json_reply` would give, if the single-row scorer is sure of all these rows."""
    answers = model.single_row and model.single_row.answer(rows, with_probabilities)
    if not answers:
        return None
    predictions, probabilities = answers
    reply: dict[str, Any] = {"model_id": model.id, "predictions": predictions}
    if with_probabilities:
        if probabilities is None:
            return None
        reply["classes"], reply["probabilities"] = model.predictor.classes, probabilities
    reply["warnings"] = ()
    return Answer(dump_json(reply), Usage(len(rows), rows))


def csv_reply(model: ServedModel, scored: Scored) -> Answer:
    columns = answer_columns(model.predictor, scored)
    headers = {"X-Warnings": _header(scored.warnings)} if scored.warnings else None
    content = write_csv(list(columns), list(columns.values()))
    return Answer(content, scored.usage, f"{CSV}; charset=utf-8", headers)


def _explanations(
    predictor: Predictor, scored: Scored, explanation: Explanation
) -> list[dict[str, Any]]:
    features, labels = predictor.features, predictor.score_labels
    baselines = explanation.baselines.tolist()
    explanations = []
    for row, predicted in enumerate(predicted_scores(predictor, scored)):
        scores, contributions = scored.scores[row].tolist(), explanation.contributions[row].tolist()
        parts: list[dict[str, Any]] = [
            {
                "class": label,
                "score": scores[at],
                "baseline": baselines[at],
                "contributions": dict(zip(features, contributions[at], strict=True)),
            }
            for at, label in enumerate(labels)
        ]
        main = parts.pop(predicted)
        if scored.moving_words:
            main["words"] = scored.moving_words[row]
        explanations.append(main | {"other_classes": parts} if parts else main)
    return explanations


def _header(warnings: list[Notice]) -> str:
    """The warnings as ASCII JSON. Where that is too long, only the codes and rows are left."""
    text = json.dumps([warning.model_dump() for warning in warnings])
    if len(text) <= HEADER_BYTES:
        return text
    rows = {warning.code: warning.rows for warning in warnings}
    message = "Ask for a JSON reply to see this warning in full."
    return _header([Notice(code=code, message=message, rows=rows[code]) for code in rows])
