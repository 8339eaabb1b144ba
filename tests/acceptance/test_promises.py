"""Generated tables with every awkward trait at once, trained with default settings.

Each promise is checked over all the tables together, since any one test set may be lucky.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from models_core import Model, Table, train
from tests.training.support import spec_of

pytestmark = pytest.mark.slow

TABLES = 96
FRESH_ROWS = 4_000


class Source:
    """One kind of table, from which any number of rows can be drawn."""

    def __init__(self, seed, signal):
        self.random = random = np.random.default_rng([seed, signal])
        self.algorithm = ["linear", "logistic", "poisson"][seed % 3]
        self.auto, self.signal = seed % 2 == 0, signal
        self.has_copies, self.has_weights, self.has_blanks, self.is_rare, self.has_tails = (
            random.random(5) < 0.5
        )
        self.code = random.choice(["zip_code", "merchant_id", "area"])
        self.codes = random.choice(np.arange(10_000, 99_999), random.integers(5, 25), replace=False)
        self.effects = random.normal(0, 0.8, len(self.codes))

    def draw(self, rows):
        random = self.random
        level, x = random.integers(len(self.codes), size=rows), random.normal(size=rows)
        plan = random.choice(["", "basic", "pro", "trial"], rows, p=[0.1, 0.5, 0.39, 0.01])
        score = self.signal * (self.effects[level] + x + (plan == "pro"))
        noise = random.standard_t(3, rows) if self.has_tails else random.normal(size=rows)
        target = {
            "linear": score + noise,
            "logistic": score + random.logistic(size=rows) > (3 if self.is_rare else 0),
            "poisson": random.poisson(np.exp(score / 2 + 1 + self.has_tails * np.tanh(noise))),
        }[self.algorithm]
        spend = random.lognormal(3, 1.5 if self.has_tails else 0.3, rows).round(2)
        x[random.random(rows) < 0.1 * self.has_blanks] = np.nan
        weight = random.choice([1, 2, 5], rows) if self.has_weights else np.ones(rows)
        columns = {self.code: self.codes[level], "x": x, "plan": plan, "spend": spend}
        return columns | {"w": weight, "y": target}

    def fit(self):
        columns = self.draw(rows := int(self.random.integers(300, 900)))
        if self.has_copies:
            order = np.arange(rows).repeat(self.random.integers(1, 7, rows))
            order = self.random.permutation(order)
            columns = {name: cells[order] for name, cells in columns.items()}
        spec = spec_of(self.algorithm, weight="w", transform={"auto": self.auto})
        return Model.from_json(train(Table.from_columns(columns), spec).to_json())


class Outcome(NamedTuple):
    source: Source
    model: Model
    name: str
    """The figure: `auc` for classes, and otherwise `mae`, which heavy tails cannot rule."""
    fresh: float
    loss_ratio: float
    """On fresh rows: the squared error over that of the best constant."""


@cache
def outcomes(signal):
    return [_outcome(Source(seed, signal)) for seed in range(TABLES)]


def _outcome(source):
    model, rows = source.fit(), source.draw(FRESH_ROWS)
    scorer, target, weight = model.scorer(), rows["y"], rows["w"]
    table = Table.from_columns(rows)
    if source.algorithm == "logistic":
        answers = scorer.probabilities(scorer.scores(table))[:, 1]
        name, fresh = "auc", roc_auc_score(target, answers, sample_weight=weight)
    else:
        answers = np.array(scorer.predict(table))
        name, fresh = "mae", np.average(np.abs(answers - target), weights=weight)
    return Outcome(source, model, name, fresh, np.mean((answers - target) ** 2) / target.var())


def test_noise_shows_no_skill_in_the_test():
    found = outcomes(0)
    claims = [
        each.model.uncertainty["auc"][0] > 0.5
        if each.name == "auc"
        else each.model.uncertainty["r2"][0] > 0
        for each in found
    ]
    assert np.mean(claims) <= 0.05
    told = ["no_gain_over_baseline" in {n.code for n in each.model.warnings} for each in found]
    assert np.mean(told) >= 0.9


def test_an_automatic_model_of_noise_is_as_good_as_a_constant():
    ratios = [each.loss_ratio for each in outcomes(0) if each.source.auto]
    assert np.median(ratios) < 1.02
    assert max(ratios) < 1.15


@pytest.mark.parametrize("has_copies", [False, True])
def test_fresh_rows_bear_out_the_test_figures(has_copies):
    found = [e for signal in (0, 1) for e in outcomes(signal) if e.source.has_copies == has_copies]
    ends = np.array([each.model.uncertainty[each.name] for each in found])
    fresh = np.array([each.fresh for each in found])
    assert np.mean((ends[:, 0] <= fresh) & (fresh <= ends[:, 1])) >= 0.88
    ratios = np.array([getattr(each.model.metrics.test, each.name) for each in found]) / fresh
    flattery = np.where([each.name == "auc" for each in found], ratios, 1 / ratios)
    assert np.log(flattery).mean() < 0.02


def test_a_signal_is_found_and_named_codes_are_levels():
    for each in outcomes(1):
        kinds = {column.name: column.kind for column in each.model.predictor.inputs}
        assert each.source.code == "area" or kinds[each.source.code] == "category"
        assert each.model.summary.baselines["plan"] == "basic"
    assert np.mean([each.loss_ratio < 0.95 for each in outcomes(1)]) >= 0.9
