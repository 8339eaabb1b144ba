import numpy as np
import pytest
import statsmodels.api as sm
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.dummy import DummyClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from models_core import DataError, Table, train
from models_core.columns.parsing import ReadingRules
from models_core.metrics import ranking
from models_core.splits import TEST, RandomSplit
from models_core.training.evaluate import evaluate_model
from tests.training.support import (
    customers,
    fitted,
    in_blocks,
    named,
    predict,
    read_columns,
    spec_of,
)


def held_out(classes):
    sizes = np.bincount(classes)
    split = RandomSplit.plan(sizes, 0.2, 5, seed=0)
    return split.mask(TEST, classes, split.places(classes, 0 * sizes))


def classification_oracle(actual, predicted, probabilities, weight):
    is_binary = probabilities.shape[1] == 2
    weighted = {"sample_weight": weight}
    average = {"pos_label": "c1", "average": "binary"} if is_binary else {"average": "macro"}
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        actual, predicted, zero_division=0, **average, **weighted
    )
    ranked = probabilities[:, 1] if is_binary else probabilities
    of_two = {"average_precision": None, "brier": None}
    if is_binary:
        later = {"pos_label": "c1", **weighted}
        of_two = {
            "average_precision": metrics.average_precision_score(actual, ranked, **later),
            "brier": metrics.brier_score_loss(actual, ranked, **later),
        }
    return of_two | {
        "accuracy": metrics.accuracy_score(actual, predicted, **weighted),
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "log_loss": metrics.log_loss(actual, probabilities, **weighted),
        "auc": metrics.roc_auc_score(actual, ranked, multi_class="ovr", **weighted),
    }


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("features", [["age", "spend", "plan"], ["plan"]])
def test_classification_metrics_agree_with_scikit_learn(classes, weight, features):
    columns = customers(501, classes=classes)
    model = fitted(columns, "logistic", weight=weight, features=features)
    table, actual, weights = Table.from_columns(columns), columns["y"], columns.get(weight)
    scorer, scores = model.scorer(), model.metrics.train
    predicted = scorer.predict(table)
    oracle = classification_oracle(actual, predicted, scorer.probability(table), weights)
    assert scores.model_dump(include=set(oracle)) == pytest.approx(oracle)
    matrix = metrics.confusion_matrix(actual, predicted, sample_weight=weights)
    assert scores.confusion_matrix == matrix.tolist()

    dummy = DummyClassifier().fit(actual, actual, weights)
    oracle = classification_oracle(
        actual, dummy.predict(actual), dummy.predict_proba(actual), weights
    )
    baseline = {name: getattr(scores.baseline, name) or 0 for name in oracle}
    assert baseline == pytest.approx({name: value or 0 for name, value in oracle.items()})


def test_the_test_fit_never_sees_the_test_rows():
    random = np.random.default_rng(0)
    x = random.lognormal(size=(80, 3))
    y = x.sum(axis=1) + random.normal(size=80)
    x[random.random(x.shape) < 0.2] = np.nan
    test = held_out(np.zeros(80, dtype=np.intp))
    oracle = make_pipeline(SimpleImputer(), StandardScaler(), Ridge(20)).fit(x[~test], y[~test])
    predicted = oracle.predict(x[test])
    scores = fitted(named(x, y=y), "linear", options={"l2": 20}).metrics.test
    assert scores.rmse == pytest.approx(metrics.root_mean_squared_error(y[test], predicted))
    assert scores.mae == pytest.approx(metrics.mean_absolute_error(y[test], predicted))
    assert scores.r2 == pytest.approx(metrics.r2_score(y[test], predicted))
    assert scores.baseline.mae == pytest.approx(np.abs(y[test] - y[~test].mean()).mean())


