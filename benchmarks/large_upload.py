"""Uploads and trains on a large CSV file, while a client keeps asking for predictions.

    python -m benchmarks.large_upload [--megabytes 1000]

It runs at a tenth of that size and then at the full size, which needs 4 GB of disk.
"""

import argparse
import io
import math
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.measure import MB, hardware, peak_memory, print_table
from tests.support.server import Api, Server, body

FEATURES = 20
STRETCH_ROWS = 50_000
PLANS = np.array(["basic", "plus", "team"])
MOST_API_BYTES = 500 * MB
MOST_TIME_RATIO = 12


@dataclass
class Run:
    rows: int
    size: int
    upload_seconds: float
    arrow_seconds: float
    """What `pyarrow.csv.read_csv` takes to load the file, with its threads."""
    training_seconds: float
    peaks: dict[str, int]
    latencies: list[float]

    @property
    def seconds(self):
        return self.upload_seconds + self.training_seconds


def stretch():
    """The header, and rows of numbers with some blanks, a text column and a label."""
    random = np.random.default_rng(0)
    numbers = random.normal(size=(FEATURES, STRETCH_ROWS)).round(6)
    scores = random.normal(size=FEATURES) / 3 @ numbers + random.logistic(size=STRETCH_ROWS)
    columns = {f"x{at + 1}": pa.array(values) for at, values in enumerate(numbers)}
    columns["x1"] = pa.array(numbers[0], mask=random.random(STRETCH_ROWS) < 0.01)
    columns["plan"] = random.choice(PLANS, STRETCH_ROWS)
    columns["churn"] = np.where(scores > 0, "yes", "no")
    file = io.BytesIO()
    pyarrow.csv.write_csv(pa.table(columns), file, pyarrow.csv.WriteOptions(quoting_style="none"))
    header, _, rows = file.getvalue().partition(b"\n")
    return header + b"\n", rows


def write_file(path, header, rows, repeats):
    with path.open("wb") as file:
        file.write(header)
        file.writelines([rows] * repeats)


def keep_predicting(url, model, done):
    """The latency of each request. One that fails ends the benchmark."""
    api, latencies = Api(url), []
    row = {f"x{at + 1}": 0.5 for at in range(FEATURES)} | {"plan": "team"}
    with api.client:
        while not done.wait(0.02):
            start = time.perf_counter()
            api.predict(model, [row])
            latencies.append(time.perf_counter() - start)
    return latencies


def upload_and_train(server, path):
    start = time.perf_counter()
    with path.open("rb") as file:
        dataset = body(server.client.post("/datasets", files={"file": file}, timeout=600), 201)
    uploaded = time.perf_counter()
    model = server.train(algorithm="logistic", target="churn", dataset_id=dataset["id"])
    assert model["metrics"]["train"]["rows"] == dataset["rows"]
    return model, dataset["rows"], uploaded - start, time.perf_counter() - uploaded


def role(process):
    """Apart from the API and the trainer's processes, there are only those that read files."""
    words = set(process.cmdline())
    return "API" if "api" in words else "trainer" if words & {"trainer", "fitter"} else "reader"


def measure(server, path, served):
    processes = server.process.descendants()
    roles = {process.pid: role(process) for process in processes}
    done = threading.Event()
    with ThreadPoolExecutor(1) as pool, peak_memory(server.process.descendants) as peaks:
        predicting = pool.submit(keep_predicting, server.url, served, done)
        try:
            _, rows, upload, training = upload_and_train(server, path)
        finally:
            done.set()
    by_role = {}
    for pid, peak in peaks.items():
        name = roles.get(pid, "reader")
        by_role[name] = max(by_role.get(name, 0), peak)
    start = time.perf_counter()
    pyarrow.csv.read_csv(path)
    arrow = time.perf_counter() - start
    return Run(rows, path.stat().st_size, upload, arrow, training, by_role, predicting.result())


def report(runs):
    header = ["Rows", "CSV, MB", "Upload, s", "Over Arrow's", "Training, s", "API, MB"]
    header += ["Reader, MB", "Trainer, MB", "Predictions", "p99, ms", "Slowest, ms"]
    lines = [
        [
            f"{run.rows:,}",
            f"{run.size / MB:.0f}",
            f"{run.upload_seconds:.1f}",
            f"{run.upload_seconds / run.arrow_seconds:.1f}",
            f"{run.training_seconds:.1f}",
            *(f"{run.peaks[name] / MB:.0f}" for name in ("API", "reader", "trainer")),
            len(run.latencies),
            *(f"{1000 * np.percentile(run.latencies, rank):.1f}" for rank in (99, 100)),
        ]
        for run in runs
    ]
    print_table(header, lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=1000, help="the larger file's size")
    header, rows = stretch()
    tenth = max(math.ceil(parser.parse_args().megabytes * MB / 10 / len(rows)), 1)
    print(hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder) / "server") as server:
        path = Path(folder) / "data.csv"
        write_file(path, header, rows, 1)
        served, *_ = upload_and_train(server, path)
        runs = []
        for repeats in (tenth, 10 * tenth):
            write_file(path, header, rows, repeats)
            runs.append(measure(server, path, served))
    report(runs)
    ratio, peak = runs[1].seconds / runs[0].seconds, runs[1].peaks["API"]
    print(f"Ten times the rows took {ratio:.1f} times as long (target: {MOST_TIME_RATIO}).")
    print(f"The API process peaked at {peak / MB:.0f} MB (target: {MOST_API_BYTES / MB:.0f}).")
    if ratio > MOST_TIME_RATIO or peak > MOST_API_BYTES:
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
