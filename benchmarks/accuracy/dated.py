"""Forecasts with `transform.auto` and no word on validation, beside LightGBM and Prophet.

Each table is trained on its earlier rows and scored on the rest. The loss is RMSE, or log loss
for classes. Training time is CPU time, over that of the same request with `validation.random`.
"""

import argparse
import json
import logging
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import geometric_mean

import lightgbm
import numpy as np
import pandas as pd

from benchmarks.accuracy import peer
from benchmarks.accuracy.__main__ import AUTO, answers, cpu_seconds, upload
from benchmarks.accuracy.dated_tables import other_tasks, reference_tasks
from benchmarks.measure import hardware, print_table
from models_core.errors import DataError
from models_core.spec import Spec
from models_core.table import ColumnProfile, Table
from models_core.training.train import train
from tests.support.server import Server, body

COVERAGE = 0.9
NO_INTERVAL = np.full(2, np.nan)
"""Where intervals are refused, no row is inside one."""
TABLES = {"reference": reference_tasks, "other": other_tasks}


def lightgbm_answers(task):
    """Its rounds are chosen on the latest fifth, and it is then fitted on all the rows."""
    rows, later = peer._features(task)
    target = task.train[task.target].to_numpy()
    target = np.searchsorted(task.classes, target) if task.classes else target
    settings = peer._objective(task.classes) | peer.QUIET | {"num_threads": 1}
    cut = 4 * len(rows) // 5
    earlier = lightgbm.Dataset(rows[:cut], target[:cut])
    held = lightgbm.Dataset(rows[cut:], target[cut:], reference=earlier)
    stop = lightgbm.early_stopping(50, verbose=False)
    rounds = lightgbm.train(settings, earlier, 2000, [held], callbacks=[stop]).best_iteration
    model = lightgbm.train(settings, lightgbm.Dataset(rows, target), rounds)
    return peer._as_answers(task, model.predict(later))


def prophet_answers(task):
    """On its defaults, with the other columns as regressors."""
    from prophet import Prophet

    logging.getLogger("cmdstanpy").disabled = True
    frame, cut = pd.concat([task.train, task.test], ignore_index=True), len(task.train)
    others = frame.drop(columns=["date", "y"])
    if len(others.columns):
        others = pd.get_dummies(others, drop_first=True, dtype=float)
    model = Prophet(uncertainty_samples=0)
    for name in others:
        model.add_regressor(name)
    rows = others.fillna(others[:cut].mean()).assign(ds=pd.to_datetime(frame["date"]), y=frame["y"])
    # Prophet sorts the rows by date, and not stably.
    later = rows[cut:].sort_values("ds")
    predicted = model.fit(rows[:cut]).predict(rows[cut:])["yhat"].to_numpy()
    return pd.Series(predicted, later.index).sort_index().to_numpy()


def peer_losses(task):
    prophet = np.inf if task.classes else task.loss(prophet_answers(task))
    return task.loss(lightgbm_answers(task)), prophet


class OverHttp:
    def __init__(self, server):
        self.server = server

    def train(self, task, **fields):
        """The model, its test metrics and the CPU seconds of its job."""
        request = {"algorithm": task.algorithm, "target": task.target, **AUTO, **fields}
        request["dataset_id"] = upload(self.server, task)
        start = cpu_seconds(self.server)
        model = self.server.wait(body(self.server.client.post("/models", json=request), 202)["id"])
        assert model["status"] == "ready", model["error"]
        return model, model["metrics"]["test"], cpu_seconds(self.server) - start

    def answers(self, task, model):
        return answers(self.server, task, model)

    def intervals(self, task, model):
        rows = json.loads(task.test.drop(columns=task.target).to_json(orient="records"))
        request = {"rows": rows, "interval": COVERAGE}
        reply = self.server.client.post(f"/models/{model['id']}/predict", json=request)
        return np.array(reply.json()["intervals"]) if reply.is_success else NO_INTERVAL


