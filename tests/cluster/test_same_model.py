"""The same request gives the same model on a cluster as on one machine."""

import pytest

from tests.cluster.data import assert_same_model, columns, request, upload
from tests.support.server import Server, body

ROWS = 140_000

REQUESTS = {
    "logistic": request(),
    "linear": request("linear", "amount"),
    "lda": request("lda", "tier"),
    "multinomial": request(target="tier", options={"class_weight": "balanced", "l2": 2.0}),
}


@pytest.fixture(scope="module")
def clustered(tmp_path_factory, cluster):
    folder = tmp_path_factory.mktemp("clustered")
    with Server(folder, dask_scheduler=cluster.address, cluster_wait_seconds=60) as server:
        yield server


@pytest.fixture(scope="module")
def train_both(server, clustered):
    table = columns(ROWS)
    datasets = {each: upload(each, table) for each in (clustered, server)}
    return lambda fields: [each.train(dataset_id=id, **fields) for each, id in datasets.items()]


def tasks_during(cluster, work):
    before = cluster.tasks_done()
    work()
    return sorted(now - then for now, then in zip(cluster.tasks_done(), before, strict=True))


@pytest.mark.parametrize("name", REQUESTS)
def test_both_workers_help_to_make_the_same_model(cluster, train_both, name):
    tasks = tasks_during(cluster, lambda: assert_same_model(*train_both(REQUESTS[name])))
    # One task only checks the version.
    assert min(tasks) > 1


def test_the_perceptron_gives_the_same_model(cluster, train_both):
    fields = request("perceptron", options={"max_iterations": 3})
    assert max(tasks_during(cluster, lambda: assert_same_model(*train_both(fields)))) > 1


@pytest.mark.parametrize("test_rows", [2_000, 110_000], ids=["on the trainer", "on the cluster"])
def test_a_second_dataset_gives_the_same_test_figures(server, clustered, test_rows):
    tables = columns(ROWS), columns(test_rows)
    models = []
    for each in (clustered, server):
        training_id, test_id = (upload(each, table) for table in tables)
        fields = request(dataset_id=training_id, validation={"dataset_id": test_id})
        models.append(each.train(**fields))
    assert_same_model(*models)
    assert models[0]["metrics"]["test"]["rows"] == models[1]["metrics"]["test"]["rows"] <= test_rows


def test_a_small_job_stays_on_the_trainer(cluster, clustered):
    dataset = upload(clustered, columns(2_000))
    assert tasks_during(cluster, lambda: clustered.train(dataset_id=dataset, **request())) == [0, 0]


def test_bad_data_found_by_a_worker_is_explained(clustered):
    table = columns(ROWS)
    table["spend"][-1], table["importance"][-1] = 1e200, 1
    fields = request(dataset_id=upload(clustered, table), transform={"degree": 2})
    model = clustered.wait(body(clustered.client.post("/models", json=fields), 202)["id"])
    assert model["status"] == "failed"
    assert model["error"]["code"] not in ("job_crashed", "cluster_unavailable")


def test_a_list_of_datasets_gives_the_model_of_one_table(server, cluster, clustered):
    table = columns(ROWS)
    table["churn"] = table["churn"] == "yes"
    first, second = (
        {name: values[rows] for name, values in table.items()}
        for rows in (slice(50_000), slice(50_000, None))
    )
    second["churn"] = second["churn"].astype(int)
    before = cluster.tasks_done()
    ids = [upload(clustered, first), upload(clustered, second)]
    model = clustered.train(dataset_id=ids, **request())
    assert all(now > then + 1 for now, then in zip(cluster.tasks_done(), before, strict=True))
    assert_same_model(model, server.train(dataset_id=upload(server, table), **request()))
