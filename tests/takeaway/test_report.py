"""What the report holds for each kind of model, read from its HTML."""

import html
import re

import numpy as np
import pytest
from statsmodels.stats.proportion import proportion_confint

from tests.support.server import body, problem
from tests.takeaway.data import FEATURES, customers

CLASSIFIER = {"Decision boundary", "Confusion matrix", "Cost curve"}
PROBABILITIES = CLASSIFIER | {"ROC curve", "Calibration", "Probability curve"}
REGRESSION = {"Predicted against actual", "Residuals", "Coefficients"}
KINDS = {
    "two classes": ("logistic", "leaves", {}, PROBABILITIES | {"Coefficients"}),
    "three classes": ("logistic", "tier", {}, PROBABILITIES | {"Coefficients"}),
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
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.partition("<main>")[2])).split())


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
    low, high = proportion_confint(test["accuracy"] * test["rows"], test["rows"], method="wilson")
    assert f"from {low:.0%} to {high:.0%}" in opening
    assert leaves["warnings"]
    assert all(warning["message"] in opening for warning in leaves["warnings"])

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
    assert f"Training failed. {failed['error']['detail']}" in text_of(page)
    assert "refresh" not in page


def test_an_unknown_model_is_a_problem(server):
    assert problem(server.client.get("/models/nothing/report"), 404)["code"] == "model_not_found"
