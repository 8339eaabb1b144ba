import json
import math

import pytest

from tests.scoring.models import trained
from tests.support.server import body, warning_codes

NAMES = ["plan", "months", "spend"]
ARRAYS = [["pro", 12, 48.5], ["basic", 3, 61.25]]
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ARRAYS]


def invoke(server, document, kind="regression"):
    """`json.dumps` writes a bare NaN, as MLflow's client does."""
    path = f"/models/{trained(server, kind)['id']}/invocations"
    return server.client.post(path, content=json.dumps(document))


@pytest.mark.parametrize(
    "document",
    [
        {
            "dataframe_split": {
                "columns": NAMES[::-1],
                "data": [r[::-1] for r in ARRAYS],
                "index": [7, 9],
            }
        },
        {"dataframe_split": {"columns": [0, 1, 2], "data": ARRAYS}},
        {"dataframe_split": {"data": ARRAYS}},
        {"dataframe_records": RECORDS, "params": {"unknown": 1}},
        {"instances": RECORDS},
        {"instances": ARRAYS},
        {"inputs": ARRAYS, "params": None},
        {"inputs": {name: [row[name] for row in RECORDS] for name in NAMES}},
        {"inputs": {name: [[row[name]] for row in RECORDS] for name in NAMES}},
    ],
)
def test_every_form_gets_the_native_answer(server, document):
    model, reply = trained(server, "regression"), invoke(server, document)
    assert body(reply) == {"predictions": server.predict(model, RECORDS)["predictions"]}
    assert reply.headers["x-model-id"] == model["id"]


@pytest.mark.parametrize("row", [RECORDS[0], ARRAYS[0]])
def test_one_row_needs_no_list_around_it(server, row):
    assert body(invoke(server, {"inputs": row})) == body(invoke(server, {"inputs": [row]}))


def test_csv_gets_the_native_answer(server):
    path = f"/models/{trained(server, 'regression')['id']}/invocations"
    text = "plan,months,spend\npro,12,48.5\nbasic,3,61.25\n"
    reply = server.client.post(path, content=text, headers={"Content-Type": "text/csv"})
    assert body(reply) == body(invoke(server, {"inputs": ARRAYS}))


def test_a_bare_nan_is_a_missing_value(server):
    answer = body(invoke(server, {"instances": [[math.nan, math.nan, 48.5]]}))
    native = server.predict(trained(server, "regression"), [[None, None, 48.5]])
    assert answer["predictions"] == native["predictions"]
    assert warning_codes(answer) == ["missing_values", "unseen_category"]


def test_params_carry_the_threshold(server):
    for threshold, label in ((0, "yes"), (1, "no")):
        reply = invoke(server, {"inputs": ARRAYS, "params": {"threshold": threshold}}, "binary")
        assert body(reply)["predictions"] == [label, label]


@pytest.mark.parametrize(
    ("document", "named"),
    [
        ({}, "exactly one"),
        ({"inputs": ARRAYS, "instances": ARRAYS}, "exactly one"),
        ({"inputs": []}, "no rows"),
        ({"inputs": [["pro", math.inf, 1]]}, "Row 1"),
        ({"inputs": {"plan": ["pro"], "months": [1, 2], "spend": [1, 2]}}, "plan"),
        ({"dataframe_split": {"columns": NAMES, "data": [ARRAYS[0], [1]]}}, "Row 2"),
        ({"dataframe_split": {"columns": ["plan"] * 3, "data": ARRAYS}}, "more than once"),
    ],
)
def test_refusals_have_mlflows_shape_and_name_the_cause(server, document, named):
    refusal = body(invoke(server, document), 422)
    assert refusal["error_code"] == "BAD_REQUEST"
    assert named in refusal["message"]


def test_a_deployments_path_and_the_probes_follow_the_model(server):
    model_id = trained(server, "regression")["id"]
    document = {"dataframe_records": RECORDS}
    reply = server.client.post(f"/endpoints/{model_id}/invocations", json=document)
    assert body(reply) == body(invoke(server, document))
    for probe in ("ping", "version"):
        assert server.client.get(f"/models/{model_id}/{probe}").status_code == 200
        refusal = body(server.client.get(f"/models/nowhere/{probe}"), 404)
        assert refusal["error_code"] == "RESOURCE_DOES_NOT_EXIST"
