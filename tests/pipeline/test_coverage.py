"""90% intervals and sets cover 88 to 92% of fresh rows, averaged over seeds."""

import numpy as np
import pytest

from models_core import Table
from models_core.pipeline.diagnostics import SCORED_ROWS
from tests.pipeline.support import few_passes, fitted, named

NOISES = {
    "normal": lambda random, x: random.normal(size=len(x)),
    "skewed": lambda random, x: random.lognormal(0, 1.2, len(x)),
    "uneven": lambda random, x: random.standard_t(3, len(x)) * (0.2 + np.abs(x[:, 0])),
}
ROWS, FRESH, SEEDS = 500, 2_000, 40


@pytest.mark.parametrize("noise", NOISES)
def test_intervals(noise):
    covered = []
    for seed in range(SEEDS):
        random = np.random.default_rng(seed)
        x = random.normal(size=(ROWS + FRESH, 4))
        y = x @ [1, -2, 0.5, 0] + NOISES[noise](random, x)
        scorer = fitted(named(x[:ROWS], y=y[:ROWS]), "linear", seed=seed).scorer()
        low, high = scorer.intervals(scorer.scores(Table.from_columns(named(x[ROWS:]))), 0.9).T
        covered.append(np.mean((low <= y[ROWS:]) & (y[ROWS:] <= high)))
    assert 0.88 < np.mean(covered) < 0.92


@pytest.mark.parametrize(
    ("algorithm", "classes"), [("logistic", 2), ("lda", 3), ("perceptron", 2), ("perceptron", 3)]
)
def test_class_sets(algorithm, classes):
    covered = []
    for seed in range(SEEDS):
        random = np.random.default_rng(seed)
        y = random.integers(classes, size=ROWS + FRESH)
        x = random.normal(size=(ROWS + FRESH, 3)) + np.eye(3)[y]
        scorer = fitted(
            named(x[:ROWS], y=y[:ROWS]), algorithm, seed=seed, **few_passes(algorithm)
        ).scorer()
        sets = scorer.class_sets(scorer.scores(Table.from_columns(named(x[ROWS:]))), 0.9)
        covered.append(sets[np.arange(FRESH), y[ROWS:]].mean())
    assert 0.88 < np.mean(covered) < 0.92


def test_the_stored_scores_are_bounded():
    x = np.random.default_rng(0).normal(size=(70_000, 2))
    model = fitted({"x": x[:, 0], "y": x.sum(axis=1)}, "linear")
    assert len(model.predictor.nonconformity) == SCORED_ROWS
    assert np.quantile(model.predictor.nonconformity, 0.9) == pytest.approx(1.645, abs=0.05)
