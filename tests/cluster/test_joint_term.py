"""A cluster learns the joint term that one machine does, from rows in several blocks."""

import numpy as np

from tests.cluster.data import upload
from tests.support.server import Server


def test_a_cluster_learns_the_same_term(tmp_path, server, cluster):
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (140_000, 3)).round(2)
    truth = 4 * x.prod(axis=1)
    table = {"a": x[:, 0], "b": x[:, 1], "c": x[:, 2], "y": truth + random.normal(size=len(x))}
    rows = [dict(zip("abc", row, strict=True)) for row in x[:500].tolist()]
    before = sum(cluster.tasks_done())
    with Server(tmp_path, dask_scheduler=cluster.address, cluster_wait_seconds=60) as clustered:
        answers = []
        for each in (clustered, server):
            request = {"target": "y", "validation": {"test_fraction": 0}}
            model = each.train(dataset_id=upload(each, table), **request)
            answers.append(each.predict(model, rows)["predictions"])
    assert sum(cluster.tasks_done()) > before + 2
    assert np.std(answers[0] - truth[:500]) < 0.15 * truth.std()
    np.testing.assert_allclose(*answers, atol=1e-3)
