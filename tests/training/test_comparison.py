"""How often a comparison calls one of two equally good models better."""

from functools import partial

import numpy as np
import pytest
from pytest import approx

from models_core import Model, Spec, Table, train
from models_core.metrics.comparison import PairedLosses
from models_core.training.compare import compare_models

TRIALS = 200


def draw(random, kind, rows):
    """The target depends on `a` and `b` alike."""
    a, b = random.normal(size=(2, rows))
    targets = {
        "logistic": lambda: a + b + random.logistic(size=rows) > 0,
        "perceptron": lambda: a + b + random.logistic(size=rows) > 0,
        "linear": lambda: a + b + random.standard_t(2, rows),
        "poisson": lambda: random.poisson(np.exp((a + b) / 2)),
    }
    weight = random.lognormal(size=rows)
    return Table.from_columns({"a": a, "b": b, "w": weight, "y": targets[kind]()})


def twins(kind, weight=None):
    """A model of `a`, and the same model of `b`. Their expected losses are exactly equal."""
    spec = Spec(algorithm=kind, target="y", features=["a"], weight=weight)
    model = train(draw(np.random.default_rng(0), kind, 300), spec)
    return model, Model.from_json(model.to_json().replace('"a"', '"b"'))


def compare(models, *tables):
    loaders = [partial(lambda table: table, table) for table in tables]
    return compare_models(models, [loaders, loaders])


def is_decided(interval):
    return interval is not None and not interval[0] <= 0 <= interval[1]


@pytest.mark.parametrize(
    ("kind", "weight", "rows"),
    [
        ("logistic", None, 8),
        ("logistic", None, 500),
        ("perceptron", None, 100),
        ("linear", None, 200),
        ("poisson", "w", 200),
    ],
)
def test_equal_models_are_seldom_told_apart(kind, weight, rows):
    models, random = twins(kind, weight), np.random.default_rng(1)
    found = [compare(models, draw(random, kind, rows)) for _ in range(TRIALS)]
    wrong = sum(is_decided(each.interval) for each in found)
    print(f"{kind}, {rows} rows: {wrong} of {TRIALS}")
    # A true rate of 5% gives more than 15 in only one run of twenty.
    assert wrong <= 15
    assert not any(any(each.saw_the_rows) for each in found)


def test_a_better_model_is_usually_found():
    weak, random = twins("logistic")[0], np.random.default_rng(2)
    spec = Spec(algorithm="logistic", target="y", features=["a", "b"])
    models = weak, train(draw(random, "logistic", 300), spec)
    found = [compare(models, draw(random, "logistic", 300)) for _ in range(50)]
    assert sum(each.interval[1] < 0 for each in found) >= 40


def test_the_interval_holds_under_a_long_tail():
    """Student's own interval misses in about 10% of these."""
    random, missed = np.random.default_rng(3), 0
    for _ in range(400):
        losses = np.full(50, np.exp(0.5)), random.lognormal(size=50)
        missed += is_decided(PairedLosses.of(*losses, np.ones(50), np.arange(50)).interval())
    assert missed <= 28


@pytest.mark.parametrize("wins", range(2, 9))
def test_a_clean_sweep_of_few_rows_agrees_with_the_sign_test(wins):
    losses = PairedLosses.of(np.ones(wins), np.zeros(wins), np.ones(wins), np.arange(wins))
    assert is_decided(losses.interval(least_extreme=1)) == (2 * 0.5**wins < 0.05)


def test_rounding_decides_nothing():
    first = np.linspace(1, 2, 100)
    losses = PairedLosses.of(first, np.nextafter(first, 3), np.ones(100), np.arange(100))
    assert losses.interval() == (0, 0)


def test_blocks_do_not_change_the_result():
    models, table = twins("poisson", "w"), draw(np.random.default_rng(4), "poisson", 70_000)
    blocks = [table.take(slice(start, start + 9_000)) for start in range(0, 70_000, 9_000)]
    assert compare(models, *blocks).interval == approx(compare(models, table).interval)
