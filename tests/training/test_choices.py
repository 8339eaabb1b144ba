"""What is chosen by cross-validation: penalties, columns and calibration."""

from contextlib import nullcontext

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from models_core import Table, train
from models_core.training import select as selection
from tests.training.support import (
    coefficients,
    customers,
    few_passes,
    fitted,
    flatten,
    in_blocks,
    named,
    predict,
    spec_of,
    warned,
)

SELECT = {"selection": {"method": "leave_one_out"}}
UNTESTED = {"validation": {"test_fraction": 0}}


def two_real_of_ten(seed, rows=300):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 10))
    return x, 2 * x[:, 2] - 2 * x[:, 6] + random.normal(size=rows)


def test_a_tuned_ridge_is_as_good_as_scikit_learns():
    random = np.random.default_rng(0)
    x = random.normal(size=(2_080, 50))
    y = x @ random.normal(0, 0.15, 50) + random.normal(size=2_080)
    model = fitted(named(x[:80], y=y[:80]), "linear", options={"l2": "auto"})
    oracle = make_pipeline(StandardScaler(), RidgeCV(np.geomspace(0.01, 1e4, 50))).fit(
        x[:80], y[:80]
    )
    ours = root_mean_squared_error(y[80:], predict(model, **named(x[80:])))
    assert ours < 1.03 * root_mean_squared_error(y[80:], oracle.predict(x[80:]))
    given = fitted(named(x[:80], y=y[:80]), "linear", options={"l2": model.penalty.l2})
    assert coefficients(model) == coefficients(given)


@pytest.mark.parametrize("algorithm", ["linear", "logistic"])
@pytest.mark.parametrize("options", [{"l1": "auto"}, {"l1": "auto", "l2": "auto"}])
def test_a_tuned_lasso_zeroes_noise_and_keeps_the_signal(algorithm, options):
    x, y = two_real_of_ten(0)
    columns = named(x, y=y if algorithm == "linear" else y > 0)
    found = coefficients(fitted(columns, algorithm, options=options, **UNTESTED))
    assert min(found["x3"], -found["x7"]) > 1.5
    assert 0 in found.values()


@pytest.mark.parametrize("algorithm", ["linear", "logistic", "lda", "perceptron"])
def test_selection_keeps_the_two_real_columns_of_ten(algorithm):
    x, y = two_real_of_ten(1)
    columns = named(x, y=y if algorithm == "linear" else y > 0)
    validation = {"test_fraction": 0, "folds": 3}
    model = fitted(columns, algorithm, validation=validation, **SELECT, **few_passes(algorithm))
    report = model.selection
    assert model.predictor.features == report.kept == ["x3", "x7"]
    assert set(sorted(report.effects, key=report.effects.get)[-2:]) == {"x3", "x7"}
    assert len(report.steps) == len(report.dropped) == 8


def test_selection_in_an_exact_fit_drops_the_idle_columns():
    x = np.random.default_rng(0).normal(size=(40, 4))
    assert fitted(named(x, y=x[:, 1] - x[:, 3]), "linear", **SELECT).selection.kept == ["x2", "x4"]


def test_selection_on_noise_shows_no_skill_on_the_test_rows():
    scores = []
    for seed in range(4):
        x = np.random.default_rng(seed).normal(size=(100, 7))
        validation = {"test_fraction": 0.5, "folds": 3}
        model = fitted(named(x[:, 1:], y=x[:, 0]), "linear", validation=validation, **SELECT)
        scores.append(model.metrics.test.r2)
    assert np.mean(scores) < 0


@pytest.mark.parametrize("classes", [2, 3])
def test_a_calibrated_perceptron_is_about_as_sure_as_it_should_be(classes):
    random = np.random.default_rng(0)
    y = random.integers(classes, size=6_000)
    x = random.normal(size=(6_000, 3)) + 1.5 * np.eye(3)[y]
    model = fitted(named(x[:1_000], y=y[:1_000]), "perceptron", options={"calibrate": True})
    ours = model.scorer().probability(Table.from_columns(named(x[1_000:])))
    theirs = LogisticRegression().fit(x[:1_000], y[:1_000]).predict_proba(x[1_000:])
    assert np.abs(ours - theirs).mean() < 0.05
    assert model.metrics.test.log_loss < model.metrics.test.baseline.log_loss


def test_calibration_is_not_fooled_by_a_perfect_fit_to_noise():
    x = np.random.default_rng(0).normal(size=(60, 50))
    model = fitted(named(x, y=[0, 1] * 30), "perceptron", options={"calibrate": True}, **UNTESTED)
    assert model.convergence.converged
    assert model.metrics.train.log_loss > 0.5


def test_a_tiny_table_is_calibrated_on_its_own_scores():
    gate = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 0, 0, 1]}
    model = fitted(gate, "perceptron", options={"calibrate": True})
    assert model.metrics.train.auc == 1
    assert "calibrated_in_sample" in warned(model)


