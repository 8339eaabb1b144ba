"""What the report holds for each kind of model, read from its HTML."""

import html
import re

import numpy as np
import pytest
from statsmodels.stats.proportion import proportion_confint

from app.report.canvas import distinct_labels
from models_core import Model
from tests.exports.data import FEATURES, customers
from tests.reports.helpers import daily_sales, rare_failures, report_of
from tests.support.server import body, problem
from tests.training.support import fitted

CLASSIFIER = {"Decision boundary", "Confusion matrix", "Cost curve"}
PROBABILITIES = CLASSIFIER | {"ROC curve", "Calibration", "Probability curve"}
REGRESSION = {"Predicted against actual", "Residuals", "Coefficients"}
KINDS = {
    "two classes": ("logistic", "leaves", {}, PROBABILITIES | {"Coefficients", "plan"}),
    "three classes": ("logistic", "tier", {}, PROBABILITIES | {"Coefficients", "plan"}),
    "perceptron": ("perceptron", "leaves", {}, CLASSIFIER | {"Scores by true class"}),
    "kernel": (
        "logistic",
        "leaves",
        {"transform": {"kernel": {"type": "rbf", "components": 20}}, "options": {"l2": 1}},
        PROBABILITIES | {"Features that matter most"},
    ),
    "pca": ("linear", "spend", {"transform": {"pca": 3}}, {"PCA variance", "Fitted surface"}),
    "selection": (
        "linear",
        "spend",
        {"selection": {"method": "leave_one_out"}},
        REGRESSION | {"Selection path", "Leaving one feature out"},
    ),
    "one number": ("logistic", "tier", {"features": ["age"]}, CLASSIFIER),
    "one category": ("linear", "spend", {"features": ["plan"]}, REGRESSION | {"Fitted curve"}),
    "two categories": ("logistic", "leaves", {"features": ["plan", "member"]}, CLASSIFIER),
}


def page_of(server, model):
    reply = server.client.get(f"/models/{model['id']}/report")
    assert reply.status_code == 200, reply.text
    return reply.text


def headings(page):
    return set(re.findall(r"<h3>(.*?)</h3>", page))


def text_of(page):
    main = re.sub(r"</?(code|bdi)>", "", page.partition("<main>")[2])
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main)).split())


@pytest.fixture(scope="module")
def leaves(server):
    return server.train(algorithm="logistic", target="leaves", rows=customers(), features=FEATURES)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_model_gets_its_plots(server, kind):
    algorithm, target, fields, plots = KINDS[kind]
    request = {"rows": customers(), "features": FEATURES} | fields
    page = page_of(server, server.train(algorithm=algorithm, target=target, **request))
    assert plots <= headings(page)
    assert not re.search(r"<script|<image|<link|https?://|data:", page)
    assert not re.search(r"\b(nan|inf|None|could not be drawn)\b", text_of(page))


def test_it_opens_with_quality_and_warnings_and_its_figures_are_the_models(server, leaves):
    text, test = text_of(page_of(server, leaves)), leaves["metrics"]["test"]
    opening = text.partition("What drives its predictions")[0]
    assert f"On {test['rows']} rows held back from training" in opening
    assert f"the model is right {test['accuracy']:.1%} of the time" in opening
    assert f"would be right {test['baseline']['accuracy']:.1%} of the time" in opening
    low, high = proportion_confint(test["accuracy"] * test["rows"], test["rows"], method="beta")
    assert f"from {low:.0%} to {high:.0%}" in opening
    assert leaves["warnings"]
    assert all(warning["message"].replace("`", "") in opening for warning in leaves["warnings"])

    [[right, wrong], _] = test["confusion_matrix"]
    assert re.search(rf"no {right} \d+% {wrong} \d+% yes", text)
    terms = body(server.client.get(f"/models/{leaves['id']}/summary"))["terms"]
    age = next(term for term in terms if term["term"] == "age")
    assert f"age {age['estimate']:.4g} {age['lower']:.4g} to {age['upper']:.4g}" in text


