"""A log's rows: finding them by ID, erasing them, and making a dataset of them."""

import asyncio
import hashlib
import math
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json
from sqlalchemy import Connection

from app.context import Context, run_to_the_end
from app.db import decisions
from app.db.database import Database
from app.db.datasets import StoredDataset
from app.db.decisions import DatasetSpan, LoggedRows
from app.db.idempotency import RequestKey
from app.errors import Refusal
from app.services.comparison import model_of
from app.services.datasets import add_dataset, read_dataset
from app.services.intake import Staged, Upload, stage_upload
from app.services.logged_rows import (
    MOST_DAYS,
    OpenLog,
    Window,
    existing_alias,
    log_of,
    open_log,
    read_options,
)
from app.serving.log import catch_up, clear_from_journal, id_text, json_text
from app.settings import Settings
from app.tables.names import NAMES_SHOWN, listed, may_be_parent, name_key
from app.tables.options import ReadOptions
from app.tables.scoring_input.rows import overridden
from models_core.columns.base import Input
from models_core.columns.cells import cell_number
from models_core.columns.parsing import PADDING, UnreadableCell, read_number
from models_core.errors import DataError, Notice, quote
from models_core.model import Model
from models_core.table import Label

RETRY_ROWS = 1_000_000
"""A repeat is looked for among up to so many rows before it."""


