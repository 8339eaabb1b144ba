"""Compares the serving model with another on an alias's logged rows.

Both score the rows only now. So a shadow costs callers nothing, and is also judged on the rows from
before it was set.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from app.db import decisions
from app.db.database import Database
from app.db.decisions import LoggedRows
from app.db.models import StoredModel
from app.services.comparison import Comparison, compare, model_of
from app.services.logged_rows import (
    OpenLog,
    Spool,
    Window,
    column_of,
    outcome_reader,
    read_options,
    repeated_keys,
)
from app.tables.scoring_input.rows import RequiredColumns, from_columns, gather
from models_core.arrays import Floats, Ints, Mask
from models_core.errors import DataError, Notice, quote
from models_core.metrics.comparison import Metric, choose_metric
from models_core.model import Model
from models_core.table import Table, level_name, match_key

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
    paired = PairedRows(database, opened, other, metric)
    for page in Window(database, opened, days, model_of(opened.serving)).pages():
        paired.add(page)
    return paired.compared()


class PairedRows:
    """Collects the rows that both models take, on disk and in blocks as each reads them.

    Memory holds only a time and a key for each row.
    """

    def __init__(
        self, database: Database, opened: OpenLog, other: StoredModel, metric: Metric | None
    ) -> None:
        # It is imported here, so that the API's process never loads SciPy.
        from models_core.training.compare import row_check

        self._database, self._log, self._stored = database, opened.log, [opened.serving, other]
        self._models = first, second = model_of(opened.serving), model_of(other)
        self._metric = choose_metric(first, second, metric)
        self._checks = [row_check(model) for model in self._models]
        self._read_outcomes = outcome_reader(first)
        self._own_columns = [_not_in(first, second), _not_in(second, first)]
        with database.connect() as connection:
            self._spans = [
                span
                for stored in self._stored
                for span in decisions.trained_on(connection, opened.log, stored.id)
            ]
        self._spool, self._loaders = Spool(), [list[Loader](), list[Loader]()]
        self._times: list[Floats] = [np.zeros(0)]
        self._keys: list[Ints] = []
        self._rows = self._trained = self._failures = 0
        self._refused = Counter[int]()
        """How many rows each model refused."""
        self._reasons: dict[int, str] = {}

    def add(self, page: LoggedRows) -> None:
        rows = self._untrained(page)
        self._trained += len(page) - len(rows)
        rows = rows.where(np.isfinite(self._read_outcomes(rows.outcomes)).tolist())
        for at, names in enumerate(self._own_columns):
            for name in names:
                has_it = [cell is not ... for cell in column_of(rows.objects, name)]
                if lacking := has_it.count(False):
                    self._refuse(at, lacking, f"A row has no {quote(name)}.")
                    rows = rows.where(has_it)
        for options in dict.fromkeys(rows.read_options):
            self._add_readable(rows.where([own == options for own in rows.read_options]))

    def compared(self) -> LogComparison:
        from models_core.training.compare import training_rows

        # A model may also have had these rows from elsewhere, which only they themselves can show.
        times, is_kept = np.concatenate(self._times), np.full(self._rows, True)
        for stored, model, loaders in zip(self._stored, self._models, self._loaders, strict=True):
            is_kept &= ~training_rows(model, loaders, times < stored.created_at)
        notices = list(self._notices(self._trained + int((~is_kept).sum())))
        refused_share = self._refused[1] / max(self._refused[1] + self._rows, 1)
        if not is_kept.any():
            return LogComparison(None, notices, refused_share)
        kept = iter([[partial(_some, load, is_kept) for load in own] for own in self._loaders])
        units = repeated_keys(np.concatenate(self._keys)[is_kept])
        found = compare(self._stored, lambda _: (next(kept), notices), self._metric, units=units)
        return LogComparison(found, notices, refused_share)

    def _untrained(self, rows: LoggedRows) -> LoggedRows:
        """The rows whose ID is in neither model's datasets. One that is scored again is not new."""
        for first, last, received in self._spans:
            times = np.array(rows.scored_at)
            is_held = (first <= times) & (times <= last) & (np.array(rows.received_at) <= received)
            rows = rows.where((~is_held).tolist())
            if doubtful := rows.where([at <= received for at in rows.received_at]).ids:
                with self._database.connect() as connection:
                    held = decisions.ids_scored_in(connection, self._log, doubtful, first, last)
                rows = rows.where([own not in held for own in rows.ids])
        return rows

    def _add_readable(self, rows: LoggedRows) -> None:
        """The rows have the same `read` options."""
        tables: list[Table] = []
        try:
            for table in self._tables(rows):
                tables.append(table)
        except DataError as error:
            self._failures += 1
            if len(rows) == 1 or self._failures > MOST_FAILURES:
                self._refuse(len(tables), len(rows), f"For {quote(rows.ids[0])}: {error.detail}")
            else:
                is_early = np.arange(len(rows)) < len(rows) // 2
                self._add_readable(rows.where(is_early.tolist()))
                self._add_readable(rows.where((~is_early).tolist()))
            return
        for loaders, table in zip(self._loaders, tables, strict=True):
            loaders.append(self._spool.add(replace(table, start=self._rows)))
        self._rows += len(rows)
        self._times.append(np.array(rows.scored_at))
        self._keys.append(rows.keys)

    def _tables(self, rows: LoggedRows) -> Iterator[Table]:
        """The rows as each model reads them. Raises a DataError if it refuses any."""
        outcomes: Any = self._read_outcomes(rows.outcomes)
        if classes := self._models[0].predictor.classes:
            outcomes = np.array(list(map(level_name, classes)), object)[outcomes.astype(np.intp)]
        read, columns, gathered = read_options(rows.read_options[0]), {}, None
        for model, check in zip(self._models, self._checks, strict=True):
            wanted = RequiredColumns.by(model.predictor, model.spec)
            names, optional = wanted.names, [column.name for column in wanted.optional]
            if gathered != (set(names), optional):
                # A row may omit its blanks, and all of these may. One more row has every column.
                found = gather([*rows.objects, dict.fromkeys(names)], names, (), optional)
                columns = {name: cells[:-1] for name, cells in found.items()}
                gathered = set(names), optional
            columns[model.spec.target] = outcomes
            table = from_columns(columns, model.predictor, spec=model.spec, read=read).table
            check(table)
            yield table

    def _refuse(self, at: int, count: int, reason: str) -> None:
        self._refused[at] += count
        self._reasons.setdefault(at, reason)

    def _notices(self, trained: int) -> Iterator[Notice]:
        if trained:
            why = "a model may have been trained on them"
            message = f"{trained:,} logged rows do not count, as {why}."
            yield Notice(code="training_rows_left_out", message=message)
        for at, reason in sorted(self._reasons.items()):
            count, ordinal = self._refused[at], ("first", "second")[at]
            message = f"{count:,} logged rows do not count, as the {ordinal} model refuses them."
            yield Notice(code="rows_refused", message=f"{message} {reason}")


def _not_in(model: Model, other: Model) -> list[str]:
    """The model's features that the other lacks."""
    shared = set(map(match_key, other.predictor.features))
    return [name for name in model.predictor.features if match_key(name) not in shared]


def _some(load: Loader, is_kept: Mask) -> Table:
    table = load()
    some = table.take(is_kept[table.start : table.start + len(table)])
    return replace(some, start=int(np.count_nonzero(is_kept[: table.start])))
