"""`Idempotency-Key`: a retry gives what the first request made, for as long as that lasts."""

import hashlib
from dataclasses import dataclass
from typing import Literal, Self

import orjson
from sqlalchemy import Connection, func, insert, select

from app.db.database import Database
from app.db.schema import idempotency_keys as keys
from app.errors import Refusal

MadeColumn = Literal["model_id", "dataset_id", "scoring_id"]

_USES = select(
    keys.c.fingerprint, func.coalesce(keys.c.model_id, keys.c.dataset_id, keys.c.scoring_id)
)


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
        content = orjson.dumps(request, option=orjson.OPT_SORT_KEYS)
        return cls(_digest(key.encode()), _digest(content))

    def look_up(self, database: Database) -> str | None:
        """Takes a first look, which spares a retry the work. Only `earlier` is final."""
        if self.key is None:
            return None
        with database.connect() as connection:
            return self.earlier(connection)

    def earlier(self, connection: Connection) -> str | None:
        """Finds the ID of what an earlier request with this key made."""
        use = connection.execute(_USES.where(keys.c.key == self.key)).first() if self.key else None
        if use and use.fingerprint != self.fingerprint:
            detail = "This Idempotency-Key was used for a different request. Choose a new key."
            raise Refusal(422, "idempotency_key_reused", detail)
        return use[1] if use else None

    def record(self, connection: Connection, column: MadeColumn, made: str) -> None:
        """Ties the key to the ID of what the request made, in the transaction that makes it."""
        if self.key:
            row = {"key": self.key, "fingerprint": self.fingerprint, column: made}
            connection.execute(insert(keys), row)


def is_used(connection: Connection, key: str) -> bool:
    """Tells whether a request with this key, whatever its content, has made something."""
    return connection.execute(_USES.where(keys.c.key == _digest(key.encode()))).first() is not None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
