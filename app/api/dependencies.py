"""What routes ask FastAPI for. The providers are async, which spares them a thread hop."""

from typing import Annotated

from fastapi import Depends, Header, Path, Query, Request

from app.services.cache import ModelCache
from app.services.context import Context
from app.services.waiting import Waiting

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
