"""SIGKILL, to one process or to all."""

import psutil

from tests.jobs import harness
from tests.jobs.storm import run_storm


def test_every_job_ends_ready_once_under_random_kills(start_server, database_url):
    tally = run_storm(start_server(database_url=database_url), jobs=10, kills=3, seed=1)
    assert tally.kills == {"api": 1, "trainer": 1, "fitter": 1}


def test_a_restart_after_killing_everything_finishes_the_job(start_server, database_url):
    # With a lease this long, only noticing that the trainer is dead can free its job in time.
    server = start_server(database_url=database_url, lease_seconds=3600)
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
