import sqlite3
from contextlib import closing

from tests.jobs import harness
from tests.support.processes import Process, installed, wait_until


def pause_between_writes(trainer, database_url):
    """A process paused in the middle of a write would keep SQLite locked for everyone."""
    trainer.suspend()
    if not database_url.startswith("sqlite"):
        return True
    with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"), timeout=2)) as probe:
        try:
            return probe.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            trainer.resume()
            return False


def test_a_trainer_paused_past_its_lease_changes_nothing(start_server, database_url):
    server = start_server(database_url=database_url, lease_seconds=2)
    model_id = harness.submit(server, harness.slow_request(iterations=3000))
    fitter = harness.started(server.process, model_id)
    fitter.suspend()
    paused = fitter.parent()
    wait_until(lambda: pause_between_writes(paused, database_url))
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
