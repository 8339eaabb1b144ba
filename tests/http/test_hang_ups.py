"""A caller that hangs up stops the work done for it, but never loses a job that was stored."""

import gzip
import json
import time

import pytest

from app.http.examples import TRAINING
from tests.http.helpers import imported, scratch_files
from tests.http.wire import connect, head
from tests.support.caps import capped
from tests.support.processes import wait_until
from tests.support.server import Server, body

pytestmark = pytest.mark.slow

BOUNDARY = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.csv.gz"\r\n\r\n'


def log_line(server, request_id):
    lines = wait_until(lambda: [x for x in server.process.output.splitlines() if request_id in x])
    return json.loads(lines[0])


def long_upload(request_id):
    """200 million rows, which would take minutes to read."""
    file = gzip.compress(b"a,b\n") + gzip.compress(b"1,2\n" * 1_000_000) * 200
    form = BOUNDARY + file + b"\r\n--b--\r\n"
    headers = {"content_type": "multipart/form-data; boundary=b", "x_request_id": request_id}
    return head("POST", "/datasets", content_length=len(form), **headers) + form


def long_scoring(server, request_id):
    text = b"rooms,note\n" + b"1.5,a b\n" * 900_000
    path = f"/models/{imported(server)}/predict?explain=true"
    headers = {"content_type": "text/csv", "x_request_id": request_id}
    return head("POST", path, content_length=len(text), **headers) + text


@pytest.fixture
def fresh_server(tmp_path):
    """The shared server's helpers may have loaded every library, and so be near the cap at rest."""
    with Server(tmp_path) as server:
        yield server


@pytest.mark.parametrize("work", ["upload", "scoring"])
def test_a_helper_is_stopped_when_its_caller_hangs_up(fresh_server, work):
    server, request_id = fresh_server, f"hung-up-{work}"
    request = long_upload(request_id) if work == "upload" else long_scoring(server, request_id)
    with capped(server, cpu_seconds=8) as meter:
        with connect(server) as connection:
            connection.sendall(request)
            wait_until(lambda: meter.usage.cpu_seconds > 0.5)
            working = server.process.descendants()
        line = log_line(server, request_id)
        assert (line["status"], line["code"]) == (499, "caller_gone")
        wait_until(lambda: not all(process.is_running() for process in working), seconds=20)
    wait_until(lambda: scratch_files(server) == [])


def test_a_hang_up_at_any_moment_leaves_a_whole_job_or_none(server):
    text = json.dumps(TRAINING | {"name": "hung up"}).encode()

    def stored():
        return body(server.client.get("/models", params={"name": "hung up"}))["items"]

    def send(connection, request_id):
        start = head("POST", "/models?wait=60", content_length=len(text), x_request_id=request_id)
        connection.sendall(start + text)

    with connect(server) as connection:
        send(connection, "hung-up-stored")
        (first,) = wait_until(stored, interval=0.001)
    for milliseconds in range(0, 60, 3):
        with connect(server) as connection:
            send(connection, f"hung-up-{milliseconds:02}")
            time.sleep(milliseconds / 1000)
        assert log_line(server, f"hung-up-{milliseconds:02}")["status"] != 500
    assert first["id"] in [model["id"] for model in stored()]
    assert {server.wait(model["id"])["status"] for model in stored()} == {"ready"}
    wait_until(lambda: scratch_files(server) == [])
