"""What the use cases of a log share: finding it, and going through its rows that have outcomes."""

import asyncio
import os
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Annotated, Any, TypeVar

from pydantic import Field
from pydantic_core import from_json
from sqlalchemy import Connection

from app.context import Context
from app.db import aliases, decisions
from app.db.aliases import Log, StoredAlias
from app.db.database import Database
from app.db.decisions import DAY_SECONDS, Answerer, StoredDecision
from app.db.models import StoredModel
from app.errors import Refusal
from app.services import models
from app.serving.log import catch_up
from app.tables.options import ReadOptions
from models_core.errors import Notice, quote
from models_core.model import Model
from models_core.table import match_key

DEFAULT_DAYS = 30
MOST_DAYS = 36_600
ROW_BYTES = 300
"""About what a logged row takes. It sets a helper's allowance."""

Days = Annotated[float, Field(gt=0, le=MOST_DAYS)]
Block = TypeVar("Block")


def existing_alias(connection: Connection, name: str) -> StoredAlias:
    if alias := aliases.find(connection, name):
        return alias
    detail = f"There is no alias {quote(name)}. GET /aliases lists them."
    raise Refusal(404, "alias_not_found", detail)


def log_of(alias: StoredAlias, status: int = 409) -> Log:
    """Its log, even if that has since been turned off."""
    if alias.kept_log is None:
        detail = (
            f"The alias {quote(alias.name)} keeps no log. To begin one, PATCH it with "
            '`{"log": {"id_column": "..."}}`.'
        )
        raise Refusal(status, "log_off", detail)
    return alias.kept_log


@dataclass(frozen=True)
class OpenLog:
    """An alias's log, as it stood at one moment. It pickles."""

    alias: StoredAlias
    log: Log
    serving: StoredModel
    totals: decisions.Totals
    opened_at: float

    @property
    def size(self) -> int:
        """A guess from above at its bytes."""
        return ROW_BYTES * self.totals.decisions


async def open_log(context: Context, name: str) -> OpenLog:
    """By the time that it returns, the database has every answer that was sent before."""
    await catch_up(context)
    return await asyncio.to_thread(read_log, context, name)


def read_log(context: Context, name: str) -> OpenLog:
    with context.database.connect() as connection:
        alias = existing_alias(connection, name)
        log, serving = log_of(alias), models.whole_model(connection, alias.model_id)
        return OpenLog(alias, log, serving, decisions.totals(connection, log), time.time())


class Window:
    """The rows of the last days that have outcomes, and were about what a model predicts."""

    def __init__(self, database: Database, opened: OpenLog, days: float, model: Model) -> None:
        self._database, self._opened = database, opened
        self._since = opened.opened_at - days * DAY_SECONDS
        with database.connect() as connection:
            found = decisions.answerers(connection, opened.log, self._since)
        self.answerers = {name: own for name, own in found.items() if _is_alike(own, model)}
        self.answers = 0
        """How many rows have been passed, with outcomes or not."""
        self.unlike = 0
        """How many with outcomes were left out."""

    def __iter__(self) -> Iterator[list[StoredDecision]]:
        opened = self._opened
        for count, rows in decisions.pages(
            self._database, opened.log, self._since, opened.opened_at
        ):
            alike = [row for row in rows if row.model_id in self.answerers]
            self.answers += count
            self.unlike += len(rows) - len(alike)
            if alike:
                yield alike

    def notices(self) -> list[Notice]:
        if not self.unlike:
            return []
        message = (
            f"{self.unlike:,} rows were left out, as their answers or outcomes are of another "
            "target or class than the alias's model now has."
        )
        return [Notice(code="other_answers", message=message)]


def _is_alike(answerer: Answerer, model: Model) -> bool:
    has_same_task = (answerer.classes == "null") == (model.predictor.classes is None)
    return has_same_task and match_key(answerer.target) == match_key(model.spec.target)


def cells_of(row: StoredDecision) -> dict[str, Any]:
    # Unlike orjson, this keeps every digit of a long integer.
    cells: dict[str, Any] = from_json(row.cells)
    return cells


@lru_cache(maxsize=32)
def read_options(stored: str | None) -> ReadOptions | None:
    return None if stored is None else ReadOptions.model_validate_json(stored)


class Spool:
    """Keeps blocks on disk between passes. Its file goes when it and its loaders do."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def add(self, block: Block) -> Callable[[], Block]:
        start = self._file.tell()
        pickle.dump(block, self._file)
        self._file.flush()
        return partial(self._load, start, self._file.tell() - start)

    def _load(self, start: int, size: int) -> Any:
        return pickle.loads(os.pread(self._file.fileno(), size, start))
