"""Test loss, training time and serving speed of automatic and joint terms, over HTTP."""

import argparse
import json
import tempfile
import time
from contextlib import suppress
from statistics import geometric_mean

import numpy as np
import psutil

from benchmarks.accuracy import peer
from benchmarks.accuracy.tables import harder_tasks, large_task, shuffled_tasks
from benchmarks.measure import MB, hardware, interleaved, peak_memory, print_table
from benchmarks.serving.load import Request
from tests.support.server import Server, body

AUTO = {"transform": {"auto": True}}
JOINT = {"transform": {"auto": True, "joint": True}}
RANDOM = {"random": True}
PARTS = ["loss", "harder", "large", "serving", "joint_serving"]
SERVED_TABLES = ["concrete", "hotel_rates", "churn", "ames"]
JOINT_TABLES = ["grid", "satellite", "phoneme"]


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


def compare(server, tasks, peers):
    """The test loss with a joint term allowed, over that without one and over each peer's."""
    rows, ratios, seconds = [], [], []
    for task in tasks:
        start = cpu_seconds(server)
        dataset = upload(server, task)
        model = train(server, task, dataset, RANDOM, **JOINT)
        seconds.append([cpu_seconds(server) - start])
        assert model["status"] == "ready", model["error"]
        others = [answers(server, task, train(server, task, dataset, RANDOM, **AUTO))]
        for fit in peers.values():
            start = time.process_time()
            peer_answers = fit(task)
            seconds[-1].append(time.process_time() - start)
            others.append(peer_answers())
        ours = task.loss(answers(server, task, model))
        ratios.append([ours / task.loss(each) for each in others])
        rows.append([task.name, f"{ours:.5g}", *_figures(ratios[-1], seconds[-1])])
    means, totals = map(geometric_mean, zip(*ratios, strict=True)), np.sum(seconds, axis=0)
    rows.append(["All", "", *_figures(means, totals)])
    over = [f"Over {name}" for name in ("auto alone", *peers)]
    print_table(["Table", "Loss", *over, "CPU s", *(f"{name} CPU s" for name in peers)], rows)
    print(f"\nThe worst loss over that of auto alone is {max(own[0] for own in ratios):.3f}.")
    for name, total in zip(peers, totals[1:], strict=True):
        print(f"The CPU time is {totals[0] / total:.2f} of {name}'s.")


def _figures(ratios, seconds):
    return [*(f"{ratio:.3f}" for ratio in ratios), *(f"{each:.1f}" for each in seconds)]


def loss(server, options):
    compare(server, shuffled_tasks(), {"LightGBM": peer.five_fold_answers})


def harder(server, options):
    peers = {"CatBoost": peer.catboost_answers, "LightGBM": peer.five_fold_answers}
    compare(server, harder_tasks(), peers)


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


def compare_rates(server, tasks, contenders, seconds):
    """One-row requests a second of two models, each named with the fields of its request."""
    rows = []
    for task in tasks:
        dataset = upload(server, task)
        row = json.loads(task.train.drop(columns=task.target).dropna(axis=1).iloc[0].to_json())
        loads = {}
        for name, fields in contenders.items():
            model = train(server, task, dataset, RANDOM, features=list(row), **fields)
            url = f"{server.url}/models/{model['id']}/predict"
            request = Request.of_json(url, {"rows": [row]}, lambda reply: reply)
            assert request.answer()["warnings"] == []
            loads[name] = lambda r=request: r.load(seconds, 16).requests_a_second
        ours, theirs = map(interleaved(loads).get, contenders)
        rows.append([task.name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}"])
    print_table(["Table", *(f"Requests a second, {name}" for name in contenders), "Ratio"], rows)


def serving(server, options):
    tasks = (task for task in shuffled_tasks() if task.name in SERVED_TABLES)
    compare_rates(server, tasks, {"auto": AUTO, "plain": {}}, options.seconds)


def joint_serving(server, options):
    tasks = (task for task in harder_tasks() if task.name in JOINT_TABLES)
    compare_rates(server, tasks, {"joint": JOINT, "auto alone": AUTO}, options.seconds)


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
        train(server, first, upload(server, first), **JOINT)
        parts = {own.__name__: own for own in (loss, harder, large, serving, joint_serving)}
        for part in options.parts:
            parts[part](server, options)


if __name__ == "__main__":
    main()
