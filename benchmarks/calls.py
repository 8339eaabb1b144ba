"""Every other call that a user waits for, on models of several sizes.

These have no peer, so the table is for finding the worst. With `--cpu` it has the server's CPU time
in place of the clock's, which holds on a busy machine.
"""

import argparse
import statistics
import tempfile
import time
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.measure import hardware, print_table
from benchmarks.serving.bank import BANK
from benchmarks.serving.ours import wait_until_idle
from tests.support.processes import ROOT
from tests.support.server import Server, body

REQUEST_ROWS, STORED_ROWS = 1_000, 100_000
CSV = {"Content-Type": "text/csv"}


def wide():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(5_000, 500)).round(2)).add_prefix("x")
    return frame.assign(y=frame.sum(axis=1) + random.logistic(size=len(frame)) * 10 > 0)


def merchants():
    random = np.random.default_rng(0)
    ids, amounts = random.integers(0, 20_000, 90_000), random.lognormal(3, 1, 90_000).round(2)
    risks = random.normal(size=20_000)[ids] + np.log(amounts) + random.logistic(size=len(ids))
    return pd.DataFrame({"merchant": [f"m{n}" for n in ids], "amount": amounts, "y": risks > 4})


def texts():
    return pd.read_csv(BANK.parent.parent / "text" / "banking77.csv").drop(columns="split")


# Each model's table, its target and its algorithm. With none, the server chooses.
MODELS = {
    "Forecast": (partial(pd.read_csv, ROOT / "examples/bike_hires.csv"), "hires", None),
    "Bank": (partial(pd.read_csv, BANK), "deposit", None),
    "500 columns": (wide, "y", "logistic"),
    "20,000 levels": (merchants, "y", None),
    "Text, 77 classes": (texts, "label", None),
}


def calls(server, table, target, algorithm):
    """Trains a model and its rival, and gives the calls on them by name."""
    client, frame = server.client, table()

    def store(rows):
        return body(client.post("/datasets", files={"file": rows.to_csv(index=False)}), 201)["id"]

    half = len(frame) // 2
    model, rival = (
        server.train(dataset_id=store(rows), target=target, algorithm=algorithm)["id"]
        for rows in (frame, frame[:half])
    )
    # A wide table has fewer rows, so that the cells are about as many.
    count = min(STORED_ROWS, 20 * STORED_ROWS // frame.shape[1])
    stored = {"dataset_id": store(frame.sample(count, replace=True, random_state=0))}
    few = frame.sample(REQUEST_ROWS, replace=True, random_state=1)
    file = {"content": few.to_csv(index=False), "headers": CSV}
    path, pair = f"/models/{model}", {"models": [model, rival]}
    server.predict(model, few.drop(columns=target).to_dict("records"))
    get, post = (partial(partial, method) for method in (client.get, client.post))
    return {
        "The model": get(path),
        "`/summary`": get(f"{path}/summary"),
        "`/effects`": get(f"{path}/effects"),
        "`/report`": get(f"{path}/report"),
        "`/monitor`": get(f"{path}/monitor"),
        "Its page in the console": get(f"/ui{path}"),
        "Export as JSON": get(f"{path}/export"),
        "Export as SQL": get(f"{path}/export?format=sql"),
        "Export as ONNX": get(f"{path}/export?format=onnx"),
        "Import": post("/models/import", content=client.get(f"{path}/export").content),
        "Switch an alias twice": partial(switch_twice, client, model, rival),
        "`/evaluate`, a file": post(f"{path}/evaluate", **file),
        "`/drift`, a file": post(f"{path}/drift", **file),
        "`/compare`, a file": post("/compare", params=pair, **file),
        "`/evaluate`, a dataset": post(f"{path}/evaluate", json=stored),
        "`/drift`, a dataset": post(f"{path}/drift", json=stored),
        "`/compare`, a dataset": post("/compare", json=stored | pair),
        "A scoring job": post("/scorings?wait=60", json=stored | {"model_id": model}),
    }


def switch_twice(client, model, rival):
    for each in (model, rival):
        reply = client.put(f"/aliases/live-{model[:8]}", json={"model_id": each})
    return reply


def cpu_seconds(server):
    """With that of each process's ended children."""
    return sum(sum(process.cpu_times()[:4]) for process in server.process.descendants())


def milliseconds(call, clock, rounds):
    """The median, or a dash for a call that this model refuses, as it has no such export."""
    times = []
    for _ in range(rounds):
        start = clock()
        reply = call()
        times.append(clock() - start)
        if reply.status_code == 422 and reply.json()["code"] == "not_exportable":
            return "–"
        assert reply.is_success, reply.text
    return f"{1000 * statistics.median(times):,.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu", action="store_true")
    flags = parser.parse_args()
    print(f"{hardware()}\n")
    table = {}
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        wait_until_idle(server)
        clock = partial(cpu_seconds, server) if flags.cpu else time.perf_counter
        for name in flags.models:
            for label, call in calls(server, *MODELS[name]).items():
                table.setdefault(label, []).append(milliseconds(call, clock, flags.rounds))
    print_table(["Milliseconds", *flags.models], [[label, *own] for label, own in table.items()])


if __name__ == "__main__":
    main()
