"""Damaged rows and files are named, and spoil nothing else."""

import os
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest

from tests.jobs import harness
from tests.support.caps import capped
from tests.support.needs import need
from tests.support.processes import installed
from tests.support.server import Server, body, problem

pytestmark = pytest.mark.slow

CSV = "x,y\n" + "".join(f"{x},{2 * x + x % 3}\n" for x in range(200))
DAMAGE = {
    "cut": "substr({0}, 1, 20)",
    "other_shape": "'[]'",
    "not_utf8": "CAST(x'7bff7d' AS TEXT)",
}


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """Root ignores a folder's permissions, so the server runs without that capability."""
    folder, program = tmp_path_factory.mktemp("server"), None
    if os.geteuid() == 0:
        setpriv = need(shutil.which("setpriv"), "Running as root needs util-linux's setpriv.")
        program = folder / "linserve"
        drop = "--bounding-set=-dac_override --inh-caps=-dac_override"
        program.write_text(f'#!/bin/sh\nexec {setpriv} {drop} "{installed("linserve")}" "$@"\n')
        program.chmod(0o755)
    keys = {"api_keys": "full", "predict_keys": "predict"}
    with Server(folder, program=program, max_attempts=1, **keys) as server:
        yield server


@pytest.fixture
def server(shared_server):
    with capped(shared_server, cpu_seconds=30):
        yield shared_server


def alter(server, statement, *parameters):
    with closing(sqlite3.connect(server.data_dir / "linserve.db", timeout=20)) as file, file:
        assert file.execute(statement, parameters).rowcount == 1


def post_table(server):
    return server.client.post("/datasets", files={"file": ("a.csv", CSV)})


def listed(server, resource):
    return [item["id"] for item in body(server.client.get(f"/{resource}"))["items"]]


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_spec_is_named_and_breaks_no_list(server, damage):
    model_id = server.train(**harness.request())["id"]
    alter(server, f"UPDATE models SET spec = {damage.format('spec')} WHERE id = ?", model_id)
    assert model_id in listed(server, "models")
    refusal = problem(server.client.get(f"/models/{model_id}"), 409)
    assert refusal["code"] == "model_damaged"
    assert "spec" in refusal["detail"]
    assert server.client.delete(f"/models/{model_id}").status_code == 204


@pytest.mark.parametrize("damage", [*DAMAGE.values(), None], ids=[*DAMAGE, "lost"])
def test_a_damaged_document_is_named_on_every_route(server, damage):
    model_id = server.train(**harness.request())["id"]
    change = f"UPDATE documents SET document = {damage}" if damage else "DELETE FROM documents"
    alter(server, f"{change.format('document')} WHERE model_id = ?", model_id)
    assert model_id in listed(server, "models")
    path, client = f"/models/{model_id}", server.client
    replies = [client.get(path + page) for page in ("", "/summary", "/report", "/export")]
    replies.append(client.post(f"{path}/predict", json={"rows": [[1, 2, 3]]}))
    assert [problem(reply, 409)["code"] for reply in replies] == ["model_damaged"] * len(replies)
    assert client.delete(path).status_code == 204


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_profile_is_named_and_breaks_no_list(server, damage):
    dataset_id, client = body(post_table(server), 201)["id"], server.client
    training = {"algorithm": "linear", "target": "y", "dataset_id": dataset_id}
    model = server.train(**training)
    change = f"UPDATE datasets SET profile = {damage.format('profile')} WHERE id = ?"
    alter(server, change, dataset_id)
    assert dataset_id in listed(server, "datasets")
    for reply in [
        client.get(f"/datasets/{dataset_id}"),
        client.post("/models", json=training),
        client.post(f"/models/{model['id']}/evaluate", json={"dataset_id": dataset_id}),
    ]:
        assert problem(reply)["code"] == "dataset_damaged"
    assert client.delete(f"/datasets/{dataset_id}").status_code == 204


@pytest.mark.parametrize(
    ("harm", "code"),
    [
        (os.unlink, "dataset_unreadable"),
        (lambda file: os.truncate(file, file.stat().st_size // 2), "dataset_damaged"),
    ],
    ids=["deleted", "cut"],
)
def test_a_harmed_file_is_named_by_jobs_and_by_evaluate(server, harm, code):
    model = server.upload(CSV, "linear", "y")
    dataset_id = body(post_table(server), 201)["id"]
    harm(server.data_dir / "datasets" / f"{dataset_id}.parquet")
    training = {"algorithm": "linear", "target": "y", "dataset_id": dataset_id}
    reply = server.client.post(f"/models/{model['id']}/evaluate", json={"dataset_id": dataset_id})
    for error in (problem(reply), server.wait(harness.submit(server, training))["error"]):
        assert error["code"] == code
        assert str(server.data_dir) not in error["detail"]


@contextmanager
def read_only(folder):
    folder.chmod(0o555)
    try:
        yield
    finally:
        folder.chmod(0o755)


@pytest.mark.parametrize("folder", ["scratch", "datasets"])
def test_a_folder_that_cannot_be_written_is_a_503_and_not_ready(server, folder):
    model, client = server.train(**harness.request()), server.client
    with read_only(server.data_dir / folder):
        for reply in [
            post_table(server),
            server.post_upload(CSV, "linear", "y"),
            client.post("/models", json=harness.request()),
            client.get("/health/ready"),
        ]:
            assert problem(reply, 503)["code"] == "storage_unavailable"
            assert "retry-after" in reply.headers
        server.predict(model, [[1, 2, 3]])
        assert "linserve_database_up 1" in client.get("/metrics").text
    assert server.is_ready()
    body(post_table(server), 201)


def test_a_key_that_only_scores_learns_nothing_of_a_failed_models_data(server):
    # Only the fit finds that one class has all of the weight.
    table = [{"x": x, "w": x % 2, "y": "secret" if x % 2 else "other"} for x in range(8)]
    training = {"algorithm": "logistic", "rows": table, "target": "y", "weight": "w"}
    model_id = harness.submit(server, training)
    assert "secret" in server.wait(model_id)["error"]["detail"]
    key, rows = {"Authorization": "Bearer predict"}, [[1]]
    for reply in [
        server.client.post("/predict", json={"model_id": model_id, "rows": rows}, headers=key),
        server.client.post(f"/models/{model_id}/invocations", json={"inputs": rows}, headers=key),
        server.client.get(f"/models/{model_id}/schema", headers=key),
        server.client.get(f"/v2/models/{model_id}", headers=key),
    ]:
        assert reply.status_code == 409
        assert "secret" not in reply.text
