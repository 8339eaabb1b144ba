"""Training, reading, labelling, cancelling and deleting a model."""

import json
import shutil
from hashlib import sha256
from importlib.metadata import version
from uuid import uuid4

import pytest

from app.http.examples import SCORING_ROWS, TRAINING, TRAINING_CSV, TRAINING_ROWS
from models_core import Model
from tests.http.helpers import (
    ENDLESS,
    FORM,
    add_dataset,
    export,
    imported,
    on_dataset,
    post_file,
    queue,
)
from tests.support.processes import ROOT, wait_until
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


def listed(server, *tags):
    page = body(server.client.get("/models", params={"tag": tags}))
    assert page["total"] == len(page["items"])
    return {item["id"] for item in page["items"]}


def test_tags_filter_the_list(idle_server):
    risk = queue(idle_server, TRAINING | {"tags": {"team": "risk", "at": "12:30 \0é"}})["id"]
    sales = body(idle_server.client.post("/models/import?tag=team:sales", json=export()), 201)["id"]
    imported(idle_server)
    assert listed(idle_server, "team:risk") == listed(idle_server, "at:12:30 \0é") == {risk}
    assert listed(idle_server, "team") == {risk, sales}
    assert listed(idle_server, "team:sales", "at") == listed(idle_server, "team:Risk") == set()


def test_a_patch_changes_only_what_it_names(idle_server):
    client = idle_server.client
    made = queue(idle_server, TRAINING | {"name": "old", "tags": {"team": "risk", "a": "b"}})
    path = f"/models/{made['id']}"
    assert body(client.patch(path, json={"name": "new"})) == made | {"name": "new"}
    retagged = body(client.patch(path, json={"tags": {"team": "sales"}}))
    assert retagged == body(client.get(path)) == made | {"name": "new", "tags": {"team": "sales"}}
    assert listed(idle_server, "team:risk") == set()
    cleared = body(client.patch(path, json={"name": "", "tags": {}}))
    assert (cleared["name"], cleared["tags"]) == (None, {})
    problem(client.patch("/models/nothing", json={"name": "new"}), 404)


@pytest.mark.parametrize(
    "change",
    [
        {"tags": {"a:b": "c"}},
        {"tags": {"": "c"}},
        {"tags": {"a": 1}},
        {"tags": {"a": None}},
        {"tags": {"a": "x" * 201}},
        {"tags": dict.fromkeys(map(str, range(51)), "")},
        {"name": "x" * 201},
        {"status": "failed"},
    ],
)
def test_a_bad_label_is_refused_on_every_route(server, model, change):
    client = server.client
    assert problem(client.patch(f"/models/{model['id']}", json=change))["code"] == "invalid_request"
    assert problem(client.post("/models", json=TRAINING | change))["code"] == "invalid_request"
    problem(client.post("/models/import", json=export() | change))


def test_an_export_keeps_the_labels_and_the_origin(each_server):
    client = each_server.client
    made = each_server.upload(TRAINING_CSV, "logistic", "churn", tags={"team": "risk"})
    assert made["data_sha256"] == sha256(TRAINING_CSV.encode()).hexdigest()
    assert made["linserve_version"] == version("linserve")
    assert made["headline"] == {"name": "accuracy", "value": made["metrics"]["test"]["accuracy"]}

    client.patch(f"/models/{made['id']}", json={"name": "renamed"})
    exported = client.get(f"/models/{made['id']}/export")
    assert Model.from_json(exported.text).name == "renamed"
    body(client.post("/models/import", json=exported.json()), 201)
    copy, original = body(client.get("/models?name=renamed&limit=2"))["items"]
    for field in ("tags", "data_sha256", "linserve_version", "headline"):
        assert copy[field] == original[field] == made[field]

    other = body(client.post("/models/import?name=other&tag=a:b", json=exported.json()), 201)
    assert (other["name"], other["tags"]) == ("other", {"a": "b", "team": "risk"})


@pytest.mark.parametrize(("algorithm", "name"), [("linear", "r2"), ("poisson", "deviance")])
def test_the_headline_suits_the_family(server, algorithm, name):
    made = server.train(**TRAINING | {"algorithm": algorithm, "target": "months"})
    assert made["headline"] == {"name": name, "value": made["metrics"]["test"][name]}


def test_models_and_aliases_of_the_first_release_are_described(start_server, tmp_path):
    data = shutil.copytree(ROOT / "tests" / "fixtures" / "1.0.0" / "data", tmp_path / "data")
    client = start_server(data_dir=data, flags=["--trainers", 0]).client
    described = {}
    for item in body(client.get("/models?status=ready"))["items"]:
        assert (item["linserve_version"], item["data_sha256"]) == ("1.0.0", None)
        if test := body(client.get(f"/models/{item['id']}"))["metrics"]["test"]:
            described[item["algorithm"]] = name = item["headline"]["name"]
            assert item["headline"]["value"] == test[name]
    assert (described["linear"], described["logistic"]) == ("r2", "accuracy")
    alias = body(client.get("/aliases/churn"))
    assert [switch["model_id"] for switch in alias["history"]] == [alias["model_id"]]
