"""Queries on aliases."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from sqlalchemy import Connection, delete, func, insert, literal, select, update

from app.db import models
from app.db.schema import Now, alias_switches, aliases

KEPT_SWITCHES = 100
SHOWN_SWITCHES = 10
"""How many come with the alias itself."""

Action = Literal["set", "rollback"]


@dataclass(frozen=True)
class StoredSwitch:
    model_id: str
    previous_model_id: str | None
    action: Action
    switched_at: float
    checks: str
    """What was required and found, as JSON."""


@dataclass(frozen=True)
class StoredAlias:
    name: str
    model_id: str
    previous_model_id: str | None
    updated_at: float
    history: list[StoredSwitch] = field(default_factory=list)
    """The latest switches, newest first."""


_ALL = select(*aliases.c["name", "model_id", "previous_model_id", "updated_at"])
_SWITCH_FIELDS = ("model_id", "previous_model_id", "action", "switched_at", "checks")
_NEWEST_FIRST = alias_switches.c.number.desc()


def find(connection: Connection, name: str) -> StoredAlias | None:
    row = connection.execute(_ALL.where(aliases.c.name == name)).first()
    return _with_history(connection, [StoredAlias(*row)])[0] if row else None


def page(connection: Connection, limit: int, offset: int) -> tuple[list[StoredAlias], int]:
    """Gives them in order of name, and how many there are in all."""
    rows = connection.execute(_ALL.order_by(aliases.c.name).limit(limit).offset(offset))
    found = _with_history(connection, [StoredAlias(*row) for row in rows])
    return found, connection.scalar(select(func.count()).select_from(aliases)) or 0


def _with_history(connection: Connection, found: list[StoredAlias]) -> list[StoredAlias]:
    by_name = {alias.name: alias for alias in found}
    age = func.row_number().over(partition_by=alias_switches.c.alias, order_by=_NEWEST_FIRST)
    aged = select(alias_switches, age.label("age")).where(alias_switches.c.alias.in_(by_name))
    columns = aged.subquery().c
    latest = select(columns.alias, *columns[_SWITCH_FIELDS]).where(columns.age <= SHOWN_SWITCHES)
    for name, *fields in connection.execute(latest.order_by(columns.age)):
        by_name[name].history.append(StoredSwitch(*fields))
    return found


def switches(
    connection: Connection, name: str, limit: int, offset: int
) -> tuple[list[StoredSwitch], int]:
    """Gives the newest first, and how many are kept."""
    is_own = alias_switches.c.alias == name
    query = select(*alias_switches.c[_SWITCH_FIELDS]).where(is_own).order_by(_NEWEST_FIRST)
    found = [StoredSwitch(*row) for row in connection.execute(query.limit(limit).offset(offset))]
    return found, connection.scalar(select(func.count()).where(is_own)) or 0


def names_by_model(connection: Connection, model_ids: Sequence[str]) -> dict[str, list[str]]:
    """A model with no alias is left out."""
    query = select(*aliases.c["model_id", "name"]).where(aliases.c.model_id.in_(model_ids))
    found: dict[str, list[str]] = {}
    for model_id, name in connection.execute(query.order_by(aliases.c.name)):
        found.setdefault(model_id, []).append(name)
    return found


def name_of(connection: Connection, model_id: str) -> str | None:
    """Finds one of the model's aliases, if it has any."""
    query = select(aliases.c.name).where(aliases.c.model_id == model_id).limit(1)
    name: str | None = connection.scalar(query)
    return name


def add(connection: Connection, name: str, model_id: str) -> None:
    connection.execute(insert(aliases), {"name": name, "model_id": model_id})


def switch(connection: Connection, name: str, model_id: str) -> None:
    connection.execute(
        update(aliases)
        .where(aliases.c.name == name)
        .values(model_id=model_id, previous_model_id=aliases.c.model_id, updated_at=Now())
    )
    models.note_change(connection)


def record_switch(connection: Connection, name: str, action: Action, checks: str) -> None:
    """Adds the alias, as it now stands, to its history, and forgets the oldest past the limit."""
    now = select(
        *aliases.c["name", "model_id", "previous_model_id"],
        literal(action),
        aliases.c.updated_at,
        literal(checks),
    ).where(aliases.c.name == name)
    connection.execute(insert(alias_switches).from_select(["alias", *_SWITCH_FIELDS], now))
    is_own, number = alias_switches.c.alias == name, alias_switches.c.number
    kept = select(number).where(is_own).order_by(_NEWEST_FIRST).limit(KEPT_SWITCHES)
    connection.execute(delete(alias_switches).where(is_own, number.not_in(kept)))


def remove(connection: Connection, name: str) -> None:
    connection.execute(delete(aliases).where(aliases.c.name == name))
    models.note_change(connection)
