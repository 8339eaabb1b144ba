"""The transaction in which the API checks a rule and then writes."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, func, select

from app.db.database import Database

_ADVISORY_LOCK = 0x6C696E61


@contextmanager
def exclusive(database: Database) -> Iterator[Connection]:
    """Excludes the API's other writes, in every process, as SQLite does of itself.

    Nothing can then change between a check ("no job needs this dataset") and the write that rests
    on it. Keep the block to milliseconds: read files before it, not inside.
    """
    with database.begin() as connection:
        if not database.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
        yield connection
