"""Outcomes: what came of each logged decision, joined to it by ID."""

import math
import time
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, SkipValidation
from pydantic_core import from_json

from app.context import Context
from app.db import decisions
from app.db.database import Database
from app.db.decisions import PAGE_ROWS
from app.documents import parse_json, validated
from app.services.comparison import model_of
from app.services.intake import Upload
from app.services.logged_rows import OpenLog, Spool, open_log
from app.serving.log import checked_id, json_text
from app.settings import Settings
from app.tables.names import find_columns
from app.tables.options import ReadOptions
from app.tables.scoring_input.rows import RequiredColumns, gather, has_objects
from models_core.columns.base import UNSEEN
from models_core.columns.cells import as_label, cell_number
from models_core.columns.levels import class_finder
from models_core.columns.parsing import UnreadableCell
from models_core.errors import DataError, listing, quote
from models_core.options import Strict
from models_core.table import Label, match_key

if TYPE_CHECKING:
    from app.tables.readers.cells import Cells

MOST_REMEMBERED = 10_000
GROWTH = 10
"""A row takes about so many times as much room in the database as in a packed file."""


class OutcomesRequest(Strict):
    rows: list[SkipValidation[dict[str, Any]]] = Field(min_length=1)
    """Objects, each with the log's ID column and the model's target. Other columns are ignored."""


