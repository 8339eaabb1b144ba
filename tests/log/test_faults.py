"""An answer that was sent is in the log once, whatever fails."""

import itertools
import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import httpx
import psutil
import pytest
from sqlalchemy import select

from app.db.database import Database
from app.db.schema import decisions, outcomes
from app.settings import Settings
from tests.http.helpers import imported
from tests.log.support import Alias
from tests.support.processes import wait_until
from tests.support.server import body, problem

NO_TRAINERS = ["--trainers", 0]


def ask(alias, order_id, note=""):
    rows = [{"order_id": order_id, "rooms": 2, "note": note}]
    return alias.client.post("/predict", json={"model_id": alias.name, "rows": rows})


def stored_ids(url, data_dir, table=decisions):
    database = Database(Settings(database_url=url, data_dir=data_dir))
    with closing(database), database.connect() as connection:
        return Counter(connection.scalars(select(table.c.id)))


@contextmanager
def callers(alias):
    """Yields the growing list of the IDs that got an answer."""
    answered, ids, done = [], itertools.count(), threading.Event()

    def call():
        while not done.wait(0.005):
            with suppress(httpx.TransportError):
                if ask(alias, order_id := next(ids)).status_code == 200:
                    answered.append(str(order_id))
                    continue
            done.wait(0.2)

    with ThreadPoolExecutor(3) as threads:
        calls = [threads.submit(call) for _ in range(3)]
        try:
            yield answered
        finally:
            done.set()
    for each in calls:
        each.result()


def more(answered, count):
    goal = len(answered) + count
    wait_until(lambda: len(answered) >= goal)


def assert_each_once(alias, answered, url, tmp_path):
    wait_until(lambda: alias.client.get(f"{alias.path}/predictions/{answered[0]}").is_success)
    stored = stored_ids(url, tmp_path)
    assert set(answered) <= set(stored)
    assert set(stored.values()) == {1}
    wait_until(lambda: not list(alias.server.data_dir.glob("journal/*")))


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_kills_and_a_locked_database_lose_nothing(start_server, database_url, tmp_path):
    server = start_server(database_url=database_url, flags=[*NO_TRAINERS, "--workers", 2])
    alias = Alias(server, imported(server))
    with callers(alias) as answered:
        more(answered, 150)
        server.process.kill()
        server.start()
        more(answered, 100)
        with closing(sqlite3.connect(tmp_path / "linserve.db", timeout=30)) as holder:
            holder.execute("BEGIN IMMEDIATE")
            more(answered, 150)
            server.process.kill()
        server.start()
        more(answered, 50)
    assert_each_once(alias, answered, database_url, tmp_path)


def test_kills_and_a_stopped_database_lose_nothing(start_server, postgres, tmp_path):
    url = postgres.new_database()
    server = start_server(database_url=url, flags=NO_TRAINERS, journal_sync=True)
    alias = Alias(server, imported(server))
    with callers(alias) as answered:
        for _ in range(2):
            more(answered, 100)
            postgres.stop()
            more(answered, 100)
            server.process.kill()
            postgres.start()
            server.start()
        more(answered, 50)
    assert_each_once(alias, answered, url, tmp_path)


def test_an_outage_while_a_log_begins_leaves_the_alias_serving(start_server, postgres):
    server = start_server(database_url=postgres.new_database(), flags=NO_TRAINERS)
    alias = Alias(server)
    body(alias.point(imported(server)))
    with ThreadPoolExecutor(1) as thread:
        # The reply waits for other processes to follow, and the outage starts meanwhile.
        change = thread.submit(alias.patch, log={"id_column": "order_id"})
        wait_until(lambda: ask(alias, None).status_code == 422, interval=0.01)
        for order_id in range(30):
            body(ask(alias, order_id))
        postgres.stop()
    body(change.result())
    body(ask(alias, "during"))
    postgres.start()
    wait_until(server.is_ready)
    assert alias.find("during")


def test_an_answer_that_cannot_be_kept_is_refused(start_server, postgres, tmp_path):
    url = postgres.new_database()
    server = start_server(database_url=url, flags=NO_TRAINERS, max_journal_bytes=300_000)
    alias = Alias(server, model_id := imported(server))

    def limit_file_size(size):
        for process in server.process.descendants():
            process.rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))

    body(ask(alias, "before"))
    limit_file_size(50_000)
    for note in "x" * 60_000, "x" * 200_000:
        assert problem(ask(alias, "torn", note), 507)["code"] == "storage_full"
    server.predict(model_id, [{"rooms": 2}])
    limit_file_size(psutil.RLIM_INFINITY)
    body(ask(alias, "after"))

    postgres.stop()
    replies = {str(at): ask(alias, at, "x" * 50_000) for at in range(8)}
    assert problem(replies["7"], 503)["code"] == "journal_full"
    postgres.start()
    wait_until(lambda: ask(alias, "later", "x" * 50_000).is_success, interval=0.5)
    assert alias.find("later")
    answered = ["before", "after", "later", *(at for at, own in replies.items() if own.is_success)]
    assert stored_ids(url, tmp_path) == Counter(answered)


@pytest.mark.slow
def test_rows_and_outcomes_expire(each_server):
    server, ids = each_server, ["expires", "has no row"]
    alias = Alias(server, old := imported(server))

    def is_stored(table):
        url = server.env.get("LINSERVE_DATABASE_URL")
        return not stored_ids(url, server.data_dir, table).keys().isdisjoint(ids)

    body(ask(alias, "expires"))
    body(alias.tell([{"order_id": own, "price": 20} for own in ids]))
    body(alias.point(imported(server)))
    assert alias.find("expires")
    assert is_stored(decisions)
    assert is_stored(outcomes)
    time.sleep(0.1)
    body(alias.patch(log={"days": 0.1 / 86_400}))
    assert alias.find("expires") == []
    assert server.client.delete(f"/models/{old}").status_code == 204
    wait_until(lambda: not (is_stored(decisions) or is_stored(outcomes)), interval=0.25)
