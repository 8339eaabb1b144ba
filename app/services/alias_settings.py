"""An alias's settings: its log, its challenger and `strict`."""

import asyncio
from typing import Any

from pydantic import Field
from pydantic_core import from_json
from sqlalchemy import Connection

from app.context import Context, run_to_the_end
from app.db import aliases, decisions
from app.db.aliases import Challenger, StoredAlias
from app.documents import Name
from app.errors import Refusal
from app.services import models
from app.services.comparison import model_of
from app.services.compatibility import AliasChange, changes
from app.services.logged_rows import Days, column_of, existing_alias
from app.serving.cache import RECHECK_SECONDS, ModelCache
from app.serving.log import catch_up
from models_core.errors import quote
from models_core.options import Strict
from models_core.table import match_key

KEPT_DAYS = 90
LATEST_ROWS = 100
"""If so many rows have a column, callers are taken to send it."""
HARMLESS_IN_SHADOW = {"levels_changed", "answers_withdrawn"}


class LogPatch(Strict):
    id_column: Name | None = Field(None, pattern=r"\S")
    """The column in which every row must have an ID. It is required to begin a log."""
    days: Days | None = None
    """How long rows are kept; at first, 90."""


class ChallengerPatch(Strict):
    model_id: Name | None = None
    """A ready model's ID or an alias. It is required where there is no challenger yet."""
    share: float | None = Field(None, ge=0, le=1)
    """The share of the IDs that it answers. A new challenger has 0, and so is a shadow."""


class AliasPatch(Strict):
    """What is left out stays as it is, and null turns a setting off."""

    log: LogPatch | None = None
    """Keep each row that is scored through the alias, with its answer."""
    challenger: ChallengerPatch | None = None
    """A second model to try on the logged rows."""
    strict: bool | None = None
    """Score every request as if it had set `strict`."""


async def change_settings(
    context: Context, cache: ModelCache, name: str, patch: AliasPatch
) -> StoredAlias:
    """Changes all that the patch asks for, or nothing."""
    if patch.challenger:
        await catch_up(context)
    while True:
        before, challenger = await asyncio.to_thread(_plan, context, name, patch)
        if after := await run_to_the_end(_commit, context, before, patch, challenger):
            break
    # After the wait, this would drop a fresh entry, which an outage keeps from loading again.
    cache.forget(name)
    if after.log and (before.log and before.log.id_column) != after.log.id_column:
        # From the reply on, no process may answer without logging.
        await asyncio.sleep(2 * RECHECK_SECONDS)
    return after


def _plan(context: Context, name: str, patch: AliasPatch) -> tuple[StoredAlias, Challenger | None]:
    """Makes the checks, with no lock held. Gives the alias, and any challenger in the patch."""
    with context.database.connect() as connection:
        alias = existing_alias(connection, name)
        log, earlier = alias.kept_log, alias.challenger
        id_column = (patch.log and patch.log.id_column) or (log and log.id_column)
        if patch.log and not id_column:
            raise _invalid("`log.id_column` is required: the column that identifies each row.")
        serving = models.whole_model(connection, alias.model_id)
        if patch.log and id_column and match_key(id_column) == match_key(serving.target):
            raise _invalid(f"`log.id_column` is {quote(id_column)}, which is the model's target.")
        if patch.challenger is None:
            return alias, None
        wanted = patch.challenger.model_id or (earlier and earlier.model_id)
        if not wanted:
            raise _invalid("`challenger.model_id` is required.")
        new = models.whole_model(connection, wanted)
        latest = decisions.latest_cells(connection, log, LATEST_ROWS) if log else []
    if new.id == serving.id:
        raise _invalid("The alias names that model, so it cannot be the challenger too.")
    held = earlier.share if earlier and earlier.model_id == new.id else None
    share = (held or 0) if patch.challenger.share is None else patch.challenger.share
    if held is not None and share <= held:
        # Lowering the share is the remedy for a challenger that breaks callers.
        return alias, Challenger(new.id, share)
    rows, before = list(map(from_json, latest)), model_of(serving)
    takes_arrays = match_key(id_column or "") in map(match_key, before.predictor.array_columns)
    found = changes(before, model_of(new))
    if breaks := [own for own in found if _is_breaking(own, share, rows, takes_arrays)]:
        detail = " ".join(["The challenger was not set.", *(own.notice.message for own in breaks)])
        raise Refusal(409, "alias_incompatible", detail)
    if not (patch.log if "log" in patch.model_fields_set else alias.log):
        raise _invalid("A challenger is judged on the log, so set `log` too.")
    return alias, Challenger(new.id, share)


def _is_breaking(change: AliasChange, share: float, rows: list[Any], takes_arrays: bool) -> bool:
    """`rows` are the latest in the log, whose callers are the ones that matter."""
    code = change.notice.code
    if code == "new_required_column" and rows:
        return takes_arrays or any(... in column_of(rows, name) for name in change.notice.columns)
    if code == "array_order_changed":
        # An array has no place for the ID, unless that is one of the model's columns.
        return takes_arrays and bool(share)
    is_harmless = not share and change.is_comparable and code in HARMLESS_IN_SHADOW
    return change.is_breaking and not is_harmless


def _commit(
    context: Context, planned: StoredAlias, patch: AliasPatch, challenger: Challenger | None
) -> StoredAlias | None:
    """Gives None if the alias has changed since the plan was made."""
    name, given = planned.name, patch.model_fields_set
    with context.database.exclusive() as connection:
        if existing_alias(connection, name) != planned:
            return None
        if "log" in given:
            _set_log(connection, planned, patch.log)
        if challenger:
            models.existing(connection, challenger.model_id)
        if "challenger" in given:
            aliases.set_challenger(connection, name, challenger)
        if "strict" in given:
            aliases.set_strict(connection, name, bool(patch.strict))
        return existing_alias(connection, name)


def _set_log(connection: Connection, alias: StoredAlias, patch: LogPatch | None) -> None:
    log, given = alias.kept_log, patch or LogPatch()
    if id_column := given.id_column or (log and log.id_column):
        days = given.days or (log.days if log else KEPT_DAYS)
        aliases.set_log(connection, alias.name, id_column, days, is_on=patch is not None)


def _invalid(detail: str) -> Refusal:
    return Refusal(422, "invalid_request", detail)
