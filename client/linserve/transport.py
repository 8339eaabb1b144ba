"""HTTP requests to one server, with retries, and its refusals as `ClientError`."""

import random
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import count
from typing import Any, TypeVar
from urllib.parse import quote
from uuid import uuid4

import httpx
from pydantic import BaseModel, ValidationError

from linserve.replies import ClientError, Failure
from linserve.tables import to_json

Shape = TypeVar("Shape", bound=BaseModel)

CONNECT_SECONDS = 10
FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 30
PAGE_SIZE = 1000
_TEMPORARY_STATUSES = {408, 429, 502, 503, 504}
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_PROXY_ADVICE = (
    "ALL_PROXY, HTTP_PROXY or HTTPS_PROXY names a proxy that the client cannot use. It takes "
    'http:// and https://, and socks5:// after `pip install "httpx[socks]"`. Or unset the variable.'
)


class _Page(BaseModel):
    items: list[dict[str, Any]]
    total: int


class Connection:
    def __init__(self, url: str, key: str | None, retries: int, timeout: float) -> None:
        key = (key or "").strip()
        # httpx would quote a malformed header, key and all, in its error.
        if not (key.isascii() and key.isprintable()):
            raise ClientError("invalid_key", "An API key holds only printable ASCII characters.")
        if not url.lower().startswith(("http://", "https://")):
            raise ClientError(
                "invalid_url", "The server's URL must begin with http:// or https://."
            )
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        timeouts = httpx.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS))
        try:
            self._http = httpx.Client(base_url=url, headers=headers, timeout=timeouts)
        except httpx.InvalidURL as error:
            raise ClientError("invalid_url", f"The server's URL is not valid: {error}") from None
        except (ImportError, ValueError):
            # The message of a ValueError would quote the proxy's address, with its user's name.
            raise ClientError("invalid_proxy", _PROXY_ADVICE) from None
        self.url = str(self._http.base_url.copy_with(userinfo=b"")).rstrip("/")
        self._retries = retries

    def close(self) -> None:
        self._http.close()

    def call(self, shape: type[Shape], method: str, path: str, **arguments: Any) -> Shape:
        reply = self.send(method, path, **arguments)
        try:
            return shape.model_validate_json(reply.content)
        except ValidationError as error:
            raise self.unexpected(reply) from error

    def create(self, shape: type[Shape], path: str, key: str | None, **arguments: Any) -> Shape:
        """The idempotency key lets the server tell a retry from a second request."""
        headers = {"Idempotency-Key": key or str(uuid4())}
        return self.call(shape, "POST", path, headers=headers, **arguments)

    def list_all(
        self, shape: type[Shape], path: str, limit: int | None, filters: Mapping[str, Any]
    ) -> list[Shape]:
        """Reads page after page, up to `limit` items."""
        items: list[dict[str, Any]] = []
        while limit is None or len(items) < limit:
            size = PAGE_SIZE if limit is None else min(PAGE_SIZE, limit - len(items))
            params = {**filters, "limit": size, "offset": len(items)}
            page = self.call(_Page, "GET", path, params=params)
            items += page.items
            if not page.items or len(items) >= page.total:
                break
        return [shape.model_validate(item) for item in items]

    def send(
        self,
        method: str,
        path: str,
        *,
        json: object = None,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        idempotent: bool = True,
        retries: int | None = None,
        stream: bool = False,
        **body: Any,
    ) -> httpx.Response:
        """Retries with exponential backoff. A request that is not `idempotent` is sent again only
        if the server cannot have acted on it.
        """
        given = {name: value for name, value in (params or {}).items() if value is not None}
        if json is not None:
            body["content"] = to_json(json)
            headers = {"Content-Type": "application/json", **(headers or {})}
        retries = self._retries if retries is None else retries
        may_have_acted = False
        for attempt in count():
            try:
                request = self._http.build_request(
                    method, path, params=given, headers=headers, **body
                )
                reply = self._http.send(request, stream=stream)
                if not reply.is_success:
                    reply.read()
            except httpx.RequestError as error:
                may_have_acted |= not isinstance(error, _NEVER_SENT)
                if attempt >= retries or (may_have_acted and not idempotent):
                    raise self._unreachable(error) from error
                time.sleep(_pause(attempt))
                continue
            is_deleted = method == "DELETE" and reply.status_code == 404 and may_have_acted
            if reply.is_success or is_deleted:
                break
            may_have_acted |= reply.is_server_error
            is_temporary = reply.status_code in _TEMPORARY_STATUSES
            if attempt >= retries or not is_temporary or (may_have_acted and not idempotent):
                raise self._refusal(reply)
            time.sleep(_pause(attempt, reply.headers.get("Retry-After", "")))
        return reply

    def download(self, path: str, params: Mapping[str, Any]) -> Iterator[bytes]:
        """Streams a file that never changes. If it breaks off, a retry skips what has arrived."""
        received = 0
        for attempt in count():
            with closing(self.send("GET", path, params=params, stream=True)) as reply:
                position = 0
                try:
                    for chunk in reply.iter_bytes():
                        position += len(chunk)
                        if position > received:
                            fresh, received = chunk[received - position :], position
                            yield fresh
                    return
                except httpx.RequestError as error:
                    if attempt >= self._retries:
                        detail = f"The download from {self.url} broke off. Its log may say why."
                        raise ClientError("unreachable", detail) from error
            time.sleep(_pause(attempt))

    def unexpected(self, reply: httpx.Response) -> ClientError:
        detail = (
            f"{self.url} answered {reply.status_code}, but not as linserve does. Check the URL."
        )
        return ClientError("unexpected_reply", detail, reply.status_code)

    def _refusal(self, reply: httpx.Response) -> ClientError:
        try:
            problem = Failure.model_validate_json(reply.content)
        except ValidationError:
            return self.unexpected(reply)
        return ClientError(problem.code, problem.detail, reply.status_code)

    def _unreachable(self, error: httpx.RequestError) -> ClientError:
        cause = str(error).rstrip(".") or type(error).__name__
        detail = f"No answer from {self.url}: {cause}. Is `linserve serve` running there?"
        return ClientError("unreachable", detail)


def route(collection: str, name: str, *rest: str) -> str:
    """The path of one model, dataset or alias. No name can lead to another route."""
    if not name.strip("."):
        raise ClientError("invalid_request", f"{name!r} cannot be an ID or an alias.")
    return "/".join(["", collection, quote(name, safe=""), *rest])


def _pause(attempt: int, retry_after: str = "") -> float:
    """The random part keeps callers who failed together from returning together."""
    backoff = FIRST_PAUSE_SECONDS * 2.0 ** min(attempt, 10) * random.uniform(0.5, 1.5)
    asked = int(retry_after) if retry_after.isdecimal() else 0
    return min(max(backoff, asked), LONGEST_PAUSE_SECONDS)
