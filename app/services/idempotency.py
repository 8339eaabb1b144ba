"""`Idempotency-Key`: a retry gives what the first request made."""

import hashlib
from dataclasses import dataclass
from typing import Self

import orjson
from sqlalchemy import Connection

from app.db import idempotency
from app.db.database import Database
from app.errors import Refusal


@dataclass(frozen=True)
class RequestKey:
    """Identifies a request that a client may repeat. Without a key, no request repeats another."""

    key: str | None = None
    fingerprint: str = ""

    @classmethod
    def of(cls, key: str | None, *request: object) -> Self:
        """`request` is what was asked, already parsed, so its spelling on the wire is no matter."""
        if key is None:
            return cls()
        return cls(stored_key(key), _digest(orjson.dumps(request, option=orjson.OPT_SORT_KEYS)))

    def look_up(self, database: Database) -> str | None:
        """Takes a first look, which spares a retry the work. Only `earlier` is final."""
        if self.key is None:
            return None
        with database.connect() as connection:
            return self.earlier(connection)

    def earlier(self, connection: Connection) -> str | None:
        """Finds the ID of what an earlier request with this key made."""
        use = idempotency.find(connection, self.key) if self.key else None
        if use and use.fingerprint != self.fingerprint:
            detail = "This Idempotency-Key was used for a different request. Choose a new key."
            raise Refusal(422, "idempotency_key_reused", detail)
        return use.resource_id if use else None

    def record(self, connection: Connection, column: idempotency.MadeColumn, made: str) -> None:
        if self.key:
            idempotency.add(connection, self.key, idempotency.Use(self.fingerprint, made), column)


def stored_key(key: str) -> str:
    return _digest(key.encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
