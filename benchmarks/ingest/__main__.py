"""From a CSV file to a stored dataset and to a ready model, over HTTP, beside Arrow and glum.

    python -m benchmarks.ingest [--rows 1000000] [--rounds 3]

Needs curl, which sends the file.
"""

import argparse
import json
import signal
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.ingest import peers
from benchmarks.ingest.table import LEVELS, TARGET, write_csv
from benchmarks.ingest.uploads import post, settled_seconds, store
from benchmarks.measure import MB, hardware, interleaved, print_table
from tests.jobs.harness import events
from tests.support.server import Server

NO_SPLIT = {"validation": {"test_fraction": 0}}
CHECKED_ROWS = 1_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    # The server is in a process group of its own, and stops only if this one unwinds.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        path = Path(folder, "table.csv")
        write_csv(path, flags.rows)
        print(f"{hardware()}; {flags.rows:,} rows, {path.stat().st_size / MB:.0f} MB\n")
        server.process.wait_until(lambda: events(server.process, "fitter_warm"))
        first = settled_seconds(server, partial(store, server, path))
        check_agreement(server, path)
        works = {
            "dataset": partial(store, server, path),
            "arrow": partial(peers.arrow, path),
            "no split": partial(train, server, path, NO_SPLIT),
            "defaults": partial(train, server, path, {}),
        } | {solver: partial(peers.polars_with_glum, path, solver) for solver in peers.GLUM_SOLVERS}
        timed = {name: partial(settled_seconds, server, work) for name, work in works.items()}
        report(interleaved(timed, flags.rounds) | {"first": first})


def train(server, path, spec):
    fields = {"algorithm": "logistic", "target": TARGET, "spec": json.dumps(spec)}
    model = post(f"{server.url}/models/upload?wait=30", path, **fields)
    if model["status"] != "ready":
        model = server.wait(model["id"])
    assert model["status"] == "ready", model["error"]
    return model


def check_agreement(server, path):
    """Both sides fit the same model."""
    rows = pl.read_csv(path, n_rows=CHECKED_ROWS).drop(TARGET)
    ours = server.probability(train(server, path, NO_SPLIT), rows.to_dicts())["probabilities"]
    frame = rows.cast(dict.fromkeys(LEVELS, pl.Categorical)).to_pandas()
    theirs = peers.polars_with_glum(path, "irls-ls").predict(frame)
    np.testing.assert_allclose(np.array(ours)[:, 1], theirs, atol=1e-3)


def report(times):
    def cells(ours, theirs):
        return f"{times[ours]:.2f}", f"{times[theirs]:.2f}"

    uploads = {"dataset": "Warm", "first": "The first after a start"}
    print_table(
        ["CSV to a stored dataset", "linserve, s", "pyarrow.csv, s", "Times as long (target 2)"],
        [
            [label, *cells(name, "arrow"), f"{times[name] / times['arrow']:.2f}"]
            for name, label in uploads.items()
        ],
    )
    trainings = {"no split": ("No test split", 2), "defaults": ("Default options", 1.5)}
    peer = min(peers.GLUM_SOLVERS, key=times.get)
    print_table(
        ["CSV to a ready model", "linserve, s", f"Polars with glum {peer}, s", "Ratio", "Target"],
        [
            [label, *cells(name, peer), f"{times[peer] / times[name]:.2f}×", f"{target}×"]
            for name, (label, target) in trainings.items()
        ],
    )


if __name__ == "__main__":
    main()
