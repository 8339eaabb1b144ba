"""A forecast is the same on a cluster, with its spike explained away and its trend carried on."""

import numpy as np
import pytest

from tests.cluster.data import upload
from tests.support.server import Server, body

ROWS, DAYS = 140_000, 200


@pytest.mark.slow
def test_a_cluster_gives_the_same_forecast(tmp_path, server, cluster):
    random = np.random.default_rng(0)
    day = random.integers(0, DAYS, ROWS)
    truth = 100 + 0.1 * day + 500 * (day == 150)
    table = {"date": np.datetime64("2021-01-01") + day, "amount": random.normal(truth, 5)}
    asked = {"algorithm": "linear", "target": "amount", "transform": {"auto": True}}
    before, forecasts = sum(cluster.tasks_done()), []
    with Server(tmp_path, dask_scheduler=cluster.address, cluster_wait_seconds=60) as clustered:
        for each in (clustered, server):
            model = each.train(dataset_id=upload(each, table), **asked)
            effects = body(each.client.get(f"/models/{model['id']}/effects"))
            assert "2021-05-31" in effects["choices"][-1]
            later = {"rows": [{"date": "2021-08-09"}]}
            reply = each.client.post(f"/models/{model['id']}/predict", json=later)
            forecasts += body(reply)["predictions"]
    assert sum(cluster.tasks_done()) > before + 2
    assert forecasts[0] == pytest.approx(forecasts[1], rel=1e-6)
    assert forecasts[0] == pytest.approx(100 + 0.1 * 220 + 500 / DAYS, abs=1)