def test_an_undefined_figure_is_null():
    scores = fitted({"x": [1, 2, 3], "y": [0.1] * 3}, "linear").metrics.train
    assert (scores.r2, scores.rmse) == (None, pytest.approx(0))
    scores = fitted({"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}, "perceptron").metrics.train
    assert (scores.log_loss, scores.auc) == (None, 1)


@pytest.mark.parametrize("classes", [2, 3])
def test_auc_from_the_grid_is_close_and_the_same_for_any_blocks(monkeypatch, classes):
    model = fitted(customers(300, classes=classes), "logistic", weight="w")
    columns = customers(20_000, seed=1, classes=classes)
    exact = evaluate_model(model, Table.from_columns(columns)).scores.auc
    monkeypatch.setattr(ranking, "EXACT_CELLS", 9_000)
    first, second = (
        evaluate_model(model, in_blocks(columns, size)).scores.auc for size in (999, 20_000)
    )
    assert first == pytest.approx(second, abs=1e-12)
    assert 0 < abs(first - exact) < 1e-5


def test_average_precision_of_a_rare_class_from_the_grid(monkeypatch):
    random = np.random.default_rng(0)
    x, w = random.normal(size=20_000), random.lognormal(size=20_000)
    columns = {"x": x, "w": w, "y": (x + random.logistic(size=20_000) > 4.5).astype(int)}
    model = fitted(columns, "logistic", weight="w")
    monkeypatch.setattr(ranking, "EXACT_CELLS", 9_000)
    found = evaluate_model(model, in_blocks(columns, 999)).scores
    expected = metrics.average_precision_score(columns["y"], x, sample_weight=w)
    assert found.average_precision == pytest.approx(expected, abs=2e-4)
    assert found.brier == pytest.approx(model.metrics.train.brier)


@pytest.mark.parametrize("weight", [None, "w"])
def test_the_roc_curve_lies_on_scikit_learns(weight):
    columns = customers(1_000, classes=2)
    model = fitted(columns, "logistic", weight=weight, validation={"test_fraction": 0})
    scores = model.scorer().scores(Table.from_columns(columns))[:, 0]
    false, true, _ = metrics.roc_curve(
        columns["y"],
        scores,
        pos_label="c1",
        sample_weight=columns.get(weight),
        drop_intermediate=False,
    )
    [curve] = model.diagnostics.roc
    ours = np.column_stack([curve.false_positive_rates, curve.true_positive_rates])
    assert (
        np.abs(ours[:, None] - np.column_stack([false, true])).max(axis=2).min(axis=1).max() < 1e-4
    )
    assert metrics.auc(*ours.T) == pytest.approx(model.metrics.train.auc, abs=0.002)


def test_the_calibration_curve_agrees_with_scikit_learn():
    columns = customers(500, classes=2)
    model = fitted(columns, "logistic", validation={"test_fraction": 0})
    chances = model.scorer().probability(Table.from_columns(columns))[:, 1]
    oracle = calibration_curve(columns["y"], chances, pos_label="c1", n_bins=10)
    ours = [(point.observed, point.predicted) for point in model.diagnostics.calibration]
    assert np.array(ours) == pytest.approx(np.transpose(oracle))


def test_the_threshold_table_is_of_the_test_rows():
    columns = customers(400, classes=2)
    age, actual = columns["age"], np.array(columns["y"]) == "c1"
    test = held_out(actual.astype(np.intp))
    x = sm.add_constant(age)
    chances = sm.Logit(actual[~test], x[~test]).fit(disp=0).predict(x[test])
    table = fitted(columns, "logistic", features=["age"]).thresholds
    assert len(table) == 19
    for row in table:
        oracle = metrics.precision_recall_fscore_support(
            actual[test], chances >= row.threshold, average="binary", zero_division=0
        )
        assert (row.precision or 0, row.recall, row.f1) == pytest.approx(oracle[:3])


def test_evaluate_repeats_the_training_metrics_under_any_spelling():
    columns = customers(200, classes=3)
    model = fitted(columns, "lda", weight="w")
    shouted = {name.upper(): column for name, column in reversed(columns.items())}
    shouted["Y"] = [label.upper() for label in columns["y"]]
    found = evaluate_model(model, Table.from_columns(shouted))
    assert found.scores == model.metrics.train
    assert [(notice.code, notice.columns) for notice in found.notices] == [
        ("missing_values", ["spend"])
    ]


def test_evaluate_reports_what_it_could_not_use():
    model = fitted({"k": list("aabbab"), "y": [0, 0, 1, 1, 1, 0]}, "logistic")
    found = evaluate_model(model, Table.from_columns({"k": ["z", "a"], "y": [1, None]}))
    assert (found.scores.rows, found.scores.auc) == (1, None)
    assert [notice.code for notice in found.notices] == ["missing_target", "unseen_category"]
    with pytest.raises(DataError, match="holds 7"):
        evaluate_model(model, Table.from_columns({"k": ["a"], "y": [7]}))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("algorithm", ["linear", "logistic"])
def test_the_summary_agrees_with_statsmodels(algorithm, seed):
    columns = customers(150, seed, classes=2 * (algorithm == "logistic"))
    summary = fitted(columns, algorithm, features=["plan", "age"]).summary
    plan = np.array(columns["plan"])
    x = np.column_stack([np.ones(150), plan == "", plan == "plus", plan == "pro", columns["age"]])
    if algorithm == "linear":
        oracle = sm.OLS(columns["y"], x).fit()
    else:
        oracle = sm.Logit(np.array(columns["y"]) == "c1", x).fit(disp=0)
        assert [term.odds_ratio for term in summary.terms] == pytest.approx(np.exp(oracle.params))
    ours = [(t.estimate, t.std_error, t.p_value, t.lower, t.upper) for t in summary.terms]
    theirs = np.column_stack([oracle.params, oracle.bse, oracle.pvalues, oracle.conf_int()])
    assert np.array(ours) == pytest.approx(theirs, rel=1e-5)
    assert summary.terms[0].term == "(intercept)"


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"options": {"l2": 1}}, "penal"),
        ({"selection": {"method": "leave_one_out"}}, "selected"),
        ({"transform": {"pca": 2}}, "principal"),
    ],
)
def test_misleading_inference_is_null_with_the_reason(fields, reason):
    summary = fitted(customers(100), "linear", **fields).summary
    assert {(term.std_error, term.p_value) for term in summary.terms} == {(None, None)}
    assert reason in summary.reason.lower()


