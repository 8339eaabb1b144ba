"""Backward selection through the public `train()`, beside scikit-learn's, in CPU seconds."""

import argparse
import time

import numpy as np
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LinearRegression, LogisticRegression
from threadpoolctl import threadpool_limits

from benchmarks.measure import hardware, print_table
from models_core import Spec, Table, train

PEERS = {
    "linear": (LinearRegression(), "neg_mean_squared_error"),
    "logistic": (LogisticRegression(C=np.inf), "neg_log_loss"),
}
REQUEST = {"selection": {"method": "leave_one_out"}, "validation": {"test_fraction": 0}}


def problem(algorithm, rows, columns):
    """A third of the columns bear on the target."""
    random = np.random.default_rng(0)
    matrix = random.normal(size=(rows, columns))
    score = matrix[:, : columns // 3] @ random.uniform(0.3, 1, columns // 3)
    if algorithm == "linear":
        return matrix, score + random.normal(size=rows)
    return matrix, np.where(score + random.logistic(size=rows) > 0, 1, 0)


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def compare(algorithm, rows, columns):
    matrix, target = problem(algorithm, rows, columns)
    names = np.array([f"x{at}" for at in range(columns)])
    table = Table.from_columns(dict(zip(names.tolist(), matrix.T, strict=True)) | {"y": target})
    # A first fit loads the compiled loops, as a trainer does when it starts.
    train(table, Spec(algorithm=algorithm, target="y"))
    model, ours = timed(lambda: train(table, Spec(algorithm=algorithm, target="y", **REQUEST)))
    kept = model.selection.kept
    estimator, scoring = PEERS[algorithm]
    # Told how many columns to keep, the peer saves the last round, which finds none to drop.
    peer = SequentialFeatureSelector(
        estimator, n_features_to_select=len(kept), direction="backward", scoring=scoring
    )
    _, theirs = timed(lambda: peer.fit(matrix, target))
    is_same = names[peer.get_support()].tolist() == kept
    return algorithm, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.0f}×", is_same


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000)
    parser.add_argument("--columns", type=int, default=30)
    asked = parser.parse_args()
    print(f"{hardware()}\n")
    # Idle BLAS threads spin, which would count against the peer.
    with threadpool_limits(1):
        results = [compare(algorithm, asked.rows, asked.columns) for algorithm in PEERS]
    print_table(["Algorithm", "linserve", "scikit-learn", "Ratio", "Same columns"], results)


if __name__ == "__main__":
    main()