class Decision(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    row: dict[str, Any]
    """As it was sent, with every column."""
    model_id: str
    """The model that answered."""
    prediction: Label
    """The answer that was given."""
    classes: list[Label] | None
    """That model's labels, in the order of `probabilities`."""
    probabilities: list[float] | None
    """They are kept whether or not the caller asked for them. Null if the model has none."""
    scored_at: datetime
    """In UTC."""
    outcome: Label | None
    """The ID's latest outcome; null until one comes."""


async def read_decisions(
    context: Context, name: str, given_id: str, limit: int = 100, offset: int = 0
) -> tuple[list[Decision], int]:
    """Gives the ID's rows, the newest first, and how many there are."""
    await catch_up(context)
    return await asyncio.to_thread(_read, context, name, given_id, limit, offset)


def _read(
    context: Context, name: str, given_id: str, limit: int, offset: int
) -> tuple[list[Decision], int]:
    with context.database.connect() as connection:
        log = log_of(existing_alias(connection, name), status=404)
        found, total = decisions.find(connection, log, _spelled(given_id), limit, offset)
        answerers = decisions.answerers(connection, log)
    if not total:
        detail = f"The log of {quote(name)} has no row whose {quote(log.id_column)} is that."
        raise Refusal(404, "prediction_not_found", f"{detail} Rows stay for {log.days:g} days.")
    return [
        Decision(
            row=found.objects[at],
            model_id=model_id,
            prediction=from_json(found.predictions[at]),
            classes=from_json(answerers[model_id].classes),
            probabilities=from_json(found.probabilities[at] or "null"),
            scored_at=datetime.fromtimestamp(found.scored_at[at], UTC),
            outcome=from_json(found.outcomes[at] or "null"),
        )
        for at, model_id in enumerate(found.model_ids)
    ], total


def _spelled(given_id: str) -> str:
    """No row has the empty ID."""
    with suppress(ValueError):
        return id_text(given_id) or ""
    return ""


async def erase(context: Context, name: str, given_id: str) -> None:
    """Erases the ID's rows and outcome, if it has any. Rows still in a journal are kept out."""
    await run_to_the_end(_erase, context, name, own_id := _spelled(given_id))
    await clear_from_journal(context, own_id)


def _erase(context: Context, name: str, own_id: str) -> None:
    with context.database.begin() as connection:
        log = log_of(existing_alias(connection, name), status=404)
        decisions.erase(connection, log, own_id)
    context.database.checkpoint()


async def make_dataset(
    context: Context, name: str, days: float | None = None, key: str | None = None
) -> StoredDataset:
    """A dataset of the logged rows that have outcomes, with the target."""
    request_key = RequestKey.of(key, "log", name, days)
    if earlier := await asyncio.to_thread(request_key.look_up, context.database):
        return await asyncio.to_thread(read_dataset, context, earlier)
    opened = await open_log(context, name)
    async with context.scratch() as folder:
        staged, span = await context.query_in_helper(
            opened.size, _stage, opened, days or MOST_DAYS, folder, context.settings
        )

        def note_span(connection: Connection, dataset_id: str) -> None:
            decisions.add_dataset(connection, opened.log, dataset_id, span)

        return await run_to_the_end(add_dataset, context, staged, request_key, note_span)


def _stage(
    database: Database, opened: OpenLog, days: float, folder: Path, settings: Settings
) -> tuple[Staged, DatasetSpan]:
    """Writes the rows as JSON Lines, which are then read as any upload is."""
    model, path = model_of(opened.serving), folder / "upload"
    writer, digest = _RowWriter(model, opened.log.id_column, settings), hashlib.sha256()
    first, last, received = math.inf, 0.0, 0.0
    with path.open("wb") as file:
        for page in Window(database, opened, days, model).pages():
            text = writer.lines(page)
            file.write(text)
            digest.update(text)
            first, last = min(first, page.scored_at[0]), page.scored_at[-1]
            received = max(received, *page.received_at)
    if not last:
        name = opened.alias.name
        detail = f"No logged row has an outcome yet. Send some to /aliases/{name}/outcomes."
        raise DataError("no_rows", detail)
    made = datetime.fromtimestamp(opened.opened_at, UTC)
    upload = Upload(path, f"{opened.alias.name}-{made:%Y%m%d-%H%M%S}.jsonl", digest.hexdigest())
    staged = stage_upload(upload, writer.read, settings)
    if writer.left_out:
        message = (
            f"Some rows had {listed(dict.fromkeys(writer.left_out))}, which were left out: a "
            "table cannot have such names, one name twice, or so many columns."
        )
        staged.profile.warnings.append(Notice(code="unnamed_column", message=message))
    return staged, DatasetSpan(first, last, received)


class _RowWriter:
    """Makes the rows of many callers one table."""

    def __init__(self, model: Model, id_column: str, settings: Settings) -> None:
        self._target, self._settings = model.spec.target, settings
        self._inputs = {column.name: column for column in model.predictor.inputs}
        self._exact = {*self._inputs, self._target}
        self._spellings = {name_key(name): name for name in [*self._inputs, self._target]}
        self._names = {*self._exact, id_column}
        self.left_out: list[str] = []
        """The first few names that could not be columns."""
        self._seen: set[int] = set()
        self._numeric = {name: own for name, own in self._inputs.items() if own.holds_numbers}
        rules = [column.rules for column in self._numeric.values()]
        marks = {own.decimal for own in rules} - {None}
        codes = set.intersection(*(set(own.missing_values) for own in rules)) if rules else set()
        self.read = ReadOptions(
            decimal="," if marks == {","} else None, missing_values=[*sorted(codes)]
        )
        """The rules by which callers write numbers as text."""

    def lines(self, page: LoggedRows) -> bytes:
        if len(self._seen) > RETRY_ROWS:
            self._seen.clear()
        # A request that was retried is one row.
        page = page.where(list(map(self._is_new, zip(page.ids, page.cells, strict=True))))
        rows = list(map(self._cells, page.objects, page.read_options))
        for row, outcome in zip(rows, from_json(f"[{','.join(page.outcomes)}]"), strict=True):
            row[self._target] = outcome
        return "\n".join([*map(json_text, rows), ""]).encode()

    def _is_new(self, row: tuple[str, str]) -> bool:
        before = len(self._seen)
        self._seen.add(hash(row))
        return len(self._seen) > before

    def _cells(self, cells: dict[str, Any], options: str | None) -> dict[str, Any]:
        if not self._exact.issuperset(cells) or dict in map(type, cells.values()):
            cells = self._respelled(dict(self._flat(cells)))
        if read := read_options(options):
            for name in cells.keys() & self._inputs.keys():
                cells[name] = _without_options(cells[name], self._inputs[name], read)
        if str in map(type, map(cells.get, self._numeric)):
            for name, column in self._numeric.items():
                if type(cell := cells.get(name)) is str:
                    cells[name] = _with_own_mark(cell, column)
        return cells

    def _flat(self, cells: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        for key, cell in cells.items():
            if type(cell) is dict and may_be_parent(prefix + key, self._inputs):
                yield from self._flat(cell, f"{prefix}{key}.")
            else:
                yield prefix + key, cell

    def _respelled(self, cells: dict[str, Any]) -> dict[str, Any]:
        """Each column takes the model's spelling of its name, or else the first that came.

        One that no table could have is left out, or a single caller could stop all retraining.
        """
        limits, named = self._settings, {}
        has_room = len(self._names) + len(cells.keys() - self._names) <= limits.max_columns
        for given, cell in cells.items():
            name = given if given in self._exact else given.strip(PADDING)
            own = name if name in self._exact else self._spellings.get(name_key(name), name)
            if own != given and own in cells:
                own = name
            is_usable = has_room and len(own) <= limits.max_name_length and "\0" not in own
            if (own != given and own in cells) or not (is_usable or own in self._names):
                self.left_out += [given] if len(self.left_out) <= NAMES_SHOWN else []
                continue
            if self._spellings.setdefault(name_key(own), own) == own:
                self._exact.add(own)
            self._names.add(own)
            named[own] = cell
        return named


def _with_own_mark(cell: str, column: Input) -> str | float:
    """Scoring takes either decimal mark where it is plain, but a dataset's column has only one."""
    has_comma = column.rules.decimal == ","
    if ("." if has_comma else ",") in cell:
        reading = read_number(cell)
        if math.isnan(reading.comma if has_comma else reading.point):
            with suppress(UnreadableCell):
                return cell_number(cell, column.rules)
    return cell


def _without_options(cell: Any, column: Input, read: ReadOptions) -> Any:
    """A cell that came with `read` options, as it would be sent with none."""
    stated = overridden(column, read)
    if isinstance(cell, list | dict | None):
        return cell
    if stated.rules.is_code(cell):
        return None
    # The model that answered may not have read this column.
    with suppress(UnreadableCell):
        if read.date_format and column.is_time:
            return column.cells_of(np.array([stated.read(cell)]))[0]
        if read.decimal and column.holds_numbers and type(cell) is str:
            return cell_number(cell, stated.rules)
    return cell
