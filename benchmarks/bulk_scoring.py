"""Scores a stored dataset as a job, once in peace and once with its fitter killed half way.

    python -m benchmarks.bulk_scoring [--rows 10000000]

At the full size it needs 5 GB of disk.
"""

import argparse
import hashlib
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.measure import MB, hardware, peak_memory, print_table
from tests.jobs import harness
from tests.support.server import FINAL_STATES, Server, body

FEATURES = 5
STRETCH_ROWS = 250_000
PLANS = np.array(["basic", "plus", "team"])
MOST_BYTES = 1000 * MB


@dataclass
class Run:
    seconds: float
    download_seconds: float
    attempts: int
    fitter_bytes: int
    server_bytes: int
    """The peak of all the server's processes together, with a shared page counted once (PSS)."""
    summed_bytes: int
    """The same, with a shared page counted in each process that has it (RSS)."""
    sha256: str


def ids(start, rows):
    """They have leading zeros, which a number would lose."""
    return pc.utf8_lpad(pa.array(np.arange(start, start + rows)).cast(pa.string()), 9, "0")


def write_file(path, rows):
    random = np.random.default_rng(0)
    numbers = random.normal(size=(FEATURES, STRETCH_ROWS)).round(4)
    scores = numbers.sum(axis=0) + random.logistic(size=STRETCH_ROWS)
    columns = {f"x{at + 1}": values for at, values in enumerate(numbers)}
    columns |= {"plan": random.choice(PLANS, STRETCH_ROWS), "churn": np.where(scores > 0, "y", "n")}
    stretch = pa.table(columns)
    with path.open("wb") as file:
        for start in range(0, rows, STRETCH_ROWS):
            some = stretch.slice(0, rows - start)
            options = pyarrow.csv.WriteOptions(include_header=not start, quoting_style="none")
            pyarrow.csv.write_csv(some.add_column(0, "id", ids(start, len(some))), file, options)


def memory_now(server):
    """The PSS and the RSS of all the server's processes."""
    found = []
    for process in [psutil.Process(server.process.pid), *server.process.descendants()]:
        with suppress(psutil.NoSuchProcess):
            found.append(process.memory_full_info())
    return sum(each.pss for each in found), sum(each.rss for each in found)


@contextmanager
def server_memory(server):
    """Yields the samples of `memory_now` so far."""
    samples, done = [], threading.Event()

    def sample():
        while not done.wait(0.25):
            samples.append(memory_now(server))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        done.set()
        sampler.join()


def kill_half_way(server, scoring_id):
    def is_half_done():
        scoring = body(server.client.get(f"/scorings/{scoring_id}"))
        if scoring["status"] in FINAL_STATES:
            sys.exit("The job ended before it could be killed. Give more --rows.")
        return scoring["progress"] and scoring["progress"]["fraction"] >= 0.4

    while not is_half_done():
        time.sleep(0.05)
    started = harness.events(server.process, "job_started", scoring_id=scoring_id)
    psutil.Process(started[-1]["fitter"]).kill()


def run(server, request, output, *, kill):
    start = time.perf_counter()
    with peak_memory(server.process.descendants) as peaks, server_memory(server) as totals:
        scoring = body(server.client.post("/scorings", json=request), 202)
        path = f"/scorings/{scoring['id']}"
        if kill:
            kill_half_way(server, scoring["id"])
        while scoring["status"] not in FINAL_STATES:
            scoring = body(server.client.get(path, params={"wait": 30}))
        assert scoring["status"] == "ready", scoring["error"]
        scored = time.perf_counter()
        with server.client.stream("GET", f"{path}/result") as reply, output.open("wb") as file:
            file.writelines(reply.raise_for_status().iter_bytes())
        downloaded = time.perf_counter()
    server.client.delete(path).raise_for_status()
    started = harness.events(server.process, "job_started", scoring_id=scoring["id"])
    fitters = [event["fitter"] for event in started]
    with output.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    memory = max(peaks[pid] for pid in fitters), *map(max, zip(*totals, strict=True))
    return Run(scored - start, downloaded - scored, len(started), *memory, digest)


def is_in_order(output, rows):
    options = pyarrow.csv.ConvertOptions(column_types={"id": pa.string()}, include_columns=["id"])
    seen = 0
    for batch in pyarrow.csv.open_csv(output, convert_options=options):
        if batch["id"] != ids(seen, len(batch)):
            return False
        seen += len(batch)
    return seen == rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows = parser.parse_args().rows
    print(hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder) / "server") as server:
        path = Path(folder) / "data.csv"
        write_file(path, 5_000)
        model = server.upload(path, "logistic", "churn", exclude=["id"])
        write_file(path, rows)
        with path.open("rb") as file:
            dataset = body(server.client.post("/datasets", files={"file": file}, timeout=600), 201)
        request = {"model_id": model["id"], "dataset_id": dataset["id"], "keep": ["id"]}
        idle = memory_now(server)
        calm = run(server, request, path, kill=False)
        in_order = is_in_order(path, rows)
        killed = run(server, request, path, kill=True)
    header = [f"{rows:,} rows", "Attempts", "Job, s", "Download, s", "Fitter RSS, MB"]
    header += ["Server PSS, MB", "Sum of RSS, MB"]
    lines = [
        [
            *(name, each.attempts, f"{each.seconds:.1f}", f"{each.download_seconds:.1f}"),
            *(
                f"{size / MB:.0f}"
                for size in (each.fitter_bytes, each.server_bytes, each.summed_bytes)
            ),
        ]
        for name, each in (("In peace", calm), ("Killed half way", killed))
    ]
    before = ["Before the job", "", "", "", "", *(f"{size / MB:.0f}" for size in idle)]
    print_table(header, [before, *lines])
    peak = max(calm.server_bytes, killed.server_bytes)
    is_same = calm.sha256 == killed.sha256
    print(f"Every ID came back in order, with its zeros: {in_order}.")
    print(f"The kill changed no byte of the result: {is_same}.")
    print(f"The whole server peaked at {peak / MB:.0f} MB (target: {MOST_BYTES / MB:.0f}).")
    if not (in_order and is_same and peak < MOST_BYTES):
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
