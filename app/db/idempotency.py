"""Queries on idempotency keys. A key lasts as long as what it made."""

from typing import Literal, NamedTuple

from sqlalchemy import Connection, func, insert, select

from app.db.schema import idempotency_keys as keys

MadeColumn = Literal["model_id", "dataset_id", "scoring_id"]


class Use(NamedTuple):
    fingerprint: str
    resource_id: str


def find(connection: Connection, key: str) -> Use | None:
    made = func.coalesce(keys.c.model_id, keys.c.dataset_id, keys.c.scoring_id)
    query = select(keys.c.fingerprint, made)
    row = connection.execute(query.where(keys.c.key == key)).first()
    return Use(*row) if row else None


def add(connection: Connection, key: str, use: Use, column: MadeColumn) -> None:
    row = {"key": key, "fingerprint": use.fingerprint, column: use.resource_id}
    connection.execute(insert(keys), row)
