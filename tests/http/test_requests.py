"""Requests as people and other programs really write them, and the errors that they get."""

import json
import re

import pytest
from fastapi.routing import iter_route_contexts

from app.http.application import Api
from app.http.examples import TRAINING, TRAINING_CSV
from app.http.protocols.schemas import ReadQuery
from app.tables.options import ReadOptions
from tests.http.helpers import imported, post_file
from tests.support.processes import wait_until
from tests.support.server import body, problem

ROUTES = sorted(
    (method, route.path) for route in iter_route_contexts(Api().routes) for method in route.methods
)
AS_CSV = {"content-type": "text/csv"}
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


# The console ignores one, since links to it pick up tracking parameters.
@pytest.mark.parametrize(("method", "template"), [own for own in ROUTES if own[1][:3] != "/ui"])
def test_every_route_refuses_an_unknown_query_parameter(server, method, template):
    path = re.sub(r"{\w+}", "a", template)
    reply = server.client.request(method, path, params={"colour": "red"})
    assert "`colour` is not a known query parameter" in str(body(reply, 422))


def test_a_misspelled_query_parameter_gets_the_near_name(server, model):
    assert "Did you mean `status`?" in problem(server.client.get("/models?stauts=failed"))["detail"]
    reply = server.client.post(f"/models/{model['id']}/predict?explian=true")
    assert "Did you mean `explain`?" in problem(reply)["detail"]
    # A path's or a header's parameter is not one of the query's.
    assert "takes `wait`." in problem(server.client.get("/models/a?model=a"))["detail"]
    problem(server.client.post("/models?idempotency-key=a", json=TRAINING))


def test_a_whole_float_serves_as_an_integer(server):
    def request(number):
        options = {"options": {"max_iterations": number(100)}, "seed": number(7)}
        return TRAINING | options | {"transform": {"degree": number(2), "pca": number(3)}}

    exact, written = server.train(**request(int)), server.train(**request(float))
    assert json.dumps(written["spec"]) == json.dumps(exact["spec"])
    assert written["parameters"] == exact["parameters"]
    refusal = problem(server.client.post("/models", json=TRAINING | {"seed": 1.5}))
    assert refusal["detail"] == "`seed` should be an integer, not 1.5."


@pytest.mark.parametrize("skip_rows", [1.0, [1.0]])
def test_a_whole_float_serves_in_read_options(server, skip_rows):
    read = {"read": json.dumps({"skip_rows": skip_rows, "encoding": None, "missing_values": None})}
    dataset = body(post_file(server, "/datasets", "a,b,c,d\n" + TRAINING_CSV, data=read), 201)
    assert dataset["columns"][0]["name"] == "plan"


def test_null_means_not_given_at_every_level(server):
    nulls = {"options": {"intercept": None}, "transform": {"degree": None}, "validation": None}
    plain = server.train(**TRAINING)
    assert server.train(**TRAINING, **nulls)["parameters"] == plain["parameters"]
    no_target = server.client.post("/models", json=TRAINING | {"target": None})
    assert "`target`" in problem(no_target)["detail"]


def test_every_protocol_takes_null_options_and_whole_floats(server):
    path = f"/models/{imported(server)}"
    nulls = dict.fromkeys(["keep", "explain", "strict", "threshold", "interval"])
    for padding in ("", " " * 2000):
        text = json.dumps({"rows": [[1]]} | nulls) + padding
        assert body(server.client.post(f"{path}/predict", content=text))["predictions"] == [15]
    invocation = {"instances": [[1]], "params": nulls}
    assert body(server.client.post(f"{path}/invocations", json=invocation))["predictions"] == [15]
    tensor = {"name": "x", "datatype": "FP64", "shape": [1.0, 1.0], "data": [1]}
    inference = {"inputs": [tensor], "parameters": nulls | {"binary_data_output": None}}
    assert body(server.client.post(f"/v2{path}/infer", json=inference))["outputs"][0]["data"] == [
        15
    ]


def test_a_null_in_the_body_leaves_the_querys_option_in_force(server):
    path = f"/models/{imported(server)}/predict?explain=true"
    assert "explanations" in body(server.client.post(path, json={"rows": [[1]], "explain": None}))


def test_every_read_option_is_a_query_parameter():
    assert ReadQuery.model_fields.keys() == ReadOptions.model_fields.keys()


@pytest.mark.parametrize("route", ["predict", "invocations"])
@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("rooms\n1\n-200\n", "missing_values=-200"),
        ("rooms\n1\n-200.0\n", "missing_values=[-200]"),
        ("rooms\n1\nnil\n", "missing_values=-200&missing_values=nil"),
        ("rooms\n1\nnil\n", 'missing_values=[-200, "nil"]'),
        ("rooms\n1\n[blank]\n", "missing_values=[blank]"),
        ("7,1\n8,2\n", "header=false&names=id,rooms"),
        ("7,1\n8,2\n", "header=false&names=id&names=rooms"),
        ("7,1\n8,2\n", 'header=false&names=["i,d","rooms"]'),
    ],
)
def test_a_list_in_the_query_may_be_json_or_repeated(server, route, text, query):
    # The model is price = 5 + 10 × rooms, and a blank counts as 2 rooms.
    path = f"/models/{imported(server)}/{route}?{query}"
    assert body(server.client.post(path, content=text, headers=AS_CSV))["predictions"] == [15, 25]


def test_codes_and_marks_in_the_query_apply_to_json_too(server):
    path, rows = f"/models/{imported(server)}", [["1,500"], [-200]]
    query = {"missing_values": "[-200]", "decimal": ","}

    def post(route, document):
        return body(server.client.post(f"{path}/{route}", params=query, json=document))

    assert post("predict", {"rows": rows})["predictions"] == [20, 25]
    assert post("invocations", {"instances": rows})["predictions"] == [20, 25]
    assert post("invocations", {"inputs": {"rooms": rows}})["predictions"] == [20, 25]
    assert post("evaluate", {"X": rows, "y": [20, 25]})["metrics"]["rmse"] == 0


@pytest.mark.parametrize("query", ["missing_values=[nil,none]", "missing_values=[[1]]"])
def test_a_list_that_cannot_be_read_is_refused(server, query):
    path = f"/models/{imported(server)}/predict?{query}"
    refusal = problem(server.client.post(path, content="rooms\n1\n", headers=AS_CSV))
    assert "missing_values" in refusal["detail"]


@pytest.mark.slow
def test_too_many_rows_are_not_miscounted(server):
    path, text = f"/models/{imported(server)}/predict", "rooms\n" + "1\n" * 2_000_000
    refusal = problem(server.client.post(path, content=text, headers=AS_CSV), 413)
    assert refusal["detail"].startswith("The request has over 1,000,000 rows")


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
    reply = server.client.post("/aliases/a")
    assert problem(reply, 405)["code"] == "method_not_allowed"
    assert reply.headers["allow"] == "DELETE, GET, PATCH, PUT"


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
