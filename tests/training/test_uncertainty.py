"""The 95% intervals of the metrics, against textbook intervals and by seeded simulation."""

from collections import defaultdict

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from models_core import Model, Table
from models_core.training.evaluate import evaluate_model
from tests.training.support import customers, few_passes, fitted, in_blocks, named

CLASS_FIGURES = {
    "accuracy",
    "precision",
    "recall",
    "f1",
    "log_loss",
    "auc",
    "average_precision",
    "brier",
}


def evaluated(model, columns):
    return evaluate_model(model, Table.from_columns(columns))


def line(slope):
    def draw(random, rows):
        x = random.normal(size=rows)
        return {"x": x, "y": slope * x + random.standard_t(8, rows)}

    return draw


def counts(random, rows):
    x = random.uniform(size=rows)
    return {"x": x, "y": random.poisson(np.exp(2 * x))}


def clouds(gap, shares):
    def draw(random, rows):
        y = random.choice(len(shares), rows, p=shares)
        return named(random.normal(size=(rows, len(shares))) + gap * np.eye(len(shares))[y], y=y)

    return draw


def weighted(draw):
    return lambda random, rows: draw(random, rows) | {"w": random.lognormal(size=rows)}


def coverage(model, draw, rows, samples=150):
    """By figure: how often the interval from so many rows holds the value on very many."""
    random = np.random.default_rng(1)
    truth, hits = evaluated(model, draw(random, 60_000)).scores, defaultdict(list)
    for _ in range(samples):
        found = evaluated(model, draw(random, rows))
        for name, (low, high) in found.uncertainty.items():
            assert low <= getattr(found.scores, name) <= high
            hits[name].append(low <= getattr(truth, name) <= high)
    return {name: np.mean(held) for name, held in hits.items()}


@pytest.mark.parametrize("rows", [8, 200])
@pytest.mark.parametrize(
    ("algorithm", "draw", "weight"),
    [
        pytest.param("linear", line(2), None, id="strong line"),
        pytest.param("linear", weighted(line(0.2)), "w", id="weak line, weighted"),
        pytest.param("poisson", counts, None, id="counts"),
        pytest.param("logistic", weighted(clouds(1, [0.5, 0.5])), "w", id="overlap, weighted"),
        pytest.param("logistic", clouds(3, [0.5, 0.5]), None, id="seldom wrong"),
        pytest.param("logistic", clouds(1.5, [0.95, 0.05]), None, id="rare class"),
        pytest.param("lda", clouds(1.5, [0.5, 0.3, 0.15, 0.05]), None, id="four classes"),
    ],
)
def test_intervals_hold_the_true_figure(algorithm, draw, weight, rows):
    model = fitted(draw(np.random.default_rng(0), 1_000), algorithm, weight=weight)
    found = coverage(model, draw, rows)
    assert set(found) == {name for name, value in model.metrics.test if type(value) is float}
    assert min(found.values()) >= 0.89, found


def patients(is_class):
    """Twenty visits each, which share most of their features and their noise."""

    def draw(random, rows):
        patient = np.arange(rows) // 20
        x, noise = random.normal(size=(2, rows))[:, patient] + random.normal(0, 0.4, (2, rows))
        return {"x": x, "patient": patient, "y": x + noise > 0 if is_class else x + noise}

    return draw


@pytest.mark.parametrize("algorithm", ["linear", "logistic"])
def test_rows_of_one_group_count_for_less(algorithm):
    draw = patients(is_class=algorithm == "logistic")
    columns = draw(np.random.default_rng(0), 2_000)
    grouped = fitted(columns, algorithm, validation={"group": "patient"})
    assert min(coverage(grouped, draw, 400).values()) >= 0.89
    plain = fitted(columns, algorithm, features=["x"])
    assert max(coverage(plain, draw, 400, samples=50).values()) < 0.8
    for name, interval in grouped.uncertainty.items():
        assert np.ptp(interval) > 1.5 * np.ptp(plain.uncertainty[name])


def test_one_group_says_nothing_of_others():
    draw, random = patients(is_class=True), np.random.default_rng(0)
    model = fitted(draw(random, 400), "logistic", validation={"group": "patient"})
    found = evaluated(model, draw(random, 400) | {"patient": np.zeros(400)})
    assert found.uncertainty == {name: [0, 1] for name in CLASS_FIGURES - {"log_loss"}}


