"""The routes for probes and metrics, and Swagger UI from installed files."""

import asyncio
from contextlib import suppress
from importlib.resources import files
from typing import Literal

from fastapi import APIRouter, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import (
    FileResponse,
    HTMLResponse,
    JSONResponse,
    PlainTextResponse,
    RedirectResponse,
    Response,
)
from starlette.exceptions import HTTPException

from app.errors import Refusal
from app.http import examples
from app.http.dependencies import ContextDep
from app.http.metrics import Scrape
from app.http.policy import Key, policy
from app.http.replies import Reply
from app.services import health

router = APIRouter(tags=["Operations"])
docs_router = APIRouter(include_in_schema=False, dependencies=policy(key=Key.NONE))

_PROBE = policy(key=Key.NONE, log_level="debug")
_SWAGGER_FILES = files("fastapi_swagger.resources")
_ASSETS = {
    "swagger-ui-bundle.js": _SWAGGER_FILES,
    "swagger-ui.css": _SWAGGER_FILES,
    "favicon-32x32.png": _SWAGGER_FILES,
    "file_choosers.js": files("app.http.routes"),
}
"""The folder of each file that the page loads."""


class Health(Reply):
    status: Literal["ok"]
    """Always `ok`: a fault is an error reply."""


@router.get("/health/live", summary="Is the process running?", dependencies=_PROBE)
async def live() -> Health:
    return Health(status="ok")


@router.get(
    "/health/ready",
    summary="Can the server take work?",
    responses={503: {"description": "It cannot. Models in the cache still score."}},
    dependencies=_PROBE,
)
async def ready(context: ContextDep) -> Health:
    """Whether the database answers, and the data folder can be written."""
    await health.check_ready(context)
    return Health(status="ok")


@router.get(
    "/metrics",
    summary="Read the Prometheus metrics",
    response_class=PlainTextResponse,
    dependencies=policy(key=Key.METRICS, log_level="debug"),
)
async def metrics(request: Request, context: ContextDep) -> PlainTextResponse:
    """Requests and latency over all of this server's workers; the rest over all servers."""
    jobs, models = None, None
    # An outage is when the other metrics matter most.
    with suppress(Refusal):
        jobs = await health.read_figures(context)
        models = await request.app.state.scraper.figures()
    logs = await request.app.state.quality.figures(has_database=jobs is not None)
    requests = await request.app.state.counts.of_all_workers()
    text = await asyncio.to_thread(Scrape(requests, jobs, models, logs).text)
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")


@docs_router.get("/")
async def home(request: Request) -> Response:
    return RedirectResponse(f"{request.app.prefix}/docs")


@docs_router.get("/openapi.json")
async def openapi_document(request: Request) -> Response:
    # It is built on first use, which takes too long for the event loop.
    return await asyncio.to_thread(lambda: JSONResponse(request.app.openapi()))


@docs_router.get("/docs")
async def swagger_ui(request: Request) -> Response:
    prefix = request.app.prefix
    page = get_swagger_ui_html(
        openapi_url=f"{prefix}/openapi.json",
        title="linserve",
        swagger_js_url=f"{prefix}/docs/swagger-ui-bundle.js",
        swagger_css_url=f"{prefix}/docs/swagger-ui.css",
        swagger_favicon_url=f"{prefix}/docs/favicon-32x32.png",
        swagger_ui_parameters={
            "validatorUrl": None,
            "displayRequestDuration": True,
            "defaultModelsExpandDepth": 0,
            "showExtensions": False,
            "showCommonExtensions": False,
        },
    )
    script = f'<script src="{prefix}/docs/file_choosers.js"></script>'
    html = bytes(page.body).decode().replace("</body>", f"{script}</body>")
    # Otherwise another site could frame the page, and lure a click onto Execute.
    return HTMLResponse(html, headers={"Content-Security-Policy": "frame-ancestors 'none'"})


@docs_router.get("/docs/churn.csv")
async def sample() -> Response:
    return Response(examples.TRAINING_CSV, media_type="text/csv")


@docs_router.get("/docs/{name}")
async def asset(name: str) -> Response:
    if name not in _ASSETS:
        raise HTTPException(404)
    return FileResponse(str(_ASSETS[name] / name))