class OutcomeCounts(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    matched: int
    """How many rows have an ID that is in the log."""
    unmatched: int
    """How many have another. They are kept, and join their answers if those come later."""
    blank: int
    """How many rows have no outcome. They change nothing."""


class _Pairs(NamedTuple):
    """The ID and the outcome of some rows."""

    ids: Sequence[Any]
    outcomes: Sequence[Any]


async def add_from_json(
    context: Context, name: str, body: Path, read: ReadOptions
) -> OutcomeCounts:
    """`body` holds an `OutcomesRequest`."""
    return await _add(context, name, body, read, partial(_of_json, body, context.settings))


async def add_from_file(
    context: Context, name: str, upload: Upload, read: ReadOptions
) -> OutcomeCounts:
    source = partial(_of_file, upload, read, context.settings)
    return await _add(context, name, upload.path, read, source)


Source = Callable[[str, str], Iterator[_Pairs]]
"""Reads the ID column and the target, given their names."""


async def _add(
    context: Context, name: str, file: Path, read: ReadOptions, source: Source
) -> OutcomeCounts:
    opened = await open_log(context, name)
    size = GROWTH * file.stat().st_size
    return await context.query_in_helper(size, _store, opened, read, source)


def _store(database: Database, opened: OpenLog, read: ReadOptions, source: Source) -> OutcomeCounts:
    """Reads every row before it stores any, so a faulty file changes nothing."""
    values, spool, pages, rows = _Values(database, opened, read), Spool(), [], 0
    id_column, blank = opened.log.id_column, 0
    for some in source(id_column, values.target):
        pairs = []
        for number, (own_id, cell) in enumerate(zip(*some, strict=True), rows + 1):
            if (value := values.as_json(cell, number)) is not None:
                pairs.append((checked_id(own_id, id_column, number), value))
        rows, blank = rows + len(some.ids), blank + len(some.ids) - len(pairs)
        pages += [spool.add(pairs[at : at + PAGE_ROWS]) for at in range(0, len(pairs), PAGE_ROWS)]
    matched = 0
    for load in pages:
        pairs, began = load(), time.monotonic()
        with database.begin() as connection:
            logged = decisions.add_outcomes(connection, opened.log, dict(pairs))
        matched += sum(own_id in logged for own_id, _ in pairs)
        if len(pairs) == PAGE_ROWS and database.is_sqlite:
            # SQLite's other writers only poll for their turn.
            time.sleep((time.monotonic() - began) / 4)
    return OutcomeCounts(matched=matched, unmatched=rows - blank - matched, blank=blank)


class _Values:
    """Reads outcomes by the rules that the alias's model has for its target."""

    def __init__(self, database: Database, opened: OpenLog, read: ReadOptions) -> None:
        model = model_of(opened.serving)
        self.target = model.spec.target
        self._column = RequiredColumns.by(model.predictor, model.spec, read).inputs[self.target]
        self._classes: list[Label] = list(model.predictor.classes or [])
        if self._classes:
            # An outcome may be for an answer of an earlier model, which had other classes.
            with database.connect() as connection:
                earlier = decisions.answerers(connection, opened.log).values()
            for own in earlier:
                if match_key(own.target) == match_key(self.target):
                    finder, labels = class_finder(self._classes), from_json(own.classes) or []
                    self._classes += [label for label in labels if finder.find(label) == UNSEEN]
        self._finder = class_finder(self._classes)
        self._known: dict[tuple[type, Any], str | None] = {}

    def as_json(self, cell: Any, number: int) -> str | None:
        """None for a blank. `number` is the row's."""
        if isinstance(cell, list | dict):
            raise self._fault("nested_value", cell, number, "which is not a single value.")
        key = type(cell), cell
        if key not in self._known:
            if len(self._known) >= MOST_REMEMBERED:
                self._known.clear()
            value = self._label(cell, number) if self._classes else self._number(cell, number)
            self._known[key] = None if value is None else json_text(value)
        return self._known[key]

    def _label(self, cell: Any, number: int) -> Label | None:
        label = as_label(cell, self._column.known_labels, self._column.rules)
        if label is None:
            return None
        if (at := self._finder.find(label)) == UNSEEN:
            why = f"but the classes are {listing(self._classes)}. Correct or remove such rows."
            raise self._fault("unknown_class", cell, number, why)
        return self._classes[at]

    def _number(self, cell: Any, number: int) -> float | None:
        try:
            value = cell_number(cell, self._column.rules)
        except UnreadableCell as fault:
            raise self._fault(fault.code, cell, number, fault.why) from None
        except OverflowError:
            value = math.inf
        if math.isinf(value):
            raise self._fault("not_finite", cell, number, "which is not a finite number.")
        return None if math.isnan(value) else value

    def _fault(self, code: str, cell: Any, number: int, why: str) -> DataError:
        detail = f"Row {number}, column {quote(self.target)} holds {quote(cell)}, {why}"
        return DataError(code, f"{detail} No outcome was stored.")


def _of_json(body: Path, settings: Settings, id_column: str, target: str) -> Iterator[_Pairs]:
    content = body.read_bytes()
    validated(OutcomesRequest, parse_json(content, settings.max_json_depth))
    # Unlike orjson, this keeps every digit of a long integer.
    rows = from_json(content.removeprefix(BOM_UTF8))["rows"]
    if not has_objects(rows):
        detail = f"Send objects, each with {quote(id_column)} and {quote(target)}."
        raise DataError("invalid_rows", detail)
    columns = gather(rows, [id_column, target], ())
    yield _Pairs(columns[id_column], columns[target])


def _of_file(
    upload: Upload, read: ReadOptions, settings: Settings, id_column: str, target: str
) -> Iterator[_Pairs]:
    from app.tables.readers.formats import file_batches
    from app.tables.readers.header import no_rows

    present: dict[str, None] = {}
    with upload.path.open("rb") as file:
        for batch in file_batches(file, upload.filename, read, settings):
            present |= dict.fromkeys(batch.columns)
            found = find_columns([id_column, target], present)
            columns = [batch.column(found[name]) for name in (id_column, target)]
            for name, cells in zip(found, columns, strict=True):
                if cells.nested:
                    holds = (
                        f"Column {quote(name)} holds {batch.describe(found[name], cells.nested[0])}"
                    )
                    raise DataError(cells.fault.code, f"{holds}, {cells.fault.why}")
            yield _Pairs(*map(_plain, columns))
    if not present:
        raise no_rows()


def _plain(cells: "Cells") -> list[Any]:
    """Among text, a cell that came as a number stays one, which no decimal mark can change."""
    values = cells.echo()
    if cells.typed_numbers is not None:
        for at in np.flatnonzero(np.isfinite(cells.typed_numbers)).tolist():
            values[at] = float(cells.typed_numbers[at])
    return values
