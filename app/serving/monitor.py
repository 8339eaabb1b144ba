"""Counts the rows that this process scores, and adds the counts to the database's.

A request only leaves its rows here. Every few seconds a thread puts them in bins, drops them, and
saves the counts.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from app.context import Context
from app.db import monitoring
from app.db.database import DatabaseUnavailable
from app.db.monitoring import Traffic
from app.logs import log
from app.serving.model import ServedModel
from app.serving.pipeline import CellRows, Usage
from app.settings import MIB
from app.tables.scoring_input.rows import from_columns
from models_core.arrays import Floats
from models_core.drift.counting import joined, layout_of
from models_core.errors import DataError
from models_core.table import Table

SAVE_SECONDS = 2
PATIENCE_SECONDS = 2
SAMPLING_SECONDS = 60
HOUR_SECONDS = 3_600
MOST_UNSAVED_BYTES = 64 * MIB
ENTRY_BYTES = 1_000


def current_hour() -> int:
    return int(time.time() // HOUR_SECONDS)


@dataclass(slots=True)
class _Recent:
    """What one model has scored since the last save."""

    model: ServedModel
    rows: int = 0
    warnings: Counter[str] = field(default_factory=Counter)
    sampled: list[Usage] = field(default_factory=list)


class Monitor:
    """Its methods run on the event loop, but for `_save`, which runs in one thread at a time."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._is_on = context.settings.monitor
        self._recent: dict[str, _Recent] = {}
        self._minute_rows: dict[str, int] = {}
        self._saving: asyncio.Future[None] | None = None
        self._unsaved: dict[tuple[str, int], Traffic] = {}
        self._tidied_hour = 0

    def earlier_rows(self, model: ServedModel) -> int | None:
        """What `Usage.thin` needs to know; None if no rows are wanted."""
        if not self._is_on or model.reference is None:
            return None
        return self._minute_rows.get(model.id, 0)

    def record(self, model: ServedModel, usage: Usage) -> None:
        """Every answer pays for this, so it does next to nothing."""
        if not self._is_on:
            return
        recent = self._recent.get(model.id)
        if recent is None:
            recent = self._recent[model.id] = _Recent(model)
        recent.rows += usage.rows
        if usage.warnings:
            recent.warnings.update(set(usage.warnings))
        if model.reference is None:
            return
        earlier = self._minute_rows.get(model.id, 0)
        self._minute_rows[model.id] = earlier + usage.rows
        if not usage.weight:
            usage.thin(earlier, model.rows_in_full)
        if usage.sample is not None or usage.sums is not None:
            recent.sampled.append(usage)

    async def keep_saved(self) -> None:
        while True:
            self._minute_rows.clear()
            for _ in range(SAMPLING_SECONDS // SAVE_SECONDS):
                await asyncio.sleep(SAVE_SECONDS)
                await asyncio.shield(self._begin_saving())

    async def catch_up(self) -> None:
        """Saves all that was scored until now, unless the database is slow to take it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                # A save that is under way lacks the latest rows.
                if self._saving:
                    await asyncio.shield(self._saving)
                await asyncio.shield(self._begin_saving())

    def _begin_saving(self) -> asyncio.Future[None]:
        if self._saving is None or self._saving.done():
            recent, self._recent = list(self._recent.values()), {}
            self._saving = asyncio.get_running_loop().run_in_executor(None, self._save, recent)
        return self._saving

    def _save(self, recent: list[_Recent]) -> None:
        hour = current_hour()
        try:
            while recent:
                own = recent.pop()
                self._unsaved.setdefault((own.model.id, hour), Traffic()).add(_counted(own))
            self._write(hour)
        except DatabaseUnavailable:
            self._drop_the_excess()
        except Exception as error:
            # Trying again would fail again, and hold up all later counts.
            self._unsaved.clear()
            log.error("monitor_save_failed", error)

    def _write(self, hour: int) -> None:
        if self._unsaved:
            with self.context.database.begin() as connection:
                for model_id, own_hour in sorted(self._unsaved):
                    monitoring.add_traffic(
                        connection, model_id, own_hour, self._unsaved[model_id, own_hour]
                    )
            self._unsaved.clear()
        if hour != self._tidied_hour:
            with self.context.database.begin() as connection:
                monitoring.remove_traffic_before(
                    connection, hour - 24 * self.context.settings.monitor_days
                )
            self._tidied_hour = hour

    def _drop_the_excess(self) -> None:
        """In a long outage the oldest hours go first."""
        size = 0
        for key, own in reversed(list(self._unsaved.items())):
            size += ENTRY_BYTES + (0 if own.sums is None else own.sums.nbytes)
            if size > MOST_UNSAVED_BYTES:
                del self._unsaved[key]


def _counted(recent: _Recent) -> Traffic:
    counted, model = Traffic(recent.rows, recent.warnings), recent.model
    for usage in recent.sampled:
        if usage.sums is not None:
            counted.add(Traffic(sums=usage.sums))
    for table, weights in _tables(recent):
        counted.add(Traffic(sums=sums_of(model, table, weights)))
    return counted


def sums_of(model: ServedModel, table: Table, weights: Floats) -> Floats | None:
    """None for rows so wild that, though their score is finite, some part of it is not."""
    try:
        return model.row_counter.count(table, weights) if model.row_counter else None
    except DataError:
        return None


def table_of(model: ServedModel, samples: Sequence[Table | CellRows]) -> Table:
    """Thinned samples as one table. They must all be tables of one layout, or cells read alike."""
    first = samples[0]
    if isinstance(first, Table):
        return joined(cast(list[Table], samples))
    rows = [row for sample in cast(list[CellRows], samples) for row in sample.rows]
    columns = first._replace(rows=rows).columns(model.features)
    return from_columns(columns, model.predictor, read=first.read).table


def _tables(recent: _Recent) -> Iterator[tuple[Table, Floats]]:
    """The samples as a few tables with their rows' weights, as binning costs much for each one."""
    alike: dict[object, list[tuple[Table | CellRows, int, int]]] = defaultdict(list)
    for usage in recent.sampled:
        sample = usage.sample
        if isinstance(sample, CellRows):
            rules = sample.read and sample.read.model_dump_json()
            alike[rules].append((sample, len(sample.rows), usage.weight))
        elif sample is not None:
            alike[layout_of(sample)].append((sample, len(sample), usage.weight))
    for group in alike.values():
        samples, sizes, weights = zip(*group, strict=True)
        yield table_of(recent.model, samples), np.repeat(np.array(weights, np.float64), sizes)
