"""Starting and stopping."""

import json
import os
import signal
import socket

import httpx

from tests.jobs import harness
from tests.support.processes import wait_until


def refuses_connections(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.port)) != 0


def test_a_stop_drains_requests_and_hands_the_job_back(start_server):
    # A hand-back that counted as a crash or a kill would fail the job.
    server = start_server(max_attempts=1, max_interruptions=1)
    model_id = harness.submit(server, harness.slow_request())
    harness.started(server.process, model_id)
    training = json.dumps(harness.request()).encode()

    def half_before_and_half_after_the_signal():
        yield training[:100]
        assert httpx.get(f"{server.url}/health/live", trust_env=False).is_success
        os.killpg(server.process.pid, signal.SIGINT)  # As Ctrl-C does.
        wait_until(lambda: refuses_connections(server))
        yield training[100:]

    reply = server.client.post(
        "/models?wait=60",
        content=half_before_and_half_after_the_signal(),
        headers={"Content-Type": "application/json"},
    )
    assert (reply.status_code, reply.json()["status"]) == (202, "queued")
    assert server.process.popen.wait(90) == 0
    assert harness.events(server.process, "job_handed_back", model_id=model_id)
    assert harness.events(server.process, level="error") == []
    wait_until(lambda: not harness.survivors(server))

    server.flags = ["--trainers", 0]
    server.start()
    assert harness.read(server, model_id)["status"] == "queued"
    assert harness.in_role(server.process, "trainer") == []


def test_a_trainer_stops_whichever_of_its_threads_gets_the_signal(start_server):
    server = start_server()
    model_id = harness.submit(server, harness.slow_request())
    harness.started(server.process, model_id)
    [trainer] = harness.in_role(server.process, "trainer")

    # Linux offers a signal first to the thread whose ID it was sent to.
    other_thread = next(thread.id for thread in trainer.threads() if thread.id != trainer.pid)
    os.kill(other_thread, signal.SIGTERM)

    wait_until(lambda: not harness.is_alive(trainer))
    assert harness.events(server.process, "job_handed_back", model_id=model_id)


def test_killing_the_supervisor_leaves_no_orphan(start_server):
    server = start_server(flags=["--workers", 2])
    assert len(harness.in_role(server.process, "api")) == 2
    harness.started(server.process, harness.submit(server, harness.slow_request()))
    server.process.stop(signal.SIGKILL)
    wait_until(lambda: not harness.survivors(server))
    assert refuses_connections(server)


def test_a_project_of_the_users_own_called_app_is_not_imported(start_server, tmp_path):
    server = start_server(flags=["--trainers", 0])
    (server.folder / "app.py").write_text("raise SystemExit('The wrong app')")
    [api] = harness.in_role(server.process, "api")
    api.kill()
    wait_until(lambda: not harness.is_alive(api))
    server.process.wait_until(server.is_ready)
    [death] = harness.events(server.process, "process_died")
    assert (death["role"], death["pid"], death["cause"]) == ("api", api.pid, "Killed")


def test_a_worker_that_cannot_start_ends_the_server(tmp_path, monkeypatch):
    (tmp_path / "uvicorn.py").write_text("raise ImportError('A broken installation')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = harness.linserve("serve", "--port", 0, "--trainers", 0, cwd=tmp_path)
    assert result.returncode == 1
    assert "A broken installation" in result.stderr
    assert result.stderr.endswith("The API process keeps failing. The log above says why.\n")
