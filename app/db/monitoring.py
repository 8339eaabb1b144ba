"""What each model has scored, in all and by the hour, and the evaluations recorded for it."""

import json
import zlib
from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
from sqlalchemy import Connection, Table, delete, func, insert, select

from app.db.decisions import upsert
from app.db.schema import Now, evaluations, models, traffic_hours, traffic_totals
from models_core.arrays import Floats

MOST_KEPT = 100
MOST_CHARACTERS = 4 << 20
"""Of one model's results together. With many classes, each has a large confusion matrix."""


@dataclass(slots=True)
class Traffic:
    """Some rows that one model scored."""

    rows: int = 0
    warnings: Counter[str] = field(default_factory=Counter)
    """How many replies had each code."""
    sums: Floats | None = None
    """What the model's `RowCounter` made of the rows; None if it saw none of them."""

    def add(self, other: "Traffic") -> None:
        self.rows += other.rows
        self.warnings += other.warnings
        if other.sums is not None:
            self.sums = other.sums if self.sums is None else self.sums + other.sums


def add_traffic(connection: Connection, model_id: str, hour: int, traffic: Traffic) -> None:
    """Does nothing if the model was deleted. In one transaction, take models in order of ID."""
    # The lock makes writers take turns, and holds off a deletion.
    model = select(models.c.id).where(models.c.id == model_id).with_for_update(key_share=True)
    if connection.scalar(model) is None:
        return
    key: dict[str, object] = {"model_id": model_id}
    total = Traffic()
    if stored := connection.execute(select(traffic_totals).filter_by(**key)).first():
        total = Traffic(stored.rows, Counter(json.loads(stored.warnings)))
    total.add(traffic)
    values = {"rows": total.rows, "warnings": json.dumps(total.warnings), "updated_at": Now()}
    _put(connection, traffic_totals, key, values)

    key["hour"], total = hour, Traffic()
    if stored := connection.execute(select(traffic_hours).filter_by(**key)).first():
        total = Traffic(stored.rows, sums=_unpacked(stored.counts))
    total.add(traffic)
    values = {"rows": total.rows, "counts": _packed(total.sums)}
    _put(connection, traffic_hours, key, values)


def traffic_by_hour(
    connection: Connection, model_id: str, first_hour: int, end_hour: int | None = None
) -> dict[int, Traffic]:
    """The hours that had traffic, in order, from the first up to but not including the end."""
    hour = traffic_hours.c.hour
    query = select(*traffic_hours.c["hour", "rows", "counts"]).filter_by(model_id=model_id)
    query = query.where(
        hour >= first_hour if end_hour is None else hour.between(first_hour, end_hour - 1)
    )
    found = connection.execute(query.order_by(hour))
    return {own: Traffic(rows, sums=_unpacked(counts)) for own, rows, counts in found}


def latest_totals(connection: Connection, most: int) -> dict[str, Traffic]:
    """All that has been scored, by ID, for the models that scored last."""
    query = select(traffic_totals).order_by(traffic_totals.c.updated_at.desc()).limit(most)
    return {
        row.model_id: Traffic(row.rows, Counter(json.loads(row.warnings)))
        for row in connection.execute(query)
    }


def remove_traffic_before(connection: Connection, first_hour: int) -> None:
    connection.execute(delete(traffic_hours).where(traffic_hours.c.hour < first_hour))


def add_evaluation(connection: Connection, model_id: str, result: str) -> None:
    """Drops the oldest to stay within the bounds, but never the newest."""
    connection.execute(insert(evaluations), {"model_id": model_id, "result": result})
    is_own = evaluations.c.model_id == model_id
    query = select(evaluations.c.number, func.length(evaluations.c.result)).where(is_own)
    newest = connection.execute(query.order_by(evaluations.c.number.desc()).limit(MOST_KEPT)).all()
    fitting = sum(total <= MOST_CHARACTERS for total in accumulate(size for _, size in newest))
    oldest_kept = newest[max(fitting, 1) - 1].number
    connection.execute(delete(evaluations).where(is_own, evaluations.c.number < oldest_kept))


def evaluations_of(connection: Connection, model_id: str) -> list[tuple[float, str]]:
    """When each was recorded, and its JSON, oldest first."""
    query = select(*evaluations.c["recorded_at", "result"]).filter_by(model_id=model_id)
    return [(at, result) for at, result in connection.execute(query.order_by(evaluations.c.number))]


def _put(
    connection: Connection, table: Table, key: dict[str, object], values: dict[str, object]
) -> None:
    new = upsert(connection, table).values(key | values)
    connection.execute(new.on_conflict_do_update(index_elements=list(key), set_=values))


def _packed(sums: Floats | None) -> bytes:
    return b"" if sums is None else zlib.compress(sums.astype("<f8").tobytes(), 1)


def _unpacked(counts: bytes) -> Floats | None:
    """Damaged counts are left out, so that they cannot stop the next from being added."""
    try:
        return np.frombuffer(zlib.decompress(counts), "<f8")
    except zlib.error:
        return None