class InProcess:
    """The same training without a server, which is quicker to start and to profile."""

    def train(self, task, **fields):
        spec = Spec(algorithm=task.algorithm, target=task.target, **AUTO | fields)
        table = _table(task.train)
        types = dict.fromkeys(table.names, "number") | dict.fromkeys(table.coded, "text")
        profiles = [_profile(name, kind) for name, kind in (types | {"date": "date"}).items()]
        start = time.process_time()
        model = train(table, spec, profiles=profiles)
        return model, model.metrics.test.model_dump(), time.process_time() - start

    def answers(self, task, model):
        scorer, table = model.scorer(), _table(task.test)
        return np.array(scorer.probability(table) if task.classes else scorer.predict(table))

    def intervals(self, task, model):
        with suppress(DataError):
            return model.scorer().intervals(_table(task.test), COVERAGE)
        return NO_INTERVAL


def _table(frame):
    return Table.from_columns({name: cells.to_numpy() for name, cells in frame.items()})


def _profile(name, kind):
    return ColumnProfile(name=name, type=kind, missing=0)


def measure(runner, task, peers, options):
    """The table's loss, and its four measures. One that does not apply is NaN."""
    transform = {"auto": True, "joint": options.joint}
    model, reported, seconds = runner.train(task, transform=transform)
    loss, inside, slower = task.loss(runner.answers(task, model)), np.nan, np.nan
    if not task.classes:
        low, high = runner.intervals(task, model).T
        inside = task.test[task.target].between(low, high).mean()
    if not options.untimed:
        slower = seconds / runner.train(task, transform=transform, validation={"random": True})[2]
    return (
        loss,
        loss / min(peers),
        loss / reported["log_loss" if task.classes else "rmse"],
        inside,
        slower,
    )


def report(found, peers):
    rows = [
        [name, *(f"{x:.5g}" for x in (own[0], *peers[name])), *(f"{x:.2f}" for x in own[1:])]
        for name, own in found.items()
    ]
    ratios = ["Over the better", "Over reported", "Inside 90%", "Time over random"]
    print_table(["Table", "Loss", "LightGBM", "Prophet", *ratios], rows)
    _, over_peers, over_reported, inside, slower = np.array([*found.values()]).T
    measures = {
        "Loss over the better peer's, geometric mean": f"{geometric_mean(over_peers):.3f}",
        "The same, worst table": f"{over_peers.max():.3f}",
        "Loss over the reported loss, geometric mean": f"{geometric_mean(over_reported):.3f}",
        "Rows inside 90% intervals: the mean; the worst table": (
            f"{np.nanmean(inside):.0%}; {np.nanmin(inside):.0%}"
        ),
        "Training time over a random split's": f"{np.exp(np.log(slower).mean()):.2f}",
    }
    print_table(["On later rows", "linserve"], [*map(list, measures.items())])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["reference"], help=f"of {', '.join(TABLES)}")
    parser.add_argument("--only", nargs="+", help="these tables alone")
    parser.add_argument("--in-process", action="store_true", help="without a server")
    parser.add_argument("--untimed", action="store_true", help="without the random split")
    parser.add_argument("--joint", action="store_true", help="with `transform.joint`")
    parser.add_argument("--peers", type=Path, help="a JSON file that keeps the peers' losses")
    options = parser.parse_args()
    print(hardware(), "\n")
    tasks = [task for name in options.sets for task in TABLES[name]()]
    tasks = [task for task in tasks if not options.only or task.name in options.only]
    is_kept = options.peers and options.peers.exists()
    peers = json.loads(options.peers.read_text()) if is_kept else {}
    peers |= {task.name: peer_losses(task) for task in tasks if task.name not in peers}
    if options.peers:
        options.peers.write_text(json.dumps(peers))
    with ExitStack() as stack:
        runner = InProcess()
        if not options.in_process:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            runner = OverHttp(stack.enter_context(Server(folder)))
        # The first automatic fit of a process loads or compiles its loops.
        runner.train(min(tasks, key=lambda task: len(task.train)))
        report({t.name: measure(runner, t, peers[t.name], options) for t in tasks}, peers)


if __name__ == "__main__":
    main()
