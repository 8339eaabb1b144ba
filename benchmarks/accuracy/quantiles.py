"""`quantiles` at 0.1 and 0.9 from a file and a target, beside LightGBM's quantile fits."""

import json
import tempfile
from statistics import geometric_mean

import lightgbm
import numpy as np

from benchmarks.accuracy import peer
from benchmarks.accuracy.__main__ import JOINT, RANDOM, train, upload
from benchmarks.accuracy.tables import harder_tasks
from benchmarks.measure import hardware, print_table
from tests.support.server import Server, body

LEVELS = np.array([0.1, 0.9])


def our_quantiles(server, task):
    """The predictions, and rows × levels."""
    model = train(server, task, upload(server, task), RANDOM | {"test_fraction": 0.2}, **JOINT)
    rows = json.loads(task.test.drop(columns=task.target).to_json(orient="records"))
    request = {"rows": rows, "quantiles": LEVELS.tolist()}
    reply = body(server.client.post(f"/models/{model['id']}/predict", json=request))
    return np.array(reply["predictions"]), np.array(reply["quantiles"])


def peer_quantiles(task):
    """One fit for each level, stopped early on a fifth of the rows."""
    features, test = peer._features(task)
    target, cut = task.train[task.target], 4 * len(features) // 5
    found = []
    for level in LEVELS:
        rows = lightgbm.Dataset(features[:cut], target[:cut])
        held = lightgbm.Dataset(features[cut:], target[cut:], reference=rows)
        settings = peer.QUIET | {"objective": "quantile", "alpha": level, "num_threads": 1}
        stop = lightgbm.early_stopping(50, verbose=False)
        found.append(lightgbm.train(settings, rows, 2000, [held], callbacks=[stop]).predict(test))
    return np.column_stack(found)


def pinball(actual, quantiles):
    errors = actual[:, None] - quantiles
    return np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean()


def main():
    print(hardware(), "\n")
    rows, ratios = [], []
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        for task in (own for own in harder_tasks() if not own.classes):
            actual = task.test[task.target].to_numpy()
            predictions, ours = our_quantiles(server, task)
            ratios.append(pinball(actual, ours) / pinball(actual, peer_quantiles(task)))
            fifths = np.array_split((actual[:, None] <= ours)[np.argsort(predictions)], 5)
            worst = max(np.abs(fifth.mean(axis=0) - LEVELS).max() for fifth in fifths)
            rows.append([task.name, str(len(fifths[0])), f"{ratios[-1]:.3f}", f"{100 * worst:.1f}"])
    rows.append(["All", "", f"{geometric_mean(ratios):.3f}", ""])
    header = ["Table", "Rows in a fifth", "Pinball loss over LightGBM's"]
    print_table([*header, "Points from its level, in the worst fifth"], rows)


if __name__ == "__main__":
    main()