def test_the_page_forbids_scripts_and_requests_even_as_a_saved_file(server, leaves):
    reply = server.client.get(f"/models/{leaves['id']}/report")
    policy = reply.headers["content-security-policy"]
    assert policy.startswith("default-src 'none';")
    assert f'content="{policy}"' in html.unescape(reply.text)


@pytest.mark.slow
def test_the_slice_is_through_the_features_that_matter_whatever_their_units(server):
    X = np.random.default_rng(0).normal(size=(300, 6))
    y = (X[:, 1] * X[:, 4] > 0).tolist()
    X = (X * [1e-6, 1e6, 1, 1, 1e3, 1]).tolist()
    for transform in ({"degree": 2}, {"kernel": {"type": "rbf"}}):
        model = server.train(algorithm="logistic", X=X, y=y, transform=transform, options={"l2": 1})
        assert "matter most, x2 and x5, with 4 other features" in text_of(page_of(server, model))


def test_many_classes_and_terms_give_a_page_of_bounded_size(server):
    X = np.random.default_rng(0).normal(size=(900, 40))
    y = (X[:, 0].argsort().argsort() // 30).tolist()
    page = page_of(server, server.train(algorithm="lda", X=X.tolist(), y=y))
    assert "The first 500 of 1,230 coefficients" in text_of(page)
    assert "21 others" in text_of(page)
    assert len(page) < 1_500_000


@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[1], [2]], [3, 3]),
        ([[1, 1], [2, 4], [3, 2]], [0, 0, 0]),
        ([[1e60, 1e-60], [-1e60, 3e-60], [3e60, 2e-60], [0, 0]], [1e40, 2, 3, 4]),
        ([[1e15], [1e15 + 1], [1e15 + 2]], [1, 2, 4]),
    ],
)
def test_tiny_flat_and_extreme_data_still_get_a_report(server, X, y):
    page = page_of(server, server.train(algorithm="linear", X=X, y=y))
    assert "No rows were held back" in page
    assert headings(page) >= REGRESSION


def test_an_imported_model_has_what_needs_no_rows(server, leaves):
    document = server.client.get(f"/models/{leaves['id']}/export").json()
    page = page_of(server, body(server.client.post("/models/import", json=document), 201))
    assert "This model was imported" in page
    assert headings(page) & (PROBABILITIES | {"Coefficients"}) == {
        "Coefficients",
        "Confusion matrix",
        "Cost curve",
    }


def test_a_plot_that_overflows_costs_only_itself(server, leaves):
    document = server.client.get(f"/models/{leaves['id']}/export").json()
    document["convergence"]["history"] = [1.7e308, -1.7e308]
    page = page_of(server, body(server.client.post("/models/import", json=document), 201))
    assert "1 plot could not be drawn" in page
    assert "Coefficients" in headings(page)


def test_a_failed_model_says_why(server):
    request = {"algorithm": "linear", "target": "spend", "rows": customers()}
    request["options"] = {"solver": "gd", "learning_rate": 1e6}
    failed = server.wait(body(server.client.post("/models", json=request), 202)["id"])
    page = page_of(server, failed)
    assert f"Training failed. {failed['error']['detail']}".replace("`", "") in text_of(page)
    assert "refresh" not in page


def test_an_unknown_model_is_a_problem(server):
    assert problem(server.client.get("/models/nothing/report"), 404)["code"] == "model_not_found"


def test_an_additive_model_shows_its_curves_and_choices_in_place_of_its_knots():
    model = daily_sales()
    page = report_of(model)
    text = text_of(page)
    plots = {"day (trend)", "day (season)", "day (weekday)", "heat", "shop", "heat × shop"}
    assert headings(page) >= plots | {"Over time", "Fitted surface"}
    assert all(choice.replace("`", "") in text for choice in model.smoothing.choices)
    assert re.search(r"heat [\d.]+ Near [12]\.?\d* the prediction is highest", text)
    assert "Log: the effects multiply" in text
    assert ">2023</text>" in page
    assert "It shows 1,000 of the 1,200 rows" in text
    assert not re.search(r"@|Cost curve|could not be", text)
    assert f"{model.uncertainty['r2'][0]:.3f} to {model.uncertainty['r2'][1]:.3f}" in text


