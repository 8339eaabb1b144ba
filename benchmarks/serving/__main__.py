"""Serving beside other model servers: one worker, and logistic regression.

    python -m benchmarks.serving [--peers MLServer] [--parts throughput monitoring]

Needs wrk. The first run installs the other servers under .peers/.
"""

import argparse
import os
import shutil
import signal
import statistics
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.measure import MB, hardware, interleaved, print_table
from benchmarks.serving.bank import MODELS, report_real_columns
from benchmarks.serving.ours import Background, Linserve, sample, wait_until_idle
from benchmarks.serving.peers import PEERS
from tests.support.server import Server

FEATURES = 20
BATCH = 1_000
PARTS = ["memory", "throughput", "columns", "monitoring", "latency"]


def main():
    flags = parse_flags()
    # The servers are in process groups of their own, and stop only if this one unwinds.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    X, y = sample(5_000, FEATURES, seed=0)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        needs_peers = {"memory", "throughput", "columns"} & set(flags.parts)
        names = dict.fromkeys(["MLServer", *flags.peers] if needs_peers else [])
        peers = {n: running.enter_context(PEERS[n](folder).running(X, y)) for n in names}
        ours = Linserve(running.enter_context(Server(folder)), X, y)
        wait_until_idle(ours.server)
        print(f"{hardware()}; {flags.rounds} rounds of {flags.seconds} s\n")
        ours.arrays(X[:1]).answer()
        if "memory" in flags.parts:
            report_memory(ours, peers)
        if "throughput" in flags.parts:
            report_throughput(ours, peers, flags)
        if "columns" in flags.parts:
            with on_one_core(ours.server.process, peers["MLServer"].process):
                report_real_columns(ours.server, peers["MLServer"].request(X[:1]), flags)
        if "monitoring" in flags.parts:
            with Server(Path(folder, "unmonitored"), monitor="false") as server:
                report_monitoring(ours, Linserve(server, X, y), flags)
        if "latency" in flags.parts:
            report_latency(ours, flags)
            ready = 1e3 * ours.seconds_to_ready(X[:BATCH], y[:BATCH])
            print(f"From request to ready, 1,000 rows: {ready:.0f} ms (target: under 200 ms)")


def parse_flags():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=2, help="of each load")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--connections", type=int, default=16)
    parser.add_argument("--large-rows", type=int, default=300_000, help="of the fit and the upload")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    flags = parser.parse_args()
    if not shutil.which("wrk"):
        parser.error("wrk is not on the PATH.")
    return flags


@contextmanager
def on_one_core(*servers):
    """The servers and their children take turns on one core. The load has the rest."""
    cores = sorted(os.sched_getaffinity(0))

    def pin(theirs, own):
        os.sched_setaffinity(0, own)
        for server in servers:
            for process in (psutil.Process(server.pid), *server.descendants()):
                for thread in process.threads():
                    with suppress(ProcessLookupError):
                        os.sched_setaffinity(thread.id, theirs)

    pin(cores[:1], cores[1:] or cores)
    try:
        yield
    finally:
        pin(cores, cores)


def report_memory(ours, peers):
    """Each server has answered one request. Ours has also taken the one that trained its model."""
    family = ours.server.process.descendants()
    (api,) = (process for process in family if "api" in process.cmdline())
    own = api.memory_info().rss
    rows = [["linserve, API process", f"{own / MB:.0f}", ""]]
    for name, peer in peers.items():
        family = [psutil.Process(peer.process.pid), *peer.process.descendants()]
        largest = max(process.memory_info().rss for process in family)
        rows.append([f"{name}, largest process", f"{largest / MB:.0f}", f"{own / largest:.2f}"])
    print_table(["Idle memory", "MB resident", "linserve's share of it"], rows)


def report_throughput(ours, peers, flags):
    batch, _ = sample(BATCH, FEATURES, seed=1)
    one = batch[:1]
    # Each of ours: its request, the peers' request to compare with, the target and the aim.
    cases = {
        "One row, arrays": (ours.arrays(one), "one", 5, 10),
        "One row, records": (ours.records(one), "one", 5, 10),
        "One row, probabilities": (ours.probabilities(one), "probabilities", 7, 15),
        "1,000 rows, JSON arrays": (ours.arrays(batch), "batch", 1.2, 2.5),
        "1,000 rows, JSON records": (ours.records(batch), "batch", 1.2, 2),
        "1,000 rows, JSON tensor": (ours.json_tensor(batch), "batch", None, None),
        "1,000 rows, binary tensor": (ours.binary_tensor(batch), "batch", 5, 10),
    }
    theirs = {(name, "one"): peer.request(one) for name, peer in peers.items()}
    theirs |= {(name, "batch"): peer.request(batch) for name, peer in peers.items()}
    theirs["MLServer", "probabilities"] = peers["MLServer"].request(one, "predict_proba")
    for request, kind, *_ in cases.values():
        check_agreement(request, [other for key, other in theirs.items() if key[1] == kind])

    requests = {case: request for case, (request, *_) in cases.items()} | theirs
    loads = {key: partial(rate, request, flags) for key, request in requests.items()}
    rates = interleaved(loads, flags.rounds)
    rows = []
    for case, (_, kind, target, aim) in cases.items():
        scale, unit = (BATCH, "rows/s") if kind == "batch" else (1, "requests/s")
        others = [
            f"{rates[case] / other:.1f}× ({other * scale:,.0f})" if other else ""
            for other in (rates.get((name, kind)) for name in peers)
        ]
        goal = f"{target}×, {aim}×" if target else ""
        rows.append([case, f"{rates[case] * scale:,.0f} {unit}", *others, goal])
    print_table(["Request", "linserve", *peers, "Target and aim, over MLServer"], rows)


def report_monitoring(on, off, flags):
    """Two servers take turns. They have twice the rounds, as the difference is small."""
    wait_until_idle(off.server)
    one, _ = sample(1, FEATURES, seed=1)
    cases = {"One row, records": Linserve.records, "One row, probabilities": Linserve.probabilities}
    rows = []
    for case, request in cases.items():
        loads = {side: partial(rate, request(side, one), flags) for side in (on, off)}
        rates = interleaved(loads, 2 * flags.rounds)
        rows.append(
            [case, f"{rates[on]:,.0f}", f"{rates[off]:,.0f}", f"{rates[on] / rates[off]:.2f}"]
        )
    print_table(["Requests a second", "Monitoring on", "Off", "Ratio (target 0.9)"], rows)


def rate(request, flags):
    return request.load(flags.seconds, flags.connections).requests_a_second


def check_agreement(request, others):
    answer = np.ravel(request.answer())
    for other in others:
        np.testing.assert_allclose(answer, np.ravel(other.answer()), rtol=1e-6, err_msg=other.url)


def report_latency(ours, flags):
    request = ours.arrays(np.zeros((1, FEATURES)))
    background = Background(ours.server, flags.large_rows)
    idle, busy = ({1: [], flags.connections: []} for _ in range(2))

    def measure(figures):
        for connections, p99s in figures.items():
            p99s.append(request.load(flags.seconds, connections).p99_ms)

    for _ in range(flags.rounds):
        measure(idle)
        with background.running():
            measure(busy)
    rows = []
    for connections in idle:
        before, during = statistics.median(idle[connections]), statistics.median(busy[connections])
        rows.append([connections, f"{before:.2f}", f"{during:.2f}", f"{during / before:.1f}×"])
    header = [
        "Connections",
        "Idle p99, ms",
        "During a fit and an upload",
        "Ratio (target 5, aim 2)",
    ]
    print_table(header, rows)


if __name__ == "__main__":
    main()
