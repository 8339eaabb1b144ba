"""The evaluations that were recorded for each model."""

from itertools import accumulate

from sqlalchemy import Connection, delete, func, insert, select

from app.storage.schema import evaluations

MOST_KEPT = 100
MOST_CHARACTERS = 4 << 20
"""Of one model's results together. With many classes, each has a large confusion matrix."""


def add(connection: Connection, model_id: str, result: str) -> None:
    """Drops the oldest to stay within the bounds, but never the newest."""
    connection.execute(insert(evaluations), {"model_id": model_id, "result": result})
    is_own = evaluations.c.model_id == model_id
    query = select(evaluations.c.number, func.length(evaluations.c.result)).where(is_own)
    newest = connection.execute(query.order_by(evaluations.c.number.desc()).limit(MOST_KEPT)).all()
    fitting = sum(total <= MOST_CHARACTERS for total in accumulate(size for _, size in newest))
    oldest_kept = newest[max(fitting, 1) - 1].number
    connection.execute(delete(evaluations).where(is_own, evaluations.c.number < oldest_kept))


def of_model(connection: Connection, model_id: str) -> list[tuple[float, str]]:
    """When each was recorded, and its JSON, oldest first."""
    query = select(*evaluations.c["recorded_at", "result"]).filter_by(model_id=model_id)
    return [(at, result) for at, result in connection.execute(query.order_by(evaluations.c.number))]
