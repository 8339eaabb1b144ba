"""Tests by time and by group, exposures and selection give the same model on a cluster."""

import numpy as np
import pytest

from tests.cluster.data import assert_same_model, columns, request, upload
from tests.support.server import Server

ROWS = 140_000
TWO_FOLDS = {"folds": 2}
REQUESTS = {
    "time": request("linear", "amount", validation={"time": "opened", **TWO_FOLDS}),
    "group": request(validation={"group": "shop", **TWO_FOLDS}, options={"cluster": "shop"}),
    "exposure": request(
        "poisson",
        "claims",
        exposure="years",
        features=["age", "noise"],
        selection={"method": "leave_one_out"},
        validation={"time": "opened", **TWO_FOLDS},
    ),
}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory, server, cluster):
    """The ID of the same table on a server with a cluster, and on one without."""
    random, table = np.random.default_rng(0), columns(ROWS)
    table["opened"] = random.integers(1.6e9, 1.7e9, ROWS).astype("datetime64[s]")
    table["shop"] = np.char.add("shop ", random.integers(0, 3_000, ROWS).astype(str))
    table["years"] = random.uniform(0.1, 2, ROWS)
    table["claims"] = random.poisson(table["years"] * np.exp(np.nan_to_num(table["age"]) / 40))
    folder = tmp_path_factory.mktemp("clustered")
    with Server(folder, dask_scheduler=cluster.address, cluster_wait_seconds=60) as clustered:
        yield {each: upload(each, table) for each in (clustered, server)}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_cluster_gives_the_same_model(cluster, datasets, name):
    before = sum(cluster.tasks_done())
    models = [each.train(dataset_id=id, **REQUESTS[name]) for each, id in datasets.items()]
    assert sum(cluster.tasks_done()) > before + 2
    assert models[0]["metrics"]["test"] is not None
    assert_same_model(*models)
