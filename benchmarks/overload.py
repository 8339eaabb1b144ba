"""Sends every known costly input at once, over and over, while one-row predictions are timed.

The targets are a p99 under 100 ms, no process over 500 MB, and no 500.
"""

import argparse
import http.client
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import chain

import httpx
import numpy as np
import psutil

from app.http.examples import SCORING_ROWS, TRAINING, TRAINING_CSV
from benchmarks.cost.known_inputs import costly_senders
from benchmarks.measure import MB, hardware, peak_memory, print_table
from tests.support.server import Api, Server

KEY = "benchmark"
P99_MS, MEMORY_MB = 100, 500
PREDICTIONS_A_SECOND = 100
CALLERS = 20
"""They take turns, each on its own connection, so that no prediction queues behind another."""
COSTLY_PAUSE_SECONDS, ORDINARY_PAUSE_SECONDS = 0.25, 2
IDLE_SECONDS = 3


def time_predictions(port, model, seconds):
    """Each prediction's milliseconds, and how many failed.

    A prediction is timed from when it was due, so a stall counts against all that it delays.
    """
    body = json.dumps({"rows": SCORING_ROWS[:1]}).encode()
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
    schedule = time.perf_counter() + np.arange(0, seconds, 1 / PREDICTIONS_A_SECOND)
    give_up = schedule[-1] + seconds

    def call(turns):
        results = []
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=seconds)) as connection:
            for due in turns:
                time.sleep(max(due - time.perf_counter(), 0))
                is_answered = time.perf_counter() < give_up and _predicts(
                    connection, f"/models/{model}/predict", body, headers
                )
                results.append((1000 * (time.perf_counter() - due), is_answered))
        return results

    with ThreadPoolExecutor(CALLERS) as callers:
        turns = [schedule[first::CALLERS] for first in range(CALLERS)]
        milliseconds, answered = zip(*chain.from_iterable(callers.map(call, turns)), strict=True)
    return milliseconds, answered.count(False)


def _predicts(connection, path, body, headers):
    try:
        connection.request("POST", path, body, headers)
        reply = connection.getresponse()
        reply.read()
    except (OSError, http.client.HTTPException):
        connection.close()
        return False
    return reply.status == 200


def ordinary_senders(model):
    """These need helper processes, as the costly files do."""
    path, as_csv = (
        f"/models/{model}",
        {"content": TRAINING_CSV, "headers": {"Content-Type": "text/csv"}},
    )
    return [
        ("Ordinary: CSV scoring", lambda c: c.post(f"{path}/predict", **as_csv).status_code),
        ("Ordinary: a report", lambda c: c.get(f"{path}/report").status_code),
        ("Ordinary: an export", lambda c: c.get(f"{path}/export?format=sql").status_code),
    ]


def keep_sending(url, send, pause, until):
    """Each outcome, with the seconds that it took."""
    outcomes = []
    with Api(url, KEY).client as client:
        client.timeout = 30
        while (start := time.monotonic()) < until:
            try:
                outcome = send(client)
            except (httpx.TransportError, OSError) as error:
                outcome = type(error).__name__
            outcomes.append((outcome, time.monotonic() - start))
            time.sleep(pause)
    return outcomes


def overload(server, seconds):
    """Returns the predictions' times when idle and under load, the outcomes by name, and the peak
    megabytes of each process by its role.
    """
    model = server.train(**TRAINING)["id"]
    senders = [(*each, COSTLY_PAUSE_SECONDS) for each in costly_senders(model)]
    senders += [(*each, ORDINARY_PAUSE_SECONDS) for each in ordinary_senders(model)]
    roles = {server.process.pid: "supervisor"}

    def processes():
        family = server.process.descendants()
        for process in family:
            with suppress(psutil.NoSuchProcess, ValueError):
                words = process.cmdline()
                roles[process.pid] = words[words.index("app.worker") + 1]
        return [psutil.Process(server.process.pid), *family]

    # The predictions are timed in a process of their own, away from the senders' GIL.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as timer:
        idle = timer.submit(time_predictions, server.port, model, IDLE_SECONDS).result()
        # The senders must not delay the process that times the predictions.
        os.nice(5)
        with peak_memory(processes) as peaks, ThreadPoolExecutor(len(senders)) as threads:
            until = time.monotonic() + seconds
            sending = [
                (name, threads.submit(keep_sending, server.url, send, pause, until))
                for name, send, pause in senders
            ]
            loaded = timer.submit(time_predictions, server.port, model, seconds).result()

    outcomes, memory = defaultdict(list), defaultdict(list)
    for name, future in sending:
        outcomes[name] += future.result()
    for pid, peak in peaks.items():
        memory[roles.get(pid, "starting")].append(peak / MB)
    return idle, loaded, outcomes, memory


def report(idle, loaded, outcomes, memory):
    """Prints the figures, and returns the targets that were missed."""
    rows = []
    for name, results in outcomes.items():
        counts = Counter(outcome for outcome, _ in results)
        told = ", ".join(f"{count} × {outcome}" for outcome, count in counts.most_common())
        rows.append([name, told, f"{max(seconds for _, seconds in results):.1f}"])
    print_table(["Input", "Outcomes", "Slowest, s"], rows)
    print_table(
        ["Process", "How many", "Highest peak, MB"],
        [[role, len(peaks), f"{max(peaks):.0f}"] for role, peaks in memory.items()],
    )
    print_table(
        ["One-row predictions", "Sent", "Failed", "p50, ms", "p99, ms", "Slowest, ms"],
        [
            [name, len(times), failed, *np.percentile(times, [50, 99, 100]).round(1)]
            for name, (times, failed) in {"Idle": idle, "Under load": loaded}.items()
        ],
    )
    times, failed = loaded
    seen = {outcome for results in outcomes.values() for outcome, _ in results}
    targets = {
        "every prediction answered": failed == 0,
        f"a p99 under {P99_MS} ms": np.percentile(times, 99) < P99_MS,
        f"no process over {MEMORY_MB} MB": max(map(max, memory.values())) <= MEMORY_MB,
        "no 500": 500 not in seen,
    }
    return [target for target, is_met in targets.items() if not is_met]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    seconds = parser.parse_args().seconds
    print(hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as folder, Server(folder, api_keys=KEY) as server:
        missed = report(*overload(server, seconds))
        # A caller that has hung up never sees its 500.
        if '"status":500' in server.process.output and "no 500" not in missed:
            missed.append("no 500")
    if missed:
        sys.exit(f"Missed: {'; '.join(missed)}.")
    print("Every target is met.")


if __name__ == "__main__":
    main()
