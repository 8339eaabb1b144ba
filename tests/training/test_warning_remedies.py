"""Each warning that names an option is met by doing as it says, which must mend the fault."""

import re
from datetime import date, timedelta

import numpy as np
import pytest
import statsmodels.api as sm

from models_core import Table, train
from models_core.table import ColumnProfile
from tests.training.support import coefficients, fitted, named, predict, spec_of, warned

ROWS = 400
X, Z, NOISE = np.random.default_rng(0).normal(size=(3, ROWS))
BRIEF = {"max_iterations": 30}


def advice(model, code):
    (message,) = [notice.message for notice in model.warnings if notice.code == code]
    return message


def test_curves_mend_a_model_with_no_gain():
    columns = {"x": X, "y": np.cos(2 * X) + NOISE / 10}
    assert "`transform.auto`" in advice(fitted(columns, "linear"), "no_gain_over_baseline")
    mended = fitted(columns, "linear", transform={"auto": True})
    assert (mended.metrics.test.r2 > 0.9, warned(mended)) == (True, {})


@pytest.mark.parametrize("transform", [{"degree": 2}, {"kernel": {"type": "rbf", "components": 9}}])
def test_a_degree_or_a_kernel_mends_the_families_that_have_no_curves(transform):
    columns = {"x": X, "z": Z, "y": X * Z > 0}
    message = advice(fitted(columns, "lda"), "no_gain_over_baseline")
    assert f"`transform.{next(iter(transform))}`" in message
    assert fitted(columns, "lda", transform=transform).metrics.test.auc > 0.9


def test_a_tuned_penalty_mends_overfitting():
    x = np.random.default_rng(1).normal(size=(100, 70))
    columns = named(x, y=x.sum(axis=1) / 8 + NOISE[:100])
    plain = fitted(columns, "linear")
    assert '`options.l2` to "auto"' in advice(plain, "overfitting")
    tuned = fitted(columns, "linear", options={"l2": "auto"})
    assert tuned.metrics.test.rmse < 0.7 * plain.metrics.test.rmse
    assert not any("`options.l2`" in notice.message for notice in tuned.warnings)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_a_penalty_mends_too_few_rows(penalty):
    random = np.random.default_rng(1)
    x = X[:60, None] + random.normal(size=(60, 40))
    columns = named(x[:20], y=X[:20])
    assert f"`{penalty}`" in advice(fitted(columns, "linear"), "too_few_rows")
    mended = fitted(columns, "linear", options={penalty: "auto"})
    assert "too_few_rows" not in warned(mended)
    assert np.std(predict(mended, **named(x[20:])) - X[20:60]) < 0.5


def test_a_leak_or_a_repeat_can_be_excluded():
    y = X + NOISE
    for code, extra in (("target_leak", 2 * y), ("collinear_columns", 2 * X)):
        columns = {"x": X, "extra": extra, "y": y}
        assert "`exclude`" in advice(fitted(columns, "linear"), code)
        mended = fitted(columns, "linear", exclude=["extra"])
        assert coefficients(mended) == {"x": pytest.approx(np.polyfit(X, y, 1)[0])}
        assert not mended.warnings


def test_a_measurement_named_like_an_id_is_used_once_it_is_among_the_features():
    columns = {"x": X, "index": np.arange(ROWS), "y": X + np.arange(ROWS) / 100}
    assert "`features`" in advice(fitted(columns, "linear"), "id_column")
    mended = fitted(columns, "linear", features=["x", "index"])
    assert coefficients(mended) == pytest.approx({"x": 1, "index": 0.01})


