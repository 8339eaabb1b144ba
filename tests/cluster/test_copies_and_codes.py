"""A cluster finds the same copies and codes as one machine, though they lie in other blocks."""

import numpy as np

from tests.cluster.data import assert_same_model, upload
from tests.support.server import Server


def test_a_cluster_gives_the_same_model(tmp_path, server, cluster):
    random = np.random.default_rng(0)
    x, level = random.normal(size=35_000), random.integers(30, size=35_000)
    y = x + random.normal(size=30)[level] + random.normal(size=35_000)
    table = {"x": x, "area": random.integers(10_000, 99_999, 30)[level], "y": y}
    table = {name: np.tile(cells, 4) for name, cells in table.items()}
    before = sum(cluster.tasks_done())
    with Server(tmp_path, dask_scheduler=cluster.address, cluster_wait_seconds=60) as clustered:
        models = [
            each.train(dataset_id=upload(each, table), algorithm="linear", target="y")
            for each in (clustered, server)
        ]
    assert sum(cluster.tasks_done()) > before + 2
    assert_same_model(*models)
    assert len(models[0]["parameters"][0]["coefficients"]) == 30
    assert "105,000 of the 140,000 rows" in models[0]["warnings"][0]["message"]
