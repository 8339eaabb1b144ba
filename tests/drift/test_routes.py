"""/drift, /monitor and recorded evaluations, over HTTP."""

import json

import numpy as np
import pytest

from tests.drift.support import FRESH, IN_YEARS, drifted, monitor, post_drift, unused_model
from tests.http.helpers import add_dataset, imported
from tests.http.test_metrics import scrape
from tests.scoring.models import REQUESTS, customers, numbers, trained
from tests.support.server import body, problem, warning_codes
from tests.text.data import AS_TEXT, as_csv, as_rows, tickets
from tests.training.support import flatten

CSV = {"Content-Type": "text/csv"}


def assert_same_findings(actual, expected):
    found, wanted = (
        flatten({key: own[key] for key in ("rows", "drifted", "columns", "predictions")})
        for own in (actual, expected)
    )
    # A sum's last digit can tip the rounding in a message.
    figures = [path for path in wanted if not path.endswith(("message", "since"))]
    assert found.keys() == wanted.keys()
    assert {path: found[path] for path in figures} == {
        path: pytest.approx(wanted[path]) if type(wanted[path]) is float else wanted[path]
        for path in figures
    }


def test_rows_csv_and_a_dataset_give_one_answer(server):
    model_id = trained(server, "binary")["id"]
    labelled = [row | {"churn": "?"} for row in IN_YEARS]
    drift = body(post_drift(server, model_id, json={"rows": labelled}))
    assert (drift["model_id"], drift["rows"], drifted(drift)) == (model_id, 240, ["months"])
    assert drift["columns"][0]["name"] == "months"
    for request in (
        {"json": {"rows": [list(row.values()) for row in IN_YEARS]}},
        {"content": as_csv(IN_YEARS), "headers": CSV},
        {"json": {"dataset_id": add_dataset(server, as_csv(IN_YEARS))["id"]}},
    ):
        assert_same_findings(body(post_drift(server, model_id, **request)), drift)


@pytest.mark.parametrize(
    "kind", ["three_classes", "regression", "cubic", "pca", "kernel", "perceptron", "calibrated"]
)
def test_every_kind_of_model_is_compared(server, kind):
    model_id = trained(server, kind)["id"]
    assert not body(post_drift(server, model_id, json={"rows": FRESH}))["drifted"]
    drift = body(post_drift(server, model_id, json={"rows": IN_YEARS}))
    assert drifted(drift) == ["months"] == [drift["columns"][0]["name"]]
    assert (drift["columns"][0]["impact"] is None) == (kind == "kernel")


@pytest.mark.parametrize(
    ("request_", "status", "code"),
    [
        ({}, 422, "invalid_request"),
        ({"rows": FRESH, "dataset_id": "x"}, 422, "invalid_request"),
        ({"rows": [{"plan": "pro"}]}, 422, "missing_feature"),
        ({"dataset_id": "x"}, 404, "dataset_not_found"),
    ],
)
def test_a_bad_request_is_refused(server, request_, status, code):
    reply = post_drift(server, trained(server, "binary")["id"], json=request_)
    assert problem(reply, status)["code"] == code


def test_an_import_is_monitored_or_says_why_not(server):
    original = trained(server, "binary")["id"]
    exported = body(server.client.get(f"/models/{original}/export"))
    copy = body(server.client.post("/models/import", json=exported), 201)["id"]
    server.predict(copy, IN_YEARS)
    expected = body(post_drift(server, original, json={"rows": IN_YEARS}))
    assert_same_findings(monitor(server, copy), expected)

    old = imported(server)
    server.predict(old, [[1], [2]])
    assert problem(post_drift(server, old, json={"rows": [[1]]}), 409)["code"] == "no_reference"
    live = monitor(server, old)
    assert (live["rows"], live["columns"], warning_codes(live)) == (2, [], ["no_reference"])
    assert live["drifted"] is None
    assert "cannot be checked" in server.client.get(f"/ui/models/{old}/monitor").text


def test_every_path_and_protocol_adds_up_to_what_drift_finds(each_server):
    server, model_id = each_server, unused_model(each_server)
    assert (monitor(server, model_id)["rows"], monitor(server, model_id)["columns"]) == (0, [])
    rows = [*IN_YEARS[:-2], FRESH[0] | {"plan": "gold"}, FRESH[1] | {"spend": None}]

    def post(route, **request):
        reply = server.client.post(route.format(model_id), **request)
        assert reply.status_code == 200, reply.text

    for row in rows[:10]:
        server.predict(model_id, [row])
    post("/models/{}/probability", json={"rows": [list(row.values()) for row in rows[10:15]]})
    server.probability(model_id, rows[15:60], explain=True, threshold=0.9)
    post("/models/{}/predict", content=as_csv(rows[60:120]), headers=CSV)
    post("/models/{}/invocations", json={"dataframe_records": rows[120:180]})
    tensors = [
        {"name": name, "datatype": kind, "shape": [50], "data": [r[name] for r in rows[180:230]]}
        for name, kind in (("plan", "BYTES"), ("months", "FP64"), ("spend", "FP64"))
    ]
    post("/v2/models/{}/infer", json={"inputs": tensors})
    for row in rows[230:]:
        server.predict(model_id, [row], keep=["plan"])
    refused = {"model_id": model_id, "rows": rows, "strict": True}
    assert server.client.post("/predict", json=refused).status_code == 422

    live = monitor(server, model_id, hours=1)
    batch = body(post_drift(server, model_id, json={"rows": rows}))
    assert_same_findings(live, batch)
    assert warning_codes(batch) == ["missing_values", "unseen_category"]
    assert sum(hour["rows"] for hour in live["hourly"]) == 240

    value = scrape(server)
    assert value("linserve_model_rows_total", model=model_id) == 240
    assert value("linserve_model_warnings_total", model=model_id, code="unseen_category") == 1
    assert value("linserve_model_drifted", model=model_id) == 1
    assert value("linserve_model_drifted_columns", model=model_id) == 1
    server.client.delete(f"/models/{model_id}")
    assert model_id not in server.client.get("/metrics").text


