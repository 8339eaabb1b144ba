"""Logistic regression past one machine's memory, out of core and on Dask, through the HTTP API.

    python -m benchmarks.scaling [--rows 2000000 20000000] [--parts local cluster peer]

The full size needs 14 GB of disk. Its dask-ml part needs 12 GB of memory.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, get_task_stream

from benchmarks.measure import MB, hardware, peak_memory, print_table
from tests.cluster.dask_cluster import Cluster
from tests.support.peers import peer_python
from tests.support.server import Server, body

FEATURES = 20
GROUP_ROWS = 100_000
WARM_UP_ROWS = 200_000
MEMORY_LIMIT = "1GB"
PARTS = ("local", "cluster", "peer")


@dataclass
class Run:
    seconds: float
    peak_bytes: int
    coefficients: np.ndarray


def write_data(path, rows):
    random = np.random.default_rng(0)
    truth = random.normal(size=FEATURES) / 3
    schema = pa.schema({f"x{i + 1}": pa.float64() for i in range(FEATURES)} | {"y": pa.int64()})
    with pq.ParquetWriter(path, schema, compression="none", use_dictionary=False) as writer:
        for start in range(0, rows, GROUP_ROWS):
            columns = random.normal(size=(FEATURES, min(GROUP_ROWS, rows - start)))
            labels = truth @ columns + random.logistic(size=columns.shape[1]) > 0
            writer.write_table(pa.table([*columns, labels.astype(np.int64)], schema=schema))


def watch(*owners):
    """The peak memory of these processes and of all that they have started."""
    leaders = [psutil.Process(owner.pid) for owner in owners]
    processes = leaders + [child for owner in owners for child in owner.descendants()]
    return peak_memory(lambda: processes, interval=0.1)


def upload(folder, paths):
    """Each size's dataset ID. Every later server opens the same data folder."""
    datasets, table = {}, []
    with Server(folder, max_job_bytes=MEMORY_LIMIT) as server:
        for rows, path in paths.items():
            start = time.perf_counter()
            with path.open("rb") as file, watch(server.process) as peaks:
                reply = server.client.post("/datasets", files={"file": file}, timeout=600)
            datasets[rows] = body(reply, 201)["id"]
            seconds = time.perf_counter() - start
            table.append([f"{rows:,}", f"{seconds:.1f}", f"{max(peaks.values()) / MB:.0f}"])
    print_table(["Rows uploaded", "Seconds", "Largest process, MB"], table[1:])
    return datasets


def train(server, dataset, *others):
    request = {"algorithm": "logistic", "dataset_id": dataset, "target": "y"}
    with watch(server.process, *others) as peaks:
        start = time.perf_counter()
        model = server.train(**request, validation={"test_fraction": 0})
        seconds = time.perf_counter() - start
    coefficients = np.array(list(model["parameters"][0]["coefficients"].values()))
    return Run(seconds, max(peaks.values(), default=0), coefficients)


def medians(contenders, rounds):
    """Each contender's median time and highest memory. They take turns, to share any drift."""
    turns = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds)]
    return {
        name: Run(
            statistics.median(turn[name].seconds for turn in turns),
            max(turn[name].peak_bytes for turn in turns),
            turns[0][name].coefficients,
        )
        for name in contenders
    }


def measure_local(folder, datasets, rounds):
    warm_up, *sizes = datasets
    with Server(folder, max_job_bytes=MEMORY_LIMIT) as server:
        train(server, datasets[warm_up])
        fits = {("out of core", rows): partial(train, server, datasets[rows]) for rows in sizes}
        return medians(fits, rounds)


def measure_cluster(folder, datasets, rounds):
    warm_up, *sizes = datasets
    runs = {}
    with Cluster(folder / "dask", workers=0, memory_limit=MEMORY_LIMIT) as cluster:
        server = Server(folder, max_job_bytes=MEMORY_LIMIT, dask_scheduler=cluster.address)
        with server:
            for name in ("1 worker", "2 workers"):
                cluster.add_workers(1)
                processes = [cluster.scheduler, *cluster.workers]
                train(server, datasets[warm_up])
                fits = {(name, n): partial(train, server, datasets[n], *processes) for n in sizes}
                runs |= medians(fits, rounds)
            print_traffic(cluster, partial(train, server, datasets[sizes[-1]]))
    return runs


