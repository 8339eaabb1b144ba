"""From an upload to a stored dataset, in each format, beside the fastest reader of that format.

    python -m benchmarks.ingest.formats TABLE.csv [--rows 500000] [--rounds 5] [--only csv xlsx]

The table's rows are repeated. A workbook has a fifth as many. Needs curl, which sends the file.
"""

import argparse
import json
import signal
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import openpyxl
import polars as pl
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet

from benchmarks.ingest.uploads import CURL, settled_seconds, store
from benchmarks.measure import MB, hardware, interleaved, print_table
from tests.jobs.harness import events
from tests.support.server import Server

WORKBOOK_SHARE = 5


def write_request(frame, path):
    """An ordinary request, whose reply comes once its rows are stored and its job is queued."""
    fields = json.dumps({"algorithm": "logistic", "target": frame.columns[-1]})
    path.write_text(f'{fields[:-1]}, "rows": {frame.write_json()}}}')


def write_workbook(frame, path):
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [frame.columns, *frame.head(len(frame) // WORKBOOK_SHARE).rows()]:
        sheet.append(row)
    book.save(path)


WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "jsonl": pl.DataFrame.write_ndjson,
    "json": pl.DataFrame.write_json,
    "request": write_request,
    "parquet": pl.DataFrame.write_parquet,
    "xlsx": write_workbook,
}
ARROW_ON_LINES = {"Arrow, as JSON Lines": (pyarrow.json.read_json, "jsonl")}
PEERS = {
    "csv": {"Arrow": (pyarrow.csv.read_csv, "csv")},
    "jsonl": {"Arrow": (pyarrow.json.read_json, "jsonl")},
    "json": ARROW_ON_LINES,
    "request": ARROW_ON_LINES,
    "parquet": {
        "Arrow": (pyarrow.parquet.read_table, "parquet"),
        "Polars": (pl.read_parquet, "parquet"),
    },
    "xlsx": {"calamine": (pl.read_excel, "xlsx")},
}
"""For each format, the readers and the file that each is given."""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a CSV file whose last column has classes")
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--keep", type=Path, help="a folder that keeps the files between runs")
    flags = parser.parse_args()
    # The server is in a process group of its own, and stops only if this one unwinds.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    table = pl.read_csv(flags.table)
    frame = pl.concat([table] * (flags.rows // len(table) + 1)).head(flags.rows).rechunk()
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        paths = {form: Path(flags.keep or folder, f"{flags.rows}.{form}") for form in WRITERS}
        for form in {*flags.only, "jsonl"}:
            if not paths[form].exists():
                WRITERS[form](frame, paths[form])
        server.process.wait_until(lambda: events(server.process, "fitter_warm"))
        print(f"{hardware()}; {flags.rows:,} rows of {frame.width} columns\n")
        print_table(
            ["Format", "MB", "linserve, s", "Fastest reader", "Its time, s", "Times as long"],
            [compare(server, form, paths, flags.rounds) for form in flags.only],
        )


def compare(server, form, paths, rounds):
    works = {name: partial(read, paths[own]) for name, (read, own) in PEERS[form].items()}
    timed = {name: partial(settled_seconds, server, work) for name, work in works.items()}
    timed["ours"] = partial(upload_seconds, server, form, paths[form])
    timed["ours"]()
    times = interleaved(timed, rounds)
    ours, peer = times["ours"], min(works, key=times.get)
    size = f"{paths[form].stat().st_size / MB:.0f}"
    return [form, size, f"{ours:.2f}", peer, f"{times[peer]:.3f}", f"{ours / times[peer]:.1f}"]


def upload_seconds(server, form, path):
    made = []
    work = partial(queue if form == "request" else store, server, path)
    taken = settled_seconds(server, lambda: made.append(work()))
    # This also cancels a training, which would slow the next contender.
    kind = "models" if form == "request" else "datasets"
    server.client.delete(f"/{kind}/{made[0]['id']}").raise_for_status()
    return taken


def queue(server, path):
    options = ["-X", "POST", "-H", "Content-Type: application/json", "-T", path]
    return json.loads(subprocess.check_output([*CURL, *options, f"{server.url}/models"]))


if __name__ == "__main__":
    main()
