import json
from uuid import uuid4

import pytest

from app.http.examples import SCORING_ROWS, TRAINING, TRAINING_ROWS
from tests.http.helpers import ENDLESS, FORM, add_dataset, on_dataset, post_file, queue
from tests.support.processes import wait_until
from tests.support.server import body, problem


def test_a_training_gives_the_model_of_the_contract(each_server):
    reply = each_server.client.post("/models?wait=60", json=TRAINING | {"name": "first"})
    model = body(reply, 202)
    assert reply.headers["location"] == f"/models/{model['id']}"
    assert body(each_server.client.get(reply.headers["location"])) == model
    expected = {
        "status": "ready",
        "name": "first",
        "algorithm": "logistic",
        "target": "churn",
        "features": ["plan", "months", "support_calls"],
        "classes": ["no", "yes"],
        "threshold": 0.5,
        "dataset_id": None,
        "progress": None,
        "error": None,
    }
    assert {field: model[field] for field in expected} == expected
    [parameters] = model["parameters"]
    assert parameters["class"] == "yes"
    assert list(parameters["coefficients"]) == ["plan=pro", "months", "support_calls"]
    assert model["metrics"]["train"]["rows"] == len(TRAINING_ROWS)
    assert model["convergence"]["converged"]
    assert model["created_at"] <= model["started_at"] <= model["finished_at"]


def test_rows_a_file_and_a_dataset_give_one_model(server, model):
    dataset = add_dataset(server)
    from_dataset = server.train(**on_dataset(dataset))
    from_file = body(post_file(server, "/models/upload?wait=60", data=FORM), 202)
    assert from_dataset["parameters"] == from_file["parameters"] == model["parameters"]
    assert from_dataset["dataset_id"] == dataset["id"]


def test_arrays_train_with_named_columns(server):
    model = server.train(algorithm="linear", X=[[1], [2], [3]], y=[3, 5, 7])
    assert (model["features"], model["target"]) == (["x1"], "y")
    assert model["parameters"][0]["coefficients"] == {"x1": pytest.approx(2)}


def test_a_large_body_trains_and_its_faults_are_told(server):
    rows = [{"x": n, "y": 2 * n + 1} for n in range(60_000)]
    request = {"algorithm": "linear", "target": "y", "rows": rows}
    assert len(json.dumps(request)) > 1 << 20
    assert server.train(**request)["parameters"][0]["intercept"] == pytest.approx(1)
    refusal = problem(server.client.post("/models", json=request | {"sede": 1}))
    assert "Did you mean `seed`?" in refusal["detail"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"colour": "red"}, "`colour` is not a known field"),
        ({"rows": None}, "none of them"),
        ({"dataset_id": "x"}, "`rows` and `dataset_id`"),
        ({"rows": None, "X": [[1]]}, "This request has `X`"),
        ({"rows": None, "X": [[1]], "y": [1]}, "Leave out `target`"),
        ({"read": {"decimal": ","}}, "`read` is for files"),
        ({"target": "chrun"}, "chrun"),
        ({"features": ["age"]}, "age"),
        ({"options": {"calibrate": True}}, "calibrate"),
        ({"rows": TRAINING_ROWS[:3]}, "'yes'"),
        ({"rows": []}, "row"),
    ],
)
def test_a_bad_training_is_refused_before_it_is_queued(server, change, expected):
    name = uuid4().hex
    refusal = problem(server.client.post("/models", json=TRAINING | change | {"name": name}))
    assert expected in refusal["detail"]
    assert body(server.client.get("/models", params={"name": name}))["total"] == 0


def test_a_failed_training_tells_why(server):
    options = {"solver": "gd", "learning_rate": 1e6}
    request = {"algorithm": "linear", "X": [[1], [2], [4]], "y": [1, 3, 4], "options": options}
    failed = queue(server, request, params={"wait": 60})
    assert (failed["status"], failed["parameters"]) == ("failed", None)
    refusal = problem(server.client.get(f"/models/{failed['id']}/summary"), 409)
    assert refusal["code"] == "model_failed"
    assert failed["error"]["detail"] in refusal["detail"]


def test_a_running_training_shows_progress_and_can_be_deleted(each_server):
    path = f"/models/{queue(each_server, ENDLESS)['id']}"
    try:
        progress = wait_until(lambda: body(each_server.client.get(path))["progress"])
        assert 0 <= progress["fraction"] <= 1
    finally:
        assert each_server.client.delete(path).status_code == 204
    assert problem(each_server.client.get(path), 404)["code"] == "model_not_found"
    assert each_server.train(**TRAINING)["status"] == "ready"


def test_a_deleted_model_stops_scoring_at_once(server):
    model = server.train(**TRAINING)
    server.predict(model, SCORING_ROWS)
    assert server.client.delete(f"/models/{model['id']}").status_code == 204
    problem(server.client.post(f"/models/{model['id']}/predict", json={"rows": SCORING_ROWS}), 404)
    problem(server.client.delete(f"/models/{model['id']}"), 404)


def test_cancelling_leaves_a_ready_model_as_it_is(server, model):
    assert body(server.client.post(f"/models/{model['id']}/cancel")) == model
    assert body(server.client.get(f"/models/{model['id']}")) == model


def test_the_summary_has_the_models_coefficients(server, model):
    terms = body(server.client.get(f"/models/{model['id']}/summary"))["terms"]
    [parameters] = model["parameters"]
    expected = {"(intercept)": parameters["intercept"]} | parameters["coefficients"]
    assert {term["term"]: term["estimate"] for term in terms} == expected
    assert all(term["lower"] < term["estimate"] < term["upper"] for term in terms)


def test_any_text_survives_as_a_name(each_server):
    name = f"{uuid4().hex} \0 '; -- \\ % <b> 🙂"
    model = each_server.train(**TRAINING, name=name)
    listed = body(each_server.client.get("/models", params={"name": name}))["items"]
    assert [(item["id"], item["name"]) for item in listed] == [(model["id"], name)]


def test_null_for_an_optional_field_means_not_given(idle_server):
    nulls = dict.fromkeys(["options", "transform", "validation", "categorical", "seed", "read"])
    assert queue(idle_server, TRAINING | nulls)["spec"] == queue(idle_server)["spec"]
    refused = idle_server.client.post("/models", json=TRAINING | {"optoins": None})
    assert "`optoins` is not a known field" in problem(refused)["detail"]
