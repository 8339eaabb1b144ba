"""Processes that are killed or paused, a database that stops, and a disk that fills."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from tests.conftest import DATABASES, NO_POSTGRES
from tests.jobs import harness
from tests.jobs.storm import run_storm
from tests.support.needs import need
from tests.support.postgres import Postgres, find_programs
from tests.support.processes import Process, installed, wait_until
from tests.support.server import Server, body, problem

ROWS = [[0.1, 0.2, 0.3]]


@pytest.fixture(scope="module")
def postgres():
    """One for this file's tests, which leave it running."""
    need(find_programs(), NO_POSTGRES)
    with Postgres() as postgres:
        yield postgres


@pytest.fixture(scope="module")
def on_postgresql(postgres, tmp_path_factory):
    """A server with a short lease."""
    folder = tmp_path_factory.mktemp("short-lease")
    with Server(folder, database_url=postgres.new_database(), lease_seconds=2) as server:
        yield server


@pytest.fixture(scope="module", params=DATABASES)
def patient(request, tmp_path_factory):
    """With a lease this long, only noticing that a trainer is dead can free its job in time."""
    url = request.getfixturevalue("postgres").new_database() if request.param != "sqlite" else None
    with Server(tmp_path_factory.mktemp("patient"), database_url=url, lease_seconds=3600) as server:
        yield server


def test_cached_models_serve_while_postgresql_is_down_and_all_recovers(on_postgresql, postgres):
    server, earlier_files = on_postgresql, len(harness.stored_files(on_postgresql))
    cached, uncached = server.train(**harness.request(1)), server.train(**harness.request(2))
    body(server.client.put("/aliases/live", json={"model_id": cached["id"]}))
    answer = server.probability("live", ROWS)
    assert server.probability(cached, ROWS) == answer
    running = harness.submit(server, harness.slow_request(iterations=2000))
    fitter = harness.started(server.process, running)
    fitter.suspend()
    processes = harness.in_role(server.process, "api") + harness.in_role(server.process, "trainer")
    done = threading.Event()

    def load():
        replies = []
        while not done.wait(0.01):
            replies += [server.probability(name, ROWS) for name in ("live", cached)]
        return replies

    with ThreadPoolExecutor(1) as pool:
        replies = pool.submit(load)
        try:
            postgres.stop()
            fitter.resume()
            check_that_the_rest_is_refused(server, uncached)
            wait_until(
                lambda: harness.events(server.process, "database_unavailable", process="trainer")
            )
            postgres.start()
            wait_until(server.is_ready)
            assert server.wait(running)["status"] == "ready"
        finally:
            done.set()
    assert replies.result()
    assert all(reply == answer for reply in replies.result())
    assert server.train(**harness.request(2))["parameters"] == uncached["parameters"]
    assert all(map(harness.is_alive, processes))
    assert len(harness.events(server.process, "job_started", model_id=running)) == 1
    wait_until(lambda: len(harness.stored_files(server)) == earlier_files + 4)


def check_that_the_rest_is_refused(server, uncached):
    client = server.client
    for reply in [
        client.get("/health/ready"),
        client.get("/models"),
        client.post("/models", json=harness.request()),
        client.post("/datasets", files={"file": ("a.csv", "x,y\n1,2\n2,4\n")}),
        client.post("/predict", json={"model_id": uncached["id"], "rows": ROWS}),
    ]:
        assert problem(reply, 503)["code"] == "database_unavailable"
    assert client.get("/health/live").status_code == 200


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="It needs Linux's prlimit.")
def test_a_full_disk_refuses_the_upload_and_damages_nothing(patient):
    """A limit on file size makes writes fail part of the way through, as a full disk does."""
    server, model = patient, patient.train(**harness.request())
    models = body(server.client.get("/models"))["total"]
    answer, files = server.probability(model, ROWS), harness.stored_files(server)
    large = harness.request(rows=25_000)
    csv = "a,b,c,y\n" + "".join(f"{a},{b},{c},{a + c}\n" for a, b, c in large["X"])

    def limit_file_size(size):
        for process in server.process.descendants():
            process.rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))

    limit_file_size(1_000_000)
    for reply in [
        server.client.post("/datasets", files={"file": ("large.csv", csv)}),
        server.post_upload(csv, "linear", "y"),
        server.client.post("/models", json=large),
    ]:
        assert problem(reply, 507)["code"] == "storage_full"
    assert body(server.client.get("/models"))["total"] == models
    assert body(server.client.get("/datasets"))["total"] == 0
    assert harness.stored_files(server) == files
    harness.wait_for_empty_scratch(server)
    assert server.probability(model, ROWS) == answer

    limit_file_size(psutil.RLIM_INFINITY)
    server.upload(csv, "linear", "y")


def test_every_job_ends_ready_once_under_random_kills(start_server, database_url):
    tally = run_storm(start_server(database_url=database_url), jobs=10, kills=3, seed=1)
    assert tally.kills == {"api": 1, "trainer": 1, "fitter": 1}


def test_a_restart_after_killing_everything_finishes_the_job(patient):
    server = patient
    earlier, rows = server.train(**harness.request()), [[0.1, 0.2, 0.3], [-4, 5, 6]]
    answers = server.probability(earlier, rows)

    running = harness.submit(server, harness.slow_request(iterations=3000))
    fitter = harness.started(server.process, running)
    fitter.suspend()
    queued = harness.submit(server, harness.request())
    assert harness.read(server, running)["status"] == "running"
    server.process.kill()
    psutil.wait_procs(harness.survivors(server))

    server.start()
    assert server.wait(running)["convergence"]["iterations"] == 3000
    assert server.wait(queued)["parameters"] == earlier["parameters"]
    assert server.probability(earlier, rows) == answers


def pause_between_writes(trainer, file):
    """A process paused in the middle of a write would keep SQLite locked for everyone."""
    trainer.suspend()
    if not file.exists():
        return True
    with closing(sqlite3.connect(file, timeout=2)) as probe:
        try:
            return probe.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            trainer.resume()
            return False


@pytest.mark.parametrize("kind", DATABASES)
def test_a_trainer_paused_past_its_lease_changes_nothing(kind, start_server, request):
    is_sqlite = kind == "sqlite"
    server = (
        start_server(lease_seconds=2) if is_sqlite else request.getfixturevalue("on_postgresql")
    )
    model_id = harness.submit(server, harness.slow_request(iterations=3000))
    fitter = harness.started(server.process, model_id)
    fitter.suspend()
    paused = fitter.parent()
    wait_until(lambda: pause_between_writes(paused, server.data_dir / "linserve.db"))
    fitter.resume()  # So a result awaits the paused trainer.

    command = [installed("linserve"), "trainer"]
    with Process(command, server.folder / "trainer.log", env=server.env) as other:
        model = server.wait(model_id)
        assert model["status"] == "ready"
        assert other.stop() == 0
        assert harness.events(other, "job_ready", model_id=model_id, attempt=2)

    paused.resume()
    wait_until(lambda: harness.events(server.process, "job_lost", model_id=model_id))
    assert harness.read(server, model_id) == model
    server.train(**harness.request())
