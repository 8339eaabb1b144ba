"""Queries on the logs of aliases: their decisions, and the outcomes that join them by ID."""

import hashlib
import math
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic_core import from_json
from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    Select,
    Table,
    and_,
    case,
    delete,
    exists,
    func,
    insert,
    literal,
    literal_column,
    null,
    select,
    true,
    tuple_,
    update,
)
from sqlalchemy.dialects import postgresql, sqlite

from app.db.aliases import Log
from app.db.database import Database
from app.db.schema import (
    decisions,
    erasures,
    escaped,
    log_datasets,
    log_models,
    logs,
    model_datasets,
    models,
    outcomes,
)
from models_core.arrays import Ints

DAY_SECONDS = 86_400
PAGE_ROWS = 5_000
"""One statement handles so many, so that none nears the database's deadline or holds it long."""
PAGE_BYTES = 4 << 20
"""Wide rows are read in shorter pages, whose cells take about this much as text."""
FIRST_PAGE_ROWS = 250


class Answerer(NamedTuple):
    """A model that answered, and what its answers mean."""

    model_id: str
    target: str
    classes: str
    """As JSON, which is null for a regression."""


class Entry(NamedTuple):
    """The rows of one request. Each list has an item for each row, as JSON but for its ID."""

    log: int
    scored_at: float
    model_id: str
    classes: str
    read_options: str | None
    ids: list[str]
    predictions: list[str]
    probabilities: Sequence[str | None]
    cells: list[str]


@dataclass(frozen=True)
class LoggedRows:
    """Some rows of a log, by column. Answers, cells, options and outcomes are JSON."""

    ids: Sequence[str]
    scored_at: Sequence[float]
    model_ids: Sequence[str]
    predictions: Sequence[str]
    probabilities: Sequence[str | None]
    cells: Sequence[str]
    read_options: Sequence[str | None]
    outcomes: Sequence[str]
    received_at: Sequence[float]
    """When each ID's first outcome came."""

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def objects(self) -> list[dict[str, Any]]:
        """Each row as it was sent."""
        # Unlike orjson, this keeps every digit of a long integer.
        rows: list[dict[str, Any]] = from_json(f"[{','.join(self.cells)}]")
        return rows

    @cached_property
    def keys(self) -> Ints:
        """A number for each row's ID that is the same in every process."""
        digests = [hashlib.blake2b(own.encode(), digest_size=7).digest() for own in self.ids]
        return np.frombuffer(b"\0".join([b"", *digests]), ">i8").astype(np.int64)

    def where(self, is_kept: Sequence[bool]) -> Self:
        if all(is_kept):
            return self
        columns = (getattr(self, field.name) for field in fields(self))
        return type(self)(*(list(compress(column, is_kept)) for column in columns))


class DatasetSpan(NamedTuple):
    """Bounds on the rows of a log that went into a dataset."""

    first_scored_at: float
    last_scored_at: float
    last_received_at: float


class Totals(NamedTuple):
    """How many of each a log has ever taken."""

    decisions: int
    outcomes: int
    erasures: int


class UnknownLog(Exception):
    """This database has never had the log."""


def kept_since(log: Log) -> float:
    """Rows before this time have expired, whether or not they have been swept."""
    return time.time() - log.days * DAY_SECONDS


def _by_time(time_of: Any, key: Any) -> ColumnElement[bool]:
    """Selects a log's rows in the way that lets a query use the index of this time."""
    columns = time_of.table.c
    stated = [func.length(columns.id) > literal_column("0")] if "id" in columns else []
    return and_(columns.log == key, *stated)


def upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An insert that has `on_conflict_do_update`."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def add(connection: Connection, key: int, entries: Sequence[Entry]) -> None:
    """Adds entries of one log, less the rows whose ID has been erased since."""
    if not _count(connection, key, "decisions", sum(len(entry.ids) for entry in entries)):
        return
    is_later = erasures.c.erased_at >= min(entry.scored_at for entry in entries)
    query = select(*erasures.c["digest", "erased_at"]).where(erasures.c.log == key, is_later)
    erased: dict[str, float] = dict(connection.execute(query).all())
    rows = [
        (key, escaped(own_id), entry.scored_at, entry.model_id, *answer, entry.read_options)
        for entry in entries
        for own_id, *answer in zip(
            entry.ids, entry.predictions, entry.probabilities, entry.cells, strict=True
        )
        if not erased or erased.get(_digest(key, own_id), 0) < entry.scored_at
    ]
    _insert_many(connection, decisions, rows)
    by_model: dict[str, list[Entry]] = {}
    for entry in entries:
        by_model.setdefault(entry.model_id, []).append(entry)
    for own in by_model.values():
        _note_answerer(connection, own[0], [entry.scored_at for entry in own])


