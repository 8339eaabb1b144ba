"""Queries on aliases."""

from dataclasses import dataclass

from sqlalchemy import Connection, delete, func, insert, select, update

from app.storage import serving
from app.storage.schema import Now, aliases


@dataclass(frozen=True)
class StoredAlias:
    name: str
    model_id: str
    previous_model_id: str | None
    updated_at: float


_ALL = select(*aliases.c["name", "model_id", "previous_model_id", "updated_at"])


def find(connection: Connection, name: str) -> StoredAlias | None:
    row = connection.execute(_ALL.where(aliases.c.name == name)).first()
    return StoredAlias(*row) if row else None


def page(connection: Connection, limit: int, offset: int) -> tuple[list[StoredAlias], int]:
    """Gives them in order of name, and how many there are in all."""
    rows = connection.execute(_ALL.order_by(aliases.c.name).limit(limit).offset(offset))
    found = [StoredAlias(*row) for row in rows]
    return found, connection.scalar(select(func.count()).select_from(aliases)) or 0


def name_of(connection: Connection, model_id: str) -> str | None:
    """Finds one of the model's aliases, if it has any."""
    query = select(aliases.c.name).where(aliases.c.model_id == model_id).limit(1)
    name: str | None = connection.scalar(query)
    return name


def add(connection: Connection, name: str, model_id: str) -> None:
    connection.execute(insert(aliases), {"name": name, "model_id": model_id})


def switch(connection: Connection, name: str, model_id: str) -> None:
    """A repeat changes nothing, so a retry does not lose the model to roll back to."""
    connection.execute(
        update(aliases)
        .where(aliases.c.name == name, aliases.c.model_id != model_id)
        .values(model_id=model_id, previous_model_id=aliases.c.model_id, updated_at=Now())
    )
    serving.note_change(connection)


def remove(connection: Connection, name: str) -> None:
    connection.execute(delete(aliases).where(aliases.c.name == name))
    serving.note_change(connection)
