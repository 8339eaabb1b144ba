"""`columns`, `exclude`, `positive` and `transform.interactions` give the model of a formula."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx

from models_core import DataError, Table, train
from models_core.options import Limits
from tests.exports.engines import assert_agree, score_onnx
from tests.support.server import body, problem
from tests.training.support import coefficients, fitted, refusal, spec_of


def members(rows=400):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "tenure": random.uniform(0, 6, rows).round(2),
            "plan": random.choice(["basic", "plus", "pro"], rows),
            "fee": random.normal(size=rows).round(2),
            "floor": random.integers(1, 4, rows),
            "is_new": random.random(rows) < 0.4,
        }
    )
    score = frame.tenure * np.where(frame.plan == "pro", 0.4, -0.2) + 0.5 * frame.fee
    frame["spend"] = score + random.normal(size=rows)
    frame["status"] = np.where(score + random.logistic(size=rows) > 0, "bad", "good")
    frame["visits"] = random.poisson(np.exp(score / 2))
    return frame


FRAME = members()
COLUMNS = {name: FRAME[name].tolist() for name in FRAME}
ROWS = FRAME.to_dict("records")
CASES = {
    "kinds and baselines": (
        smf.ols,
        "spend ~ tenure + C(plan, Treatment('pro')) + fee + C(floor, Treatment(2)) + I(1 * is_new)",
        {
            "algorithm": "linear",
            "target": "spend",
            "exclude": ["status", "VISITS"],
            "columns": {
                "plan": {"reference": "PRO"},
                "floor": {"kind": "category", "reference": 2},
                "is_new": {"kind": "number"},
            },
        },
    ),
    "a number by a category, of the first class": (
        smf.logit,
        "I(1 * (status == 'bad')) ~ tenure * C(plan, Treatment('plus')) + fee",
        {
            "algorithm": "logistic",
            "target": "status",
            "positive": "bad",
            "features": ["tenure", "plan", "fee"],
            "columns": {"plan": {"reference": "plus"}},
            "transform": {"interactions": [["plan", "tenure"], ["tenure", "plan"]]},
        },
    ),
    "two categories, and two numbers": (
        smf.poisson,
        "visits ~ C(plan) * C(floor) + tenure * fee",
        {
            "algorithm": "poisson",
            "target": "visits",
            "exclude": ["status", "spend", "is_new"],
            "categorical": ["floor"],
            "transform": {"interactions": [["plan", "floor"], ["tenure", "fee"]]},
        },
    ),
    "three columns, beyond the degree": (
        smf.ols,
        "spend ~ tenure * C(plan) * fee",
        {
            "algorithm": "linear",
            "target": "spend",
            "features": ["tenure", "plan", "fee"],
            "transform": {
                "degree": 2,
                "interactions_only": True,
                "interactions": [["tenure", "plan", "fee"], ["fee", "plan"]],
            },
        },
    ),
}


def factors(term):
    """A term of either library as a set, such as {"tenure", "plan=pro"}."""
    term = re.sub(r"I\(1 \* (\w+)\)", r"\1", term)
    term = re.sub(r"C\((\w+)[^\[]*\[T\.(\w+)\]", r"\1=\2", term)
    return frozenset(re.split("[*:]", term.lower().replace("(intercept)", "intercept")))


@pytest.fixture(scope="module")
def models(server):
    return {name: server.train(rows=ROWS, **request) for name, (_, _, request) in CASES.items()}


def oracle(name):
    kind, formula, _ = CASES[name]
    return kind(formula, FRAME).fit(**({} if kind == smf.ols else {"disp": False, "tol": 1e-12}))


def expected_answers(name):
    means = oracle(name).predict(FRAME[:50]).to_numpy()
    if CASES[name][2]["algorithm"] != "logistic":
        return means.tolist(), None
    return np.where(means >= 0.5, "bad", "good").tolist(), np.column_stack([1 - means, means])


def export(server, model, kind):
    return server.client.get(f"/models/{model['id']}/export", params={"format": kind})


@pytest.mark.parametrize("name", CASES)
def test_estimates_errors_and_answers_are_those_of_statsmodels(server, models, name):
    known = oracle(name)
    terms = body(server.client.get(f"/models/{models[name]['id']}/summary"))["terms"]
    assert {factors(t["term"]): (t["estimate"], t["std_error"]) for t in terms} == {
        factors(term): approx((known.params[term], known.bse[term]), rel=1e-6)
        for term in known.params.index
    }
    predictions = server.predict(models[name], ROWS[:50])["predictions"]
    assert_agree((predictions, None), (expected_answers(name)[0], None), 1e-6)


@pytest.mark.parametrize("name", CASES)
def test_onnx_gives_the_answers_of_statsmodels(server, models, name):
    found = score_onnx(export(server, models[name], "onnx").content, ROWS[:50])
    assert_agree(found, expected_answers(name), 1e-6)


@pytest.mark.parametrize("name", CASES)
def test_sql_gives_the_answers_of_statsmodels(server, models, database, name):
    found = database.score(export(server, models[name], "sql").text, ROWS[:50])
    assert_agree(found, expected_answers(name), 1e-6)


def test_the_summary_names_the_chosen_baselines(server, models):
    summary = body(server.client.get(f"/models/{models['kinds and baselines']['id']}/summary"))
    assert summary["baselines"] == {"plan": "pro", "floor": "2"}


def test_the_positive_class_is_the_subject_of_recall(models):
    model = models["a number by a category, of the first class"]
    is_bad = FRAME.status == "bad"
    found = oracle("a number by a category, of the first class").predict(FRAME) >= 0.5
    assert model["classes"] == ["good", "bad"]
    assert model["metrics"]["train"]["recall"] == approx(found[is_bad].mean())


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"exclude": ["status"]}, "column_used_twice"),
        ({"exclude": ["tenur"]}, "unknown_column"),
        ({"exclude": ["fee"], "features": ["fee"]}, "no_features"),
        ({"positive": "ugly"}, "unknown_class"),
        ({"columns": {"fee": {"kind": "number", "reference": 1}}}, "option_not_applicable"),
        ({"columns": {"status": {"reference": "bad"}}}, "option_not_applicable"),
        ({"columns": {"fee": {"kind": "number"}}, "categorical": ["fee"]}, "option_not_applicable"),
        ({"transform": {"interactions": [["fee", "FEE"]]}}, "option_not_applicable"),
        ({"transform": {"interactions": [["fee", "status"]]}}, "option_not_applicable"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_before_it_is_queued(server, fields, code):
    request = {"algorithm": "logistic", "target": "status", "rows": ROWS[:40], **fields}
    assert problem(server.client.post("/models", json=request))["code"] == code


def test_a_column_that_does_not_fit_its_options_is_named():
    asked = {"target": "spend", "columns": {"plan": {"reference": "gold"}}}
    assert "'basic', 'plus', 'pro'" in refusal(COLUMNS, "linear", **asked).detail
    asked = {"target": "spend", "columns": {"plan": {"kind": "number"}}}
    assert "Row 1, column 'plan'" in refusal(COLUMNS, "linear", **asked).detail


def test_products_count_towards_the_limit_on_terms():
    request = CASES["two categories, and two numbers"][2]
    table, spec = Table.from_columns(COLUMNS), spec_of(**request)
    assert len(train(table, spec, limits=Limits(terms=11)).predictor.terms) == 11
    with pytest.raises(DataError, match=r"at least 11 terms.*`transform.interactions`"):
        train(table, spec, limits=Limits(terms=10))


def test_selection_drops_a_column_with_its_products():
    model = fitted(
        COLUMNS,
        "linear",
        target="spend",
        features=["tenure", "plan", "floor"],
        transform={"interactions": [["tenure", "plan"], ["floor", "plan"]]},
        selection={"method": "leave_one_out"},
    )
    known = smf.ols("spend ~ tenure * C(plan)", FRAME).fit().params[1:]
    assert model.selection.dropped == ["floor"]
    assert {factors(term): value for term, value in coefficients(model).items()} == {
        factors(term): approx(value) for term, value in known.items()
    }


def test_a_reference_level_that_only_the_test_rows_hold_does_not_stop_the_test():
    columns = COLUMNS | {"plan": [*COLUMNS["plan"][:-3], "gold", "gold", "gold"], "t": range(400)}
    asked = {"columns": {"plan": {"reference": "gold"}}, "validation": {"time": "t"}}
    model = fitted(columns, "linear", target="spend", features=["plan", "fee"], **asked)
    assert (model.summary.baselines, model.metrics.test.rows) == ({"plan": "gold"}, 80)