def _note_answerer(connection: Connection, entry: Entry, times: Sequence[float]) -> None:
    first, last = log_models.c.first_scored_at, log_models.c.last_scored_at
    early, late = min(times), max(times)
    target = select(models.c.target).where(models.c.id == entry.model_id).scalar_subquery()
    row = (entry.log, entry.model_id, func.coalesce(target, ""), entry.classes, early, late)
    widened = {
        first: case((first < early, first), else_=early),
        last: case((last > late, last), else_=late),
    }
    new = upsert(connection, log_models).values(row)
    connection.execute(new.on_conflict_do_update(index_elements=["log", "model_id"], set_=widened))


def add_outcomes(connection: Connection, log: Log, values: dict[str, str]) -> set[str]:
    """Keeps each ID's outcome in place of any earlier one. Gives the IDs that the log has."""
    if not _count(connection, log.key, "outcomes", len(values)):
        return set()
    now = time.time()
    rows = [(log.key, escaped(own), values[own], now, now) for own in sorted(values)]
    replacing = "DO UPDATE SET value = excluded.value, kept_from = excluded.kept_from"
    _insert_many(connection, outcomes, rows, f"ON CONFLICT (log, id) {replacing}")
    return ids_scored_in(connection, log, values, kept_since(log), math.inf)


def erase(connection: Connection, log: Log, own_id: str) -> None:
    _count(connection, log.key, "erasures", 1)
    for table in (decisions, outcomes):
        connection.execute(delete(table).where(table.c.log == log.key, table.c.id == own_id))
    now = time.time()
    new = upsert(connection, erasures).values((log.key, _digest(log.key, own_id), now))
    connection.execute(
        new.on_conflict_do_update(index_elements=["log", "digest"], set_={"erased_at": now})
    )


def _count(connection: Connection, key: int, what: str, more: int) -> bool:
    """Tells whether the log still has its alias. It locks the log, so its writers take turns."""
    counted = update(logs).where(logs.c.key == key).values({what: logs.c[what] + more})
    row = connection.execute(counted.returning(logs.c.alias)).first()
    if row is None:
        raise UnknownLog
    return row.alias is not None


def _digest(key: int, own_id: str) -> str:
    return hashlib.sha256(f"{key} {own_id}".encode()).hexdigest()


def _insert_many(
    connection: Connection, table: Table, rows: list[tuple[Any, ...]], ending: str = ""
) -> None:
    """Each row has every column but `number`, as it is stored. SQLAlchemy's way is far slower."""
    if not rows:
        return
    columns = [column for column in table.c if column.name != "number"]
    start = f"INSERT INTO {table.name} ({', '.join(column.name for column in columns)})"
    if connection.dialect.name == "sqlite":
        statement = f"{start} VALUES ({', '.join('?' * len(columns))}) {ending}"
        connection.exec_driver_sql(statement, rows)
    else:
        arrays = ", ".join(f"%b::{own.type.compile(connection.dialect)}[]" for own in columns)
        # psycopg cannot type a list of nothing but None.
        cells = zip(*rows, strict=True)
        given = tuple(list(own) if own.count(None) < len(own) else None for own in cells)
        connection.exec_driver_sql(f"{start} SELECT * FROM unnest({arrays}) {ending}", given)


def _with_outcomes(connection: Connection, *, with_cells: bool = True) -> Select[*tuple[Any, ...]]:
    """Selects the columns of `LoggedRows`. A row with no outcome has "" for it.

    Each outcome is looked up, as a planner that is free to choose might read all of the log's.
    """
    is_own: ColumnElement[bool] = outcomes.c.log == decisions.c.log
    is_own &= outcomes.c.id == decisions.c.id
    outcome: FromClause = outcomes
    if connection.dialect.name != "sqlite":
        outcome, is_own = select(outcomes).where(is_own).limit(1).lateral(), true()
    return select(
        *decisions.c["id", "scored_at", "model_id", "prediction", "probabilities"],
        decisions.c.cells if with_cells else null(),
        decisions.c.read_options,
        func.coalesce(outcome.c.value, "").label("outcome"),
        outcome.c.first_received_at,
    ).outerjoin_from(decisions, outcome, is_own)


