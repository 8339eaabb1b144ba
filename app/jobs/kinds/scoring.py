"""Scoring a dataset: the request is a ScoringJobRequest, and the result is two stored files."""

import json

from sqlalchemy import Connection, select, update

from app.db.files import DatasetFiles
from app.db.schema import documents, scorings
from app.errors import Refusal
from app.jobs.kinds import JobKind, Report
from app.jobs.messages import Task
from app.settings import Settings


def prepare(connection: Connection, request: str) -> tuple[str, str]:
    """Gives the request and its model's document."""
    is_wanted = documents.c.model_id == json.loads(request)["model_id"]
    document = connection.scalar(select(documents.c.document).where(is_wanted))
    if document is None:
        raise Refusal(404, "model_not_found", "The model is gone. Score with another.")
    return request, document


def run(task: Task, settings: Settings, report: Report) -> tuple[str, str]:
    """Gives the result's ID, and the result as JSON."""
    from app.jobs.score import score_dataset

    with DatasetFiles(settings).writing():
        result = score_dataset(task, settings, report)
    return result.id, result.model_dump_json()


def store(connection: Connection, scoring_id: str, result: tuple[str, str]) -> None:
    result_id, text = result
    values = {"result_id": result_id, "result": text}
    connection.execute(update(scorings).where(scorings.c.id == scoring_id).values(values))


KIND = JobKind(id_field="scoring_id", prepare=prepare, run=run, store=store, writes_files=True)
