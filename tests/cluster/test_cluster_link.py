"""However the cluster fails, a pass ends with an error that says so."""

import operator
import os
import signal
import socket
from functools import partial

import numpy as np
import pytest

from app.jobs.cluster import cluster_blocks
from app.jobs.messages import ClusterUnavailable
from tests.cluster.dask_cluster import Cluster

LOADERS = [partial(np.ones, 3)] * 4


def open_at(address, patience=2):
    return cluster_blocks(address, LOADERS, patience=patience, one_worker=False)


def test_no_scheduler_at_the_address():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ClusterUnavailable, match="cannot be reached"), open_at(address, 0.2):
            pass


def test_a_cluster_without_workers(tmp_path):
    with (
        Cluster(tmp_path, workers=0) as cluster,
        pytest.raises(ClusterUnavailable, match="no workers"),
        open_at(cluster.address),
    ):
        pass


def test_a_scheduler_that_hangs(tmp_path):
    with Cluster(tmp_path, workers=1) as cluster, open_at(cluster.address, 4) as blocks:
        assert blocks.aggregate(len, operator.add) == 12
        os.kill(cluster.scheduler.pid, signal.SIGSTOP)
        with pytest.raises(ClusterUnavailable, match="scheduler was lost"):
            blocks.aggregate(len, operator.add)
        cluster.scheduler.kill()


def test_a_worker_with_another_version(tmp_path):
    metadata = tmp_path / "site" / "linserve-0.1.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text("Name: linserve\nVersion: 0.1\n")
    with (
        Cluster(tmp_path, workers=1, env={"PYTHONPATH": str(tmp_path / "site")}) as cluster,
        pytest.raises(ClusterUnavailable, match="version of linserve"),
        open_at(cluster.address, 60),
    ):
        pass
