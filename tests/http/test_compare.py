"""POST /compare. Expected losses come from scikit-learn, on what the scoring routes answer."""

import csv
import io

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from sklearn import metrics

from app.http.examples import TRAINING, TRAINING_ROWS
from tests.http.helpers import add_dataset, imported
from tests.support.server import body, problem, warning_codes


def customers(seed, count=400):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, count)).round(5)
    years = random.uniform(0.5, 2, count).round(2)
    columns = {
        "a": a,
        "b": b,
        "years": years,
        "w": random.integers(0, 4, count),
        "churn": np.where(a + 2 * b + random.logistic(size=count) > 0, "yes", "no"),
        "claims": random.poisson(years * np.exp(0.3 * a + 0.6 * b)),
    }
    listed = (column.tolist() for column in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*listed, strict=True)]


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def column(rows, name):
    return [row[name] for row in rows]


OLD, NEW = customers(0), customers(1, 1000)


def train(server, features="ab", algorithm="logistic", target="churn", rows=OLD, **more):
    request = {"algorithm": algorithm, "target": target, "features": list(features)}
    return server.train(rows=rows, **request, **more)["id"]


@pytest.fixture(scope="module")
def weak(server):
    return train(server, "a")


@pytest.fixture(scope="module")
def strong(server):
    return train(server)


def post(server, *models, **fields):
    return server.client.post("/compare", json={"models": models, **fields})


def compare(server, *models, **fields):
    return body(post(server, *models, **fields))


def chances(server, model, rows=NEW):
    reply = server.probability(model, rows)
    return np.array(reply["probabilities"])[:, reply["classes"].index("yes")]


def test_the_interval_is_close_to_the_paired_t_interval(server, weak, strong):
    is_yes = np.array(column(NEW, "churn")) == "yes"
    first, second = (-stats.bernoulli.logpmf(is_yes, chances(server, m)) for m in (weak, strong))
    expected = stats.ttest_rel(second, first).confidence_interval()
    found = compare(server, weak, strong, rows=NEW)
    assert (found["metric"], found["better"], found["rows"]) == ("log_loss", strong, 1000)
    assert found["losses"] == approx([first.mean(), second.mean()])
    assert found["difference"] == approx(second.mean() - first.mean())
    assert found["lower"] <= expected.low < expected.high <= found["upper"]
    assert found["upper"] - found["lower"] < 1.06 * (expected.high - expected.low)
    assert "the second model is better" in found["summary"]
    assert found["warnings"] == []

    mirrored = compare(server, strong, weak, rows=NEW)
    assert (mirrored["better"], mirrored["lower"]) == (strong, approx(-found["upper"]))


def test_rows_a_file_and_a_dataset_give_one_answer(server, weak, strong):
    server.client.put("/aliases/compared", json={"model_id": weak})
    of_file = server.client.post(
        "/compare",
        params={"models": ["compared", strong]},
        content=as_csv(NEW),
        headers={"Content-Type": "text/csv"},
    )
    of_dataset = compare(server, weak, strong, dataset_id=add_dataset(server, as_csv(NEW))["id"])
    assert compare(server, weak, strong, rows=NEW) == body(of_file) == of_dataset


def test_the_order_of_classes_makes_no_difference(server, strong):
    reversed_classes = train(server, positive="no")
    found = compare(server, strong, reversed_classes, rows=NEW)
    assert (found["metric"], found["difference"]) == ("log_loss", approx(0, abs=1e-6))
    same = compare(server, strong, strong, rows=NEW)
    assert (same["lower"], same["upper"], same["better"]) == (0, 0, None)


def test_a_perceptron_is_compared_by_its_mistakes(server, weak):
    perceptron = train(server, algorithm="perceptron")
    found = compare(server, weak, perceptron, rows=NEW)
    answers = (server.predict(model, NEW)["predictions"] for model in (weak, perceptron))
    expected = [metrics.zero_one_loss(column(NEW, "churn"), each) for each in answers]
    assert (found["metric"], found["losses"]) == ("error_rate", approx(expected))
    refusal = problem(post(server, weak, perceptron, rows=NEW, metric="log_loss"))
    assert "Use error_rate" in refusal["detail"]


def test_counts_are_compared_with_their_exposure_and_weights(server):
    counts = {"algorithm": "poisson", "target": "claims", "exposure": "years"}
    plain, weighted = train(server, "a", **counts), train(server, **counts, weight="w")
    linear = train(server, algorithm="linear", target="claims")
    for other, metric, loss in [
        (plain, "deviance", metrics.mean_poisson_deviance),
        (linear, "mse", metrics.mean_squared_error),
    ]:
        found = compare(server, other, weighted, rows=NEW)
        answers = (server.predict(model, NEW)["predictions"] for model in (other, weighted))
        weights = column(NEW, "w")
        expected = [loss(column(NEW, "claims"), each, sample_weight=weights) for each in answers]
        assert (found["metric"], found["weight"]) == (metric, "w")
        assert (found["losses"], found["rows"]) == (approx(expected), np.count_nonzero(weights))


