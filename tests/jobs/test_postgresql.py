"""PostgreSQL's URLs, and a server that is frozen: it accepts packets, but never answers."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import psutil
import pytest
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import text

from app.db.database import Database, DatabaseUnavailable, UnusableDatabase, database_url
from app.settings import Settings
from tests.jobs import harness
from tests.support.caps import capped
from tests.support.processes import free_port, wait_until
from tests.support.server import body, problem

ROWS = [[0.1, 0.2, 0.3]]
PROMISED_SECONDS = 10


@contextmanager
def frozen(postgres):
    leader = psutil.Process(int((postgres.folder / "data/postmaster.pid").read_text().split()[0]))
    leader.suspend()
    family = [leader, *leader.children()]
    try:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.resume()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:a%40b,c@one:5433,two:5434/db?target_session_attrs=read-write",
        "postgres://[::1]:5433,127.0.0.1:5434/db",
        "postgresql://me@one:1,two:2",
    ],
)
def test_several_hosts_are_read_as_libpq_reads_them(url):
    ours = database_url(Settings(database_url=url))
    parts = {"user": ours.username, "password": ours.password, "dbname": ours.database}
    assert conninfo_to_dict(url).items() <= (parts | dict(ours.query)).items()


@pytest.mark.parametrize(
    "tail", ["one:x,two:2/db", "127.0.0.1/db?prepare_threshold=often", "[::1,two/db"]
)
def test_a_bad_url_is_refused_without_its_password(tail):
    with pytest.raises(UnusableDatabase, match="LINSERVE_DATABASE_URL") as refusal:
        Database(Settings(database_url=f"postgresql://me:secret@{tail}"))
    assert "secret" not in str(refusal.value)


def test_the_second_host_serves_when_the_first_is_down(shared_postgres):
    url = shared_postgres.url().replace("@", f"@127.0.0.1:{free_port()},")
    with closing(Database(Settings(database_url=url))) as database, database.connect() as reading:
        assert reading.scalar(text("SHOW port")) == str(shared_postgres.port)


@pytest.mark.parametrize(("threshold", "prepares"), [("0", True), ("1", True), ("none", False)])
def test_prepare_threshold_reaches_the_driver(shared_postgres, threshold, prepares):
    url = f"{shared_postgres.url()}?prepare_threshold={threshold}"
    with closing(Database(Settings(database_url=url))) as database, database.connect() as reading:
        for _ in range(3 if prepares else 10):
            prepared = reading.scalar(text("SELECT count(*) FROM pg_prepared_statements"))
    assert (prepared > 0) == prepares


def test_a_freeze_in_mid_transaction_ends_the_call_and_the_pool_recovers(postgres):
    settings = Settings(database_url=postgres.url(), database_timeout_seconds=0.5)
    with closing(Database(settings)) as database:

        def write_while_frozen():
            with database.begin() as connection:
                connection.execute(text("CREATE TABLE unfinished (filler TEXT)"))
                with frozen(postgres):
                    # This is more than the sockets hold, so it is the sending that stalls.
                    filler = {"filler": "x" * 30_000_000}
                    connection.execute(text("INSERT INTO unfinished VALUES (:filler)"), filler)

        def tables():
            with suppress(DatabaseUnavailable), database.connect() as connection:
                return connection.execute(text("SELECT to_regclass('unfinished')")).all()

        with pytest.raises(DatabaseUnavailable):
            write_while_frozen()
        assert wait_until(tables) == [(None,)]


def test_every_route_is_refused_in_time_while_cached_models_serve(start_server, postgres):
    server = start_server(database_url=postgres.new_database())
    cached, uncached = server.train(**harness.request(1)), server.train(**harness.request(2))
    answer, model = server.probability(cached, ROWS), f"/models/{uncached['id']}"
    table = {"file": ("a.csv", "x,y\n1,2\n2,4\n")}
    pages = ["/health/ready", "/models", "/datasets", "/aliases", f"{model}?wait=60"]
    pages += [f"{model}/{page}" for page in ("summary", "report", "export", "schema")]
    requests = [("GET", page, {}) for page in pages] + [
        ("POST", "/models", {"json": harness.request()}),
        ("POST", "/datasets", {"files": table}),
        ("POST", f"{model}/predict", {"json": {"rows": ROWS}}),
        ("POST", f"{model}/evaluate", {"json": {"X": ROWS, "y": [True]}}),
        ("POST", f"{model}/cancel", {}),
        ("PUT", "/aliases/live", {"json": {"model_id": cached["id"]}}),
        ("DELETE", model, {}),
    ]

    def send(request):
        method, path, content = request
        began = time.monotonic()
        return server.client.request(method, path, **content), time.monotonic() - began

    # They are more than the server has threads or connections, and the pool is full beforehand.
    with ThreadPoolExecutor(96) as callers, capped(server, cpu_seconds=30):
        list(callers.map(send, [("GET", "/models", {})] * 40))
        with frozen(postgres):
            replies = callers.map(send, requests * 6)
            assert server.probability(cached, ROWS) == answer
            for reply, seconds in replies:
                assert problem(reply, 503)["code"] == "database_unavailable"
                assert seconds < PROMISED_SECONDS
    wait_until(server.is_ready)
    assert body(server.client.get("/models"))["total"] == 2
    server.train(**harness.request())


def test_a_jobs_limit_holds_while_the_database_hangs(start_server, postgres):
    # With this timeout, the trainer's own call hangs for as long as the test lasts.
    settings = {"max_job_seconds": 3, "database_timeout_seconds": 600}
    server = start_server(database_url=postgres.new_database(), **settings)
    model_id = harness.submit(server, harness.slow_request())
    fitter = harness.started(server.process, model_id)
    with frozen(postgres):
        assert harness.is_alive(fitter)
        wait_until(lambda: not harness.is_alive(fitter), seconds=30)
    assert server.wait(model_id)["error"]["code"] == "time_limit"


def test_a_jobs_memory_is_limited_while_the_database_hangs(start_server, postgres):
    settings = {"max_job_bytes": "150MiB", "database_timeout_seconds": 600}
    server = start_server(database_url=postgres.new_database(), **settings)
    wait_until(lambda: harness.events(server.process, "fitter_warm"))
    for fitter in harness.in_role(server.process, "fitter"):
        fitter.suspend()
    model_id = harness.submit(server, harness.heavy_request())
    fitter = harness.started(server.process, model_id)
    with frozen(postgres):
        time.sleep(0.5)  # By then the trainer is stuck in its next look at the lease.
        fitter.resume()
        wait_until(lambda: not harness.is_alive(fitter), seconds=60)
    assert server.wait(model_id)["error"]["code"] == "memory_limit"
