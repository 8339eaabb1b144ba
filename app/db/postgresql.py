"""Connections to PostgreSQL: its URLs, and a deadline on every call."""

import re
import time
from collections.abc import Generator
from typing import Any

import psycopg
from sqlalchemy import URL, Engine, create_engine, event, exc, make_url

# The URL's query may override each of these.
_DEFAULTS = {
    "application_name": "linserve",
    "client_encoding": "utf8",
    "connect_timeout": "2",
    "tcp_user_timeout": "5000",
    "keepalives_idle": "5",
    "keepalives_interval": "1",
    "keepalives_count": "3",
}
_SEVERAL_HOSTS = re.compile(
    r"(?P<before>[\w+]+://(?:[^@]*@)?)(?P<hosts>[^@/?]*,[^@/?]*)(?P<after>(?:/[^@?]*)?(?:\?.*)?)"
)
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]*))(?::(?P<port>\d*))?")


class NoAnswer(psycopg.OperationalError):
    """The server was silent for too long."""


def parse_url(text: str) -> URL:
    """Raises ValueError or ArgumentError if it is not a URL.

    SQLAlchemy takes libpq's `host1:port1,host2:port2` only as the query's `host` and `port`.
    """
    if several := _SEVERAL_HOSTS.fullmatch(text):
        hosts, ports = zip(*map(_split_address, several["hosts"].split(",")), strict=True)
        addresses = {"host": ",".join(hosts), "port": ",".join(ports)}
        url = make_url(several["before"] + several["after"]).update_query_dict(addresses)
    else:
        url = make_url(text)
    return url.set("postgresql+psycopg", query={**_DEFAULTS, **url.query})


def is_silence(error: BaseException | None) -> bool:
    """Tells whether the driver's error came from waiting, rather than from a prompt refusal."""
    return isinstance(error, NoAnswer | psycopg.errors.ConnectionTimeout)


def create(url: URL, timeout: float, **pool_options: Any) -> Engine:
    """`timeout` bounds the server's silence in a call, and the waits for a lock or a connection."""
    # The server gives up on a lock first, so that the connection stays usable.
    wait_seconds = 0.75 * timeout
    engine = create_engine(
        url,
        pool_pre_ping=True,
        pool_timeout=wait_seconds,
        isolation_level="READ COMMITTED",
        **pool_options,
    )
    driver_options = _driver_options(url)

    @event.listens_for(engine, "do_connect")
    def connect(_dialect: object, _record: object, arguments: Any, parameters: Any) -> Any:
        connection = _TimedConnection.connect(*arguments, **(parameters | driver_options))
        connection.timeout = timeout
        return connection

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # A process that stalls inside a transaction must not keep its locks.
        connection.execute(
            f"SET lock_timeout = {round(1000 * wait_seconds)};"
            "SET idle_in_transaction_session_timeout = '10s'",
            prepare=False,
        )
        connection.commit()

    return engine


class _TimedConnection(psycopg.Connection[Any]):
    """Gives up on a server that neither sends nor accepts a byte for `timeout` seconds.

    TCP's own timeouts miss a frozen server, as its kernel still acknowledges every packet. Each
    exchange in psycopg, the pool's ping included, is a generator that `wait` drives: it yields what
    it waits for, and ten times a second is sent what became ready, if anything.
    """

    timeout: float

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return super().wait(self._timed(gen), *arguments, **options)
        except NoAnswer:
            self.pgconn.finish()  # An answer may yet come, so the connection cannot be reused.
            raise

    def _timed(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        try:
            awaited = next(exchange)
            deadline = time.monotonic() + self.timeout
            while True:
                if ready := (yield awaited):
                    deadline = time.monotonic() + self.timeout
                elif time.monotonic() > deadline:
                    raise NoAnswer(f"The server did not answer for {self.timeout:g} seconds.")
                awaited = exchange.send(ready)
        except StopIteration as ended:
            return ended.value


def _split_address(address: str) -> tuple[str, str]:
    parts = _HOST_AND_PORT.fullmatch(address)
    if parts is None:
        raise ValueError("A host or its port is malformed.")
    return parts["ipv6"] or parts["name"], parts["port"] or "5432"


def _driver_options(url: URL) -> dict[str, int | None]:
    """A URL's query is all text, but psycopg needs `prepare_threshold` as a number or None."""
    given = url.query.get("prepare_threshold")
    if given is None:
        return {}
    if isinstance(given, str) and given.lower() in ("none", "null"):
        return {"prepare_threshold": None}
    if isinstance(given, str) and given.isdecimal():
        return {"prepare_threshold": int(given)}
    raise exc.ArgumentError("`prepare_threshold` must be a whole number, or `none`.")
