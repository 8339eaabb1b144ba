"""With datasets in an object store, the API, the trainer and the workers need no common disk."""

import pytest

from tests.bulk import helpers as bulk
from tests.cluster.dask_cluster import Cluster
from tests.cluster.data import assert_same_model, columns, request, upload
from tests.cluster.object_store import BUCKET, object_store
from tests.exports.data import CHURN
from tests.support.processes import wait_until
from tests.support.server import Server, body

PREFIX = f"{BUCKET}/linserve"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with object_store(tmp_path_factory.mktemp("store")) as store:
        yield store


@pytest.fixture(scope="module")
def remote(tmp_path_factory, store):
    folder = tmp_path_factory.mktemp("remote")
    with Cluster(folder / "dask", env=store.env) as cluster:
        settings = {"dask_scheduler": cluster.address, "cluster_wait_seconds": 60}
        with Server(folder, env=store.env, dataset_url=f"s3://{PREFIX}", **settings) as server:
            yield server


@pytest.mark.parametrize("rows", [2_000, 140_000], ids=["on the trainer", "on the workers"])
def test_training_reads_from_the_store(server, remote, store, rows):
    table = columns(rows)
    dataset = upload(remote, table)
    model = remote.train(dataset_id=dataset, **request())
    assert_same_model(model, server.train(dataset_id=upload(server, table), **request()))
    assert any(dataset in key for key in store.files.find(PREFIX))
    assert not list(remote.folder.rglob("*.parquet"))


def test_evaluating_and_deleting_reach_the_store(remote, store):
    dataset = upload(remote, columns(2_000))
    model = remote.train(dataset_id=dataset, **request("linear", "amount", weight=None))
    reply = remote.client.post(f"/models/{model['id']}/evaluate", json={"dataset_id": dataset})
    assert body(reply)["metrics"]["rmse"] == pytest.approx(model["metrics"]["train"]["rmse"])
    remote.client.delete(f"/datasets/{dataset}").raise_for_status()
    wait_until(lambda: not any(dataset in key for key in store.files.find(PREFIX)))


def test_no_request_chooses_a_location(remote, store, tmp_path):
    dataset = upload(remote, columns(2_000))
    key = f"{PREFIX}/{dataset}.parquet"
    store.files.copy(key, f"{BUCKET}/private.parquet")
    store.files.get_file(key, tmp_path / "private.parquet")
    stems = ["../private", f"s3://{BUCKET}/private", str(tmp_path / "private"), f"x/../{dataset}"]
    for location in [*stems, *(f"{stem}.parquet" for stem in stems), "*"]:
        reply = remote.client.post("/models", json=request(dataset_id=location))
        assert reply.status_code in (404, 422), location

    before = set(store.files.find(BUCKET))
    reply = remote.client.post("/datasets", files={"file": ("../escape.csv", "a,b\n1,2\n3,4\n")})
    added = {key.rpartition(".")[0] for key in set(store.files.find(BUCKET)) - before}
    assert added == {f"{PREFIX}/{body(reply, 201)['id']}"}


def test_a_scoring_reads_from_the_store_and_keeps_its_result_there(remote, store):
    model, content = remote.upload(CHURN, "logistic", "churn")["id"], bulk.customers(100)
    before = set(store.files.find(PREFIX))
    dataset = bulk.store(remote, content)
    scoring = bulk.score(remote, model, dataset, keep=["id"])
    assert bulk.result(remote, scoring) == bulk.in_one_request(remote, model, content, keep="id")[0]
    assert len(bulk.result(remote, scoring, "parquet")) == 100
    for path in (f"/scorings/{scoring['id']}", f"/datasets/{dataset}"):
        remote.client.delete(path).raise_for_status()
    assert set(store.files.find(PREFIX)) == before
