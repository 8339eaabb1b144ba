"""How a request is treated before its handler runs: its key, body limit, log level and fast path.

A route, or a whole router, says where it differs from the default, which is the safest:

    @router.post("/datasets", dependencies=policy(body=Body.UPLOAD, cancellable=True))
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from fastapi import params
from fastapi.routing import RouteContext, iter_route_contexts
from starlette.routing import BaseRoute

from app.http.errors import OPEN_INFERENCE, PROBLEM, ErrorShape
from app.logs import Level

UNMATCHED = "unmatched"
"""Stands for the path of any request that fits no route."""


class Key(Enum):
    """The weakest key that reaches a route, on a server that has keys."""

    NONE = auto()
    PREDICT = auto()
    METRICS = auto()
    FULL = auto()


class Body(Enum):
    """What a route's body holds, which decides its size limit."""

    OPTIONS = auto()
    TABLE = auto()
    UPLOAD = auto()


@dataclass(frozen=True, slots=True)
class Policy:
    path: str
    """The route's template, which also labels its metrics."""
    key: Key = Key.FULL
    body: Body = Body.OPTIONS
    log_level: Level = "info"
    """The level at which a success is logged. Routes that are called all day use `debug`."""
    fast_path: Any = None
    """The kind of `Call` that the request becomes without passing through FastAPI."""
    errors: ErrorShape = PROBLEM
    cancellable: bool = False
    """Whether the handler is cancelled when its caller hangs up. Set it where helpers work."""
    takes_session: bool = False
    """Whether the console's cookie serves in place of a key."""
    hides_path: bool = False
    """Whether the path holds users' data, so that the server's log gets the template."""

    @property
    def is_console(self) -> bool:
        return f"{self.path}/".startswith("/ui/")


class Route(NamedTuple):
    """What a request's method and path lead to."""

    policy: Policy
    path: str
    """The request's path, as FastAPI is to see it."""
    parameters: dict[str, str]
    """What the path has in place of the template's names. Requests share it, so do not edit it."""


def policy(**fields: Any) -> list[params.Depends]:
    """Declares fields of `Policy`, as `dependencies`. A route's override those of its router."""
    return [params.Depends(_Declaration(fields))]


def policy_of(route: RouteContext) -> Policy:
    """Gives the default policy, with all that the route and its routers declare."""
    found = Policy(str(route.path))
    for each in route.dependencies:
        if isinstance(each.dependency, _Declaration):
            found = replace(found, **each.dependency.fields)
    return found


class Policies:
    """Finds the policy of the route that FastAPI would choose, at a fraction of its cost."""

    def __init__(self, routes: Sequence[BaseRoute], prefix: str = "") -> None:
        self._prefix = prefix
        # Only a template with as many slashes as the path can match it.
        self._templates = defaultdict(list)
        # The exception is one whose last part may hold slashes.
        self._open_ended = defaultdict(list)
        for route in iter_route_contexts(routes):
            declared = policy_of(route)
            slashes = declared.path.count("/")
            for method in route.methods or ():
                self._templates[method, slashes].append((route.path_regex, declared))
                if declared.path.endswith("path}"):
                    self._open_ended[method].append((route.path_regex, declared))
            # With another method no handler runs, and the reply is a 405.
            no_handler = replace(declared, fast_path=None)
            self._templates["", slashes].append((route.path_regex, no_handler))
        self.find = lru_cache(maxsize=256)(self._find)

    def __iter__(self) -> Iterator[Policy]:
        return (each for (m, _), found in self._templates.items() if m for _, each in found)

    def _find(self, method: str, path: str) -> Route:
        """A proxy may strip the prefix or pass it on, so a path is tried both ways."""
        route, prefix = self._match(method, path), self._prefix
        if route.policy.path == UNMATCHED and prefix and f"{path}/".startswith(f"{prefix}/"):
            return self._match(method, path.removeprefix(prefix))
        return route

    def _match(self, method: str, path: str) -> Route:
        # A final slash is dropped here. Few clients follow a redirect, and behind a proxy one would
        # lose HTTPS.
        path = path.removesuffix("/") or "/"
        slashes = path.count("/")
        for wanted in (method, ""):
            own = self._templates.get((wanted, slashes), ())
            for pattern, declared in chain(own, self._open_ended.get(wanted, ())):
                if match := pattern.fullmatch(path):
                    return Route(declared, path, match.groupdict())
        errors = OPEN_INFERENCE if path.startswith("/v2/") else PROBLEM
        # A mistyped address in the console is then a 404 for someone who has signed in.
        in_console = path.startswith("/ui/")
        unmatched = Policy(UNMATCHED, body=Body.TABLE, errors=errors, takes_session=in_console)
        return Route(unmatched, path, {})


@dataclass(eq=False)
class _Declaration:
    """FastAPI hands a router's dependencies down to its routes, so this poses as one."""

    fields: dict[str, Any]

    async def __call__(self) -> None:
        pass