def _logged_rows(connection: Connection, query: Select[*tuple[Any, ...]]) -> LoggedRows:
    columns: list[list[Any]] = [[] for _ in query.selected_columns]
    # Rows that are freed this soon never set off the garbage collector.
    for rows in connection.execute(query).partitions(200):
        for column, cells in zip(columns, zip(*rows, strict=True), strict=True):
            column += cells
    return LoggedRows(*columns)


_ORDER = decisions.c.scored_at, decisions.c.number
_NEWEST_FIRST = [column.desc() for column in _ORDER]


def find(
    connection: Connection, log: Log, own_id: str, limit: int, offset: int
) -> tuple[LoggedRows, int]:
    """Gives an ID's rows, the newest first, and how many it has."""
    is_own = (decisions.c.log == log.key) & (decisions.c.id == own_id)
    is_own &= decisions.c.scored_at >= kept_since(log)
    query = _with_outcomes(connection).where(is_own).order_by(*_NEWEST_FIRST)
    found = _logged_rows(connection, query.limit(limit).offset(offset))
    return found, connection.scalar(select(func.count()).where(is_own)) or 0


def ids_scored_in(
    connection: Connection, log: Log, ids: Collection[str], first: float, last: float
) -> set[str]:
    """Those of the IDs that have a row from between the two times."""
    query = select(decisions.c.id).where(decisions.c.log == log.key, decisions.c.id.in_(ids))
    is_within = decisions.c.scored_at.between(first, last)
    return set(connection.scalars(query.where(is_within).distinct()).all())


def latest_cells(connection: Connection, log: Log, limit: int) -> Sequence[str]:
    query = select(decisions.c.cells).where(_by_time(decisions.c.scored_at, log.key))
    return connection.scalars(query.order_by(*_NEWEST_FIRST).limit(limit)).all()


