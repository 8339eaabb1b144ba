"""Queries on aliases."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from sqlalchemy import Connection, Row, delete, func, insert, literal, select, update

from app.db import models
from app.db.schema import Now, alias_switches, aliases, challengers, logs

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
class Log:
    key: int
    id_column: str
    days: float
    is_on: bool


@dataclass(frozen=True)
class Challenger:
    model_id: str
    share: float


@dataclass(frozen=True)
class AliasSettings:
    kept_log: Log | None = None
    """It stays when it is turned off, as its rows do."""
    challenger: Challenger | None = None
    strict: bool = False

    @property
    def log(self) -> Log | None:
        """The log, if it is on."""
        return self.kept_log if self.kept_log and self.kept_log.is_on else None


@dataclass(frozen=True, kw_only=True)
class StoredAlias(AliasSettings):
    name: str
    model_id: str
    previous_model_id: str | None
    updated_at: float
    history: list[StoredSwitch] = field(default_factory=list)
    """The latest switches, newest first."""


_ALL = select(
    *aliases.c["name", "model_id", "previous_model_id", "updated_at", "strict"],
    *logs.c["key", "id_column", "days", "is_on"],
    challengers.c.model_id.label("challenger_id"),
    challengers.c.share,
).select_from(aliases.outerjoin(logs).outerjoin(challengers))
_SWITCH_FIELDS = ("model_id", "previous_model_id", "action", "switched_at", "checks")
_NEWEST_FIRST = alias_switches.c.number.desc()


def find(connection: Connection, name: str) -> StoredAlias | None:
    row = connection.execute(_ALL.where(aliases.c.name == name)).first()
    return _with_history(connection, [_alias(row)])[0] if row else None


def page(connection: Connection, limit: int, offset: int) -> tuple[list[StoredAlias], int]:
    """Gives them in order of name, and how many there are in all."""
    rows = connection.execute(_ALL.order_by(aliases.c.name).limit(limit).offset(offset))
    found = _with_history(connection, [_alias(row) for row in rows])
    return found, connection.scalar(select(func.count()).select_from(aliases)) or 0


def _alias(row: Row[*tuple[Any, ...]]) -> StoredAlias:
    return StoredAlias(
        **vars(_settings(row)),
        name=row.name,
        model_id=row.model_id,
        previous_model_id=row.previous_model_id,
        updated_at=row.updated_at,
    )


def _settings(row: Row[*tuple[Any, ...]]) -> AliasSettings:
    log = None if row.key is None else Log(row.key, row.id_column, row.days, row.is_on)
    challenger = None if row.share is None else Challenger(row.challenger_id, row.share)
    return AliasSettings(log, challenger, row.strict)


def settings_by_name(connection: Connection, name: str | None = None) -> dict[str, AliasSettings]:
    """The settings of each alias that has any; or of the one so named."""
    query = _ALL.where(aliases.c.strict | logs.c.key.is_not(None))
    if name is not None:
        query = query.where(aliases.c.name == name)
    return {row.name: _settings(row) for row in connection.execute(query)}


def set_log(connection: Connection, name: str, id_column: str, days: float, is_on: bool) -> None:
    fields = {"id_column": id_column, "days": days, "is_on": is_on}
    if not connection.execute(update(logs).where(logs.c.alias == name).values(fields)).rowcount:
        connection.execute(insert(logs), fields | {"key": secrets.randbits(47), "alias": name})
    models.note_change(connection)


def set_challenger(connection: Connection, name: str, challenger: Challenger | None) -> None:
    connection.execute(delete(challengers).where(challengers.c.alias == name))
    if challenger:
        connection.execute(insert(challengers), vars(challenger) | {"alias": name})
    models.note_change(connection)


def set_strict(connection: Connection, name: str, strict: bool) -> None:
    connection.execute(update(aliases).where(aliases.c.name == name).values(strict=strict))
    models.note_change(connection)


def challenged_by(connection: Connection, model_id: str) -> str | None:
    """Finds an alias whose challenger the model is, if there is any."""
    query = select(challengers.c.alias).where(challengers.c.model_id == model_id).limit(1)
    name: str | None = connection.scalar(query)
    return name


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
    """A challenger that is promoted ceases to be one, or it would keep its share in a rollback."""
    is_promoted = (challengers.c.alias == name) & (challengers.c.model_id == model_id)
    connection.execute(delete(challengers).where(is_promoted))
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