def test_repeating_each_row_of_a_group_adds_no_certainty(server, weak):
    def with_shop(rows):
        return [row | {"shop": f"s{at}"} for at, row in enumerate(rows)]

    grouped = train(server, rows=with_shop(OLD), validation={"group": "shop"})
    once = compare(server, weak, grouped, rows=with_shop(NEW[:60]))
    often = compare(server, weak, grouped, rows=with_shop(NEW[:60]) * 9)
    assert (often["lower"], often["upper"]) == approx((once["lower"], once["upper"]))


def test_a_class_that_one_model_lacks_counts_as_its_mistake(server, strong):
    def with_third(rows):
        return [row | {"churn": "paused"} if row["a"] > 1 else row for row in rows]

    three, rows = train(server, rows=with_third(OLD)), with_third(NEW)
    found = compare(server, strong, three, rows=rows)
    answers = server.predict(strong, rows)["predictions"]
    assert found["losses"][0] == approx(metrics.zero_one_loss(column(rows, "churn"), answers))
    assert (found["better"], warning_codes(found)) == (three, ["classes_changed"])
    unknown = problem(post(server, strong, three, rows=[NEW[0], NEW[1] | {"churn": "maybe"}]))
    assert (unknown["code"], "row 2" in unknown["detail"]) == ("unknown_class", True)


def test_each_model_reads_the_cells_by_its_own_rules(server):
    comma = server.upload("x;y\n0,5;1\n1,5;3\n2,5;5\n", "linear", "y")["id"]
    point = server.upload("x,y\n0.5,1\n1.5,3\n2.5,5\n", "linear", "y")["id"]
    found = compare(server, comma, point, rows=[{"x": "1,250", "y": 2.5}])
    assert found["losses"] == approx([0, 2497.5**2], abs=1e-6)
    assert (found["lower"], found["upper"], found["better"]) == (None, None, None)
    assert "weak_comparison" in warning_codes(found)
    torn = problem(post(server, comma, point, rows=[{"x": 1, "y": "1,250"}]))
    assert torn["code"] == "models_not_comparable"


def test_training_rows_are_recognised_however_they_come(server, weak):
    dataset = add_dataset(server, as_csv(NEW))["id"]
    trained = server.train(algorithm="logistic", target="churn", dataset_id=dataset)["id"]
    export = server.client.get(f"/models/{trained}/export").json()
    copy = body(server.client.post("/models/import", json=export), 201)["id"]
    for model, data in [
        (trained, {"dataset_id": dataset}),
        (trained, {"rows": NEW[:50] + customers(2)}),
        (copy, {"dataset_id": add_dataset(server, as_csv(NEW))["id"]}),
        (copy, {"rows": NEW[::-1]}),
    ]:
        found = compare(server, weak, model, **data)
        (warning,) = found["warnings"]
        assert (found["better"], "no winner" in found["summary"]) == (None, True)
        assert warning["code"] == "training_data"
        assert warning["message"].startswith(f"The second model, {model},")


def test_rows_that_are_alike_by_chance_are_not_called_training_rows(server):
    def rounded(rows):
        return [row | {"a": round(row["a"]), "b": round(row["b"])} for row in rows]

    model = train(server, rows=rounded(OLD))
    assert compare(server, model, model, rows=rounded(NEW))["warnings"] == []


def test_what_cannot_be_compared_is_refused(server, weak, strong):
    unrelated = problem(post(server, weak, imported(server), rows=NEW))
    assert unrelated["code"] == "models_not_comparable"
    lacking = problem(post(server, weak, strong, rows=[{"a": 1, "churn": "no"}]))
    assert lacking["code"] == "missing_feature"
    assert lacking["detail"].startswith("For the second model")
    assert problem(post(server, weak, strong, rows=[[1, "no"]]))["code"] == "invalid_rows"
    assert problem(post(server, weak, strong, rows=[NEW[0] | {"churn": None}]))["code"] == "no_rows"
    assert problem(post(server, weak, rows=NEW))["code"] == "invalid_request"
    assert problem(post(server, weak, strong))["code"] == "invalid_request"
    assert problem(post(server, weak, "none", rows=NEW), 404)["code"] == "model_not_found"
    assert problem(post(server, weak, strong, dataset_id="x"), 404)["code"] == "dataset_not_found"


def test_doubtful_cells_are_warned_of_once_or_by_model(server):
    every_column, no_months = (server.train(**TRAINING, exclude=e)["id"] for e in ([], ["months"]))
    rows = [row | {"plan": "basic.", "months": None} for row in TRAINING_ROWS * 2]
    blank, unseen = compare(server, no_months, every_column, rows=rows)["warnings"]
    assert (blank["code"], unseen["code"]) == ("missing_values", "unseen_category")
    assert blank["message"].startswith("For the second model")
    assert not unseen["message"].startswith("For the")
