import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from models_core.fit import perceptron
from tests.fit.designs import codes_of, parameters, sample, small

CORNERS = [[0, 0], [0, 1], [1, 0], [1, 1]]


def accuracy(data, fitted):
    scores = data.scores(fitted)
    return np.mean((scores[:, 0] >= 0 if data.classes == 2 else scores.argmax(axis=1)) == data.y)


def by_hand(X, is_positive, rates, passes):
    """The mean of the weights after each row, and the weighted share of mistakes in each pass."""
    weights, visited, history = np.zeros(X.shape[1]), [], []
    for _ in range(passes):
        errors = []
        for x, y, rate in zip(X, is_positive, rates, strict=True):
            errors.append(int(weights @ x >= 0) - int(y))
            weights = weights - rate * errors[-1] * x
            visited.append(weights)
        history.append(np.average(np.abs(errors), weights=rates))
    return np.mean(visited, axis=0), history


def test_follows_the_rule_exactly_on_and():
    found = small(CORNERS, [0, 0, 0, 1], 2, standardize=False).fit("perceptron", shuffle=False)
    assert parameters(found).tolist() == [[-0.75, 0.5, 0.25]]
    report = found.convergence
    assert (report.converged, report.iterations, report.cost) == (True, 6, 0)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("cells", [500, 10**6])
def test_serves_the_averaged_weights_when_the_budget_ends(classes, intercept, cells, monkeypatch):
    monkeypatch.setattr(perceptron, "BATCH_CELLS", cells)
    monkeypatch.setattr(perceptron, "BUFFER_CELLS", cells)
    data = sample(0, classes, weighted=True).but(standardize=False, cuts=(50, 50, 200))
    options = {"learning_rate": 0.1, "max_iterations": 4, "intercept": intercept}
    found = data.fit("perceptron", shuffle=False, **options)
    X = data.with_ones * np.r_[intercept, np.ones(6)]
    runs = [by_hand(X, data.y == k, 0.1 * data.weight, 4) for k in range(classes)[classes == 2 :]]
    assert_allclose(parameters(found), [weights for weights, _ in runs], atol=1e-12)
    assert_allclose(found.convergence.history, np.mean([history for _, history in runs], axis=0))
    assert (found.convergence.converged, codes_of(found)) == (False, ["not_converged"])


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("rate", [0.25, 0.1])
def test_a_converged_model_gets_every_row_right(standardize, rate):
    for x, y in [(range(1, 7), [0, 0, 0, 0, 0, 1]), (np.array(CORNERS) * 0.3 + 0.1, [0, 1, 1, 1])]:
        data = small(x, y, 2, standardize=standardize)
        for seed in range(40):
            found = data.fit("perceptron", seed=seed, learning_rate=rate)
            assert (found.convergence.converged, accuracy(data, found)) == (True, 1), seed


def test_xor_gets_advice():
    found = small(CORNERS, [0, 1, 1, 0], 2).fit("perceptron")
    assert not found.convergence.converged
    assert "`degree: 2`" in found.notices[0].message


def test_the_seed_decides_the_order():
    first, again, other = (parameters(sample(1, 2).fit("perceptron", seed=s)) for s in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_starts_from_initial():
    data = small(CORNERS, [0, 0, 0, 1], 2)
    found = data.fit("perceptron", initial=[-3.0, 2.0, 2.0])
    assert found.convergence.iterations == 1
    assert_allclose(parameters(found), [[-3, 2, 2]])


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("blocks", [1, 5, pytest.param(64, marks=pytest.mark.slow)])
def test_streamed_rows_sorted_by_label_train_as_well(classes, blocks, monkeypatch):
    monkeypatch.setattr(perceptron, "BUFFER_CELLS", 10_000)
    monkeypatch.setattr(perceptron, "BATCH_CELLS", 10_000)
    data = sample(2, classes, rows=20_000, signal=1.5)
    data = data.take(np.argsort(data.y)).but(cuts=tuple(range(0, 20_000, 20_000 // blocks)))
    found = data.fit("perceptron", max_iterations=5)
    assert accuracy(data, found) > accuracy(data, data.fit(multiclass="ovr")) - 0.02


def test_numba_is_not_loaded_before_it_is_needed():
    code = "import sys, models_core.fit.perceptron; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
