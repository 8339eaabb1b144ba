"""Stable names for ready models."""

import re

from sqlalchemy import Connection

from app.errors import Refusal
from app.services import models
from app.services.context import Context
from app.storage import aliases
from app.storage.aliases import StoredAlias
from app.storage.exclusive import exclusive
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


def set_alias(context: Context, name: str, id_or_alias: str) -> StoredAlias:
    _check_name(name)
    with exclusive(context.database) as connection:
        model = models.existing(connection, id_or_alias)
        if model.status != "ready":
            raise models.not_ready(model)
        if aliases.find(connection, name):
            aliases.switch(connection, name, model.id)
        else:
            aliases.add(connection, name, model.id)
        return _existing(connection, name)


def roll_back_alias(context: Context, name: str) -> StoredAlias:
    with exclusive(context.database) as connection:
        previous = _existing(connection, name).previous_model_id
        if previous is None:
            detail = f"The alias {quote(name)} has named no other model that still exists."
            raise Refusal(409, "no_previous_model", detail)
        aliases.switch(connection, name, previous)
        return _existing(connection, name)


def delete_alias(context: Context, name: str) -> None:
    with exclusive(context.database) as connection:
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
