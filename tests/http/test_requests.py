"""Requests as people and other programs really write them."""

import json
import re

import pytest
from fastapi.routing import iter_route_contexts

from app.http.application import Api
from app.http.examples import TRAINING, TRAINING_CSV
from app.http.protocols.schemas import ReadQuery
from app.tables.options import ReadOptions
from tests.http.helpers import FORM, imported, post_file
from tests.support.server import body, problem

ROUTES = sorted(
    (method, route.path) for route in iter_route_contexts(Api().routes) for method in route.methods
)
AS_CSV = {"content-type": "text/csv"}


@pytest.mark.parametrize(("method", "template"), ROUTES)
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
    assert (
        "`algorithm`"
        in problem(server.client.post("/models", json=FORM | {"algorithm": None}))["detail"]
    )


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
