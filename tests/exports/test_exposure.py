"""An exposure multiplies the mean in training, on every scoring route and in the exports."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx

from models_core import Table, train
from tests.exports.engines import assert_agree, score_onnx
from tests.support.server import body, problem
from tests.training.support import (
    assert_same_model,
    coefficients,
    fitted,
    in_blocks,
    refusal,
    spec_of,
)


def policies(rows=600):
    random = np.random.default_rng(0)
    years, age, noise = random.uniform(0.1, 4, rows), *random.normal(size=(2, rows))
    area = random.choice(["north", "south"], rows)
    claims = random.poisson(years * np.exp(0.6 * age + np.where(area == "south", 0.7, 0)))
    return {"age": age, "years": years, "area": area.tolist(), "noise": noise, "y": claims}


COLUMNS = policies()
ROWS = pd.DataFrame(COLUMNS).to_dict("records")
TERMS = sm.add_constant(
    np.column_stack([COLUMNS["age"], np.array(COLUMNS["area"]) == "south", COLUMNS["noise"]])
)
KNOWN = sm.GLM(COLUMNS["y"], TERMS, sm.families.Poisson(), exposure=COLUMNS["years"]).fit()
NEW_ROWS = [*ROWS[:20], ROWS[0] | {"years": 0.0}, ROWS[0] | {"years": 1e6}]
EXPECTED = [*KNOWN.mu[:20].tolist(), 0.0, float(KNOWN.mu[0] / ROWS[0]["years"] * 1e6)]
FAMILIES = {
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "tweedie": sm.families.Tweedie(var_power=1.5),
}


@pytest.fixture(scope="module")
def model(server):
    return server.train(algorithm="poisson", target="y", exposure="YEARS", rows=ROWS)


def post(server, model, route, **request):
    return server.client.post(f"/models/{model['id']}/{route}", json=request)


def export(server, model, kind):
    return server.client.get(f"/models/{model['id']}/export", params={"format": kind})


def test_predictions_are_in_proportion_to_the_exposure(server, model):
    answer = server.predict(model, NEW_ROWS, interval=0.9)
    assert list(model["parameters"][0]["coefficients"]) == ["age", "area=south", "noise"]
    assert (answer["predictions"], answer["warnings"]) == (approx(EXPECTED, rel=1e-6, abs=0), [])
    assert [server.predict(model, [row])["predictions"][0] for row in NEW_ROWS] == (
        answer["predictions"]
    )
    assert answer["intervals"][-2] == approx([0, 0], abs=1e-9)


def test_a_file_is_scored_with_its_exposure(server, model):
    reply = server.client.post(
        f"/models/{model['id']}/predict",
        content=pd.DataFrame(NEW_ROWS).to_csv(index=False),
        headers={"content-type": "text/csv", "accept": "application/json"},
    )
    assert body(reply)["predictions"] == approx(EXPECTED, rel=1e-6, abs=0)


def test_a_model_of_numbers_alone_scores_arrays_and_tensors(server):
    model = server.train(
        algorithm="poisson", target="y", exposure="years", features=["age"], rows=ROWS
    )
    once, twice, never = server.predict(model, [[0.5, 1], [0.5, 2], [0.5, 0]])["predictions"]
    assert (twice, never) == (approx(2 * once), 0)
    tensor = {"name": "rows", "datatype": "FP64", "shape": [2, 2], "data": [0.5, 1, 0.5, 2]}
    reply = server.client.post(f"/v2/models/{model['id']}/infer", json={"inputs": [tensor]})
    assert body(reply)["outputs"][0]["data"] == approx([once, twice])


def test_explanations_add_up_with_the_log_of_the_exposure(server, model):
    explanations = server.predict(model, NEW_ROWS, explain=True)["explanations"]
    for explanation, row, mean in zip(explanations, NEW_ROWS, EXPECTED, strict=True):
        parts = explanation["contributions"]
        assert np.exp(explanation["baseline"] + sum(parts.values())) == approx(mean, rel=1e-6)
        assert np.exp(parts["years"]) == approx(row["years"])


@pytest.mark.parametrize("years", [-1, None])
def test_scoring_refuses_an_exposure_by_row(server, model, years):
    error = problem(post(server, model, "predict", rows=[ROWS[0], ROWS[0] | {"years": years}]))
    assert (error["code"], "row 2" in error["detail"]) == ("invalid_exposure", True)


def test_the_baseline_is_the_mean_rate_times_the_exposure(server, model):
    evaluated = body(post(server, model, "evaluate", rows=ROWS))["metrics"]
    for metrics in (model["metrics"]["train"], evaluated):
        share = metrics["deviance"] / metrics["baseline"]["deviance"]
        assert share == approx(KNOWN.deviance / KNOWN.null_deviance, rel=1e-6)


@pytest.mark.parametrize("route", ["report", "schema"])
def test_the_pages_of_a_model_name_its_exposure(server, model, route):
    reply = server.client.get(f"/models/{model['id']}/{route}")
    assert (reply.status_code, "years" in reply.text) == (200, True)


def test_sql_multiplies_by_the_exposure(server, model, database):
    sql = export(server, model, "sql").text
    assert database.score(sql, NEW_ROWS)[0] == approx(EXPECTED, rel=1e-6, abs=0)
    wrong = [ROWS[0] | {"years": years} for years in (-1.0, None)]
    assert database.score(sql, wrong)[0] == [None, None]


def test_onnx_multiplies_by_the_exposure(server, model):
    content = export(server, model, "onnx").content
    assert_agree(score_onnx(content, NEW_ROWS), (EXPECTED, None), 1e-6)
    wrong = [ROWS[0] | {"years": years} for years in (-1.0, None)]
    assert np.isnan(score_onnx(content, wrong)[0]).all()


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("algorithm", FAMILIES)
def test_weights_and_clusters_give_the_errors_of_statsmodels_in_any_blocks(algorithm):
    weight, firm = np.arange(600) % 3 + 1.0, np.arange(600) % 31
    y = COLUMNS["y"] + 0.5
    columns = COLUMNS | {"y": y, "w": weight, "firm": [f"f{at}" for at in firm]}
    glm = sm.GLM(y, TERMS, FAMILIES[algorithm], exposure=COLUMNS["years"], var_weights=weight)
    known = glm.fit(cov_type="cluster", cov_kwds={"groups": firm}, tol=1e-13)
    spec = spec_of(algorithm, exposure="years", weight="w", options={"cluster": "firm"})
    model = train(in_blocks(columns, 130), spec)
    assert [term.estimate for term in model.summary.terms] == approx(known.params, rel=1e-6)
    assert [term.std_error for term in model.summary.terms] == approx(known.bse, rel=1e-6)
    assert_same_model(model, train(in_blocks(columns, 600), spec), 1e-6)


@pytest.mark.parametrize("algorithm", FAMILIES)
def test_selection_keeps_the_exposure(algorithm):
    columns = COLUMNS | {"y": COLUMNS["y"] + 0.01}
    asked = {"selection": {"method": "leave_one_out"}, "validation": {"test_fraction": 0}}
    model = fitted(columns, algorithm, exposure="years", features=["age", "noise"], **asked)
    assert (model.selection.kept, model.predictor.features) == (["age"], ["age", "years"])


@pytest.mark.slow
@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("algorithm", ["poisson", "tweedie"])
def test_an_automatic_penalty_does_not_depend_on_the_units(algorithm, penalty):
    asked = {"options": {penalty: "auto"}, "validation": {"test_fraction": 0}}
    plain = fitted(COLUMNS, algorithm, exposure="years", **asked)
    rescaled = COLUMNS | {"y": 1e6 * COLUMNS["y"], "years": 365 * COLUMNS["years"]}
    model = fitted(rescaled, algorithm, exposure="years", **asked)
    assert coefficients(model) == approx(coefficients(plain), abs=1e-4)
    assert list(coefficients(model).values()) == approx(KNOWN.params[1:], abs=0.1)


def test_a_projection_keeps_the_exposure():
    model = fitted(COLUMNS, "poisson", exposure="years", transform={"pca": 3})
    assert model.scorer().predict(Table.from_columns(COLUMNS)) == approx(KNOWN.mu, rel=1e-6)


def test_automatic_terms_keep_the_exposure():
    model = fitted(COLUMNS, "poisson", exposure="years", transform={"auto": True})
    once, twice = (
        np.array(model.scorer().predict(Table.from_columns(COLUMNS | {"years": years})))
        for years in (COLUMNS["years"], 2 * COLUMNS["years"])
    )
    assert twice == approx(2 * once)
    assert np.median(np.abs(once / KNOWN.mu - 1)) < 0.1


def with_rows(**cells):
    """The table, after a row with no target and before one with these cells."""
    first, last = ROWS[0] | {"y": None}, ROWS[0] | cells
    return {name: [first[name], *COLUMNS[name], last[name]] for name in COLUMNS}


def test_a_row_with_no_exposure_and_no_count_changes_nothing():
    model = fitted(with_rows(years=0, y=0), "poisson", exposure="years")
    assert list(coefficients(model).values()) == approx(KNOWN.params[1:], rel=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "cells", "code"),
    [
        ("poisson", {"y": -1}, "invalid_target"),
        ("tweedie", {"y": -0.5}, "invalid_target"),
        ("poisson", {"years": 0, "y": 2}, "invalid_exposure"),
        ("poisson", {"years": -1}, "invalid_exposure"),
        ("poisson", {"years": None}, "invalid_exposure"),
        ("poisson", {"area": ""}, "missing_cluster"),
    ],
)
def test_training_names_a_row_that_cannot_be_used(algorithm, cells, code):
    error = refusal(with_rows(**cells), algorithm, exposure="years", options={"cluster": "area"})
    assert (error.code, "row 602" in error.detail) == (code, True)


def test_gamma_sends_a_target_of_zero_to_tweedie():
    assert "tweedie" in refusal(COLUMNS, "gamma").detail


@pytest.mark.parametrize(
    ("algorithm", "fields", "code"),
    [
        ("linear", {"exposure": "years"}, "option_not_applicable"),
        ("poisson", {"exposure": "area"}, "not_a_number"),
        ("poisson", {"exposure": "years", "features": ["age", "years"]}, "column_used_twice"),
    ],
)
def test_an_exposure_that_cannot_be_one_is_refused(algorithm, fields, code):
    assert refusal(COLUMNS, algorithm, **fields).code == code