def print_traffic(cluster, fit):
    """Counts all of the loopback interface, so headers, heartbeats and polling are included."""

    def sent():
        counters = psutil.net_io_counters(pernic=True)
        return sum(counters[name].bytes_sent for name in ("lo", "lo0") if name in counters)

    with Client(cluster.address) as client, get_task_stream(client) as stream:
        before = sent()
        fit()
        traffic = sent() - before
    reading = [task for task in stream.data if task["key"][0].startswith(("fold", "map"))]
    passes = len({task["key"][0].rpartition("-")[2] for task in reading})
    shares = sorted(Counter(task["worker"] for task in reading).values())
    print_table(
        ["Passes", "Tasks a pass", "Tasks by worker", "kB a pass", "kB a task"],
        [
            [
                passes,
                len(reading) // passes,
                shares,
                f"{traffic / passes / 1e3:.0f}",
                f"{traffic / len(reading) / 1e3:.1f}",
            ]
        ],
    )


def measure_peer(folder, path):
    python = peer_python("dask-ml", "dask-ml", "pyarrow")
    script = Path(__file__).with_name("scaling_peer.py")
    cluster = Cluster(folder, memory_limit="0", dask=python.with_name("dask"))
    with cluster, watch(cluster.scheduler, *cluster.workers) as peaks:
        command = [python, "-W", "ignore", script, cluster.address, path]
        result = json.loads(subprocess.check_output(command, timeout=300))
    return Run(result["seconds"], max(peaks.values()), np.array(result["coefficients"]))


def print_runs(runs):
    table = []
    for (name, rows), run in runs.items():
        first = next(other for (_, size), other in runs.items() if size == rows)
        difference = np.abs(run.coefficients - first.coefficients).max()
        figures = [f"{run.seconds:.2f}", f"{run.seconds / rows * 1e6:.2f}"]
        table.append(
            [name, f"{rows:,}", *figures, f"{run.peak_bytes / MB:.0f}", f"{difference:.0e}"]
        )
    header = ["Mode", "Rows", "Seconds", "Per million rows", "Largest process, MB"]
    print_table([*header, "Coefficients differ by"], table)


def print_ratios(runs, rows):
    for slow, fast in (("1 worker", "2 workers"), ("dask-ml, 2 workers", "2 workers")):
        if (slow, rows) in runs and (fast, rows) in runs:
            ratio = runs[slow, rows].seconds / runs[fast, rows].seconds
            print(f"{fast}: {ratio:.2f}× as fast as {slow}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 6_000_000, 20_000_000])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=1)
    flags = parser.parse_args()
    largest = max(flags.rows)
    print(f"Logistic regression, {FEATURES} features, no test split. {hardware()}\n")
    with tempfile.TemporaryDirectory(prefix="linserve-scaling-") as scratch:
        folder = Path(scratch)
        if shutil.disk_usage(folder).free < 3 * 8 * FEATURES * sum(flags.rows):
            parser.error(f"There is too little free space in {folder.parent}.")
        paths = {rows: folder / f"{rows}.parquet" for rows in sorted({WARM_UP_ROWS, *flags.rows})}
        for rows, path in paths.items():
            write_data(path, rows)
        datasets = upload(folder, paths)
        runs = {}
        if "local" in flags.parts:
            runs |= measure_local(folder, datasets, flags.rounds)
        if "cluster" in flags.parts:
            runs |= measure_cluster(folder, datasets, flags.rounds)
        if "peer" in flags.parts:
            runs["dask-ml, 2 workers", largest] = measure_peer(folder / "peer", paths[largest])
    print_runs(runs)
    print_ratios(runs, largest)


if __name__ == "__main__":
    main()
