"""A dataset larger than a job's memory limit streams, and gives the same model."""

import numpy as np

from tests.cluster.data import assert_same_model, upload
from tests.support.server import Server

ROWS, FEATURES = 1_200_000, 30
LIMIT = 250_000_000


def test_a_dataset_larger_than_the_memory_limit_trains(tmp_path):
    assert 8 * ROWS * FEATURES > LIMIT
    random = np.random.default_rng(0)
    numbers = random.integers(-4, 5, (FEATURES, ROWS), dtype=np.int8)
    table = {f"x{at}": column for at, column in enumerate(numbers)}
    table["x0"] = np.where(random.random(ROWS) < 0.01, np.nan, numbers[0])
    table["y"] = numbers[0] - numbers[1] + 3 * random.logistic(size=ROWS) > 0

    # The limit is enforced: a job that held every block would fail.
    with Server(tmp_path, max_job_bytes=LIMIT) as server:
        fields = {"algorithm": "logistic", "target": "y", "dataset_id": upload(server, table)}
        streamed = server.train(**fields)
        halves = [{name: np.split(table[name], 2)[at] for name in table} for at in (0, 1)]
        ids = [upload(server, half) for half in halves]
        assert_same_model(server.train(**fields | {"dataset_id": ids}), streamed)
    with Server(tmp_path) as server:
        assert_same_model(streamed, server.train(**fields))