def test_busy_traffic_is_sampled_but_keeps_its_count_and_its_mix(server):
    model_id = unused_model(server, "numeric")
    usual, shifted = numbers(10_000, seed=1)[0], numbers(60_000, seed=2)[0] + [1, 0, 0]
    server.predict(model_id, usual.tolist())
    matrix = shifted[:40_000].tobytes()
    tensor = {"name": "x", "datatype": "FP64", "shape": [40_000, 3]}
    head = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": len(matrix)}}]})
    headers = {"Inference-Header-Content-Length": str(len(head))}
    route = f"/v2/models/{model_id}/infer"
    body(server.client.post(route, content=head.encode() + matrix, headers=headers))
    server.predict(model_id, shifted[40_000:].tolist())
    live = monitor(server, model_id)
    assert (live["rows"], drifted(live)) == (70_000, ["x1"])
    mean = np.vstack([usual, shifted])[:, 0].mean()
    assert live["columns"][0]["mean"]["now"] == pytest.approx(mean, abs=0.05)


def test_text_is_monitored_on_the_loop_and_in_helpers(server):
    training = {"rows": as_rows(tickets(240)), "columns": AS_TEXT}
    model_id = server.train(algorithm="logistic", target="topic", **training)["id"]
    rows = [{"text": f"bitte meine neue rechnung {n}"} for n in range(40)]
    rows.append({"text": "my invoice again"})
    server.predict(model_id, rows[-1:])
    server.predict(model_id, rows[:20])
    body(
        server.client.post(f"/models/{model_id}/predict", content=as_csv(rows[20:40]), headers=CSV)
    )
    live = monitor(server, model_id)
    assert drifted(live) == ["text"]
    assert_same_findings(live, body(post_drift(server, model_id, json={"rows": rows})))


def test_the_telco_tenure_in_years_is_found_in_live_traffic(server, reference):
    header, *lines = (reference / "telco_churn.csv").read_text().splitlines()
    model = server.upload("\n".join([header, *lines[:5_000]]), "logistic", "Churn")
    rows = [
        dict(zip(header.split(","), line.split(","), strict=True)) for line in lines[5_000:5_400]
    ]
    for row in rows[:200]:
        server.predict(model, [row])
    assert not monitor(server, model["id"])["drifted"]
    for row in rows[200:]:
        server.predict(model, [row | {"tenure": int(row["tenure"]) / 12}])
    live = monitor(server, model["id"])
    assert (live["rows"], drifted(live), live["columns"][0]["name"]) == (400, ["tenure"], "tenure")


def test_recorded_evaluations_make_the_history(each_server):
    server, model_id = each_server, unused_model(each_server)
    route, rows = f"/models/{model_id}/evaluate", customers(100, seed=8)
    dataset_id = add_dataset(server, as_csv(rows[:50]))["id"]
    body(server.client.post(route, json={"rows": rows}))
    body(server.client.post(route, json={"rows": rows, "record": False}, params={"record": True}))
    recorded = [
        body(server.client.post(route, **request))
        for request in (
            {"json": {"rows": rows, "record": True, "threshold": 0.2}},
            {"json": {"dataset_id": dataset_id}, "params": {"record": True}},
            {"content": as_csv(rows[:30]), "headers": CSV, "params": {"record": True}},
        )
    ]
    live = monitor(server, model_id)
    assert live["rows"] == 0
    assert [own["metrics"] for own in live["history"]] == [own["metrics"] for own in recorded]
    assert [(own["rows"], own["threshold"], own["dataset_id"]) for own in live["history"]] == [
        (100, 0.2, None), (50, None, dataset_id), (30, None, None),
    ]  # fmt: skip
    assert server.client.delete(f"/models/{model_id}").status_code == 204


def test_the_same_file_uploaded_again_is_known_as_the_training_data(server):
    text = as_csv(REQUESTS["binary"]["rows"])
    model = server.upload(text, "linear", "value")
    request = {"dataset_id": add_dataset(server, text)["id"]}
    evaluation = body(server.client.post(f"/models/{model['id']}/evaluate", json=request))
    assert warning_codes(evaluation) == ["training_data"]


def test_training_rows_are_known_however_they_come_and_marked_in_the_history(server):
    model_id, rows = unused_model(server), REQUESTS["binary"]["rows"]
    for sent, codes in [(rows[::-2], ["training_data"]), (customers(100, seed=7), [])]:
        reply = server.client.post(
            f"/models/{model_id}/evaluate", json={"rows": sent, "record": True}
        )
        assert warning_codes(body(reply)) == codes
    assert [own["on_training_rows"] for own in monitor(server, model_id)["history"]] == [
        True,
        False,
    ]
    assert server.client.get(f"/ui/models/{model_id}/monitor").text.count("its training rows") == 1
