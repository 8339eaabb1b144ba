"""The evaluations that a model's monitor keeps as its history."""

from app.services.context import Context
from app.services.models import existing
from app.storage import evaluations
from app.storage.exclusive import exclusive
from models_core.records.record import Record
from models_core.records.results import Scores, Uncertainty


class EvaluationResult(Record):
    rows: int
    """How many labelled rows there were."""
    dataset_id: str | None
    """Null where the rows came with the request."""
    threshold: float | None
    """Null where the model's own was used."""
    metrics: Scores
    """How well the model predicted them."""
    uncertainty: Uncertainty
    """A 95% confidence interval, [low, high], for each figure of `metrics`."""


def record(context: Context, model_id: str, result: EvaluationResult) -> None:
    text = result.model_dump_json()
    with exclusive(context.database) as connection:
        existing(connection, model_id)
        evaluations.add(connection, model_id, text)


def history(context: Context, model_id: str) -> list[tuple[float, EvaluationResult]]:
    """When each was recorded, and what it found, oldest first."""
    with context.database.connect() as connection:
        stored = evaluations.of_model(connection, model_id)
    return [(at, EvaluationResult.model_validate_json(text)) for at, text in stored]
