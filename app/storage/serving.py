"""The queries that keep each process's cached models true."""

from collections.abc import Sequence

from sqlalchemy import Connection, select, update

from app.storage.schema import aliases, models, names_version, new_id

NAMES_PER_QUERY = 1_000


def note_change(connection: Connection) -> None:
    """Call this in each transaction that deletes a model, or moves or deletes an alias."""
    connection.execute(update(names_version).values(token=new_id()))


def version(connection: Connection) -> str:
    """While this stays the same, every ID and alias still means the model that it meant."""
    token: str = connection.execute(select(names_version.c.token)).scalar_one()
    return token


def current_ids(connection: Connection, names: Sequence[str]) -> dict[str, str]:
    """Finds the model that each ID or alias means now. One that means none is left out."""
    found: dict[str, str] = {}
    for start in range(0, len(names), NAMES_PER_QUERY):
        some = names[start : start + NAMES_PER_QUERY]
        by_alias = select(aliases.c.name, aliases.c.model_id).where(aliases.c.name.in_(some))
        by_id = select(models.c.id, models.c.id).where(models.c.id.in_(some))
        found |= dict(connection.execute(by_alias.union_all(by_id)).all())
    return found
