"""Who may make a request: by key or session or, on a server without keys, by host and origin.

A session's cookie is random. The database keeps its HMAC under the key that signed in, so neither
one alone tells anything of the key, and removing a key ends its sessions.
"""

import asyncio
import hashlib
import hmac
import ipaddress
import re
import secrets
from collections.abc import Sequence

from pydantic import SecretStr

from app.db import sessions
from app.db.database import Database
from app.errors import Refusal
from app.http.policy import Key, Policy
from app.settings import Settings
from models_core.errors import quote

COOKIE = "linserve_session"
LIFETIME_SECONDS = 12 * 3600
MOST_COOKIES = 8
"""A browser sends one for each server of this host whose prefix begins the request's path."""

_VALUES = re.compile(rb"(?:^|[; ])%b=([0-9a-f]{64})(?=;|$)" % COOKIE.encode())
# Public DNS has no names like these, so no other site can point one at this server.
_PRIVATE_NAME = re.compile(r"[^.]*|.*\.(localhost|local|internal|svc)")
_READING_METHODS = ("GET", "HEAD", "OPTIONS")


class Sessions:
    """`cookies` is always a request's Cookie header."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._keys = [key.get_secret_value() for key in settings.api_keys]
        self._database = database

    def begin(self, key: str) -> str:
        """The value for the cookie."""
        token = secrets.token_hex(32)
        with self._database.begin() as connection:
            sessions.add(connection, _session_digest(key, token.encode()), LIFETIME_SECONDS)
        return token

    def is_signed_in(self, cookies: bytes) -> bool:
        if not (digests := self._digests(cookies)):
            return False
        with self._database.connect() as connection:
            return sessions.any_is_open(connection, digests)

    def end(self, cookies: bytes) -> None:
        if digests := self._digests(cookies):
            with self._database.begin() as connection:
                sessions.remove(connection, digests)

    def _digests(self, cookies: bytes) -> list[str]:
        tokens = _VALUES.findall(cookies)[:MOST_COOKIES]
        return [_session_digest(key, token) for token in tokens for key in self._keys]


class Access:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._has_keys = bool(settings.all_keys)
        self._digests = [
            *_digests(settings.api_keys, Key.FULL),
            *_digests(settings.predict_keys, Key.PREDICT),
            *_digests(settings.metrics_keys, Key.METRICS),
        ]
        self.sessions = Sessions(settings, database)
        self._allowed_hosts = {host.lower() for host in settings.allowed_hosts}
        self._last_good_host = b""

    async def has_session(self, method: str, policy: Policy, headers: dict[bytes, bytes]) -> bool:
        """For a route that takes a session: whether one stands in for the key that it needs."""
        if not self._has_keys:
            return False
        # SameSite is not enough: to a browser, another port of this host is the same site.
        _check_site(method, headers, "to the console")
        if policy.key is Key.NONE or b"cookie" not in headers:
            return False
        return await asyncio.to_thread(self.sessions.is_signed_in, headers[b"cookie"])

    def check(self, method: str, policy: Policy, headers: dict[bytes, bytes]) -> None:
        """For a request that has no session."""
        needed = policy.key
        if self._has_keys:
            if needed is not Key.NONE:
                self._check_key(needed, headers.get(b"authorization", b""))
            return
        host = headers.get(b"host", b"")
        if host != self._last_good_host and needed is not Key.NONE:
            self._check_host(host.decode("latin-1"))
            self._last_good_host = host
        _check_site(method, headers, "to a server without keys")

    def sign_in(self, key: str) -> str:
        """The value of a session's cookie. Only a full key gets one."""
        self._check_key(Key.FULL, b"Bearer " + key.encode())
        return self.sessions.begin(key.strip())

    def _check_key(self, needed: Key, authorization: bytes) -> None:
        scheme, _, key = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            detail = (
                "Send an API key as `Authorization: Bearer KEY`. In Swagger UI, press Authorize."
            )
            raise Refusal(401, "missing_key", detail)
        digest = hashlib.sha256(key.strip()).digest()
        # Every key is compared, so that the time taken does not tell which one matched.
        kinds = [kind for known, kind in self._digests if hmac.compare_digest(known, digest)]
        if not kinds:
            detail = "The server does not know this API key. In Swagger UI, Authorize changes it."
            raise Refusal(401, "invalid_key", detail)
        if Key.FULL in kinds or needed in kinds:
            return
        if Key.PREDICT in kinds:
            detail = "This key may only score. Use one from LINSERVE_API_KEYS."
            raise Refusal(403, "predict_only_key", detail)
        detail = "This key may only read /metrics. Use one from LINSERVE_API_KEYS."
        raise Refusal(403, "metrics_only_key", detail)

    def _check_host(self, host: str) -> None:
        """Guards against DNS rebinding, in which another site's name comes to mean this server."""
        name = re.sub(r":\d*$", "", host).strip("[]").rstrip(".").lower()
        if self._allowed_hosts & {name, "*"} or _PRIVATE_NAME.fullmatch(name):
            return
        try:
            ipaddress.ip_address(name)
        except ValueError:
            detail = (
                f"A server without keys does not answer to the name {quote(name)}. "
                "Add it to LINSERVE_ALLOWED_HOSTS, or set LINSERVE_API_KEYS."
            )
            raise Refusal(403, "host_not_allowed", detail) from None


def _session_digest(key: str, token: bytes) -> str:
    return hmac.digest(key.encode(), b"linserve session " + token, "sha256").hex()


def _digests(keys: Sequence[SecretStr], kind: Key) -> list[tuple[bytes, Key]]:
    """Digests are all of one length, so comparing them does not even tell a key's length."""
    return [(hashlib.sha256(key.get_secret_value().encode()).digest(), kind) for key in keys]


def _check_site(method: str, headers: dict[bytes, bytes], whither: str) -> None:
    if method not in _READING_METHODS and _is_cross_site(headers):
        detail = f"A page from another site may not make this request {whither}."
        raise Refusal(403, "cross_site_request", detail)


def _is_cross_site(headers: dict[bytes, bytes]) -> bool:
    """Browsers send one of these headers with every write. Other programs send neither."""
    if site := headers.get(b"sec-fetch-site"):
        return site not in (b"same-origin", b"none")
    origin, host = headers.get(b"origin"), headers.get(b"host", b"")
    return origin is not None and origin.partition(b"://")[2].lower() != host.lower()
