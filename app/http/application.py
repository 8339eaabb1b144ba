"""Builds the application: Gate, then the scoring fast path, then FastAPI."""

import asyncio
import sys
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import cached_property
from importlib.metadata import version
from typing import Any, NoReturn

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.responses import Response

from app.context import Context
from app.db.database import Database
from app.db.files import DatasetFiles
from app.errors import Refusal
from app.http import openapi
from app.http.console import routes as console
from app.http.console.pages import error_reply
from app.http.dependencies import KnownParameters
from app.http.metrics import RequestCounts
from app.http.middleware import Gate, TracedGate
from app.http.policy import Policies
from app.http.protocols import mlflow, open_inference
from app.http.protocols.dispatch import Dispatcher, FastPath
from app.http.routes import (
    aliases,
    compare,
    datasets,
    decisions,
    drift,
    models,
    operations,
    reports,
    scoring,
    scorings,
)
from app.processes.pool import ProcessPool
from app.services.drift import Scraper
from app.services.jobs import Waiting
from app.services.models import ready_model
from app.services.performance import QualityScraper
from app.serving.cache import ModelCache
from app.serving.monitor import Monitor
from app.settings import Settings
from app.tracing import tracing
from models_core.errors import quote

DESCRIPTION = """Train and serve linear models.

Run the example of `POST /models`, copy the reply's `id`, and put it in place of `MODEL_ID` in the
example of `POST /predict`. `POST /datasets` likewise gives a `DATASET_ID`. If the server has keys,
press Authorize first. To work without code, open the [console](/ui).
"""
THREADS = 32

# Swagger UI lists the routes in this order.
_ROUTERS = (
    models.training_router,
    *(module.router for module in (scoring, models, reports, datasets, aliases)),
    *(module.router for module in (decisions, drift, compare)),
    *(module.router for module in (scorings, open_inference, mlflow, operations, console)),
    operations.docs_router,
)


def create_app() -> Gate:
    settings = Settings()
    context = Context(settings, Database(settings), DatasetFiles(settings), ProcessPool(settings))
    api = Api(settings.root_path)
    api.state.context = context
    api.state.cache = ModelCache(context, ready_model)
    api.state.waiting = Waiting(context)
    api.state.counts = RequestCounts()
    api.state.monitor = Monitor(context)
    api.state.scraper = Scraper(api.state.monitor, api.state.cache)
    api.state.quality = QualityScraper(context)
    api.state.dispatcher = Dispatcher(context, api.state.cache, api.state.monitor)
    tracing.configure()
    gate = TracedGate if tracing.is_on else Gate
    return gate(
        FastPath(api, api.state.dispatcher),
        api.policies,
        settings,
        api.state.counts,
        context.database,
    )


class Api(FastAPI):
    def __init__(self, prefix: str = "") -> None:
        """`prefix` is the path at which a proxy serves the API. Only links need it."""
        self.prefix = prefix
        super().__init__(
            title="linserve",
            version=version("linserve"),
            description=DESCRIPTION,
            # The routes in `docs` replace FastAPI's own.
            openapi_url=None,
            dependencies=[Depends(KnownParameters())],
            redirect_slashes=False,
            lifespan=_lifespan,
            generate_unique_id_function=lambda route: route.name,
            exception_handlers={
                HTTPException: _no_route,
                RequestValidationError: _leave_to_gate,
                Exception: _leave_to_gate,
            },
        )
        for router in _ROUTERS:
            self.include_router(router)
        self.policies = Policies(self.routes, prefix)

    @cached_property
    def _document(self) -> dict[str, Any]:
        plain = get_openapi(
            title=self.title, version=self.version, description=self.description, routes=self.routes
        )
        return openapi.complete(plain, self.routes, self.prefix)

    def openapi(self) -> dict[str, Any]:
        return self._document


@asynccontextmanager
async def _lifespan(api: FastAPI) -> AsyncIterator[None]:
    state = api.state
    # The default is a few more than the cores, but these threads mostly wait.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS))
    # A thread that reads a small table holds up the loop this long at each turn: 5 ms by default.
    sys.setswitchinterval(0.0002)
    duties = (
        state.cache.keep_fresh(),
        state.waiting.poll(),
        state.counts.keep_saved(),
        state.monitor.keep_saved(),
        state.dispatcher.log_keeper.run(),
    )
    tasks = [asyncio.create_task(duty) for duty in duties]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await state.dispatcher.log_keeper.close()
        await state.counts.save()
        await state.monitor.catch_up()
        state.context.close()


async def _leave_to_gate(_: Request, error: Exception) -> NoReturn:
    raise error


async def _no_route(request: Request, error: HTTPException) -> Response:
    path = request.scope["path"]
    if error.status_code != 405:
        detail = f"There is no route {quote(path)}. See {request.app.prefix}/docs."
        raise Refusal(404, "route_not_found", detail)
    # Starlette's own header has the methods of only the first route that matches.
    routes = [r for r in iter_route_contexts(request.app.routes) if r.path_regex.match(path)]
    methods = {m for route in routes if route.path == routes[0].path for m in route.methods or ()}
    allowed = ", ".join(sorted(methods))
    detail = f"{quote(path)} takes {allowed}, not {request.method}."
    refusal = Refusal(405, "method_not_allowed", detail)
    response = await error_reply(refusal, request.scope, request.app.state.context.settings)
    response.headers["Allow"] = allowed
    return response
