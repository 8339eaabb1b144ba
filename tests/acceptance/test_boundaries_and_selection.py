"""Synthetic tables whose structure is known, through the HTTP API."""

import numpy as np
import pytest

LEAVE_ONE_OUT = {"method": "leave_one_out"}


@pytest.mark.slow
def test_a_perceptron_separates_rings_with_the_rbf_kernel(server):
    rng = np.random.default_rng(0)
    ring = rng.integers(2, size=800)
    angle, radius = rng.uniform(0, 2 * np.pi, 800), 1 + 2 * ring + rng.normal(0, 0.2, 800)
    X = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]).tolist()
    request = {"algorithm": "perceptron", "X": X[:400], "y": ring[:400].tolist()}

    straight = server.train(**request)
    curved = server.train(**request, transform={"kernel": {"type": "rbf", "components": 50}})

    assert straight["metrics"]["test"]["accuracy"] < 0.75
    assert np.mean(server.predict(curved, X[400:])["predictions"] == ring[400:]) > 0.99


def test_selection_keeps_the_two_real_columns(server):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 10))
    y = 2 * X[:, 2] - 2 * X[:, 7] + rng.logistic(size=600) > 0
    model = server.train(algorithm="logistic", X=X.tolist(), y=y.tolist(), selection=LEAVE_ONE_OUT)

    assert model["features"] == ["x3", "x8"]
    assert len(server.predict(model, X[:3].tolist())["predictions"]) == 3


@pytest.mark.slow
def test_selection_finds_no_skill_in_noise(server):
    areas = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(200, 10)).tolist(), rng.integers(2, size=200).tolist()
        choosing = {"selection": LEAVE_ONE_OUT, "validation": {"folds": 3}}
        model = server.train(algorithm="logistic", X=X, y=y, **choosing)
        areas.append(model["metrics"]["test"]["auc"])

    # With 40 test rows, the mean of six areas has a standard error of 0.04.
    assert abs(np.mean(areas) - 0.5) < 0.1
