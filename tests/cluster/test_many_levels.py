"""A cluster gives many levels the same effects as one machine, though they span its blocks."""

import numpy as np

from tests.additive.data import AUTO
from tests.additive.test_levels import orders
from tests.cluster.data import upload
from tests.support.server import Server


def test_a_cluster_gives_the_same_answers(tmp_path, server, cluster):
    table, _ = orders(140_000, "two", levels=20_000)
    rows = [{"merchant": f"m{at}", "x": 0.0} for at in range(500)]
    before = sum(cluster.tasks_done())
    with Server(tmp_path, dask_scheduler=cluster.address, cluster_wait_seconds=60) as clustered:
        answers = []
        for each in (clustered, server):
            request = {"algorithm": "logistic", "target": "y", "validation": {"test_fraction": 0}}
            model = each.train(dataset_id=upload(each, table), **request, **AUTO)
            answers.append(each.probability(model, rows)["probabilities"])
    assert sum(cluster.tasks_done()) > before + 2
    assert np.std(answers[0]) > 0.1
    np.testing.assert_allclose(*answers, atol=1e-6)
