"""The Python client on a frame: training and scoring, beside writing and reading it as Parquet.

The client's own time is the CPU time of this process, which the server does not share.
"""

import argparse
import io
import statistics
import tempfile
import time
from functools import partial

import pandas as pd
import polars as pl

from benchmarks.measure import hardware, print_table
from linserve import Client
from tests.support.processes import ROOT
from tests.support.server import Server

BANK = ROOT.parent / "shared" / "reference" / "harder" / "bank.csv.gz"
LIBRARIES = {
    "pandas": (lambda frame: frame, pd.DataFrame.to_parquet, pd.read_parquet),
    "Polars": (pl.from_pandas, pl.DataFrame.write_parquet, pl.read_parquet),
}
FEWEST_TRAINING_ROWS = 100


def through_parquet(frame, write, read):
    file = io.BytesIO()
    write(frame, file)
    read(io.BytesIO(file.getvalue()))


def timed(contenders, rounds):
    """Each contender's median seconds, on the clock and of this process's CPU. They take turns."""
    figures = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            clock, cpu = time.perf_counter(), time.process_time()
            work()
            figures[name].append((time.perf_counter() - clock, time.process_time() - cpu))
    return {
        name: [*map(statistics.median, zip(*own, strict=True))] for name, own in figures.items()
    }


def measure(client, model, bank, rows, library, rounds):
    convert, write, read = LIBRARIES[library]
    frame = convert(bank.sample(rows, replace=True, random_state=0, ignore_index=True))
    contenders = {
        "Parquet": partial(through_parquet, frame, write, read),
        "score": partial(client.score, model, frame, progress=False),
        "predict": partial(client.predict, model, frame),
    }
    if rows >= FEWEST_TRAINING_ROWS:
        contenders["fit"] = partial(client.fit, frame, "deposit", "logistic", progress=False)
    figures = timed(contenders, rounds if rows > 10_000 else 7 * rounds)
    _, peer = figures.pop("Parquet")
    for call, (whole, own) in figures.items():
        times = (f"{1000 * seconds:,.1f}" for seconds in (whole, own, peer))
        yield [call, library, f"{rows:,}", *times, f"{own / peer:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 1_000, 500_000])
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    print(f"{hardware()}\n")
    bank = pd.read_csv(BANK)
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(folder) as server,
        Client(server.url) as client,
    ):
        model = client.fit(bank, "deposit", "logistic", progress=False)
        table = [
            line
            for rows in asked.rows
            for library in LIBRARIES
            for line in measure(client, model, bank, rows, library, asked.rounds)
        ]
    header = [
        "Call",
        "Frame",
        "Rows",
        "Whole, ms",
        "Client's CPU, ms",
        "Parquet's CPU, ms",
        "Ratio",
    ]
    print_table(header, table)


if __name__ == "__main__":
    main()
