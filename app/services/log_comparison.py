"""Compares the serving model with another on an alias's logged rows.

Both score the rows only now. So a shadow costs callers nothing, and is also judged on the rows from
before it was set.
"""

from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from hashlib import blake2b
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json

from app.db import decisions
from app.db.aliases import Log
from app.db.database import Database
from app.db.decisions import DatasetSpan, StoredDecision
from app.db.models import StoredModel
from app.services.comparison import Comparison, compare, model_of
from app.services.logged_rows import OpenLog, Spool, Window, cells_of, read_options
from app.serving.log import cell_of
from app.tables.options import ReadOptions
from app.tables.scoring_input.rows import RequiredColumns, from_columns, gather
from models_core.arrays import Ints, Mask
from models_core.columns.base import UNSEEN
from models_core.columns.levels import class_finder
from models_core.errors import DataError, Notice, quote
from models_core.metrics.comparison import Metric, choose_metric
from models_core.model import Model
from models_core.table import Table, match_key

MOST_FAILURES = 1_000
"""Rows that a model refuses are found by halving. After so many tries, whole runs are left out."""

Loader = Callable[[], Table]


class LogComparison(NamedTuple):
    comparison: Comparison | None
    """None if no rows are left to compare on."""
    notices: list[Notice]
    """Which rows were left out. The comparison's own warnings have these too."""
    refused_share: float
    """The share of the rows that the second model refuses, though the first takes them."""


def compare_on_log(
    database: Database, opened: OpenLog, other: StoredModel, days: float, metric: Metric | None
) -> LogComparison:
    """Runs in a helper. Rows that either model was trained on do not count."""
    from models_core.training.compare import training_rows

    stored = [opened.serving, other]
    models = [model_of(each) for each in stored]
    metric = choose_metric(models[0], models[1], metric)
    with database.connect() as connection:
        spans = [
            own for each in stored for own in decisions.trained_on(connection, opened.log, each.id)
        ]
    rows, window, trained = _PairedRows(models), Window(database, opened, days, models[0]), 0
    for page in window:
        fresh = _outside(database, opened.log, spans, page)
        trained += len(page) - len(fresh)
        rows.add(fresh)
    # A model may also have had these rows from elsewhere, which only they themselves can show.
    times, is_kept = np.array(rows.times), np.full(len(rows.times), True)
    for each, model, loaders in zip(stored, models, rows.loaders, strict=True):
        is_kept &= ~training_rows(model, loaders, times < each.created_at)
    notices = [*_trained_notices(trained + int((~is_kept).sum())), *rows.notices()]
    refused_share = rows.refused[1] / max(rows.refused[1] + len(times), 1)
    if not is_kept.any():
        return LogComparison(None, notices, refused_share)
    kept = iter([[partial(_some, load, is_kept) for load in own] for own in rows.loaders])
    units = repeated_keys(np.array(rows.keys, np.int64)[is_kept])
    comparison = compare(stored, lambda _: (next(kept), notices), metric, units=units)
    return LogComparison(comparison, notices, refused_share)


def _outside(
    database: Database, log: Log, spans: Sequence[DatasetSpan], rows: list[StoredDecision]
) -> list[StoredDecision]:
    """The rows whose ID is in none of the datasets. One that is scored again is not new."""
    for span in spans:
        rows = [row for row in rows if not span.holds(row)]
        if doubtful := {row.id for row in rows if span.had_outcome(row)}:
            with database.connect() as connection:
                held = decisions.ids_scored_in(connection, log, span, doubtful)
            rows = [row for row in rows if row.id not in held]
    return rows


def id_key(row: StoredDecision) -> int:
    """A number for the row's ID that is the same in every process."""
    return int.from_bytes(blake2b(row.id.encode(), digest_size=7).digest())


def repeated_keys(keys: Ints) -> Ints | None:
    """The keys if some recur: the answers for one ID share an outcome, so are not independent."""
    ordered = np.sort(keys)
    return keys if (ordered[1:] == ordered[:-1]).any() else None


def _some(load: Loader, is_kept: Mask) -> Table:
    table = load()
    some = table.take(is_kept[table.start : table.start + len(table)])
    return replace(some, start=int(np.count_nonzero(is_kept[: table.start])))


