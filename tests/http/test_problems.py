import json

import pytest

from app.http.examples import TRAINING
from tests.http.helpers import post_file
from tests.support.processes import wait_until
from tests.support.server import body, problem

JSON_ROUTES = [
    ("POST", "/models"),
    ("POST", "/models/import"),
    ("PUT", "/aliases/a"),
    ("POST", "/predict"),
]
BAD_BODIES = {
    "empty": (b"", 400),
    "cut short": (b'{"rows": [', 400),
    "NaN": (b'{"rows": [[NaN]]}', 400),
    "overflow": (b'{"rows": [[1e999]]}', 400),
    "lone surrogate": (b'{"model_id": "\\ud800"}', 400),
    "raw NUL": (b'{"model_id": "\0"}', 400),
    "not UTF-8": (b'{"model_id": "\xff"}', 400),
    "deep": (b"[" * 100_000 + b"]" * 100_000, 413),
    "not an object": (b"[1]", 422),
    "null": (b"null", 422),
}


@pytest.mark.parametrize(("method", "path"), JSON_ROUTES)
@pytest.mark.parametrize("case", BAD_BODIES)
def test_a_bad_body_is_a_problem(server, method, path, case):
    content, status = BAD_BODIES[case]
    headers = {"content-type": "application/json"}
    reply = server.client.request(method, path, content=content, headers=headers)
    assert len(problem(reply, status)["detail"]) < 300


@pytest.mark.parametrize("resource", ["models", "datasets", "aliases"])
@pytest.mark.parametrize("name", ["%00", "%ED%A0%80", "'%22%5C", "x" * 5000], ids=lambda n: n[:9])
def test_any_unknown_name_is_a_404(each_server, resource, name):
    for method in ("GET", "DELETE"):
        refusal = problem(each_server.client.request(method, f"/{resource}/{name}"), 404)
        assert len(refusal["detail"]) < 200


def test_an_unknown_route_or_method_is_a_problem(server):
    assert problem(server.client.get("/nothing"), 404)["code"] == "route_not_found"
    assert problem(server.client.get("/docs/nothing"), 404)["code"] == "route_not_found"
    reply = server.client.patch("/aliases/a")
    assert problem(reply, 405)["code"] == "method_not_allowed"
    assert reply.headers["allow"] == "DELETE, GET, PUT"


@pytest.mark.parametrize("wait", ["61", "-1", "nan", "inf", "soon"])
def test_a_bad_wait_is_refused(server, wait):
    refusal = problem(server.client.post(f"/models?wait={wait}", json=TRAINING))
    assert refusal["detail"].startswith("`wait` should be")


def test_each_protocol_gets_errors_in_its_own_shape(server):
    reply = server.client.get("/v2/nothing")
    assert list(body(reply, 404)) == ["error"]
    assert reply.headers["content-type"] == "application/json"
    reply = server.client.get("/models/a/invocations")
    assert list(body(reply, 405)) == ["error_code", "message"]


def test_head_answers_as_get_does(server):
    reply = server.client.head("/health/ready")
    assert (reply.status_code, reply.content) == (200, b"")


def test_every_reply_has_a_request_id_that_the_log_has_too(server, model):
    path = f"/models/{model['id']}"
    own = [server.client.get(p).headers["x-request-id"] for p in (path, path, "/nothing")]
    assert len(set(own)) == 3
    unsafe = server.client.get(path, headers={"X-Request-ID": "<a b>"})
    assert unsafe.headers["x-request-id"] != "<a b>"
    given = server.client.get(path, headers={"X-Request-ID": "trace-123"})
    assert given.headers["x-request-id"] == "trace-123"
    log = server.process
    [line] = wait_until(lambda: [line for line in log.output.splitlines() if "trace-123" in line])
    expected = {"event": "request", "path": path, "status": 200, "model_id": model["id"]}
    assert json.loads(line).items() >= expected.items()


def test_with_the_database_down_routes_say_so_and_then_recover(start_server, postgres):
    server = start_server(flags=["--trainers", 0], database_url=postgres.new_database())
    client = server.client
    postgres.stop()
    replies = [client.get(path) for path in ("/health/ready", "/models", "/models/a", "/aliases")]
    for reply in (*replies, client.post("/models", json=TRAINING), post_file(server, "/datasets")):
        assert problem(reply, 503)["code"] == "database_unavailable"
        assert "retry-after" in reply.headers
    assert client.get("/health/live").status_code == 200
    assert "linserve_database_up 0.0" in client.get("/metrics").text
    postgres.start()
    body(client.post("/models", json=TRAINING), 202)

    frozen = postgres._process.descendants()
    for process in frozen:
        process.suspend()
    assert problem(client.get("/health/ready"), 503)["code"] == "database_unavailable"
    for process in frozen:
        process.resume()
    wait_until(server.is_ready)
