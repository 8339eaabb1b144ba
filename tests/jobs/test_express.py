"""Small jobs pass a long one, and nothing else does."""

from pathlib import Path

import pytest

from tests.jobs import harness
from tests.support.processes import wait_until
from tests.support.server import Server, body

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    # A hand-back that counted as a crash or a kill would fail its job.
    settings = {"max_attempts": 1, "max_interruptions": 1}
    env = {"NUMBA_CACHE_DIR": str(tmp_path_factory.mktemp("as-after-an-install"))}
    with Server(tmp_path_factory.mktemp("server"), env=env, **settings) as server:
        yield server


def cancel(server, model_id):
    body(server.client.post(f"/models/{model_id}/cancel"))


def has_compiled_a_fit(server):
    """The scoring kernel is compiled before the server is ready, and the fits' loops later."""
    return any(Path(server.env["NUMBA_CACHE_DIR"]).glob("additive_*/*.nbc"))


def test_a_small_job_does_not_wait_for_the_compiler(server):
    server.process.wait_until(lambda: has_compiled_a_fit(server))
    fitters = harness.in_role(server.process, "fitter")
    [compiling] = [fitter for fitter in fitters if fitter.cmdline()[-1].endswith("main.parquet")]
    compiling.suspend()
    try:
        assert not harness.events(server.process, "fitter_warm")
        model = server.train(**harness.request(rows=1000))
    finally:
        compiling.resume()
    assert harness.started(server.process, model["id"]) != compiling


def test_a_small_job_passes_a_long_one_but_a_second_long_one_waits(server):
    alone = server.train(**harness.request(rows=1000))
    first, second = (harness.submit(server, harness.slow_request()) for _ in range(2))
    harness.started(server.process, first)
    assert server.train(**harness.request(rows=1000))["parameters"] == alone["parameters"]
    assert [harness.read(server, job)["status"] for job in (first, second)] == ["running", "queued"]
    for job in (second, first):
        cancel(server, job)


def test_a_job_that_only_looked_small_goes_back_to_the_queue(server):
    long = harness.submit(server, harness.slow_request())
    harness.started(server.process, long)
    heavy = harness.submit(server, harness.heavy_request())
    wait_until(lambda: harness.events(server.process, "job_handed_back", model_id=heavy))

    server.train(**harness.request())
    assert harness.read(server, heavy)["status"] == "queued"
    cancel(server, long)
    harness.started(server.process, heavy, attempt=2)
    cancel(server, heavy)