def _trained_notices(count: int) -> Iterator[Notice]:
    if count:
        message = f"{count:,} logged rows do not count, as a model may have been trained on them."
        yield Notice(code="training_rows_left_out", message=message)


class _Reader:
    """Reads logged rows as one model does."""

    def __init__(self, model: Model, other: Model) -> None:
        from models_core.training.compare import row_check

        self._model, self._check = model, row_check(model)
        self._wanted = RequiredColumns.by(model.predictor, model.spec)
        shared = set(map(match_key, other.predictor.features))
        self.own_columns = [n for n in model.predictor.features if match_key(n) not in shared]

    def table(
        self, rows: list[dict[str, Any]], outcomes: list[Any], read: ReadOptions | None
    ) -> Table:
        """Raises a DataError if the model refuses any of the rows."""
        model, names = self._model, self._wanted.names
        # A row may omit its blanks, and these few may all do so. One more row has every column.
        padded = [*rows, dict.fromkeys(names)]
        found = gather(padded, names, (), [column.name for column in self._wanted.optional])
        columns = {name: cells[:-1] for name, cells in found.items()} | {
            model.spec.target: outcomes
        }
        table = from_columns(columns, model.predictor, spec=model.spec, read=read).table
        self._check(table)
        return table


class _PairedRows:
    """The rows that both models take, in blocks as each reads them."""

    def __init__(self, models: Sequence[Model]) -> None:
        self._readers = [_Reader(models[0], models[1]), _Reader(models[1], models[0])]
        classes = models[0].predictor.classes
        self._classes = class_finder(classes) if classes else None
        self._spool, self._failures = Spool(), 0
        self._reasons: dict[int, str] = {}
        self.loaders: list[list[Loader]] = [[], []]
        self.times = array("d")
        self.keys = array("q")
        self.refused = Counter[int]()
        """How many rows each model refused."""

    def add(self, page: list[StoredDecision]) -> None:
        def options(row: StoredDecision) -> str:
            return row.read_options or ""

        for stored, alike in groupby(sorted(page, key=options), options):
            parsed = [(row, cells_of(row), from_json(row.outcome or "")) for row in alike]
            usable = [own for own in parsed if self._is_usable(*own[1:])]
            if usable:
                self._add_readable(usable, read_options(stored or None))

    def notices(self) -> Iterator[Notice]:
        for at, reason in sorted(self._reasons.items()):
            count, ordinal = self.refused[at], ("first", "second")[at]
            message = f"{count:,} logged rows do not count, as the {ordinal} model refuses them."
            yield Notice(code="rows_refused", message=f"{message} {reason}")

    def _is_usable(self, cells: dict[str, Any], outcome: Any) -> bool:
        if self._classes and self._classes.find(outcome) == UNSEEN:
            return False
        for at, reader in enumerate(self._readers):
            for name in reader.own_columns:
                if cell_of(cells, name, absent=...) is ...:
                    self._refuse(at, 1, f"A row has no {quote(name)}.")
                    return False
        return True

    def _add_readable(
        self, rows: list[tuple[StoredDecision, dict[str, Any], Any]], read: ReadOptions | None
    ) -> None:
        stored, cells, outcomes = map(list, zip(*rows, strict=True))
        tables: list[Table] = []
        try:
            for reader in self._readers:
                tables.append(reader.table(cells, outcomes, read))
        except DataError as error:
            self._failures += 1
            if len(rows) == 1 or self._failures > MOST_FAILURES:
                self._refuse(len(tables), len(rows), f"For {quote(stored[0].id)}: {error.detail}")
            else:
                self._add_readable(rows[: len(rows) // 2], read)
                self._add_readable(rows[len(rows) // 2 :], read)
            return
        for loaders, table in zip(self.loaders, tables, strict=True):
            loaders.append(self._spool.add(replace(table, start=len(self.times))))
        self.times.extend(row.scored_at for row in stored)
        self.keys.extend(id_key(row) for row in stored)

    def _refuse(self, at: int, count: int, reason: str) -> None:
        self.refused[at] += count
        self._reasons.setdefault(at, reason)
