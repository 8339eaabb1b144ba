"""How a request is treated before its handler runs: its key, body limit, log level and fast path.

A route, or a whole router, says where it differs from the default, which is the safest:

    @router.post("/datasets", dependencies=policy(body=Body.UPLOAD, cancellable=True))
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import lru_cache, partial
from typing import Any, NamedTuple

from fastapi import params
from fastapi.routing import RouteContext, iter_route_contexts
from starlette.routing import BaseRoute, compile_path

from app.http.errors import MLFLOW, OPEN_INFERENCE, PROBLEM, ErrorShape
from app.logs import Level

CallKind = str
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
    """The scoring call that the request becomes without passing through FastAPI."""
    errors: ErrorShape = PROBLEM
    cancellable: bool = False
    """Whether the handler is cancelled when its caller hangs up. Set it where helpers work."""
    takes_session: bool = False
    """Whether the console's cookie serves in place of a key."""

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
    found = BY_PATH.get(str(route.path)) or Policy(str(route.path))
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
        for route in iter_route_contexts(routes):
            declared = policy_of(route)
            slashes = declared.path.count("/")
            for method in route.methods or ():
                self._templates[method, slashes].append((route.path_regex, declared))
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
            for pattern, declared in self._templates.get((wanted, slashes), ()):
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


# The routes below do not yet declare their policies.
_row = Policy
_scoring = partial(_row, key=Key.PREDICT, body=Body.TABLE, log_level="debug", cancellable=True)
_probe = partial(_row, key=Key.NONE, log_level="debug")
_mlflow = partial(_row, key=Key.PREDICT, errors=MLFLOW)
_open_inference = partial(_row, key=Key.PREDICT, errors=OPEN_INFERENCE)
_for_browsers = partial(_row, takes_session=True, cancellable=True)

POLICIES = (
    _scoring("/predict", fast_path="predict"),
    _scoring("/probability", fast_path="probability"),
    _scoring("/models/{model}/predict", fast_path="predict"),
    _scoring("/models/{model}/probability", fast_path="probability"),
    _scoring("/models/{model}/invocations", fast_path="mlflow", errors=MLFLOW),
    _scoring("/v2/models/{model}/infer", fast_path="open_inference", errors=OPEN_INFERENCE),
    _scoring(
        "/v2/models/{model}/versions/{version}/infer",
        fast_path="open_inference",
        errors=OPEN_INFERENCE,
    ),
    _scoring("/endpoints/{model}/invocations", fast_path="mlflow", errors=MLFLOW),
    _row("/models/{model}/schema", key=Key.PREDICT),
    _open_inference("/v2"),
    _open_inference("/v2/models/{model}"),
    _open_inference("/v2/models/{model}/ready", log_level="debug"),
    _open_inference("/v2/models/{model}/versions/{version}"),
    _open_inference("/v2/models/{model}/versions/{version}/ready", log_level="debug"),
    _mlflow("/models/{model}/ping", log_level="debug"),
    _mlflow("/models/{model}/version"),
    _row("/models/{model}/evaluate", body=Body.TABLE, cancellable=True),
    _for_browsers("/models/{model}/report"),
    _for_browsers("/models/{model}/export"),
    _row("/models/{model}/drift", body=Body.TABLE, cancellable=True),
    _row("/models/{model}/monitor", cancellable=True),
    _row("/compare", body=Body.TABLE, cancellable=True),
    _for_browsers("/scorings/{id}/result"),
    _row("/aliases"),
    _row("/aliases/{name}", cancellable=True),
    _row("/aliases/{name}/history"),
    _row("/aliases/{name}/rollback"),
    _for_browsers("/ui"),
    _for_browsers("/ui/sign-in", key=Key.NONE),
    _for_browsers("/ui/sign-out", key=Key.NONE),
    _row("/ui/static/{name}", key=Key.NONE, log_level="debug"),
    _for_browsers("/ui/example"),
    _for_browsers("/ui/datasets", body=Body.UPLOAD),
    _for_browsers("/ui/datasets/{id}"),
    _for_browsers("/ui/datasets/{id}/read"),
    _for_browsers("/ui/datasets/{id}/delete"),
    _for_browsers("/ui/models/{model}"),
    _for_browsers("/ui/models/{model}/labels"),
    _for_browsers("/ui/models/{model}/cancel"),
    _for_browsers("/ui/models/{model}/delete"),
    _for_browsers("/ui/models/{model}/monitor"),
    _for_browsers("/ui/models/{model}/promote"),
    _for_browsers("/ui/models/{model}/scorings", body=Body.UPLOAD),
    _for_browsers("/ui/scorings/{id}"),
    _for_browsers("/ui/scorings/{id}/delete"),
    _for_browsers("/ui/compare", body=Body.UPLOAD),
    _for_browsers("/ui/aliases"),
    _for_browsers("/ui/aliases/{name}"),
    _for_browsers("/ui/aliases/{name}/rollback"),
    _for_browsers("/ui/aliases/{name}/delete"),
    _probe("/v2/health/live", errors=OPEN_INFERENCE),
    _probe("/v2/health/ready", errors=OPEN_INFERENCE),
)

BY_PATH = {each.path: each for each in POLICIES}


def find_route(path: str) -> Route:
    path = path.removesuffix("/")
    found = (each for each in POLICIES if compile_path(each.path)[0].fullmatch(path))
    return Route(next(found, Policy(UNMATCHED, takes_session=path.startswith("/ui/"))), path, {})
