"""Stable names for ready models."""

import asyncio
import re
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from app.context import Context, run_to_the_end
from app.db import aliases
from app.db.aliases import Action, StoredAlias, StoredSwitch
from app.db.models import StoredModel
from app.db.models import find as find_model
from app.errors import Refusal
from app.services import models
from app.services.guards import Checks, Guard, check_switch
from models_core.errors import quote

NAME_PATTERN = "[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
# `/models/{model}` could not tell these from an ID or from a route of its own.
_RESERVED = re.compile("[0-9a-f]{32}|upload|import", re.IGNORECASE)


def read_alias(context: Context, name: str) -> StoredAlias:
    with context.database.connect() as connection:
        return _existing(connection, name)


def list_aliases(context: Context, limit: int, offset: int) -> tuple[list[StoredAlias], int]:
    with context.database.connect() as connection:
        return aliases.page(connection, limit, offset)


def list_switches(
    context: Context, name: str, limit: int, offset: int
) -> tuple[list[StoredSwitch], int]:
    with context.database.connect() as connection:
        return aliases.switches(connection, _existing(connection, name).name, limit, offset)


def names_by_model(context: Context, model_ids: Sequence[str]) -> dict[str, list[str]]:
    with context.database.connect() as connection:
        return aliases.names_by_model(connection, model_ids)


async def set_alias(
    context: Context, name: str, id_or_alias: str, guard: Guard | None = None
) -> StoredAlias:
    _check_name(name)
    return await _move(context, name, id_or_alias, guard or Guard())


async def roll_back_alias(context: Context, name: str) -> StoredAlias:
    return await _move(context, name, None, Guard())


class _SwitchPlan(NamedTuple):
    """A switch, as the alias and its models stood at one moment."""

    alias: StoredAlias | None
    old: StoredModel | None
    new: StoredModel


async def _move(context: Context, name: str, id_or_alias: str | None, guard: Guard) -> StoredAlias:
    """Checks with no lock held, as that may take minutes, and then moves only if nothing else has.

    Otherwise it checks again, against the model that the alias names by then. With no model
    given, it rolls back.
    """
    action: Action = "rollback" if id_or_alias is None else "set"
    while True:
        plan = await asyncio.to_thread(_plan, context, name, id_or_alias)
        if plan.alias and plan.alias.model_id == plan.new.id:
            # A repeat changes nothing, so a retry does not lose the model to roll back to.
            return plan.alias
        checks = await check_switch(context, plan.old, plan.new, guard)
        if moved := await run_to_the_end(_commit, context, name, plan, action, checks):
            return moved


def _plan(context: Context, name: str, id_or_alias: str | None) -> _SwitchPlan:
    with context.database.connect() as connection:
        alias = aliases.find(connection, name)
        if id_or_alias is None:
            alias = alias or _existing(connection, name)
            id_or_alias = alias.previous_model_id
        if id_or_alias is None:
            detail = f"The alias {quote(name)} has named no other model that still exists."
            raise Refusal(409, "no_previous_model", detail)
        new = models.existing(connection, id_or_alias, whole=True)
        if new.status != "ready":
            raise models.not_ready(new)
        # If the old model has just been deleted, the alias has moved too, and `_commit` sees it.
        return _SwitchPlan(alias, find_model(connection, alias.model_id) if alias else None, new)


def _commit(
    context: Context, name: str, plan: _SwitchPlan, action: Action, checks: Checks
) -> StoredAlias | None:
    """Gives None if the plan is out of date."""
    with context.database.exclusive() as connection:
        alias, planned = aliases.find(connection, name), plan.alias
        if (alias and alias.model_id) != (planned and planned.model_id):
            return None
        if action == "rollback" and (alias and alias.previous_model_id) != plan.new.id:
            return None
        model_id = models.existing(connection, plan.new.id).id
        (aliases.switch if alias else aliases.add)(connection, name, model_id)
        aliases.record_switch(connection, name, action, checks.model_dump_json())
        return _existing(connection, name)


def delete_alias(context: Context, name: str) -> None:
    with context.database.exclusive() as connection:
        aliases.remove(connection, _existing(connection, name).name)


def _existing(connection: Connection, name: str) -> StoredAlias:
    if alias := aliases.find(connection, name):
        return alias
    detail = f"There is no alias {quote(name)}. GET /aliases lists them."
    raise Refusal(404, "alias_not_found", detail)


def _check_name(name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        detail = (
            f"{quote(name)} cannot be an alias. Use up to 64 ASCII letters, digits, dots, dashes "
            "and underscores, and begin with a letter or a digit."
        )
        raise Refusal(422, "invalid_alias", detail)
    if _RESERVED.fullmatch(name):
        detail = f"{quote(name)} cannot be an alias, as it looks like a model's ID or a route."
        raise Refusal(422, "invalid_alias", detail)
