"""What the use cases of a log share: finding it, and going through its rows that have outcomes."""

import asyncio
import math
import os
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import chain
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field
from pydantic_core import from_json
from sqlalchemy import Connection

from app.context import Context
from app.db import aliases, decisions
from app.db.aliases import Log, StoredAlias
from app.db.database import Database
from app.db.decisions import DAY_SECONDS, Answerer, LoggedRows
from app.db.models import StoredModel
from app.errors import Refusal
from app.services import models
from app.serving.log import catch_up
from app.tables.names import flattened, name_key
from app.tables.options import ReadOptions
from models_core.arrays import Floats, Ints
from models_core.columns.base import UNSEEN
from models_core.columns.levels import class_finder
from models_core.errors import DataError, Notice, quote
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

    def pages(self, *, with_cells: bool = True) -> Iterator[LoggedRows]:
        opened = self._opened
        for count, rows in decisions.pages(
            self._database, opened.log, self._since, opened.opened_at, with_cells=with_cells
        ):
            alike = rows.where([own in self.answerers for own in rows.model_ids])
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


def outcome_reader(model: Model) -> Callable[[Sequence[str]], Floats]:
    """Gives a function that reads logged answers or outcomes as numbers, or as indices of classes.

    It gives NaN for one that the model could not answer, such as a class that it lacks.
    """
    finder = class_finder(model.predictor.classes or [])

    @cache
    def index(text: str) -> float:
        return math.nan if (at := finder.find(from_json(text))) == UNSEEN else at

    def number(text: str) -> float:
        return math.nan if text[0] in '"tf' else float(text)

    read = index if model.predictor.classes else number
    return lambda texts: np.fromiter(map(read, texts), np.float64, len(texts))


def column_of(rows: Sequence[dict[str, Any]], name: str) -> list[Any]:
    """Each row's cell, however the row spells the name, or `...` where it has none."""
    if "." in name:
        rows = [row if name in row else _flattened(row) for row in rows]
    cells = [row.get(name, ...) for row in rows]
    if ... in cells:
        wanted = name_key(name)
        for spelling in dict.fromkeys(chain.from_iterable(rows)):
            if name_key(spelling) == wanted:
                pairs = zip(rows, cells, strict=True)
                cells = [row.get(spelling, ...) if cell is ... else cell for row, cell in pairs]
    return cells


def _flattened(row: dict[str, Any]) -> dict[str, Any]:
    """One caller's row that has some name twice must not stop the reading of all the others."""
    with suppress(DataError):
        return flattened(row)
    return row


def repeated_keys(keys: Ints) -> Ints | None:
    """The keys if some recur: the answers for one ID share an outcome, so are not independent."""
    ordered = np.sort(keys)
    return keys if (ordered[1:] == ordered[:-1]).any() else None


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
