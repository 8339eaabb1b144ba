"""Stable names for ready models."""

import asyncio
import re
from collections.abc import Sequence
from typing import NamedTuple

from app.context import Context, run_to_the_end
from app.db import aliases, decisions
from app.db.aliases import Action, Challenger, StoredAlias, StoredSwitch
from app.db.models import StoredModel
from app.db.models import find as find_model
from app.errors import Refusal
from app.services import models
from app.services.guards import Checks, Guard, challenger_notice, check_switch
from app.services.logged_rows import existing_alias
from app.serving.log import catch_up_in_thread
from models_core.errors import Notice, quote

NAME_PATTERN = "[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
# `/models/{model}` could not tell these from an ID or from a route of its own.
_RESERVED = re.compile("[0-9a-f]{32}|upload|import", re.IGNORECASE)


def read_alias(context: Context, name: str) -> StoredAlias:
    with context.database.connect() as connection:
        return existing_alias(connection, name)


def list_aliases(context: Context, limit: int, offset: int) -> tuple[list[StoredAlias], int]:
    with context.database.connect() as connection:
        return aliases.page(connection, limit, offset)


def list_switches(
    context: Context, name: str, limit: int, offset: int
) -> tuple[list[StoredSwitch], int]:
    with context.database.connect() as connection:
        return aliases.switches(connection, existing_alias(connection, name).name, limit, offset)


def names_by_model(context: Context, model_ids: Sequence[str]) -> dict[str, list[str]]:
    with context.database.connect() as connection:
        return aliases.names_by_model(connection, model_ids)


async def set_alias(
    context: Context,
    name: str,
    id_or_alias: str,
    guard: Guard | None = None,
    expected: str | None = None,
) -> StoredAlias:
    """With `expected`, the alias must name that model now, or for "" must not exist."""
    _check_name(name)
    return await _move(context, name, id_or_alias, guard or Guard(), expected)


async def roll_back_alias(context: Context, name: str, expected: str | None = None) -> StoredAlias:
    """With `expected`, the alias must name that model now."""
    return await _move(context, name, None, Guard(), expected)


class _SwitchPlan(NamedTuple):
    """A switch, as the alias and its models stood at one moment."""

    alias: StoredAlias | None
    old: StoredModel | None
    new: StoredModel
    unfit_challenger: Notice | None
    """Why the challenger is to lose its share."""


async def _move(
    context: Context, name: str, id_or_alias: str | None, guard: Guard, expected: str | None
) -> StoredAlias:
    """Checks with no lock held, as that may take minutes, and then moves only if nothing else has.

    Otherwise it checks again, against the model that the alias names by then. With no model
    given, it rolls back.
    """
    action: Action = "rollback" if id_or_alias is None else "set"
    while True:
        plan = await asyncio.to_thread(_plan, context, name, id_or_alias, expected)
        if plan.alias and plan.alias.model_id == plan.new.id:
            # A repeat changes nothing, so a retry does not lose the model to roll back to.
            return plan.alias
        checks = await check_switch(context, plan.alias, plan.old, plan.new, guard)
        if moved := await run_to_the_end(_commit, context, name, plan, action, checks):
            return moved


def _plan(
    context: Context, name: str, id_or_alias: str | None, expected: str | None
) -> _SwitchPlan:
    with context.database.connect() as connection:
        alias = aliases.find(connection, name)
        if id_or_alias is None:
            alias = alias or existing_alias(connection, name)
            _check_unmoved(name, alias, expected)
            id_or_alias = alias.previous_model_id
        if id_or_alias is None:
            detail = f"The alias {quote(name)} has named no other model that still exists."
            raise Refusal(409, "no_previous_model", detail)
        new = models.existing(connection, id_or_alias, whole=True)
        if new.status != "ready":
            raise models.not_ready(new)
        if not (alias and alias.model_id == new.id):
            _check_unmoved(name, alias, expected)
        # If either model has just been deleted, the alias has changed too, and `_commit` sees it.
        old = find_model(connection, alias.model_id) if alias else None
        trial = alias.challenger if alias else None
        challenger = find_model(connection, trial.model_id) if trial and trial.share else None
    return _SwitchPlan(alias, old, new, challenger_notice(new, challenger) if challenger else None)


def _check_unmoved(name: str, alias: StoredAlias | None, expected: str | None) -> None:
    if expected is not None and expected != (alias.model_id if alias else ""):
        now = f"names {alias.model_id}" if alias else "no longer exists"
        detail = f"The alias {quote(name)} {now}, which is not as expected. Nothing was changed."
        raise Refusal(409, "alias_moved", detail)


def _commit(
    context: Context, name: str, plan: _SwitchPlan, action: Action, checks: Checks
) -> StoredAlias | None:
    """Gives None if the plan is out of date."""
    with context.database.exclusive() as connection:
        alias, planned = aliases.find(connection, name), plan.alias
        if (alias and alias.model_id) != (planned and planned.model_id):
            return None
        if (alias and alias.challenger) != (planned and planned.challenger):
            return None
        if action == "rollback" and (alias and alias.previous_model_id) != plan.new.id:
            return None
        model_id = models.existing(connection, plan.new.id).id
        (aliases.switch if alias else aliases.add)(connection, name, model_id)
        if plan.unfit_challenger and alias and alias.challenger:
            aliases.set_challenger(connection, name, Challenger(alias.challenger.model_id, 0))
            checks.warnings.append(plan.unfit_challenger)
        aliases.record_switch(connection, name, action, checks.model_dump_json())
        return existing_alias(connection, name)


def delete_alias(context: Context, name: str, force: bool = False) -> None:
    """Its log goes too, so one that holds decisions needs `force`."""
    if not force and read_alias(context, name).kept_log:
        catch_up_in_thread(context)
    with context.database.exclusive() as connection:
        log = existing_alias(connection, name).kept_log
        if log and not force and decisions.has_rows(connection, log):
            detail = (
                f"The log of {quote(name)} holds decisions, which would go with the alias. "
                "To delete both, add `?force=true`."
            )
            raise Refusal(409, "has_decisions", detail)
        aliases.remove(connection, name)


def is_strict_for_job(context: Context, name: str) -> bool:
    """Whether a name is that of a strict alias. It refuses one that logs, as a job cannot."""
    with context.database.connect() as connection:
        settings = aliases.settings_by_name(connection, name).get(name)
    if settings and settings.log:
        detail = (
            f"The alias {quote(name)} logs every answer, and a scoring job's are not logged. Give "
            f"the model's ID, or send the file to /models/{name}/predict, which logs its rows."
        )
        raise Refusal(409, "alias_logged", detail)
    return bool(settings and settings.strict)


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
