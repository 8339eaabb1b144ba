"""Connections to SQLite or PostgreSQL, set up so that the rest need not care which."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, exc, make_url
from sqlalchemy.dialects import postgresql, sqlite

from app.errors import Refusal
from app.settings import Settings

SQLITE_FILE = "linserve.db"
LOCK_WAIT_SECONDS = 20

_POOL = {"pool_size": 5, "max_overflow": 15, "pool_timeout": 10, "hide_parameters": True}

# The URL's query may override each of these.
_POSTGRES_DEFAULTS = {
    "application_name": "linserve",
    "client_encoding": "utf8",
    "connect_timeout": "2",
    "tcp_user_timeout": "5000",
    "keepalives_idle": "5",
    "keepalives_interval": "1",
    "keepalives_count": "3",
}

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

    @property
    def reason(self) -> str:
        """The driver's own words: for the operator, not for clients."""
        return str(self.__cause__).strip().partition("\n")[0]


class UnusableDatabase(Exception):
    """The operator must change something. The message says what, and holds no password."""


class Database:
    def __init__(self, settings: Settings) -> None:
        self.url = database_url(settings)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        if self.is_sqlite:
            settings.data_dir.mkdir(parents=True, exist_ok=True)
        self._engine = _sqlite_engine(self.url) if self.is_sqlite else _postgres_engine(self.url)

    def __str__(self) -> str:
        # The query goes too, as it may hold a password.
        return self.url.set(self.url.get_backend_name(), query={}).render_as_string()

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """For reading. Each statement sees what was committed when it began."""
        with _outages_translated(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def begin(self) -> Iterator[Connection]:
        """A write transaction, on disk once the block ends. On SQLite it excludes all others."""
        with self.connect() as connection, connection.begin():
            if self.is_sqlite:
                # A transaction that reads first and locks later fails at once, without waiting.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        self._engine.dispose()


def upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that has `on_conflict_do_update` and `on_conflict_do_nothing`."""
    return (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)  # type: ignore[no-any-return]


def database_url(settings: Settings) -> URL:
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.data_dir.absolute() / SQLITE_FILE))
    advice = "LINSERVE_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE."
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (exc.ArgumentError, ValueError):
        raise UnusableDatabase(advice) from None
    if "@" in (url.host or ""):
        raise UnusableDatabase("In LINSERVE_DATABASE_URL, write a password's @ as %40.")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set("postgresql+psycopg", query={**_POSTGRES_DEFAULTS, **url.query})
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise UnusableDatabase(advice)


def _sqlite_engine(url: URL) -> Engine:
    # With no isolation level, the driver begins no transactions of its own.
    arguments = {"timeout": LOCK_WAIT_SECONDS, "isolation_level": None}
    engine = create_engine(url, connect_args=arguments, **_POOL)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute(f"PRAGMA journal_size_limit = {16 << 20}")

    return engine


def _postgres_engine(url: URL) -> Engine:
    engine = create_engine(url, pool_pre_ping=True, isolation_level="READ COMMITTED", **_POOL)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # A process that stalls inside a transaction must not keep its locks.
        connection.execute(
            f"SET lock_timeout = '{LOCK_WAIT_SECONDS}s';"
            "SET idle_in_transaction_session_timeout = '10s'"
        )
        connection.commit()

    return engine


@contextmanager
def _outages_translated() -> Iterator[None]:
    unavailable = (
        503,
        "database_unavailable",
        "The database is unavailable. Try again shortly.",
        1,
    )
    try:
        yield
    except exc.TimeoutError as error:
        raise DatabaseUnavailable(*unavailable) from error
    except exc.DBAPIError as error:
        code = _error_code(error.orig)
        if code in (sqlite3.SQLITE_FULL, _POSTGRES_DISK_FULL):
            detail = "The database's disk is full. Nothing was stored. Free some space."
            raise DatabaseUnavailable(507, "storage_full", detail) from error.orig
        # To SQLite, even a syntax error is "operational".
        operational = isinstance(error, exc.OperationalError) and not isinstance(code, int)
        listed = code in _SQLITE_OUTAGES or code == _POSTGRES_READ_ONLY
        if operational or listed or error.connection_invalidated:
            raise DatabaseUnavailable(*unavailable) from error.orig
        raise


def _error_code(error: BaseException | None) -> int | str | None:
    """SQLite's primary result code, or PostgreSQL's SQLSTATE."""
    if isinstance(error, sqlite3.Error):
        return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF
    return getattr(error, "sqlstate", None)