@pytest.mark.parametrize("class_weight", ["balanced", {"c0": 3, "c2": 0.5}])
def test_class_and_row_weights_agree_with_scikit_learn(class_weight):
    columns = customers(300, classes=3)
    options = {"class_weight": class_weight, "l2": 2}
    fields = {"features": ["age"], "weight": "w", "transform": {"standardize": False}}
    model = fitted(columns, "logistic", options=options, **fields)
    oracle = LogisticRegression(C=0.5, class_weight=class_weight, solver="newton-cg", tol=1e-10)
    x = columns["age"][:, None]
    oracle.fit(x, columns["y"], columns["w"])
    ours = model.scorer().probability(Table.from_columns(columns))
    assert ours == pytest.approx(oracle.predict_proba(x), abs=1e-6)


@pytest.mark.parametrize("labels", [(1.0, 2.0), (1, 2), ("1", "2")])
def test_a_class_weight_finds_its_class_however_the_number_is_spelled(labels):
    columns = {"x": [1, 2, 3, 4, 5, 6], "y": [labels[at] for at in (0, 1, 0, 1, 0, 1)]}
    plain, short, long = (
        fitted(columns, "logistic", options={"class_weight": weights}).predictor.intercepts
        for weights in (None, {"2": 3}, {"2.0": 3})
    )
    assert short == long != plain


def test_a_learning_rate_is_not_tried_on_penalties_that_are_never_chosen():
    x, y = two_real_of_ten(0, rows=100)
    options = {"l2": "auto", "solver": "auto", "learning_rate": 0.5}
    model = fitted(named(x, y=y), "linear", options=options, **UNTESTED)
    exact = fitted(named(x, y=y), "linear", options={"l2": "auto"}, **UNTESTED)
    assert model.convergence.solver == "gd"
    assert coefficients(model) == pytest.approx(coefficients(exact), abs=1e-5)


def test_selection_on_separable_classes_compares_under_one_penalty():
    x = np.random.default_rng(0).normal(size=(60, 4))
    columns = named(x, y=x[:, 0] + x[:, 1] > 0)
    left, given = (
        fitted(columns, "logistic", options=options, **SELECT, **UNTESTED).selection
        for options in ({}, {"l2": 1})
    )
    assert left == given
    assert left.kept == ["x1", "x2"]


CASES = {
    "least squares": ("linear", {}),
    "ridge in the columns' units": (
        "linear",
        {"options": {"l2": 30}, "transform": {"standardize": False}},
    ),
    "products": ("linear", {"transform": {"interactions": [["age", "spend"]]}}),
    "logistic": ("logistic", {"options": {"class_weight": "balanced"}}),
    "penalised logistic": ("logistic", {"options": {"l2": 5}}),
    "poisson": ("poisson", {"exposure": "years"}),
    "gamma": ("gamma", {}),
}


def select(algorithm, fields):
    random = np.random.default_rng(1)
    columns = customers(400) | {"noise": random.normal(1e4, 3, 400)}
    # One fold's fit lacks this level, and its held rows have it.
    columns["plan"][7], columns["w"][7] = "trial" if algorithm == "linear" else "pro", 1
    if algorithm == "logistic":
        columns["y"] = columns["y"] > 1
    elif algorithm != "linear":
        columns["y"] = np.exp(columns["y"] / 3)
    if "exposure" in fields:
        columns["years"] = random.uniform(0.5, 2, 400)
    asked = {
        "selection": {"method": "leave_one_out"},
        "validation": {"test_fraction": 0, "folds": 3},
    }
    model = train(in_blocks(columns, 250), spec_of(algorithm, weight="w", **asked, **fields))
    return flatten(model.selection.model_dump())


def by_refitting(monkeypatch, name):
    monkeypatch.setattr(selection, "downdated_fold", lambda *_: nullcontext())
    return {
        path: pytest.approx(value, rel=1e-5, abs=1e-7) if isinstance(value, float) else value
        for path, value in select(*CASES[name]).items()
    }


@pytest.mark.parametrize("name", CASES)
def test_no_candidate_is_refitted_and_the_report_is_the_same(monkeypatch, name):
    refits, refit = [], selection._refit_loss
    monkeypatch.setattr(selection, "_refit_loss", lambda *args: refits.append(1) or refit(*args))
    found = select(*CASES[name])
    assert len(refits) == 3, "Only each fold's fit with every column starts from nothing."
    assert found == by_refitting(monkeypatch, name)


def test_terms_that_nearly_repeat_one_another_are_refitted(monkeypatch):
    refits, refit = [], selection._refit_loss
    monkeypatch.setattr(selection, "_refit_loss", lambda *args: refits.append(1) or refit(*args))
    select("linear", {"transform": {"interactions": [["plan", "noise"]]}})
    assert len(refits) > 3


def test_a_candidate_that_does_not_converge_is_refitted(monkeypatch):
    monkeypatch.setattr(selection, "MOST_STEPS", 3)
    assert select(*CASES["logistic"]) == by_refitting(monkeypatch, "logistic")
