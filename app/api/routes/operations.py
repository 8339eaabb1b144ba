"""The routes for probes and monitoring."""

import asyncio
from typing import Literal

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from app.api.dependencies import ContextDep
from app.api.metrics import Scrape
from app.services import health

router = APIRouter(tags=["Operations"])


class Health(BaseModel):
    status: Literal["ok"]


@router.get("/health/live", summary="Is the process running?")
async def live() -> Health:
    return Health(status="ok")


@router.get(
    "/health/ready",
    summary="Does the database answer?",
    responses={503: {"description": "It does not. Models in the cache still score."}},
)
def ready(context: ContextDep) -> Health:
    health.check_database(context)
    return Health(status="ok")


@router.get("/metrics", summary="Read the Prometheus metrics", response_class=PlainTextResponse)
async def metrics(request: Request, context: ContextDep) -> PlainTextResponse:
    """Requests and latency over all of this server's workers; the queue and jobs of all servers."""
    requests, jobs = await asyncio.gather(
        request.app.state.counts.of_all_workers(), asyncio.to_thread(health.job_figures, context)
    )
    text = await asyncio.to_thread(Scrape(requests, jobs).text)
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")
