"""The journal's files as crashes leave them, and the queries that go a page at a time."""

import time
from contextlib import closing

import pytest
from sqlalchemy import insert, select

from app.db import aliases, decisions, schema
from app.db.database import Database
from app.db.decisions import Entry
from app.db.journal import Journal, line_of
from app.db.migration import migrate
from app.settings import Settings


class Store:
    def __init__(self, settings):
        migrate(settings)
        self.database, self.journal = Database(settings), Journal(settings)
        model = {"id": "m", "algorithm": "linear", "target": "y", "spec": "{}"}
        with self.database.begin() as connection:
            connection.execute(insert(schema.models), model)
            aliases.add(connection, "a", "m")
            aliases.set_log(connection, "a", "id", 1, True)
            self.log = aliases.find(connection, "a").log

    def line(self, *ids, age=0, key=None, cells="{}"):
        answers = ["1"] * len(ids), [None] * len(ids), [cells] * len(ids)
        start = key or self.log.key, time.time() - age, "m", "null", None
        return line_of(Entry(*start, list(ids), *answers))

    def drained(self, table=schema.decisions):
        self.journal.drain(self.database)
        with self.database.connect() as connection:
            return sorted(connection.scalars(select(table.c.id)))

    def close(self):
        self.database.close()


@pytest.fixture
def store(database_url, tmp_path):
    with closing(Store(Settings(database_url=database_url, data_dir=tmp_path))) as store:
        yield store


def test_a_line_counts_once_it_is_whole_and_only_once(store):
    second = store.line("b")
    with store.journal.new_file() as file:
        file.write(store.line("a") + second[:20])
        assert store.drained() == store.drained() == ["a"]
        file.write(second[20:] + b"garbage\n" + second[:9] + bytes(99) + store.line("c"))
        file.write(store.line("torn")[:-1])
    assert store.drained() == ["a", "b", "c"]
    assert list(store.journal.folder.iterdir()) == []


def test_an_erasure_reaches_rows_that_are_still_in_a_journal(store):
    with store.journal.new_file() as file:
        file.write(store.line("erased", "kept"))
        with store.database.begin() as connection:
            decisions.erase(connection, store.log, "erased")
        assert store.drained() == ["kept"]
        file.write(store.line("erased"))
        assert store.drained() == ["erased", "kept"]


def test_another_databases_journal_is_left_alone(store):
    with store.journal.new_file() as file:
        file.write(store.line("theirs", key=store.log.key + 1))
    assert (store.drained(), store.journal.size() > 0) == ([], True)


def test_pages_and_expiry_miss_no_row(store, monkeypatch):
    monkeypatch.setattr(decisions, "PAGE_ROWS", 3)
    fresh, old = list("abcdefgh"), list("stuvw")
    with store.journal.new_file() as file:
        file.write(store.line(*fresh) + store.line(*old, age=86_401))
    store.drained()
    with store.database.begin() as connection:
        matched = decisions.add_outcomes(connection, store.log, dict.fromkeys("acdhsz", "2"))
        connection.execute(schema.outcomes.update().values(kept_from=1))
    assert matched == set("acdh")

    pages = list(decisions.pages(store.database, store.log, 0, time.time()))
    assert [(count, list(rows.ids)) for count, rows in pages] == [
        (3, ["a", "c"]),
        (3, ["d"]),
        (2, ["h"]),
    ]
    with store.database.begin() as connection:
        ((key, before),) = decisions.with_expired_rows(connection)
        while decisions.expire_some(connection, key, before):
            pass
        assert decisions.with_expired_rows(connection) == []
    assert (store.drained(), store.drained(schema.outcomes)) == (fresh, list("acdh"))


def test_wide_rows_come_in_shorter_pages(store, monkeypatch):
    monkeypatch.setattr(decisions, "FIRST_PAGE_ROWS", 1)
    monkeypatch.setattr(decisions, "PAGE_BYTES", 2_500)
    ids = list("abcdefgh")
    with store.journal.new_file() as file:
        file.write(store.line(*ids, cells=f'{{"note": "{"x" * 1_000}"}}'))
    store.drained()
    with store.database.begin() as connection:
        decisions.add_outcomes(connection, store.log, dict.fromkeys(ids, "2"))
    pages = decisions.pages(store.database, store.log, 0, time.time())
    assert ["".join(rows.ids) for _, rows in pages] == ["a", "bcd", "efg", "h"]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_no_query_does_more_work_in_a_larger_log(store, monkeypatch):
    monkeypatch.setattr(decisions, "PAGE_ROWS", 3)
    database, log, steps = store.database, store.log, []

    def work(first, count, age):
        """How many steps SQLite takes, once so many older rows are added."""
        ids = list(map(str, range(first, first + count)))
        with store.journal.new_file() as file:
            file.write(store.line(*ids, age=age))
        store.drained()
        with database.begin() as connection:
            decisions.add_outcomes(connection, log, dict.fromkeys(ids, "1"))
        database.close()
        with database.begin() as connection:
            connection.connection.set_progress_handler(lambda: steps.append(1), 1)
            steps.clear()
            decisions.add_outcomes(connection, log, {"1": "1", "2": "1"})
            decisions.find(connection, log, "1", 1, 0)
            decisions.erase(connection, log, "none")
            decisions.has_rows(connection, log)
            decisions.alias_with_decisions_of(connection, "m")
            decisions.with_expired_rows(connection)
        assert (
            sum(count for count, _ in decisions.pages(database, log, time.time() - 600, 2e10)) == 10
        )
        return len(steps)

    assert work(0, 10, age=0) == pytest.approx(work(10, 2_000, age=3_600), rel=0.1)
