"""A scoring makes the promises that a training does."""

import shutil
from uuid import uuid4

import httpx
import psutil
import pytest

from tests.bulk.helpers import customers, post, result, score, store, stored_files, wait
from tests.exports.data import CHURN
from tests.jobs import harness
from tests.support.processes import ROOT
from tests.support.server import body, problem, warning_codes


def test_a_scorings_whole_life(each_server):
    server, alias = each_server, f"bulk-{uuid4().hex}"
    model = server.upload(CHURN, "logistic", "churn")["id"]
    dataset = store(server, customers(5))
    body(server.client.put(f"/aliases/{alias}", json={"model_id": model}))
    before, key = stored_files(server), {"Idempotency-Key": uuid4().hex}

    reply = post(server, alias, dataset, key, probability=False)
    assert reply.headers["Location"] == f"/scorings/{body(reply, 202)['id']}"
    scoring = wait(server, reply.json()["id"])
    assert (scoring["model_id"], scoring["columns"]) == (model, ["prediction"])
    for name in (model, alias):
        assert body(server.client.get("/scorings", params={"model_id": name}))["items"] == [scoring]
    assert body(server.client.post(f"/scorings/{scoring['id']}/cancel")) == scoring
    assert problem(post(server, alias, dataset, key))["code"] == "idempotency_key_reused"
    made = stored_files(server) - before

    for path in (f"/aliases/{alias}", f"/models/{model}", f"/datasets/{dataset}"):
        server.client.delete(path).raise_for_status()
    assert body(post(server, alias, dataset, key, probability=False), 202) == scoring
    assert len(result(server, scoring).splitlines()) == 6

    assert server.client.delete(f"/scorings/{scoring['id']}").status_code == 204
    assert len(made) == 2
    assert not any(name in made or dataset in name for name in stored_files(server))
    assert problem(server.client.get(f"/scorings/{scoring['id']}"), 404)
    assert problem(post(server, alias, dataset, key), 404)["code"] == "model_not_found"


def test_a_models_job_is_no_scoring(server, churn):
    for method, path in [("GET", ""), ("GET", "/result"), ("POST", "/cancel"), ("DELETE", "")]:
        reply = server.client.request(method, f"/scorings/{churn}{path}")
        assert problem(reply, 404)["code"] == "scoring_not_found"


def test_damage_is_never_served_as_a_result(server, churn):
    dataset, before = store(server, customers(5)), stored_files(server)
    scoring = score(server, churn, dataset)
    [name] = [name for name in stored_files(server) - before if name.endswith(".csv")]
    for file in (server.data_dir / "datasets" / n for n in (name, f"{dataset}.upload")):
        file.write_bytes(file.read_bytes().replace(b"1", b"2"))
    reply = server.client.get(f"/scorings/{scoring['id']}/result")
    assert problem(reply, 409)["code"] == "result_damaged"
    assert score(server, churn, dataset)["error"]["code"] == "dataset_damaged"


def test_a_download_breaks_off_if_damage_shows_late(server, churn):
    dataset, before = store(server, customers(40_000)), stored_files(server)
    scoring = score(server, churn, dataset)
    [name] = [name for name in stored_files(server) - before if name.endswith(".csv")]
    file = server.data_dir / "datasets" / name
    file.write_bytes(file.read_bytes().replace(b"1", b"2", 1))
    with pytest.raises(httpx.RemoteProtocolError):
        result(server, scoring)
    assert len(result(server, scoring, "parquet")) == 40_000


def test_a_queued_scoring_holds_its_place_its_model_and_its_dataset(server, churn, start_server):
    idle = start_server(flags=["--trainers", "0"], max_queue=1, api_keys="all", predict_keys="few")
    export = server.client.get(f"/models/{churn}/export").content
    model = body(idle.client.post("/models/import", content=export), 201)["id"]
    dataset = store(idle, customers(5))
    path = f"/scorings/{body(post(idle, model, dataset), 202)['id']}"

    assert problem(post(idle, model, dataset), 429)["code"] == "queue_full"
    assert problem(idle.client.get(f"{path}/result"), 409)["code"] == "scoring_not_ready"
    assert problem(idle.client.delete(f"/models/{model}"), 409)["code"] == "model_in_use"
    assert problem(idle.client.delete(f"/datasets/{dataset}"), 409)["code"] == "dataset_in_use"
    only_scores = {"Authorization": "Bearer few"}
    assert problem(post(idle, model, dataset, only_scores), 403)
    assert problem(idle.client.get(f"{path}/result", headers=only_scores), 403)

    assert body(idle.client.post(f"{path}/cancel"))["status"] == "cancelled"
    assert idle.client.delete(f"/models/{model}").status_code == 204
    assert idle.client.delete(f"/datasets/{dataset}").status_code == 204


def in_mid_job(server, scoring_id, attempt):
    """The fitter that has this attempt, once it has written some of the result."""

    def is_writing():
        started = harness.events(
            server.process, "job_started", scoring_id=scoring_id, attempt=attempt
        )
        fitter = started and psutil.Process(started[0]["fitter"])
        return fitter and any(f.path.endswith("/csv") for f in fitter.open_files()) and fitter

    return server.process.wait_until(is_writing)


def test_kills_change_nothing_and_leave_nothing(start_server):
    server = start_server()
    model = server.upload(CHURN, "logistic", "churn")["id"]
    dataset, options = store(server, customers(400_000)), {"keep": ["id"], "explain": True}
    calm = score(server, model, dataset, **options)
    kept = stored_files(server)

    scoring_id = body(post(server, model, dataset, **options), 202)["id"]
    in_mid_job(server, scoring_id, attempt=1).kill()
    in_mid_job(server, scoring_id, attempt=2)
    server.process.kill()
    server.start()
    shaken = wait(server, scoring_id)
    assert harness.events(server.process, "job_ready", scoring_id=scoring_id, attempt=3)
    assert result(server, shaken) == result(server, calm)
    assert len(stored_files(server) - kept) == 2

    cancelled = body(post(server, model, dataset, **options), 202)["id"]
    in_mid_job(server, cancelled, attempt=1)
    assert body(server.client.post(f"/scorings/{cancelled}/cancel"))["status"] == "cancelled"
    server.client.delete(f"/scorings/{scoring_id}").raise_for_status()
    # These stand for an attempt that was killed between storing its files and its commit.
    for suffix in ("csv", "parquet"):
        (server.data_dir / "datasets" / f"{uuid4().hex}.{suffix}").touch()
    harness.wait_for_empty_scratch(server)
    server.process.wait_until(lambda: stored_files(server) == kept)
    assert len(result(server, calm, "parquet")) == 400_000


def test_a_dataset_of_release_1_0_0_is_scored(start_server, tmp_path):
    data = shutil.copytree(ROOT / "tests/fixtures/1.0.0/data", tmp_path / "data")
    server = start_server(data_dir=data)
    [dataset] = body(server.client.get("/datasets"))["items"]
    scoring = score(server, "churn", dataset["id"], keep=["age", "use", "plan", "spend"])
    assert "respelled_numbers" in warning_codes(scoring)
    table = result(server, scoring, "parquet")
    expected = server.probability("churn", table.select([0, 1, 2, 3]).to_pylist())
    assert table["probability_yes"].to_pylist() == [row[1] for row in expected["probabilities"]]
    assert len(table) == dataset["rows"]