def test_pooled_levels_stay_apart_once_the_column_is_categorical():
    level = np.concatenate([np.zeros(160, int), np.arange(240) // 4 + 1])
    columns = {"k": [f"k{at:02}" for at in level], "y": level}
    assert "`categorical`" in advice(fitted(columns, "linear"), "pooled_levels")
    mended = fitted(columns, "linear", categorical=["k"])
    assert predict(mended, k=["k07", "k60"]) == pytest.approx([7, 60])


@pytest.mark.parametrize(
    ("family", "draw"),
    [
        ("poisson", lambda random, mean: random.poisson(mean)),
        ("gamma", lambda random, mean: random.gamma(4, mean / 4)),
        ("tweedie", lambda random, mean: random.gamma(random.poisson(mean), 1)),
    ],
)
def test_the_family_named_for_a_skewed_target_finds_its_rate(family, draw):
    columns = {"x": X, "y": draw(np.random.default_rng(1), np.exp(1 + X))}
    plain = fitted(columns, "linear")
    assert f"here, {family}." in advice(plain, "skewed_target")
    mended = fitted(columns, family)
    assert coefficients(mended)["x"] == pytest.approx(1, abs=0.1)
    assert min(predict(plain, x=X)) < 0 < min(predict(mended, x=X))
    assert not mended.warnings


@pytest.mark.parametrize("algorithm", ["logistic", "lda", "perceptron"])
@pytest.mark.parametrize("rare", ["a", "z"])
def test_the_advice_on_imbalance_finds_the_rare_class(algorithm, rare):
    x, noise = np.random.default_rng(0).normal(size=(2, 1_000))
    is_rare = x + noise > 2.4
    columns = {"x": x, "y": np.where(is_rare, rare, "m").tolist()}
    options = dict(BRIEF) if algorithm == "perceptron" else {}
    message = advice(fitted(columns, algorithm, options=options), "class_imbalance")
    options["threshold"] = float(re.search(r"such as to ([\d.]+),", message)[1])
    if "`options.calibrate` to true" in message:
        options["calibrate"] = True
    positive = rare if f"`positive` to '{rare}'" in message else None
    mended = fitted(columns, algorithm, options=options, positive=positive)
    flagged = np.array(predict(mended, x=x)) == rare
    assert flagged[is_rare].mean() > 0.7 > 0.3 > flagged[~is_rare].mean()
    assert "class_imbalance" not in warned(mended)


def test_class_weights_find_the_rare_ones_among_several_classes():
    x, noise = np.random.default_rng(0).normal(size=(2, 1_000))
    columns = {"x": x, "y": np.digitize(x + noise, [-2.6, 2.6])}
    plain = fitted(columns, "logistic")
    assert '"balanced"' in advice(plain, "class_imbalance")
    mended = fitted(columns, "logistic", options={"class_weight": "balanced"})
    assert mended.metrics.train.recall > plain.metrics.train.recall + 0.2


def test_the_threshold_that_stands_for_class_weights_keeps_true_probabilities():
    columns = {"x": X, "y": X + NOISE > 1}
    weighted = fitted(columns, "logistic", options={"class_weight": {"true": 4}})
    assert "`options.threshold` to 0.2," in advice(weighted, "distorted_probabilities")
    mended = fitted(columns, "logistic", options={"threshold": 0.2})
    assert np.mean(np.equal(predict(mended, x=X), predict(weighted, x=X))) > 0.97
    chances = mended.scorer().probability(Table.from_columns(columns))[:, 1]
    assert chances.mean() == pytest.approx(columns["y"].mean())


@pytest.mark.parametrize("classes", [2, 3])
def test_firth_keeps_standard_errors_under_complete_separation(classes):
    columns = {"x": X[:60], "y": np.digitize(X[:60], [0, 0.7][: classes - 1])}
    message = advice(fitted(columns, "logistic"), "separation")
    options = {"firth": True} | ({"multiclass": "ovr"} if "`multiclass: ovr`" in message else {})
    mended = fitted(columns, "logistic", options=options)
    assert all(0 < term.std_error < 100 for term in mended.summary.terms)
    assert "separation" not in warned(mended)
    assert "separation" not in warned(fitted(columns, "logistic", options={"l2": 0.1}))


def test_no_penalty_keeps_the_other_p_values_beside_a_level_with_no_counts():
    is_empty = np.arange(ROWS) < 4
    y = np.where(is_empty, 0, np.random.default_rng(1).poisson(np.exp(1 + X / 2)))
    columns = {"x": X, "k": np.where(is_empty, "new", "common").tolist(), "y": y}
    message = advice(fitted(columns, "poisson"), "separation")
    assert "'k=new' (4 rows)" in message
    assert "`l2: 0`" in message
    slope = fitted(columns, "poisson", options={"l2": 0}).summary.terms[1]
    oracle = sm.GLM(y[4:], sm.add_constant(X[4:]), sm.families.Poisson()).fit()
    assert (slope.estimate, slope.std_error) == pytest.approx((oracle.params[1], oracle.bse[1]))


def test_components_or_logistic_regression_mend_a_singular_covariance():
    y = np.arange(80) % 2
    x = np.random.default_rng(1).normal(size=(80, 50)) + y[:, None]
    columns = named(x[:30], y=y[:30])
    assert "`pca` or logistic" in advice(fitted(columns, "lda"), "singular_covariance")
    for mended in (fitted(columns, "lda", transform={"pca": 3}), fitted(columns, "logistic")):
        assert "singular_covariance" not in warned(mended)
        assert np.mean(predict(mended, **named(x[30:])) == y[30:]) > 0.95


@pytest.mark.parametrize(
    ("options", "words", "changes"),
    [
        ({"solver": "gd"}, "`solver: auto`", [{"max_iterations": 5_000}, {"solver": "auto"}]),
        ({"learning_rate": 0.5}, "leave both out", [{"max_iterations": 5_000}]),
    ],
)
def test_the_advice_to_a_solver_that_stopped_short_reaches_the_minimum(options, words, changes):
    columns = {"x": X, "z": X + Z, "y": 2 * X + 3 * (X + Z)}
    options = options | {"max_iterations": 2}
    assert words in advice(fitted(columns, "linear", options=options), "not_converged")
    for change in changes:
        mended = fitted(columns, "linear", options=options | change)
        assert coefficients(mended) == pytest.approx({"x": 2, "z": 3}, abs=1e-4)
        assert not mended.warnings


def test_a_degree_lets_a_perceptron_converge_on_a_curved_boundary():
    is_clear = np.abs(X * Z) > 0.3
    columns = {"x": X[is_clear], "z": Z[is_clear], "y": (X * Z > 0)[is_clear]}
    assert "`degree: 2`" in advice(fitted(columns, "perceptron", options=BRIEF), "not_converged")
    mended = fitted(columns, "perceptron", options=BRIEF, transform={"degree": 2})
    assert (mended.convergence.converged, mended.metrics.train.accuracy) == (True, 1)


def test_a_lower_test_fraction_leaves_every_class_some_earlier_rows():
    y = np.where((np.arange(ROWS) >= 330) & (X > 0), 2, X + NOISE > 0)
    columns, by_time = {"x": X, "t": np.arange(ROWS), "y": y}, {"time": "t"}
    untested = fitted(columns, "lda", validation=by_time)
    assert "Lower `validation.test_fraction`" in advice(untested, "not_tested")
    mended = fitted(columns, "lda", validation=by_time | {"test_fraction": 0.1})
    assert mended.metrics.test.rows == 40


def test_a_date_is_used_and_tested_as_advised():
    days = [str(date(2020, 1, 1) + timedelta(days=at)) for at in range(ROWS)]
    columns = {"x": X, "day": days, "y": X + np.arange(ROWS) / 50 + NOISE / 10}
    profiles = [
        ColumnProfile(name=name, type="date" if name == "day" else "number", missing=0)
        for name in columns
    ]

    def trained(**fields):
        return train(Table.from_columns(columns), spec_of("linear", **fields), profiles=profiles)

    plain, auto = trained(), trained(transform={"auto": True})
    assert "auto" in advice(plain, "date_column")
    assert plain.metrics.train.r2 < 0.5 < 0.95 < auto.metrics.train.r2
    assert plain.metrics.test.rmse > 1.5 * trained(validation={"random": True}).metrics.test.rmse
