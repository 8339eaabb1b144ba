"""What an alias's log and a shadow cost a request, and how reading the log grows with its size."""

import argparse
import json
import random
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from app.db import aliases, decisions
from app.db.database import Database
from app.db.decisions import DAY_SECONDS, PAGE_ROWS, Entry
from app.settings import Settings
from benchmarks.measure import MB, hardware, interleaved, peak_memory, print_table, seconds
from benchmarks.serving.ours import sample
from tests.jobs.harness import events
from tests.support.postgres import Postgres
from tests.support.server import Server, body

FEATURES = 10
ROWS_A_SECOND = 10
"""How fast the filled log pretends to have grown."""
SCRIPT = """
math.randomseed(os.time())
request = function()
  return wrk.format("POST", nil, nil, string.format('%s', math.random(1, 2^31 - 1)))
end
function done(summary)
  local e = summary.errors
  print(summary.requests, e.connect + e.read + e.write + e.status + e.timeout)
end
"""


class Service:
    """A server with two models, and a row for them."""

    def __init__(self, server):
        self.server, self.client = server, server.client
        X, y = sample(2_000, FEATURES, seed=0)
        request = {"algorithm": "logistic", "X": X.tolist(), "y": y.tolist()}
        self.models = [server.train(**request, options={"l2": l2})["id"] for l2 in (0, 1)]
        self.row = {f"x{at + 1}": round(cell, 4) for at, cell in enumerate(X[0].tolist())}
        server.process.wait_until(lambda: events(server.process, "fitter_warm"))

    def add_alias(self, name, *, is_logged):
        body(self.client.put(f"/aliases/{name}", json={"model_id": self.models[0]}))
        if is_logged:
            settings = {"log": {"id_column": "id"}, "challenger": {"model_id": self.models[1]}}
            body(self.client.patch(f"/aliases/{name}", json=settings))

    def throughput(self, name, duration, connections):
        """Requests a second, each with a random ID, counted until all are in the database."""
        request = json.dumps({"model_id": name, "rows": [self.row | {"id": "%d"}]})
        script = self.server.folder / "post.lua"
        script.write_text(SCRIPT % request.replace('"%d"', "%d"))
        flags = ["-t1", f"-c{connections}", f"-d{duration}s", "--timeout=30s", "-s", script]
        began = time.perf_counter()
        output = subprocess.check_output(["wrk", *flags, f"{self.server.url}/predict"], text=True)
        self.client.get(f"/aliases/{name}/predictions/0")
        requests, errors = map(int, output.splitlines()[-1].split())
        if errors:
            raise SystemExit(f"{errors} requests failed.")
        return requests / (time.perf_counter() - began)


def compare_throughput(service, duration, rounds):
    service.add_alias("plain", is_logged=False)
    service.add_alias("logged", is_logged=True)
    service.throughput("logged", 1, 32)
    processes, table = service.server.process.descendants, []
    for connections in 1, 32:
        with peak_memory(processes, interval=0.5) as peaks:
            found = interleaved(
                {
                    name: lambda own=name, many=connections: service.throughput(own, duration, many)
                    for name in ("plain", "logged")
                },
                rounds,
            )
        plain, logged = found.values()
        memory = f"{sum(peaks.values()) / MB:,.0f}"
        table.append(
            [connections, f"{plain:,.0f}", f"{logged:,.0f}", f"{logged / plain:.2f}", memory]
        )
    header = ["Connections", "Requests/s", "With log and shadow", "Ratio", "All processes, MB"]
    print_table(header, table)


def fill(service, database, start, stop, now):
    """Adds ever older rows, each with an outcome."""
    cells, chance = json.dumps(service.row), random.Random(start)
    with database.connect() as connection:
        log = aliases.find(connection, "filled").log
    for first in range(start, stop, PAGE_ROWS):
        ids = list(map(str, range(first, min(first + PAGE_ROWS, stop))))
        shares = [chance.random() for _ in ids]
        entry = Entry(
            *(log.key, now - first / ROWS_A_SECOND, service.models[0], "[0,1]", None, ids),
            [str(round(share)) for share in shares],
            [f"[{1 - share},{share}]" for share in shares],
            [cells] * len(ids),
        )
        outcomes = {
            own: str(int(chance.random() < share)) for own, share in zip(ids, shares, strict=True)
        }
        with database.begin() as connection:
            decisions.add(connection, log.key, [entry])
            decisions.add_outcomes(connection, log, outcomes)


def compare_sizes(service, database, sizes, windows):
    service.add_alias("filled", is_logged=True)
    client, now, filled, table = service.client, time.time(), 0, []

    def find(row_id):
        return seconds(lambda: body(client.get(f"/aliases/filled/predictions/{row_id}")))

    def measure(rows):
        days = (time.time() - now + (rows - PAGE_ROWS / 2) / ROWS_A_SECOND) / DAY_SECONDS
        began = time.perf_counter()
        found = body(client.get("/aliases/filled/performance", params={"days": days}, timeout=None))
        assert found["rows"] == rows, found["rows"]
        return time.perf_counter() - began

    for size in sizes:
        fill(service, database, filled, size, now)
        filled = size
        lookup = statistics.median(find(random.randrange(size)) for _ in range(200))
        measure(min(windows))
        with peak_memory(service.server.process.descendants) as peaks:
            times = [f"{measure(rows):.2f}" if rows <= size else "" for rows in windows]
        table.append(
            [f"{size:,}", f"{lookup * 1e3:.1f}", *times, f"{max(peaks.values()) / MB:.0f}"]
        )
    measured = [f"`/performance` of {rows:,}, s" for rows in windows]
    print_table(["Logged rows", "Find an ID, ms", *measured, "Largest process, MB"], table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    counts = {"type": int, "nargs": "*", "help": f"multiples of {PAGE_ROWS:,}"}
    parser.add_argument("--sizes", default=[100_000, 10_000_000], **counts)
    parser.add_argument("--windows", default=[10_000, 100_000, 1_000_000], **counts)
    parser.add_argument("--seconds", type=int, default=10, help="of each load; 0 for none")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--postgresql", action="store_true", help="in place of SQLite")
    parser.add_argument("--sync", action="store_true", help="set LINSERVE_JOURNAL_SYNC")
    options = parser.parse_args()
    print(f"{hardware()}, {'PostgreSQL' if options.postgresql else 'SQLite'}\n")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = f"sqlite:///{folder / 'linserve.db'}"
        if options.postgresql:
            url = stack.enter_context(Postgres()).new_database()
        server = stack.enter_context(Server(folder, database_url=url, journal_sync=options.sync))
        service = Service(server)
        if options.seconds:
            compare_throughput(service, options.seconds, options.rounds)
        database = stack.enter_context(
            closing(Database(Settings(database_url=url, data_dir=folder)))
        )
        if options.sizes:
            compare_sizes(service, database, options.sizes, options.windows)


if __name__ == "__main__":
    main()
