"""A model's live traffic beside its training rows."""

import asyncio
from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from app.api.console import lookups
from app.api.console.pages import page
from app.api.dependencies import CacheDep, ContextDep, ModelRef
from app.api.scoring.drift_replies import MonitorReply, monitor_reply
from app.services.drift import DEFAULT_HOURS

MOST_BARS = 60

router = APIRouter()


@router.get("/ui/models/{model}/monitor")
async def monitor_page(
    model: ModelRef,
    request: Request,
    context: ContextDep,
    cache: CacheDep,
    hours: Annotated[int, Query(ge=1)] = DEFAULT_HOURS,
) -> Response:
    served = await cache.get(model)
    heading = await asyncio.to_thread(lookups.heading, context, served.id)
    await request.app.state.monitor.catch_up()
    found = await asyncio.to_thread(monitor_reply, context, served, hours)
    step, traffic = _traffic(found)
    return await page(request, "monitor.html", **heading, found=found, step=step, traffic=traffic)


def _traffic(found: MonitorReply) -> tuple[int, list[int]]:
    """The hours that a bar stands for, and each bar's rows. The last bar ends with this hour."""
    step = -(-(found.hours + 1) // MOST_BARS)
    bars = [0] * (found.hours // step + 1)
    for hour in found.hourly:
        age = max(found.hours - (hour.start - found.since) // timedelta(hours=1), 0)
        bars[-1 - age // step] += hour.rows
    return step, bars
