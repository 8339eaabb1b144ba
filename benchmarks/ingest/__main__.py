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
import pyarrow.csv
from glum import GeneralizedLinearRegressor

from benchmarks.ingest.uploads import post, settled_seconds, store
from benchmarks.measure import MB, hardware, interleaved, print_table
from tests.jobs.harness import events
from tests.support.server import Server

NO_SPLIT = {"validation": {"test_fraction": 0}}
CHECKED_ROWS = 1_000

NUMBERS = [f"x{n}" for n in range(1, 31)]
LEVELS = {"c1": 3, "c2": 5, "c3": 8, "c4": 12, "c5": 20}
TARGET = "y"

GLUM_SOLVERS = ("irls-ls", "lbfgs")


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
            "arrow": partial(pyarrow.csv.read_csv, path),
            "no split": partial(train, server, path, NO_SPLIT),
            "defaults": partial(train, server, path, {}),
        } | {solver: partial(polars_with_glum, path, solver) for solver in GLUM_SOLVERS}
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
    theirs = polars_with_glum(path, "irls-ls").predict(frame)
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
    peer = min(GLUM_SOLVERS, key=times.get)
    print_table(
        ["CSV to a ready model", "linserve, s", f"Polars with glum {peer}, s", "Ratio", "Target"],
        [
            [label, *cells(name, peer), f"{times[peer] / times[name]:.2f}×", f"{target}×"]
            for name, (label, target) in trainings.items()
        ],
    )


def write_csv(path, rows):
    """30 numbers, 5 categories and two classes. A million rows take 261 MB."""
    random = np.random.default_rng(0)
    X = random.normal(size=(len(NUMBERS), rows))
    columns = dict(zip(NUMBERS, X, strict=True))
    score = np.linspace(-0.5, 0.5, len(NUMBERS)) @ X
    for name, count in LEVELS.items():
        codes = random.integers(count, size=rows)
        columns[name] = pl.Series([f"kind_{level}" for level in range(count)]).gather(codes)
        score += random.normal(scale=0.5, size=count)[codes]
    columns[TARGET] = (score + random.logistic(size=rows) > 0).astype(int)
    pl.DataFrame(columns).write_csv(path, float_precision=4)


def polars_with_glum(path, solver):
    """One fit to all the rows at glum's own tolerance, with no metrics or standard errors."""
    frame = pl.read_csv(path, schema_overrides=dict.fromkeys(LEVELS, pl.Categorical))
    model = GeneralizedLinearRegressor(family="binomial", alpha=0, drop_first=True, solver=solver)
    # glum cannot take the categories of Polars 2 as they are.
    return model.fit(frame.drop(TARGET).to_pandas(), frame[TARGET].to_numpy())


if __name__ == "__main__":
    main()
