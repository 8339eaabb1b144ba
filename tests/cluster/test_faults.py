"""Workers and schedulers that die in mid-fit, and jobs that are cancelled."""

import pytest

from tests.cluster.data import assert_same_model, columns, request, upload
from tests.support.processes import wait_until
from tests.support.server import Server, body


def descent(iterations):
    """A fit that makes exactly this many passes."""
    options = {"solver": "gd", "learning_rate": 1e-3, "tolerance": 0.0}
    options["max_iterations"] = iterations
    return request(options=options, validation={"test_fraction": 0.0})


def start_fit(server, fields):
    """The model's ID, once it has reported an iteration."""
    model_id = body(server.client.post("/models", json=fields), 202)["id"]

    def is_iterating():
        model = body(server.client.get(f"/models/{model_id}"))
        assert model["status"] in ("queued", "running"), model
        return (model["progress"] or {}).get("iteration")

    wait_until(is_iterating)
    return model_id


@pytest.fixture(scope="module")
def table():
    return columns(140_000)


@pytest.fixture(scope="module")
def clustered(tmp_path_factory, cluster):
    settings = {"dask_scheduler": cluster.address, "cluster_wait_seconds": 5, "max_attempts": 2}
    with Server(tmp_path_factory.mktemp("clustered"), **settings) as server:
        yield server


@pytest.fixture(scope="module")
def dataset(clustered, table):
    return upload(clustered, table)


@pytest.fixture(autouse=True)
def repair(cluster):
    """Gives each test a scheduler and two workers."""
    if not cluster.scheduler.is_running:
        for worker in cluster.workers:
            worker.kill()
        cluster.start_scheduler()
    cluster.add_workers(2 - sum(worker.is_running for worker in cluster.workers))


@pytest.mark.parametrize(
    "fields",
    [descent(10**7), request("perceptron", options={"max_iterations": 10**7})],
    ids=["logistic", "perceptron"],
)
def test_cancelling_frees_the_workers(cluster, clustered, dataset, fields):
    model_id = start_fit(clustered, fields | {"dataset_id": dataset})
    assert cluster.tasks_held() > 0
    clustered.client.post(f"/models/{model_id}/cancel").raise_for_status()
    assert clustered.wait(model_id)["status"] == "cancelled"
    wait_until(lambda: cluster.tasks_held() == 0)


def test_a_killed_worker_changes_nothing(cluster, server, clustered, table, dataset):
    model_id = start_fit(clustered, descent(100) | {"dataset_id": dataset})
    next(worker for worker in cluster.workers if worker.is_running).kill()
    assert body(clustered.client.get(f"/models/{model_id}"))["status"] == "running"
    undisturbed = server.train(dataset_id=upload(server, table), **descent(100))
    assert_same_model(clustered.wait(model_id), undisturbed)


def test_a_lost_scheduler_fails_the_job_and_the_queue_moves_on(cluster, clustered, dataset):
    model_id = start_fit(clustered, descent(10**7) | {"dataset_id": dataset})
    cluster.scheduler.kill()
    model = clustered.wait(model_id)
    assert (model["status"], model["error"]["code"]) == ("failed", "cluster_unavailable")
    assert "scheduler" in model["error"]["detail"]
    clustered.train(algorithm="linear", X=[[1], [2], [3]], y=[2, 4, 6])
