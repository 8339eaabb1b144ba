"""Names, tags, headlines, hashes and versions."""

import shutil
from hashlib import sha256
from importlib.metadata import version

import pytest

from app.http.examples import TRAINING, TRAINING_CSV
from models_core import Model
from tests.http.helpers import export, imported, queue
from tests.support.processes import ROOT
from tests.support.server import body, problem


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