@pytest.mark.parametrize("is_imported", [False, True])
def test_the_ranking_gives_directions_and_does_not_reward_twin_columns(is_imported):
    model = Model.from_json(rare_failures().to_json()) if is_imported else rare_failures()
    ranking = text_of(report_of(model)).partition("Features that matter most ")[2]
    assert re.match(r"load [\d.]+ Higher values lower the chance of “fails”", ranking)
    assert ranking.count("Unclear") == 2


def test_an_effect_that_is_all_but_nothing_is_not_written_out():
    x, faint = np.random.default_rng(0).normal(size=(2, 50))
    text = text_of(report_of(fitted({"x": x, "faint": faint, "y": x + faint / 1e8}, "linear")))
    assert "faint ≈ 0" in text
    assert "Linear regression · 50 rows" in text


def test_the_threshold_table_names_its_class_and_marks_the_threshold_in_force():
    text, test = text_of(report_of(rare_failures())), rare_failures().metrics.test
    assert "Precision and recall of “fails” at each threshold" in text
    assert f"{1 / 31:.4g} in force {test.precision:.1%} {test.recall:.1%}" in text
    assert f"Its mistakes cost {test.expected_cost:.3g} a row" in text
    assert "trained 1 Jan 2024, 00:00 UTC" in text
    assert "3,000 rows of sales.csv, in the dataset d1" in text


def test_a_model_of_counts_is_drawn_in_counts_and_has_rate_ratios():
    random = np.random.default_rng(0)
    x, years = random.normal(size=200), random.uniform(500, 2_000, 200)
    columns = {"x": x, "years": years, "y": random.poisson(years * np.exp(x / 2)).astype(float)}
    model = fitted(columns, "poisson", exposure="years")
    page = report_of(model)
    text = text_of(page)
    assert "· 1 feature ·" in text
    assert f"{np.exp(model.predictor.coefficients[0][0]):.4g}" in text.partition("Rate ratio")[2]
    assert f"Dispersion {model.summary.dispersion:.4g}" in text
    residual_plot = page.partition("<h3>Residuals")[2].partition("</svg>")[0]
    assert ">2000</text>" in residual_plot


def test_a_model_that_is_worse_than_its_baseline_is_called_worse():
    x = np.arange(200.0)
    model = fitted({"x": x, "y": -np.abs(x - 160)}, "linear", validation={"time": "x"})
    test = model.metrics.test.model_copy(update={"mae": 3 * model.metrics.test.baseline.mae})
    worse = model.model_copy(update={"metrics": model.metrics.model_copy(update={"test": test})})
    assert "does worse than that: it has 200% larger errors" in text_of(report_of(worse))


def test_long_names_that_differ_in_the_middle_get_different_labels():
    names = [f"{'reading of the ' * 3}{side} sensor{' at the gate' * 3}" for side in ("in", "out")]
    first, second = distinct_labels(names, 22)
    assert "the in sensor" in first
    assert "the out sensor" in second


def test_the_plots_get_the_largest_errors_that_the_sample_missed():
    random = np.random.default_rng(0)
    x = random.normal(size=20_000)
    y = x + random.normal(0, 0.1, len(x))
    y[[5, 777, 19_000]] = [40, -50, 60]
    model = fitted({"x": x, "y": y}, "linear")
    drawn = model.diagnostics
    assert {40, -50, 60} <= {*drawn.sample_target, *drawn.unusual.target}
    assert not set(drawn.sample_target) & set(drawn.unusual.target)
    assert "more with the largest errors" in report_of(model)


def test_the_plots_get_every_row_of_a_rare_class():
    x = np.random.default_rng(0).normal(size=20_000)
    is_rare = x + np.random.default_rng(1).normal(size=len(x)) > 4
    model = fitted({"x": x, "y": np.where(is_rare, "yes", "no").tolist()}, "logistic")
    drawn = model.diagnostics
    shown = [x for x, y in zip(drawn.sample["x"], drawn.sample_target, strict=True) if y == 1]
    assert sorted(shown + drawn.unusual.cells["x"]) == sorted(x[is_rare])
    assert "more from rare classes" in report_of(model)
