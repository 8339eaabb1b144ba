"""What routes ask FastAPI for. The providers are async, which spares them a thread hop."""

import difflib
from typing import Annotated

from fastapi import Depends, Header, Path, Query, Request, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute

from app.context import Context
from app.errors import Refusal
from app.http.policy import Policy
from app.services.jobs import Waiting
from app.serving.cache import ModelCache
from models_core.errors import quote

PAGE_SIZE = 100


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _cache(request: Request) -> ModelCache:
    cache: ModelCache = request.app.state.cache
    return cache


async def _waiting(request: Request) -> Waiting:
    waiting: Waiting = request.app.state.waiting
    return waiting


ContextDep = Annotated[Context, Depends(_context)]
CacheDep = Annotated[ModelCache, Depends(_cache)]
WaitingDep = Annotated[Waiting, Depends(_waiting)]
ModelRef = Annotated[str, Path(description="A model's ID, or an alias.")]
Wait = Annotated[
    float,
    Query(
        ge=0,
        le=60,
        description="Hold the reply until the job ends, for up to these seconds; 0 if left out.",
        openapi_examples={"wait": {"value": 30}, "do not wait": {"value": 0}},
    ),
]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most entries to give.")]
Offset = Annotated[int, Query(ge=0, le=2**31 - 1, description="How many entries to skip.")]
IdempotencyKey = Annotated[
    str | None,
    Header(
        min_length=1,
        max_length=255,
        description="A retry with the same key and content gives what the first request made.",
    ),
]


class KnownParameters:
    """A dependency of every route. It runs before FastAPI reads the route's own parameters."""

    def __init__(self) -> None:
        self._by_route: dict[str, list[str]] = {}

    async def __call__(self, request: Request) -> None:
        if not request.scope["query_string"] or _is_followed_link(request):
            return
        route: APIRoute = request.scope["route"]
        if route.unique_id not in self._by_route:
            self._by_route[route.unique_id] = _query_names(route)
        known = self._by_route[route.unique_id]
        for name in request.query_params:
            if name not in known:
                raise Refusal(422, "invalid_request", _explain(name, known))


def _is_followed_link(request: Request) -> bool:
    """Mail and chat programs add parameters of their own to a link, and a person cannot help it."""
    policy: Policy = request.scope["found_route"].policy
    is_page = request.headers.get("accept", "").startswith("text/html")
    return policy.is_console or (policy.takes_session and is_page)


def _query_names(route: APIRoute) -> list[str]:
    fields = get_flat_params(route.dependant)
    # The fields of a query model do not say that they are in the query, but all others say where.
    elsewhere = (params.Path, params.Header, params.Cookie)
    return [field.alias for field in fields if not isinstance(field.field_info, elsewhere)]


def _explain(unknown: str, known: list[str]) -> str:
    fault = f"`{quote(unknown)[1:-1]}` is not a known query parameter."
    if close := difflib.get_close_matches(unknown[:40].lower(), known, n=1, cutoff=0.75):
        return f"{fault} Did you mean `{close[0]}`?"
    names = ", ".join(f"`{name}`" for name in known)
    return f"{fault} This route takes {names or 'none'}."
