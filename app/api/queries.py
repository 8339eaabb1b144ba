"""Refuses a query parameter that its route does not take. FastAPI would ignore it in silence."""

import difflib

from fastapi import Request, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute

from app.errors import Refusal
from models_core.errors import quote


class KnownParameters:
    """A dependency of every route. It runs before FastAPI reads the route's own parameters."""

    def __init__(self) -> None:
        self._by_route: dict[str, list[str]] = {}

    async def __call__(self, request: Request) -> None:
        if not request.scope["query_string"]:
            return
        route: APIRoute = request.scope["route"]
        if route.unique_id not in self._by_route:
            self._by_route[route.unique_id] = _query_names(route)
        known = self._by_route[route.unique_id]
        for name in request.query_params:
            if name not in known:
                raise Refusal(422, "invalid_request", _explain(name, known))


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
