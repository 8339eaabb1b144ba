"""Test loss, future R², training time and serving speed of automatic terms, over HTTP."""

import argparse
import json
import tempfile
import time
from contextlib import suppress
from statistics import geometric_mean

import numpy as np
import psutil

from benchmarks.accuracy import peer
from benchmarks.accuracy.tables import future_tasks, large_task, shuffled_tasks
from benchmarks.measure import MB, hardware, interleaved, peak_memory, print_table
from benchmarks.serving.load import Request
from tests.support.server import Server, body

AUTO = {"transform": {"auto": True}}
PARTS = ["loss", "future", "large", "serving"]
SERVED_TABLES = ["concrete", "hotel_rates", "churn", "ames"]


def upload(server, task):
    file = {"file": ("table.parquet", task.train.to_parquet(index=False))}
    return body(server.client.post("/datasets", files=file), 201)["id"]


def train(server, task, dataset, validation=None, **fields):
    """The model once its job has ended, with no test split."""
    request = {"algorithm": task.algorithm, "target": task.target, "dataset_id": dataset, **fields}
    request["validation"] = {"test_fraction": 0, **(validation or {})}
    return server.wait(body(server.client.post("/models", json=request), 202)["id"])


def answers(server, task, model):
    if model["status"] != "ready":
        return task.constant_answers()
    route = f"/models/{model['id']}/{'probability' if task.classes else 'predict'}"
    file = task.test.drop(columns=task.target).to_csv(index=False)
    reply = body(server.client.post(route, content=file, headers={"Content-Type": "text/csv"}))
    if not task.classes:
        return np.array(reply["predictions"])
    return np.array(reply["probabilities"])[:, [reply["classes"].index(c) for c in task.classes]]


def cpu_seconds(server):
    total = 0.0
    for process in server.process.descendants():
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system
    return total


def loss(server, options):
    rows, over_peer, over_plain, our_time, peer_time = [], [], [], 0.0, 0.0
    for task in shuffled_tasks():
        start = cpu_seconds(server)
        dataset = upload(server, task)
        model = train(server, task, dataset, **AUTO)
        seconds = cpu_seconds(server) - start
        assert model["status"] == "ready", model["error"]
        start = time.process_time()
        peer_answers = peer.five_fold_answers(task)
        peer_seconds = time.process_time() - start
        ours, theirs = task.loss(answers(server, task, model)), task.loss(peer_answers())
        plain = task.loss(answers(server, task, train(server, task, dataset)))
        over_peer.append(ours / theirs)
        over_plain.append(ours / plain)
        our_time, peer_time = our_time + seconds, peer_time + peer_seconds
        ratios = (f"{ratio:.3f}" for ratio in (over_peer[-1], over_plain[-1]))
        rows.append([task.name, f"{ours:.5g}", *ratios, f"{seconds:.1f}", f"{peer_seconds:.1f}"])
    means = f"{geometric_mean(over_peer):.3f}", f"at most {max(over_plain):.3f}"
    rows.append(["All", "", *means, f"{our_time:.1f}", f"{peer_time:.1f}"])
    print_table(["Table", "Loss", "Over LightGBM", "Over plain", "CPU s", "LightGBM CPU s"], rows)


def future(server, options):
    rows = []
    for task, column in future_tasks():
        model = train(server, task, upload(server, task), {"time": column}, **AUTO)
        variance = task.test[task.target].var(ddof=0)
        found = answers(server, task, model), peer.five_fold_answers(task)()
        rows.append([task.name, *(f"{1 - task.loss(each) ** 2 / variance:.3f}" for each in found)])
    print_table(["Test rows", "R²", "LightGBM's"], rows)


def large(server, options):
    task = large_task(options.rows)
    dataset = upload(server, task)
    with peak_memory(server.process.descendants) as peaks:
        start = time.perf_counter()
        model = train(server, task, dataset, **AUTO)
        seconds = time.perf_counter() - start
    assert model["status"] == "ready", model["error"]
    start = time.perf_counter()
    peer_answers = peer.five_hundred_rounds(task)
    peer_seconds = time.perf_counter() - start
    over_peer = task.loss(answers(server, task, model)) / task.loss(peer_answers())
    figures = [f"{seconds:.1f}", f"{peer_seconds:.1f}", f"{seconds / peer_seconds:.2f}"]
    print_table(
        ["Table", "Seconds", "LightGBM's, 500 rounds", "Ratio", "Loss over its", "Peak MB"],
        [[task.name, *figures, f"{over_peer:.3f}", f"{max(peaks.values()) / MB:.0f}"]],
    )


def serving(server, options):
    rows = []
    for task in (task for task in shuffled_tasks() if task.name in SERVED_TABLES):
        dataset = upload(server, task)
        row = json.loads(task.train.drop(columns=task.target).dropna(axis=1).iloc[0].to_json())
        contenders = {}
        for name, fields in {"auto": AUTO, "plain": {}}.items():
            model = train(server, task, dataset, features=list(row), **fields)
            url = f"{server.url}/models/{model['id']}/predict"
            request = Request.of_json(url, {"rows": [row]}, lambda reply: reply)
            assert request.answer()["warnings"] == []
            contenders[name] = lambda r=request: r.load(options.seconds, 16).requests_a_second
        rates = interleaved(contenders)
        ratio = rates["auto"] / rates["plain"]
        rows.append([task.name, f"{rates['auto']:,.0f}", f"{rates['plain']:,.0f}", f"{ratio:.2f}"])
    print_table(["Table", "One-row requests a second", "A plain model's", "Ratio"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"of {', '.join(PARTS)}")
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the large table")
    parser.add_argument("--seconds", type=int, default=2, help="of each load")
    options = parser.parse_args()
    print(hardware(), "\n")
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        # The first automatic fit after an install compiles its loops.
        first = next(shuffled_tasks())
        train(server, first, upload(server, first), **AUTO)
        parts = {"loss": loss, "future": future, "large": large, "serving": serving}
        for part in options.parts:
            parts[part](server, options)


if __name__ == "__main__":
    main()
