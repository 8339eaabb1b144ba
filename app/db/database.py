"""Connections to SQLite or PostgreSQL, set up so that the rest need not care which."""

import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self
from urllib.parse import unquote

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, func, make_url, select

from app.errors import Refusal
from app.settings import Settings

SQLITE_FILE = "linserve.db"

_POOL = {"pool_size": 5, "max_overflow": 15, "hide_parameters": True}
_FAIL_FAST_SECONDS = 1
_ADVISORY_LOCK = 0x6C696E61

_SQLITE_OUTAGES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
}
_POSTGRES_DISK_FULL = "53100"
_POSTGRES_READ_ONLY = "25006"


class DatabaseUnavailable(Refusal):
    """The database is down, locked or full. The same work may succeed later."""

    @classmethod
    def for_now(cls) -> Self:
        return cls(
            503, "database_unavailable", "The database is unavailable. Try again shortly.", 1
        )

    @property
    def reason(self) -> str:
        """Gives the driver's own words, which are for the operator and not for clients."""
        return str(self.__cause__).strip().partition("\n")[0]


class UnusableDatabase(Exception):
    """The operator must change something. The message says what, and holds no password."""


class Database:
    """Every call ends within a deadline, by raising DatabaseUnavailable if need be."""

    def __init__(self, settings: Settings) -> None:
        self.url = database_url(settings)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self._silence: BaseException | None = None
        self._silent_until = 0.0
        timeout = settings.database_timeout_seconds
        if self.is_sqlite:
            settings.data_dir.mkdir(parents=True, exist_ok=True)
            # SQLite's writers take turns, so a wait is no sign that anything is wrong.
            self._engine = _sqlite_engine(self.url, lock_wait_seconds=2 * timeout)
        else:
            self._engine = _postgresql_engine(self.url, timeout)

    def __str__(self) -> str:
        # Most of the query is left out, as it may hold a password.
        address = {key: value for key, value in self.url.query.items() if key in ("host", "port")}
        return unquote(self.url.set(self.url.get_backend_name(), query=address).render_as_string())

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Gives a connection for reading. Each statement sees what was committed when it began."""
        # Just after one call has timed out, the others fail at once. Were each to wait its own
        # turn, the requests that queue for a thread would wait without bound.
        if time.monotonic() < self._silent_until:
            raise DatabaseUnavailable.for_now() from self._silence
        try:
            with _outages_translated(), self._engine.connect() as connection:
                yield connection
        except DatabaseUnavailable as outage:
            if self._is_silence(outage.__cause__):
                self._silence = outage.__cause__
                self._silent_until = time.monotonic() + _FAIL_FAST_SECONDS
            raise

    @contextmanager
    def begin(self) -> Iterator[Connection]:
        """Gives a transaction that is on disk once the block ends. SQLite runs one at a time."""
        with self.connect() as connection, connection.begin():
            if self.is_sqlite:
                # A transaction that reads first and locks later fails at once, without waiting.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def exclusive(self) -> Iterator[Connection]:
        """Gives a transaction that excludes all others like it, as SQLite does of itself.

        Nothing can then change between a check ("no job needs this dataset") and the write that
        rests on it. Keep the block to milliseconds: read files before it, not inside.
        """
        with self.begin() as connection:
            if not self.is_sqlite:
                connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
            yield connection

    def checkpoint(self) -> None:
        """Clears SQLite's write-ahead log, which still holds the bytes of what was just deleted."""
        if self.is_sqlite:
            with self.connect() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._engine.dispose()

    def _is_silence(self, error: BaseException | None) -> bool:
        if self.is_sqlite:
            return False
        from app.db.postgresql import is_silence

        return is_silence(error)


def database_url(settings: Settings) -> URL:
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.data_dir.absolute() / SQLITE_FILE))
    advice = "LINSERVE_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE."
    text = settings.database_url.get_secret_value()
    try:
        if re.match(r"postgres(ql)?(\+\w+)?://", text):
            # It is imported on use, since loading psycopg would slow every start on SQLite.
            from app.db.postgresql import parse_url

            url = parse_url(text)
        else:
            url = make_url(text)
    except (exc.ArgumentError, ValueError):
        raise UnusableDatabase(advice) from None
    if "@" in (url.host or ""):
        raise UnusableDatabase("In LINSERVE_DATABASE_URL, write a password's @ as %40.")
    if url.get_backend_name() == "postgresql":
        return url
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise UnusableDatabase(advice)


def _sqlite_engine(url: URL, lock_wait_seconds: float) -> Engine:
    # With no isolation level, the driver begins no transactions of its own.
    arguments = {"timeout": lock_wait_seconds, "isolation_level": None}
    engine = create_engine(url, connect_args=arguments, pool_timeout=lock_wait_seconds / 2, **_POOL)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # Text that damage has made invalid must fail where it is parsed, and not fail the query.
        connection.text_factory = lambda text: text.decode("utf-8", "surrogateescape")
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = ON")  # Freed pages would keep their bytes.
        connection.execute(f"PRAGMA journal_size_limit = {16 << 20}")

    return engine


def _postgresql_engine(url: URL, timeout: float) -> Engine:
    from app.db.postgresql import create

    try:
        return create(url, timeout, **_POOL)
    except exc.ArgumentError as error:
        raise UnusableDatabase(f"In LINSERVE_DATABASE_URL: {error}") from None


@contextmanager
def _outages_translated() -> Iterator[None]:
    try:
        yield
    except exc.TimeoutError as error:
        raise DatabaseUnavailable.for_now() from error
    except exc.DBAPIError as error:
        code = _error_code(error.orig)
        if code in (sqlite3.SQLITE_FULL, _POSTGRES_DISK_FULL):
            detail = "The database's disk is full. Nothing was stored. Free some space."
            raise DatabaseUnavailable(507, "storage_full", detail) from error.orig
        # To SQLite, even a syntax error is "operational".
        operational = isinstance(error, exc.OperationalError) and not isinstance(code, int)
        listed = code in _SQLITE_OUTAGES or code == _POSTGRES_READ_ONLY
        if operational or listed or error.connection_invalidated:
            raise DatabaseUnavailable.for_now() from error.orig
        raise


def _error_code(error: BaseException | None) -> int | str | None:
    """Gives SQLite's primary result code, or PostgreSQL's SQLSTATE."""
    if isinstance(error, sqlite3.Error):
        return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF
    return getattr(error, "sqlstate", None)
