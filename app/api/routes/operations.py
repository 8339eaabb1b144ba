"""The routes for probes and monitoring."""

import asyncio
from contextlib import suppress
from typing import Literal

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse

from app.api.dependencies import ContextDep
from app.api.metrics import Scrape
from app.api.replies import Reply
from app.errors import Refusal
from app.services import health

router = APIRouter(tags=["Operations"])


class Health(Reply):
    status: Literal["ok"]
    """Always `ok`: a fault is an error reply."""


@router.get("/health/live", summary="Is the process running?")
async def live() -> Health:
    return Health(status="ok")


@router.get(
    "/health/ready",
    summary="Can the server take work?",
    responses={503: {"description": "It cannot. Models in the cache still score."}},
)
async def ready(context: ContextDep) -> Health:
    """Whether the database answers, and the data folder can be written."""
    await health.check_ready(context)
    return Health(status="ok")


@router.get("/metrics", summary="Read the Prometheus metrics", response_class=PlainTextResponse)
async def metrics(request: Request, context: ContextDep) -> PlainTextResponse:
    """Requests and latency over all of this server's workers; the rest over all servers."""
    jobs, models = None, None
    # An outage is when the other metrics matter most.
    with suppress(Refusal):
        jobs = await health.read_figures(context)
        models = await request.app.state.scraper.figures()
    requests = await request.app.state.counts.of_all_workers()
    text = await asyncio.to_thread(Scrape(requests, jobs, models).text)
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")
