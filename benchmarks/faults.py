"""Jobs under random SIGKILLs, and how soon the trainer picks up, stops and recovers a job."""

import argparse
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.measure import hardware, print_table, seconds
from tests.jobs import harness
from tests.jobs.storm import run_storm
from tests.support.postgres import Postgres, find_programs
from tests.support.processes import wait_until
from tests.support.server import Server


def storm(server, arguments):
    began = time.perf_counter()
    tally = run_storm(server, arguments.jobs, arguments.kills, arguments.seed)
    kills = ", ".join(f"{count} {role}" for role, count in sorted(tally.kills.items()))
    took = f"{time.perf_counter() - began:.0f} s"
    return [
        f"{arguments.jobs} of {arguments.jobs}",
        kills,
        tally.retries,
        tally.most_attempts,
        took,
    ]


def reactions(server):
    small = harness.request(rows=1000)
    first = seconds(lambda: server.train(**small))
    wait_until(lambda: harness.events(server.process, "fitter_warm"))
    warm = statistics.median(seconds(lambda: server.train(**small)) for _ in range(21))
    figures = (first, warm, beside_a_long_fit(server, small), cancel(server), restart(server))
    return [f"{figure:.2f} s" for figure in figures]


def beside_a_long_fit(server, small):
    long = harness.submit(server, harness.slow_request())
    harness.started(server.process, long)
    slowest = max(seconds(lambda: server.train(**small)) for _ in range(5))
    server.client.post(f"/models/{long}/cancel")
    return slowest


def cancel(server):
    model_id = harness.submit(server, harness.slow_request())
    harness.started(server.process, model_id)
    began = time.perf_counter()
    server.client.post(f"/models/{model_id}/cancel")
    # Allowing this many iterations keeps a quick job from passing the cancelled one.
    server.train(**harness.request(options={"solver": "gd", "max_iterations": 10_000}))
    return time.perf_counter() - began


def restart(server):
    model_id = harness.submit(server, harness.slow_request())
    harness.started(server.process, model_id)
    server.process.kill()
    return seconds(lambda: harness.started(server.start().process, model_id, attempt=2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--kills", type=int, default=51)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--database", choices=["sqlite", "postgresql"], help="Both by default.")
    arguments = parser.parse_args()
    print(hardware(), end="\n\n")

    storms, timings = [], []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        new_urls = {"sqlite": lambda: None}
        if find_programs() or arguments.database == "postgresql":
            new_urls["postgresql"] = stack.enter_context(Postgres()).new_database
        for name in [arguments.database] if arguments.database else new_urls:
            with Server(folder / f"{name}-calm", database_url=new_urls[name]()) as server:
                timings.append([name, *reactions(server)])
            flags = ["--trainers", 2]
            with Server(folder / name, flags=flags, database_url=new_urls[name]()) as server:
                storms.append([name, *storm(server, arguments)])

    print_table(
        [
            "Database",
            "First job",
            "1,000 rows, warm",
            "Beside a long fit, worst of 5",
            "Cancel to next job ready",
            "Restart to running again",
        ],
        timings,
    )
    print_table(
        ["Database", "Ready once, same parameters", "Kills", "Retries", "Most attempts", "Time"],
        storms,
    )


if __name__ == "__main__":
    main()
