"""What the saved counts of live traffic, and the recorded evaluations, say of each model."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from app.context import Context
from app.db import monitoring
from app.db.monitoring import Traffic
from app.errors import Refusal
from app.services.health import PROBE_SECONDS
from app.services.models import existing
from app.serving.cache import ModelCache
from app.serving.model import ServedModel
from app.serving.monitor import Monitor, current_hour
from models_core.arrays import Floats
from models_core.drift.changes import Drift
from models_core.drift.comparing import compare_hours
from models_core.records import MetricSet, Record, Uncertainty

DEFAULT_HOURS = 24
MOST_SCRAPED_MODELS = 50

NO_REFERENCE = (
    "The model keeps nothing of its training rows to compare with, as is so for an export of "
    "release 1.0.0 and for coefficients that were imported alone. Train it again, or import it "
    "with a dataset."
)


@dataclass(frozen=True)
class LiveDrift:
    drift: Drift
    first_hour: int
    rows_by_hour: dict[int, int]


def live_drift(
    context: Context, model: ServedModel, hours: int, *, looks_back: bool = True
) -> LiveDrift:
    """Covers so many whole hours, and the part of the present one that has passed.

    With `looks_back`, it reads earlier hours too where a change may have begun in them.
    """
    first_hour = current_hour() - hours
    found = _traffic(context, model.id, first_hour)
    by_hour = {hour: own.rows for hour, own in found.items()}
    rows, sums = sum(by_hour.values()), _sums_of(found)
    if not model.row_counter:
        drift = Drift(rows=rows, drifted=None, summary=NO_REFERENCE)
    elif sums:
        drift = compare_hours(
            model.row_counter,
            sums,
            rows,
            lambda: _sums_of(_traffic(context, model.id, 0, first_hour)) if looks_back else {},
        )
    elif rows:
        drift = Drift(rows=rows, drifted=None, summary="None of the rows could be compared.")
    else:
        summary = f"The model has scored no rows in the last {hours:,} h."
        drift = Drift(rows=0, drifted=False, summary=summary)
    return LiveDrift(drift, first_hour, by_hour)


@dataclass(frozen=True)
class DriftStatus:
    drifted: bool
    drifted_columns: int
    distance: float
    """The largest of any column."""


@dataclass(frozen=True)
class ModelFigures:
    totals: dict[str, Traffic]
    verdicts: dict[str, DriftStatus]
    """For those of the models that had rows to compare in the last day."""


class Scraper:
    """Gives /metrics its figures by model. A verdict is kept until the model's counts change."""

    def __init__(self, monitor: Monitor, cache: ModelCache) -> None:
        self._monitor = monitor
        self._context = monitor.context
        self._cache = cache
        self._known: dict[str, tuple[tuple[int, int], DriftStatus | None]] = {}

    async def figures(self) -> ModelFigures:
        """What is not ready in time is left out, and is there for a later scrape."""
        totals: dict[str, Traffic] = {}
        with suppress(TimeoutError, Refusal):
            async with asyncio.timeout(PROBE_SECONDS):
                await self._monitor.catch_up()
                totals = await asyncio.to_thread(self._read_totals)
                self._known = {name: own for name, own in self._known.items() if name in totals}
                for model_id, own in totals.items():
                    await self._refresh(model_id, (own.rows, current_hour()))
        verdicts = {name: own for name, (_, own) in self._known.items() if own and name in totals}
        return ModelFigures(totals, verdicts)

    def _read_totals(self) -> dict[str, Traffic]:
        with self._context.database.connect() as connection:
            return monitoring.latest_totals(connection, MOST_SCRAPED_MODELS)

    async def _refresh(self, model_id: str, state: tuple[int, int]) -> None:
        if model_id in self._known and self._known[model_id][0] == state:
            return
        # One model that is damaged, or was just deleted, must not hide the others.
        with suppress(Refusal):
            verdict = None
            if await asyncio.to_thread(self._was_used, model_id):
                model = await self._cache.get(model_id)
                verdict = await asyncio.to_thread(self._verdict, model)
            self._known[model_id] = state, verdict

    def _was_used(self, model_id: str) -> bool:
        """Asking first spares loading a model that nobody uses."""
        return bool(_traffic(self._context, model_id, current_hour() - DEFAULT_HOURS))

    def _verdict(self, model: ServedModel) -> DriftStatus | None:
        drift = live_drift(self._context, model, DEFAULT_HOURS, looks_back=False).drift
        if drift.predictions is None or drift.drifted is None:
            return None
        distance = max((column.distance for column in drift.columns), default=0.0)
        return DriftStatus(drift.drifted, sum(column.drifted for column in drift.columns), distance)


class EvaluationResult(Record):
    rows: int
    """How many labelled rows there were."""
    dataset_id: str | None
    """Null where the rows came with the request."""
    threshold: float | None
    """Null where the model's own was used."""
    on_training_rows: bool = False
    """Whether the model was found to have been trained on the rows, so that the figures flatter."""
    metrics: MetricSet
    """How well the model predicted them."""
    uncertainty: Uncertainty
    """A 95% confidence interval, [low, high], for each figure of `metrics`."""


def record_evaluation(context: Context, model_id: str, result: EvaluationResult) -> None:
    text = result.model_dump_json()
    with context.database.exclusive() as connection:
        existing(connection, model_id)
        monitoring.add_evaluation(connection, model_id, text)


def evaluation_history(context: Context, model_id: str) -> list[tuple[float, EvaluationResult]]:
    """When each was recorded, and what it found, oldest first."""
    with context.database.connect() as connection:
        stored = monitoring.evaluations_of(connection, model_id)
    return [(at, EvaluationResult.model_validate_json(text)) for at, text in stored]


def _traffic(
    context: Context, model_id: str, first_hour: int, end_hour: int | None = None
) -> dict[int, Traffic]:
    with context.database.connect() as connection:
        return monitoring.traffic_by_hour(connection, model_id, first_hour, end_hour)


def _sums_of(hours: dict[int, Traffic]) -> dict[int, Floats]:
    return {hour: own.sums for hour, own in hours.items() if own.sums is not None}