def test_published_estimates(reference, expected):
    ucla = read_columns(reference / "ucla_binary.csv")
    model = fitted(ucla, "logistic", "admit", categorical=["rank"])
    published = expected["ucla_admissions"]["computed"]
    assert [t.std_error for t in model.summary.terms] == pytest.approx(published["standard_errors"])
    assert model.summary.aic == pytest.approx(published["aic"])

    firth = fitted(
        read_columns(reference / "endometrial.csv"), "logistic", "HG", options={"firth": True}
    )
    published = expected["endometrial"]["computed"]
    assert [t.estimate for t in firth.summary.terms] == pytest.approx(published["coefficients"])

    houses = fitted(read_columns(reference / "ng/ex1data2.csv"), "linear", "price")
    assert predict(houses, size_sqft=[1650], bedrooms=[3]) == pytest.approx([293081.46])


def rare_events(rows, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    return {"x": x, "y": random.logistic(size=rows) < 1.2 * x - 5}


def test_thresholds_reach_down_until_a_rare_class_is_found():
    columns = rare_events(20_000)
    x, actual = sm.add_constant(columns["x"]), columns["y"]
    test = held_out(actual.astype(np.intp))
    chances = sm.Logit(actual[~test], x[~test]).fit(disp=0).predict(x[test])
    table = fitted(columns, "logistic").thresholds
    assert [row.threshold for row in table[-19:]] == pytest.approx(np.arange(1, 20) / 20)
    assert table[0].recall >= 0.99 > table[1].recall
    assert table[-19].recall < 0.5
    for row in table:
        assert row.recall == metrics.recall_score(actual[test], chances >= row.threshold)


def test_evaluate_takes_another_threshold():
    columns = customers(300, classes=2)
    model, table = fitted(columns, "logistic"), Table.from_columns(columns)
    flagged = model.scorer().probability(table)[:, 1] >= 0.2
    oracle = metrics.precision_score(np.array(columns["y"]) == "c1", flagged)
    assert evaluate_model(model, table, threshold=0.2).scores.precision == pytest.approx(oracle)
    with pytest.raises(DataError, match="`threshold`"):
        evaluate_model(fitted(customers(50), "linear"), table, threshold=0.2)


@pytest.mark.parametrize(("missed", "baseline_flags"), [(5, False), (500, True)])
def test_the_expected_cost_stands_beside_that_of_the_cheapest_constant(missed, baseline_flags):
    columns = rare_events(10_000)
    x, actual = sm.add_constant(columns["x"]), columns["y"]
    test = held_out(actual.astype(np.intp))
    chances = sm.Logit(actual[~test], x[~test]).fit(disp=0).predict(x[test])

    def cost(flagged):
        return np.mean(2 * (flagged & ~actual[test]) + missed * (~flagged & actual[test]))

    costs = {"false_positive": 2, "false_negative": missed}
    model = fitted(columns, "logistic", options={"costs": costs})
    scores, (low, high) = model.metrics.test, model.uncertainty["expected_cost"]
    assert scores.expected_cost == pytest.approx(cost(chances >= 2 / (2 + missed)))
    assert scores.baseline.expected_cost == pytest.approx(cost(np.full(2_000, baseline_flags)))
    assert low < scores.expected_cost < high


def test_the_summary_names_each_baseline_and_the_covariance():
    columns = customers(200) | {"size": [1, 2, 10, 2] * 50}
    asked = {"plan": {"reference": "plus"}, "size": {"kind": "category"}}
    summary = fitted(columns, "linear", columns=asked).summary
    assert (summary.baselines, summary.covariance) == ({"plan": "plus", "size": "1"}, "classical")
    assert fitted(columns, "linear", options={"l2": 1}).summary.covariance is None


@pytest.mark.parametrize(("algorithm", "power"), [("poisson", 1), ("tweedie", 1.3), ("gamma", 2)])
@pytest.mark.parametrize("weight", [None, "w"])
def test_deviance_stands_beside_that_of_the_mean_rate(algorithm, power, weight):
    random = np.random.default_rng(0)
    x, years, w = random.normal(size=300), *random.uniform(0.1, 3, (2, 300))
    y = random.poisson(years * np.exp(1 + x / 2)) + (1.0 if algorithm == "gamma" else 0.0)
    columns, weights = {"years": years, "x": x, "w": w, "y": y}, w if weight else np.ones(300)
    options = {"power": power} if algorithm == "tweedie" else {}
    model = fitted(
        columns, algorithm, features=["x"], exposure="years", weight=weight, options=options
    )

    test, terms = held_out(np.zeros(300, dtype=np.intp)), sm.add_constant(x)
    family = sm.families.Poisson() if power == 1 else sm.families.Tweedie(var_power=power)
    oracle = sm.GLM(
        y[~test], terms[~test], family, exposure=years[~test], var_weights=weights[~test]
    ).fit(tol=1e-12)
    rate = (weights * y)[~test].sum() / (weights * years)[~test].sum()
    for scores, means in [
        (model.metrics.test, oracle.predict(terms[test], exposure=years[test])),
        (model.metrics.test.baseline, rate * years[test]),
    ]:
        given = {"y_true": y[test], "y_pred": means, "sample_weight": weights[test]}
        assert scores.deviance == pytest.approx(metrics.mean_tweedie_deviance(**given, power=power))
        assert scores.mae == pytest.approx(metrics.mean_absolute_error(**given))
    low, high = model.uncertainty["deviance"]
    assert low < model.metrics.test.deviance < high
    assert evaluate_model(model, Table.from_columns(columns)).scores == model.metrics.train


@pytest.mark.parametrize(
    ("options", "covariance"),
    [({}, "classical"), ({"covariance": "robust"}, "robust"), ({"cluster": "firm"}, "clustered")],
)
def test_a_summary_of_counts_has_rate_ratios_and_the_dispersion(options, covariance):
    random = np.random.default_rng(0)
    x = random.normal(size=200)
    y = random.poisson(np.exp(1 + x / 2))
    columns = {"x": x, "firm": np.arange(200) % 20, "y": y}
    summary = fitted(columns, "poisson", features=["x"], options=options).summary
    oracle = sm.GLM(y, sm.add_constant(x), sm.families.Poisson()).fit()
    assert [term.rate_ratio for term in summary.terms] == pytest.approx(np.exp(oracle.params))
    assert summary.dispersion == pytest.approx(oracle.pearson_chi2 / oracle.df_resid)
    assert summary.covariance == covariance


def test_a_separate_test_dataset_is_scored_by_the_served_model():
    first, second = (Table.from_columns(customers(200, seed, classes=2)) for seed in (0, 1))
    model = train(first, spec_of("logistic"), test_data=second)
    found = evaluate_model(model, second)
    assert (model.metrics.test, model.uncertainty) == (found.scores, found.uncertainty)


@pytest.mark.parametrize(
    ("algorithm", "y", "code"), [("linear", [1, 2, 4, 3], -200), ("lda", list("abab"), "?")]
)
def test_evaluate_blanks_the_codes_that_training_blanked_in_the_target(algorithm, y, code):
    table = Table.from_columns({"x": [1, 2, 3, 4], "y": y})
    model = train(
        table, spec_of(algorithm), readings={"y": ReadingRules(missing_values=[str(code)])}
    )
    found = evaluate_model(model, Table.from_columns({"x": [1, 2, 3, 4, 2], "Y": [*y, code]}))
    assert found.scores == model.metrics.train
    assert [notice.code for notice in found.notices] == ["missing_target"]


def test_an_automatic_log_link_reports_poisson_deviance_where_the_target_allows():
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, 1_000))
    columns = {"x": x, "z": z, "y": random.gamma(20, np.exp(x + z))}
    model = fitted(columns, "linear", transform={"auto": True})
    oracle = metrics.mean_poisson_deviance(columns["y"], predict(model, x=x, z=z))
    assert model.metrics.train.deviance == pytest.approx(oracle)
    assert "deviance" in model.uncertainty
    found = evaluate_model(model, Table.from_columns(columns | {"y": columns["y"] - 5}))
    assert (found.scores.deviance, set(found.uncertainty)) == (None, {"rmse", "mae", "r2"})
