"""`transform.auto` on many levels beside scikit-learn, and on many rows beside LightGBM."""

import argparse
import tempfile
import time

import lightgbm
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.accuracy.__main__ import answers, cpu_seconds, train, upload
from benchmarks.accuracy.tables import Task
from benchmarks.measure import MB, hardware, peak_memory, print_table
from tests.support.processes import ROOT
from tests.support.server import Server

ADDITIVE = {"transform": {"auto": True, "joint": False}}
BANK = ROOT.parent / "shared" / "reference" / "harder" / "bank.csv.gz"
TEST_ROWS = 50_000
HEADER = ["Seconds", "Peer's", "Ratio", "CPU ratio", "Peak MB"]


def orders(rows, users, merchants, skew):
    """Two IDs and two numbers. The nth commonest level has a share in proportion to n^−skew."""
    random, count = np.random.default_rng(0), rows + TEST_ROWS
    frame = pd.DataFrame(random.normal(size=(count, 2)).round(4), columns=["amount", "age"])
    score = 0.6 * frame["amount"] - 0.3 * frame["age"] - 0.5
    for name, levels, spread in [("user", users, 0.8), ("merchant", merchants, 0.6)]:
        shares = np.arange(1.0, levels + 1) ** -skew
        level = random.choice(levels, count, p=shares / shares.sum())
        score += random.normal(0, spread, levels)[level]
        frame[name] = name[0] + pd.Series(level).astype(str)
    frame["y"] = (score + random.logistic(size=count) > 0).astype(int)
    name = f"{rows:,} rows, {users:,} and {merchants:,} levels, {'skewed' if skew else 'even'}"
    return Task(name, "logistic", "y", frame[:rows], frame[rows:])


def repeated_bank(rows):
    """Each copy of a row has fresh noise in its numbers. The test rows are further copies."""
    bank, random = pd.read_csv(BANK), np.random.default_rng(0)
    frame = bank.iloc[np.arange(rows + TEST_ROWS) % len(bank)].reset_index(drop=True)
    for name, cells in bank.select_dtypes("number").items():
        frame[name] = (frame[name] + random.normal(0, cells.std() / 10, len(frame))).round(2)
    return Task(f"bank, {rows:,} rows", "logistic", "deposit", frame[:rows], frame[rows:])


def one_hot_ridge(task):
    """Its strength is the best of five, on three folds."""
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["user", "merchant"]), remainder=StandardScaler()
    )
    ridge = LogisticRegressionCV(
        Cs=np.geomspace(0.05, 5, 5),
        cv=3,
        scoring="neg_log_loss",
        l1_ratios=(0,),
        use_legacy_attributes=False,
        # At the default tolerance it stops well short of its minimum.
        tol=1e-6,
        max_iter=1_000,
    )
    # More threads only slow it.
    with threadpool_limits(1):
        model = make_pipeline(encoder, ridge).fit(task.train.drop(columns="y"), task.train["y"])
    return lambda: model.predict_proba(task.test.drop(columns="y"))


def three_hundred_rounds(task):
    def features(frame):
        frame = frame.drop(columns=task.target)
        return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))

    model = lightgbm.LGBMClassifier(n_estimators=300, verbose=-1)
    model.fit(features(task.train), task.train[task.target])
    return lambda: model.predict_proba(features(task.test))


def race(server, task, peer):
    """Our answers, the peer's, and the figures of HEADER. Both start from the rows as typed."""
    dataset = upload(server, task)
    with peak_memory(server.process.descendants, interval=0.2) as peaks:
        clock, cpu = time.perf_counter(), cpu_seconds(server)
        model = train(server, task, dataset, **ADDITIVE)
        seconds, cpu = time.perf_counter() - clock, cpu_seconds(server) - cpu
    assert model["status"] == "ready", model["error"]
    clock, peer_cpu = time.perf_counter(), time.process_time()
    peer_answers = peer(task)
    peer_seconds, peer_cpu = time.perf_counter() - clock, time.process_time() - peer_cpu
    figures = [f"{x:.2f}" for x in (seconds, peer_seconds, seconds / peer_seconds, cpu / peer_cpu)]
    figures.append(f"{max(peaks.values()) / MB:.0f}")
    return answers(server, task, model), peer_answers(), figures


def on_levels(server, tasks):
    rows = []
    for task in tasks:
        *found, figures = race(server, task, one_hot_ridge)
        aucs = (f"{roc_auc_score(task.test['y'], own[:, 1]):.4f}" for own in found)
        rows.append([task.name, *aucs, *figures])
    print_table(["Table", "AUC", "scikit-learn's", *HEADER], rows)


def levels(server, options):
    on_levels(server, (orders(90_000, 20_000, 4_000, skew) for skew in (0, 0.8)))


def million(server, options):
    on_levels(server, [orders(3_000_000, 1_000_000, 4_000, 0)])


def rows(server, options):
    task = repeated_bank(options.rows)
    *found, figures = race(server, task, three_hundred_rounds)
    losses = (f"{task.loss(own):.4f}" for own in found)
    print_table(["Table", "Log loss", "LightGBM's", *HEADER], [[task.name, *losses, *figures]])


def main():
    parts = {"levels": levels, "rows": rows, "million": million}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["levels", "rows"], help=", ".join(parts))
    parser.add_argument("--rows", type=int, default=900_000, help="of the repeated table")
    options = parser.parse_args()
    print(hardware(), "\n")
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        # The first automatic fit after an install compiles its loops.
        first = orders(5_000, 2_000, 10, 0)
        train(server, first, upload(server, first), **ADDITIVE)
        for part in options.parts:
            parts[part](server, options)


if __name__ == "__main__":
    main()
