"""The one table of how each route is treated before its handler runs.

Every route needs a row here, and a test checks that it has one.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache, partial
from typing import Literal, NamedTuple

from starlette.routing import compile_path

from app.http.errors import MLFLOW, OPEN_INFERENCE, PROBLEM, ErrorShape
from app.logs import Level

CallKind = Literal["predict", "probability", "mlflow", "open_inference"]


class Key(Enum):
    """The weakest key that reaches a route, on a server that has keys."""

    NONE = auto()
    PREDICT = auto()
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
    fast_path: CallKind | None = None
    """The scoring call that a POST becomes without passing through FastAPI."""
    errors: ErrorShape = PROBLEM
    cancellable: bool = False
    """Whether the handler is cancelled when its caller hangs up. Set it where helpers work."""
    takes_session: bool = False
    """Whether the console's cookie serves in place of a key."""

    @property
    def is_console(self) -> bool:
        return f"{self.path}/".startswith("/ui/")


_scoring = partial(Policy, key=Key.PREDICT, body=Body.TABLE, log_level="debug", cancellable=True)
_probe = partial(Policy, key=Key.NONE, log_level="debug")
_mlflow = partial(Policy, key=Key.PREDICT, errors=MLFLOW)
_open_inference = partial(Policy, key=Key.PREDICT, errors=OPEN_INFERENCE)
_for_browsers = partial(Policy, takes_session=True, cancellable=True)

POLICIES = (
    # Scoring comes first, because templates are tried in order.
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
    # What scoring clients ask about a model or the server.
    Policy("/models/{model}/schema", key=Key.PREDICT),
    _open_inference("/v2"),
    _open_inference("/v2/models/{model}"),
    _open_inference("/v2/models/{model}/ready", log_level="debug"),
    _open_inference("/v2/models/{model}/versions/{version}"),
    _open_inference("/v2/models/{model}/versions/{version}/ready", log_level="debug"),
    _mlflow("/models/{model}/ping", log_level="debug"),
    _mlflow("/models/{model}/version"),
    # Models.
    Policy("/models", body=Body.TABLE, cancellable=True),
    Policy("/models/upload", body=Body.UPLOAD, cancellable=True),
    Policy("/models/import", body=Body.TABLE, cancellable=True),
    Policy("/models/{model}"),
    Policy("/models/{model}/cancel"),
    Policy("/models/{model}/summary"),
    Policy("/models/{model}/evaluate", body=Body.TABLE, cancellable=True),
    Policy("/models/{model}/effects", cancellable=True),
    _for_browsers("/models/{model}/report"),
    _for_browsers("/models/{model}/export"),
    # After deployment.
    Policy("/models/{model}/drift", body=Body.TABLE, cancellable=True),
    Policy("/models/{model}/monitor", cancellable=True),
    Policy("/compare", body=Body.TABLE, cancellable=True),
    Policy("/scorings", cancellable=True),
    Policy("/scorings/{id}"),
    Policy("/scorings/{id}/cancel"),
    _for_browsers("/scorings/{id}/result"),
    # Datasets and aliases.
    Policy("/datasets", body=Body.UPLOAD, cancellable=True),
    Policy("/datasets/{id}"),
    Policy("/aliases"),
    Policy("/aliases/{name}", cancellable=True),
    Policy("/aliases/{name}/history"),
    Policy("/aliases/{name}/rollback"),
    # The console.
    _for_browsers("/ui"),
    _for_browsers("/ui/sign-in", key=Key.NONE),
    _for_browsers("/ui/sign-out", key=Key.NONE),
    Policy("/ui/static/{name}", key=Key.NONE, log_level="debug"),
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
    # Operations.
    _probe("/health/live"),
    _probe("/health/ready"),
    _probe("/v2/health/live", errors=OPEN_INFERENCE),
    _probe("/v2/health/ready", errors=OPEN_INFERENCE),
    Policy("/metrics", log_level="debug"),
    # Documentation.
    Policy("/", key=Key.NONE),
    Policy("/openapi.json", key=Key.NONE),
    Policy("/docs", key=Key.NONE),
    Policy("/docs/churn.csv", key=Key.NONE),
    Policy("/docs/{name}", key=Key.NONE),
)

UNMATCHED = "unmatched"
"""Stands for the path of any request that fits no row. Such a request needs a full key."""

BY_PATH = {policy.path: policy for policy in POLICIES}
_TEMPLATES = [(compile_path(policy.path)[0], policy) for policy in POLICIES if "{" in policy.path]


class Route(NamedTuple):
    policy: Policy
    path: str
    """The request's path, as FastAPI is to see it."""
    parameters: dict[str, str]
    """What the path has in place of the template's names. Requests share it, so do not edit it."""


@lru_cache(maxsize=256)
def find_route(path: str, root_path: str = "") -> Route:
    """A proxy may strip the prefix `root_path` or pass it on, so a path is tried both ways."""
    route = _match(path)
    if route.policy.path == UNMATCHED and root_path and f"{path}/".startswith(f"{root_path}/"):
        return _match(path.removeprefix(root_path))
    return route


def _match(path: str) -> Route:
    # A final slash is dropped here. Few clients follow a redirect, and behind a proxy one would
    # lose HTTPS.
    path = path.removesuffix("/") or "/"
    if path in BY_PATH and "{" not in path:
        return Route(BY_PATH[path], path, {})
    for pattern, policy in _TEMPLATES:
        if match := pattern.fullmatch(path):
            return Route(policy, path, match.groupdict())
    errors = OPEN_INFERENCE if path.startswith("/v2/") else PROBLEM
    # A mistyped address in the console is then a 404 for someone who has signed in.
    policy = Policy(
        UNMATCHED, body=Body.TABLE, errors=errors, takes_session=path.startswith("/ui/")
    )
    return Route(policy, path, {})
