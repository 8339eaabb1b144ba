"""The promises of `Blocks`, kept by a real cluster."""

import operator
import os
import signal
import socket
import threading
import time
from collections import Counter
from functools import partial

import numpy as np
import pytest

from app.jobs.cluster import cluster_blocks
from app.jobs.messages import ClusterUnavailable
from models_core.errors import DataError
from models_core.spec import Spec
from models_core.table import Table
from models_core.training.train import train
from tests.cluster.dask_cluster import Cluster
from tests.cluster.data import assert_same_model, columns, request
from tests.support.processes import wait_until


def open_on(cluster, loaders, one_worker=False):
    return cluster_blocks(cluster.address, loaders, patience=60, one_worker=one_worker)


def numbered(count):
    return [partial(np.full, 3, number) for number in range(count)]


def logged(count, log, megabytes=1):
    """Loaders that note each read in a file. Zeros take no memory until they are touched."""

    def load(number):
        with log.open("a") as reads:
            print(number, file=reads)
        return np.zeros(megabytes * 10**6, dtype=np.uint8)

    return [partial(load, number) for number in range(count)]


def reads(log):
    return Counter(log.read_text().split())


@pytest.mark.parametrize("count", [1, 2, 7, 300])
def test_results_are_combined_in_block_order(cluster, count):
    with open_on(cluster, numbered(count)) as blocks:
        assert list(blocks.map(lambda block: block[0])) == list(range(count))
        assert blocks.aggregate(lambda block: [block[0]], operator.add) == list(range(count))


def test_each_step_of_a_derivation_makes_a_block(cluster):
    with open_on(cluster, numbered(3)) as blocks:
        pieces = blocks.derive(lambda block: block + 10, lambda block: block + 20)
        with pieces.kept() as kept:
            negated = kept.derive(operator.neg)
            assert list(negated.map(lambda block: block[0])) == [-10, -20, -11, -21, -12, -22]


def test_functions_may_carry_large_arrays(cluster):
    ones = np.ones(100_000)
    with open_on(cluster, numbered(30)) as blocks:
        shifted = blocks.derive(lambda block: block + ones.sum())
        assert shifted.aggregate(lambda block: block[0] - ones.sum(), operator.add) == sum(
            range(30)
        )


def test_workers_read_kept_blocks_once_and_share_the_work(cluster, tmp_path):
    log = tmp_path / "reads"
    with open_on(cluster, logged(36, log)) as blocks, blocks.kept() as kept:
        processes = {process for _ in range(4) for process in kept.map(lambda _: os.getpid())}
    assert set(reads(log).values()) == {1}
    assert processes == {worker.pid for worker in cluster.workers}


def test_leaving_kept_frees_the_workers(cluster):
    with open_on(cluster, numbered(9)) as blocks:
        with blocks.kept() as kept:
            kept.aggregate(len, operator.add)
            assert cluster.tasks_held() > 0
        wait_until(lambda: cluster.tasks_held() == 0)


def test_blocks_beyond_the_workers_memory_are_read_again(cluster, tmp_path):
    def blocks_held(log):
        with open_on(cluster, logged(25, log, megabytes=100)) as blocks, blocks.kept() as kept:
            for _ in range(3):
                assert kept.aggregate(len, operator.add) == 25 * 10**8
        wait_until(lambda: cluster.tasks_held() == 0)
        return sum(count == 1 for count in reads(log).values())

    # Each worker has 1 GB, of which it gives 350 MB to blocks; the next job gets that room again.
    assert blocks_held(tmp_path / "first") == 6
    assert blocks_held(tmp_path / "second") == 6


def test_sequential_work_stays_on_the_worker_that_holds_the_blocks(cluster, tmp_path):
    def visit(loaders):
        return os.getpid(), sum(len(load()) for load in loaders)

    log = tmp_path / "reads"
    with open_on(cluster, logged(9, log), one_worker=True) as blocks, blocks.kept() as kept:
        (process, size), *others = {kept.in_one_place(visit) for _ in range(4)}
    assert not others
    assert process in {worker.pid for worker in cluster.workers}
    assert size == 9 * 10**6
    assert set(reads(log).values()) == {1}