@pytest.mark.parametrize("rows", [20, 500])
def test_shares_get_the_exact_binomial_interval(rows):
    model = fitted(customers(rows, classes=2), "logistic")
    (right, false_alarms), (missed, found) = model.metrics.test.confusion_matrix
    for name, hits, misses in [
        ("accuracy", right + found, false_alarms + missed),
        ("precision", found, false_alarms),
        ("recall", found, missed),
    ]:
        exact = stats.binomtest(hits, hits + misses).proportion_ci(method="exact")
        assert model.uncertainty[name] == pytest.approx(exact)


@pytest.mark.slow
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_on_many_rows_the_intervals_are_as_wide_as_the_bootstraps(classes, weight):
    algorithm = "logistic" if classes else "linear"
    model = fitted(customers(300, classes=classes), algorithm, weight=weight)
    columns = customers(2_000, seed=1, classes=classes)
    table, scorer, y = Table.from_columns(columns), model.scorer(), np.array(columns["y"])
    answers, weights = np.array(scorer.predict(table)), columns.get(weight, np.ones(2_000))
    if classes:
        y, answers = (np.searchsorted(model.predictor.classes, v) for v in (y, answers))
        chances = scorer.probability(table)
        ranked, average = (chances[:, 1], "binary") if classes == 2 else (chances, "macro")
        oracles = {
            "f1": (metrics.f1_score, answers, {"average": average}),
            "auc": (metrics.roc_auc_score, ranked, {"multi_class": "ovr"}),
        }
        if classes == 2:
            oracles["average_precision"] = (metrics.average_precision_score, ranked, {})
            oracles["brier"] = (metrics.brier_score_loss, ranked, {})
    else:
        oracles = {
            "rmse": (metrics.root_mean_squared_error, answers, {}),
            "mae": (metrics.mean_absolute_error, answers, {}),
            "r2": (metrics.r2_score, answers, {}),
        }
    ours = evaluate_model(model, table).uncertainty
    resamples = np.random.default_rng(0).poisson(1, (120, 2_000))
    for name, (score, given, options) in oracles.items():
        values = [score(y, given, sample_weight=weights * n, **options) for n in resamples]
        assert np.ptp(ours[name]) == pytest.approx(3.92 * np.std(values), rel=0.2), name


def test_a_few_right_answers_prove_little():
    model = fitted({"x": [*range(10), *range(20, 30)], "y": [0] * 10 + [1] * 10}, "logistic")
    assert (model.metrics.test.accuracy, model.metrics.test.auc) == (1, 1)
    assert model.uncertainty["accuracy"] == pytest.approx((0.025 ** (1 / 4), 1))
    assert model.uncertainty["auc"][0] < 0.5
    assert model.uncertainty["log_loss"][1] > np.log(2)


def test_only_a_figure_that_is_defined_has_an_interval():
    columns = customers(100, classes=2)
    perceptron = fitted(columns, "perceptron", **few_passes("perceptron"))
    assert set(perceptron.uncertainty) == CLASS_FIGURES - {"log_loss", "brier"}
    one_row = {"age": [0], "plan": ["basic"], "w": [1], "spend": [50]}
    found = evaluated(fitted(columns, "logistic"), one_row | {"y": ["c0"]})
    assert set(found.uncertainty) == {"accuracy", "brier"}
    assert found.uncertainty["accuracy"] == pytest.approx((0.025, 1))
    assert evaluated(fitted(customers(100), "linear"), one_row | {"y": [1]}).uncertainty == {}
    assert fitted(columns, "logistic", validation={"test_fraction": 0}).uncertainty is None


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_neither_blocks_nor_the_scale_of_the_weights_matter(classes):
    columns = customers(400, classes=classes)
    model = fitted(columns, "lda" if classes else "linear", weight="w")
    whole = evaluated(model, columns).uncertainty
    pieces = evaluate_model(model, in_blocks(columns | {"w": columns["w"] * 1e6}, 3)).uncertainty
    assert pieces == {name: pytest.approx(interval) for name, interval in whole.items()}
    assert Model.from_json(model.to_json()).uncertainty == model.uncertainty
