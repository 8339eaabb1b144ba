"""A model after training: its live traffic over time, and how it does on a file of new rows."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import orjson
from fastapi import APIRouter, Request, Response

from app.context import Context
from app.db import monitoring
from app.db.monitoring import Traffic
from app.errors import Refusal
from app.http.console import lists, pages, trial
from app.http.console.forms import Form, column_key
from app.http.console.pages import Remembered, page, redirect
from app.http.dependencies import CacheDep, ContextDep, ModelRef
from app.http.errors import as_refusal
from app.http.protocols.schemas import ReadQuery
from app.http.routes.drift import DriftReply, MonitorReply, drift_of_body, monitor_reply
from app.http.routes.evaluate import Evaluation, EvaluationQuery, evaluate_body
from app.services import datasets, models
from app.services.drift import DEFAULT_HOURS, EvaluationResult
from app.serving.model import ServedModel
from app.serving.monitor import HOUR_SECONDS
from app.tables.names import name_key
from models_core.drift.changes import ColumnDrift, Standard, change_of
from models_core.errors import DataError

MOST_BARS = 60
MOST_COLUMNS = 30
MOST_SEGMENTS = 50
_UNTESTED = Standard(level=0, least_distance=1)
"""Only the size of each period's change is drawn. The alarm is the whole window's."""
_DRIFTS: Remembered[tuple[str, bytes]] = Remembered()
_EVALUATIONS: Remembered[Evaluation] = Remembered()


class Point(NamedTuple):
    distance: float
    mean: float | None


@dataclass(frozen=True)
class Timeline:
    """A window of traffic in periods of equal length. The last one ends with this hour."""

    step: int
    """The hours in a period."""
    starts: list[float]
    """When each period began, in seconds since 1970."""
    rows: list[int]
    points: dict[str | None, list[Point | None]]
    """By column, and under None for the predictions. A period with no rows has no point."""

    def place(self, moment: datetime) -> float:
        """How far along it a moment lies, from 0 to 1."""
        length = len(self.starts) * self.step * HOUR_SECONDS
        return min(max((moment.timestamp() - self.starts[0]) / length, 0), 1)


def timeline(context: Context, model: ServedModel, found: MonitorReply) -> Timeline:
    step, first = -(-(found.hours + 1) // MOST_BARS), int(found.since.timestamp()) // HOUR_SECONDS
    periods = [Traffic() for _ in range(found.hours // step + 1)]
    end = first + found.hours + 1
    with context.database.connect() as connection:
        for hour, traffic in monitoring.traffic_by_hour(connection, model.id, first, end).items():
            periods[-1 - (end - 1 - hour) // step].add(traffic)
    points: dict[str | None, list[Point | None]] = {}
    if counter := model.row_counter:
        reference = counter.reference
        counted = [None if own.sums is None else counter.read(own.sums) for own in periods]
        drawn = {None, *(column.name for column in _in_order(found.columns))}
        for at, name in enumerate([*model.features, None]):
            for counts in counted if name in drawn else []:
                point = None
                if counts and counts.weight:
                    before, now = reference.distributions[at], counts.tallies[at]
                    change = change_of(reference, before, counts, now, _UNTESTED)
                    point = Point(change.distance, change.mean.now if change.mean else None)
                points.setdefault(name, []).append(point)
    starts = [float((end - step * n) * HOUR_SECONDS) for n in range(len(periods), 0, -1)]
    return Timeline(step, starts, [own.rows for own in periods], points)


def _in_order(columns: list[ColumnDrift]) -> list[ColumnDrift]:
    return sorted(columns, key=lambda column: not column.drifted)[:MOST_COLUMNS]


router = APIRouter()


@router.get("/ui/models/{model}/monitor")
async def monitor_page(
    model: ModelRef, request: Request, context: ContextDep, cache: CacheDep
) -> Response:
    served, asked = await cache.get(model), Form.linked(request)["hours"][:9]
    hours = max(int(asked), 1) if asked.isdecimal() else DEFAULT_HOURS
    await request.app.state.monitor.catch_up()
    found = await asyncio.to_thread(monitor_reply, context, served, hours)
    return await page(
        request,
        "monitor.html",
        **await asyncio.to_thread(pages.heading, context, served.id),
        found=found,
        columns=_in_order(found.columns),
        timeline=await asyncio.to_thread(timeline, context, served, found),
    )


@router.get("/ui/models/{model}/check")
async def new_rows_page(
    model: ModelRef, request: Request, context: ContextDep, cache: CacheDep
) -> Response:
    served, form = await cache.get(model), Form.linked(request)
    heading = await asyncio.to_thread(pages.heading, context, served.id)
    values: dict[str, Any] = {"drift": None, "evaluation": None, "segmenters": {}, "refusals": []}
    if dataset_id := form["dataset"]:
        profile = await asyncio.to_thread(datasets.read_profile, context, dataset_id)
        target = name_key(heading["subject"].target)
        segmenters = {
            column_key(column.name): column.name
            for column in profile.columns
            if 1 < (column.distinct or 0) <= MOST_SEGMENTS and name_key(column.name) != target
        }
        values["has_target"] = any(name_key(column.name) == target for column in profile.columns)
        if values["has_target"]:
            values["segmenters"] = segmenters
            try:
                by = segmenters.get(form["by"])
                values["evaluation"] = await _evaluate(context, served.id, form, by)
            except (Refusal, DataError) as error:
                values["refusals"].append(as_refusal(error))
        try:
            body = orjson.dumps({"dataset_id": dataset_id})
            compare = partial(drift_of_body, context, served.id, body, {}, ReadQuery())
            _, reply = await _DRIFTS.get((served.id, dataset_id), compare)
            values["drift"] = DriftReply.model_validate_json(reply)
        except (Refusal, DataError) as error:
            if all(each.code != error.code for each in values["refusals"]):
                values["refusals"].append(as_refusal(error))
    return await page(
        request,
        "check.html",
        **heading,
        **values,
        form=form,
        columns=_in_order(values["drift"].columns) if values["drift"] else [],
        can=trial.abilities(served.predictor),
        datasets=await asyncio.to_thread(lists.dataset_choices, context, [dataset_id]),
    )


@router.post("/ui/models/{model}/check")
async def record_from_console(
    model: ModelRef, request: Request, context: ContextDep, cache: CacheDep
) -> Response:
    served, form = await cache.get(model), await Form.posted(request)
    found = await _evaluate(context, served.id, form, None)
    result = EvaluationResult(
        rows=found.metrics.rows,
        dataset_id=form["dataset"],
        threshold=trial.options_of(form).get("threshold"),
        on_training_rows=any(notice.code == "training_data" for notice in found.warnings),
        metrics=found.metrics,
        uncertainty=found.uncertainty,
    )
    await asyncio.to_thread(_record_once, context, served.id, result.model_dump_json())
    return redirect(request, f"/models/{served.id}/monitor", fragment="evaluations")


async def _evaluate(context: Context, model_id: str, form: Form, by: str | None) -> Evaluation:
    threshold = trial.options_of(form).get("threshold")
    asked = {"dataset_id": form["dataset"], "threshold": threshold, "by": by}
    body = orjson.dumps({name: value for name, value in asked.items() if value is not None})
    evaluate = partial(evaluate_body, context, model_id, body, {}, EvaluationQuery())
    return await _EVALUATIONS.get((model_id, body), evaluate)


def _record_once(context: Context, model_id: str, result: str) -> None:
    with context.database.exclusive() as connection:
        models.existing(connection, model_id)
        if all(text != result for _, text in monitoring.evaluations_of(connection, model_id)):
            monitoring.add_evaluation(connection, model_id, result)
