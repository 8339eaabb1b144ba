"""The one query that keeps a process's cached models true."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from app.storage.schema import aliases, models

NAMES_A_QUERY = 1_000


def current_ids(connection: Connection, names: Sequence[str]) -> dict[str, str]:
    """The model that each ID or alias means now. One that means none is left out."""
    found: dict[str, str] = {}
    for start in range(0, len(names), NAMES_A_QUERY):
        some = names[start : start + NAMES_A_QUERY]
        by_alias = select(aliases.c.name, aliases.c.model_id).where(aliases.c.name.in_(some))
        by_id = select(models.c.id, models.c.id).where(models.c.id.in_(some))
        found |= {row[0]: row[1] for row in connection.execute(by_alias.union_all(by_id))}
    return found
