"""A model with text is the same on a Dask cluster as on one machine."""

from functools import partial

import pytest

from app.jobs.cluster import cluster_blocks
from models_core.table import Table
from models_core.training.train import train
from tests.cluster.dask_cluster import Cluster
from tests.text.data import spec_of, tickets


@pytest.mark.slow
def test_both_workers_help_to_make_the_same_model(tmp_path):
    table, spec = Table.from_columns(tickets(400, noise=0.2)), spec_of(validation={})
    loaders = [partial(table.take, slice(at, at + 100)) for at in range(0, 400, 100)]
    with Cluster(tmp_path) as cluster:
        with cluster_blocks(cluster.address, loaders, patience=60, one_worker=False) as blocks:
            on_cluster = train(blocks, spec)
        assert min(cluster.tasks_done()) > 1
    alone = train(table, spec)
    assert on_cluster.predictor == alone.predictor
    assert on_cluster.metrics.test.accuracy == alone.metrics.test.accuracy > 0.7
