"""The console's sessions. A cookie holds its time of expiry, signed with the key that began it.

Nothing is stored, so every process that has the key accepts the cookie, and none that lacks it.
"""

import hmac
import re
import time

from app.settings import Settings

COOKIE = "linserve_session"
LIFETIME_SECONDS = 12 * 3600
MOST_COOKIES = 8
"""A browser sends one for each server of this host whose prefix begins the request's path."""

_VALUES = re.compile(rb"(?:^|[; ])%b=(\d{1,12})\.([0-9a-f]{64})(?=;|$)" % COOKIE.encode())


class Sessions:
    def __init__(self, settings: Settings) -> None:
        self._keys = [key.get_secret_value() for key in settings.api_keys]

    def begin(self, key: str) -> str:
        """The value for the cookie."""
        expiry = int(time.time()) + LIFETIME_SECONDS
        return f"{expiry}.{_signature(key, expiry)}"

    def is_signed_in(self, cookies: bytes) -> bool:
        """`cookies` is the request's Cookie header."""
        return any(
            hmac.compare_digest(_signature(key, int(expiry)).encode(), signature)
            for expiry, signature in _VALUES.findall(cookies)[:MOST_COOKIES]
            if int(expiry) > time.time()
            for key in self._keys
        )


def _signature(key: str, expiry: int) -> str:
    return hmac.digest(key.encode(), b"linserve session until %d" % expiry, "sha256").hex()
