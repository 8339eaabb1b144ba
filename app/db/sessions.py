"""Queries on the console's sessions."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, insert, select

from app.db.schema import Now, sessions


def add(connection: Connection, digest: str, seconds: float) -> None:
    """Also removes those that have expired."""
    connection.execute(delete(sessions).where(sessions.c.expires_at <= Now()))
    connection.execute(insert(sessions).values(digest=digest, expires_at=Now() + seconds))


def any_is_open(connection: Connection, digests: Sequence[str]) -> bool:
    query = select(sessions).where(sessions.c.digest.in_(digests), sessions.c.expires_at > Now())
    return connection.execute(query).first() is not None


def remove(connection: Connection, digests: Sequence[str]) -> None:
    connection.execute(delete(sessions).where(sessions.c.digest.in_(digests)))
