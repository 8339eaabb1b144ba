"""One job at a time, through a real server, with faults in the processes that run it."""

import signal

import pytest

from tests.jobs import harness
from tests.support.processes import wait_until
from tests.support.server import Server, body


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    settings = {"max_attempts": 2, "max_interruptions": 2, "max_job_bytes": "150MiB"}
    with Server(tmp_path_factory.mktemp("server"), **settings) as server:
        yield server


def attempts(server, model_id):
    return len(harness.events(server.process, "job_started", model_id=model_id))


@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_a_fit_reports_progress_until_it_is_stopped(server, action):
    model_id = harness.submit(server, harness.slow_request())
    wait_until(lambda: (harness.read(server, model_id)["progress"] or {}).get("iteration"))

    if action == "cancel":
        model = body(server.client.post(f"/models/{model_id}/cancel"))
        assert (model["status"], model["progress"]) == ("cancelled", None)
    else:
        assert server.client.delete(f"/models/{model_id}").status_code == 204
    server.train(**harness.request())
    assert attempts(server, model_id) == 1


def test_a_cancelled_fit_that_does_not_answer_is_killed(server):
    model_id = harness.submit(server, harness.slow_request())
    fitter = harness.started(server.process, model_id)
    fitter.suspend()
    body(server.client.post(f"/models/{model_id}/cancel"))
    wait_until(lambda: not harness.is_alive(fitter))


def test_one_fitter_serves_job_after_job_at_a_low_priority(server):
    first, second = (server.train(**harness.request(seed)) for seed in (1, 2))
    fitter = harness.started(server.process, first["id"])
    assert harness.started(server.process, second["id"]) == fitter
    assert fitter.nice() > fitter.parent().nice()


def test_bad_data_is_not_tried_again(server):
    diverging = {"solver": "gd", "learning_rate": 1e6}
    training = {"algorithm": "linear", "X": [[1], [2], [4]], "y": [1, 2, 3], "options": diverging}
    model = server.wait(harness.submit(server, training))
    assert model["status"] == "failed"
    assert "learning_rate" in model["error"]["detail"]
    assert attempts(server, model["id"]) == 1


@pytest.mark.parametrize(
    ("fault", "words"), [(signal.SIGUSR1, "process ended"), (signal.SIGKILL, "killed")]
)
def test_a_job_that_keeps_crashing_fails_and_the_queue_moves_on(server, fault, words):
    doomed = harness.submit(server, harness.slow_request())
    behind = harness.submit(server, harness.request())
    for attempt in (1, 2):
        harness.started(server.process, doomed, attempt).send_signal(fault)

    error = server.wait(doomed)["error"]
    assert error["code"] == "job_crashed"
    assert words in error["detail"]
    assert server.wait(behind)["status"] == "ready"


def test_a_job_whose_file_is_gone_fails_without_naming_a_path(server):
    csv = "x,y\n1,2\n2,4\n3,7\n"
    dataset = body(server.client.post("/datasets", files={"file": ("a.csv", csv)}), 201)
    (server.data_dir / "datasets" / f"{dataset['id']}.parquet").unlink()
    training = {"algorithm": "linear", "dataset_id": dataset["id"], "target": "y"}
    error = server.wait(harness.submit(server, training))["error"]
    assert error["code"] == "dataset_unreadable"
    assert "/" not in error["detail"]


def test_a_job_past_the_memory_limit_fails(server):
    model = server.wait(harness.submit(server, harness.heavy_request()))
    assert model["error"]["code"] == "memory_limit"
    assert "150.0MiB" in model["error"]["detail"]


def test_a_job_past_the_time_limit_fails(start_server):
    server = start_server(max_job_seconds=0.5)
    model = server.wait(harness.submit(server, harness.slow_request()))
    assert model["error"]["code"] == "time_limit"
    assert attempts(server, model["id"]) == 1