def pages(
    database: Database, log: Log, since: float, until: float, *, with_cells: bool = True
) -> Iterator[tuple[int, LoggedRows]]:
    """Goes through a span of time in order. Each page is a count of rows, and those with outcomes.

    No transaction lasts from one page to the next.
    """
    place, after = tuple_(*_ORDER), (max(since, kept_since(log)), 0)
    is_own = _by_time(decisions.c.scored_at, log.key) & (decisions.c.scored_at <= until)
    count = min(FIRST_PAGE_ROWS, PAGE_ROWS)
    while True:
        is_later = is_own & (place > tuple_(*map(literal, after)))
        page = select(*_ORDER).where(is_later).order_by(*_ORDER)
        with database.connect() as connection:
            if not database.is_sqlite:
                # With stale statistics, it would sort all later rows for each page.
                connection.exec_driver_sql("SET LOCAL enable_sort = off")
            last = connection.execute(page.offset(count - 1).limit(1)).first()
            if last:
                is_later &= place <= tuple_(*map(literal, last))
            else:
                count = connection.scalar(select(func.count()).where(is_later)) or 0
            query = _with_outcomes(connection, with_cells=with_cells).order_by(*_ORDER)
            has_outcome = query.selected_columns.outcome != ""
            rows = _logged_rows(connection, query.where(is_later, has_outcome))
        yield count, rows
        if not last:
            return
        after = last[0], last[1]
        row_bytes = sum(map(len, rows.cells)) // len(rows) if with_cells and rows else 1
        count = min(PAGE_BYTES // row_bytes + 1, PAGE_ROWS)


def totals(connection: Connection, log: Log) -> Totals:
    query = select(*logs.c[Totals._fields]).where(logs.c.key == log.key)
    return Totals(*connection.execute(query).one())


def answerers(connection: Connection, log: Log, since: float = 0) -> dict[str, Answerer]:
    """The models that have answered since then, by ID, in the order of their first answers."""
    query = select(*log_models.c[Answerer._fields]).order_by(log_models.c.first_scored_at)
    is_wanted = (log_models.c.log == log.key) & (log_models.c.last_scored_at >= since)
    return {row.model_id: Answerer(*row) for row in connection.execute(query.where(is_wanted))}


def has_rows(connection: Connection, log: Log) -> bool:
    time_of = decisions.c.scored_at
    latest = connection.scalar(select(func.max(time_of)).where(_by_time(time_of, log.key)))
    return latest is not None and latest >= kept_since(log)


def alias_with_decisions_of(connection: Connection, model_id: str) -> str | None:
    """Finds an alias whose log still holds an answer of this model."""
    expiry = time.time() - logs.c.days * DAY_SECONDS
    spans = select(logs.c.alias, expiry, *log_models.c["log", "first_scored_at", "last_scored_at"])
    spans = spans.where(log_models.c.log == logs.c.key, log_models.c.model_id == model_id)
    for name, since, key, first, last in connection.execute(spans).all():
        is_within = decisions.c.scored_at.between(max(first, since), last)
        own = select(decisions.c.number).where(_by_time(decisions.c.scored_at, key), is_within)
        own = own.where(decisions.c.model_id == model_id).order_by(*_NEWEST_FIRST).limit(1)
        if name is not None and connection.scalar(own) is not None:
            return str(name)
    return None


def add_dataset(connection: Connection, log: Log, dataset_id: str, span: DatasetSpan) -> None:
    connection.execute(insert(log_datasets).values((dataset_id, log.key, *span)))


def trained_on(connection: Connection, log: Log, model_id: str) -> list[DatasetSpan]:
    """The datasets of this log that the model learnt from."""
    used = select(models.c.dataset_id).where(models.c.id == model_id)
    others = select(model_datasets.c.dataset_id).where(model_datasets.c.model_id == model_id)
    query = select(*log_datasets.c[DatasetSpan._fields]).where(
        log_datasets.c.log == log.key, log_datasets.c.dataset_id.in_(used.union(others))
    )
    return [DatasetSpan(*row) for row in connection.execute(query)]


def with_expired_rows(connection: Connection) -> list[tuple[int, float]]:
    """Each log that has something to sweep, and the time before which its rows go."""
    now = time.time()
    # All of a log goes with its alias.
    before = case((logs.c.alias.is_(None), 2 * now), else_=now - logs.c.days * DAY_SECONDS)
    earliest = [
        select(func.min(column)).where(_by_time(column, logs.c.key)).scalar_subquery()
        for column in (decisions.c.scored_at, outcomes.c.kept_from, erasures.c.erased_at)
    ]
    found = connection.execute(select(logs.c.key, before, *earliest))
    return [
        (key, until)
        for key, until, *times in found
        if any(own is not None and own < until for own in times)
    ]


def expire_some(connection: Connection, key: int, before: float) -> bool:
    """Deletes a page of what has expired. Tells whether there may be more."""
    _count(connection, key, "decisions", 0)

    def oldest(name: Any, time_of: Any) -> Sequence[Any]:
        query = select(name).where(_by_time(time_of, key), time_of < before).order_by(time_of)
        return connection.scalars(query.limit(PAGE_ROWS)).all()

    if numbers := oldest(decisions.c.number, decisions.c.scored_at):
        connection.execute(delete(decisions).where(decisions.c.number.in_(numbers)))
    if len(numbers) == PAGE_ROWS:
        return True
    if ids := oldest(outcomes.c.id, outcomes.c.kept_from):
        are_old = (outcomes.c.log == key) & outcomes.c.id.in_(ids)
        is_own = (decisions.c.log == key) & (decisions.c.id == outcomes.c.id)
        connection.execute(delete(outcomes).where(are_old, ~exists().where(is_own)))
        # An outcome that came before its row stays for as long as the row does.
        latest = select(func.max(decisions.c.scored_at)).where(is_own).scalar_subquery()
        connection.execute(update(outcomes).where(are_old).values(kept_from=latest))
    if digests := oldest(erasures.c.digest, erasures.c.erased_at):
        are_old = (erasures.c.log == key) & erasures.c.digest.in_(digests)
        connection.execute(delete(erasures).where(are_old))
    return PAGE_ROWS in (len(ids), len(digests))
