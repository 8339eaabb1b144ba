"""What routes ask FastAPI for. The providers are async, which spares them a thread hop."""

from typing import Annotated

from fastapi import Depends, Path, Request

from app.services.cache import ModelCache
from app.services.context import Context


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _cache(request: Request) -> ModelCache:
    cache: ModelCache = request.app.state.cache
    return cache


ContextDep = Annotated[Context, Depends(_context)]
CacheDep = Annotated[ModelCache, Depends(_cache)]
ModelRef = Annotated[str, Path(description="A model's ID, or an alias.")]