def test_fits_run_side_by_side(cluster):
    all_started = threading.Barrier(3, timeout=60)

    def fit(blocks, factor):
        all_started.wait()
        return blocks.aggregate(lambda block: factor * block[0], operator.add)

    with open_on(cluster, numbered(5)) as blocks:
        assert blocks.side_by_side([partial(fit, blocks, k) for k in (1, 2, 3)]) == [10, 20, 30]


def test_a_fault_in_the_data_stays_one(cluster):
    def refuse(_):
        raise DataError("negative_weight", "Row 3 has a negative weight.")

    with open_on(cluster, numbered(4)) as blocks, pytest.raises(DataError, match="Row 3") as caught:
        blocks.aggregate(refuse, operator.add)
    assert caught.value.code == "negative_weight"


def test_a_dataset_that_workers_cannot_read_names_the_setting_and_no_path(cluster, tmp_path):
    with (
        open_on(cluster, [(tmp_path / "absent.parquet").read_bytes]) as blocks,
        pytest.raises(ClusterUnavailable, match="LINSERVE_DATASET_URL") as caught,
    ):
        blocks.aggregate(len, operator.add)
    assert "absent" not in str(caught.value)


def test_a_task_stops_when_its_job_has_gone(cluster, tmp_path):
    def for_ever(loaders):
        while True:
            loaders[0]()
            time.sleep(0.01)

    def run(blocks):
        with pytest.raises(ClusterUnavailable):
            blocks.in_one_place(for_ever)

    log = tmp_path / "reads"
    with open_on(cluster, logged(1, log)) as blocks:
        threading.Thread(target=run, args=[blocks], daemon=True).start()
        wait_until(log.exists)
    wait_until(lambda: cluster.tasks_held() == 0)


# Neither the size of the blocks nor where they are worked on changes the model.

ROWS = 1_500
TWO_FOLDS = {"folds": 2, "test_fraction": 0.0}

REQUESTS = {
    "logistic": request(),
    "linear": request("linear", "amount"),
    "lda": request("lda", "tier"),
    "tuned": request("linear", "amount", options={"l1": "auto"}, validation=TWO_FOLDS),
    "selected": request("lda", selection={"method": "leave_one_out"}, validation=TWO_FOLDS),
    "expanded": request("linear", "amount", transform={"degree": 2, "pca": 5}),
    "kernel": request("lda", transform={"kernel": {"type": "rbf", "components": 8}}),
    "firth": request(options={"firth": True}, validation=TWO_FOLDS),
}
CASES = [(name, 751) for name in REQUESTS] + [(name, 97) for name in ("logistic", "linear", "lda")]


def block(table, start, size):
    """With levels of its own, as a block of a stored dataset has."""
    cut = Table.from_columns({name: cells[start : start + size] for name, cells in table.items()})
    return Table(cut.names, cut.numbers, cut.coded, start)


def as_reply(model):
    predictor = model.predictor
    return model.model_dump(include={"metrics", "warnings"}) | {
        "features": predictor.features,
        "classes": predictor.classes,
        "parameters": [predictor.intercepts, predictor.coefficients],
    }


@pytest.mark.parametrize(("name", "size"), CASES)
def test_blocks_on_a_cluster_give_the_model_of_one_block(cluster, name, size):
    table, spec = columns(ROWS), Spec(**REQUESTS[name])
    pieces = [block(table, start, size) for start in range(0, ROWS, size)]
    loaders = [partial(piece.take, slice(None)) for piece in pieces]
    with cluster_blocks(cluster.address, loaders, patience=60, one_worker=False) as blocks:
        model = train(blocks, spec)
    assert_same_model(as_reply(model), as_reply(train(block(table, 0, ROWS), spec)))


# However the cluster fails, a pass ends with an error that says so.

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
