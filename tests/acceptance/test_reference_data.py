"""Public data with published answers, through the HTTP API."""

import csv
from decimal import Decimal

import pytest
from pytest import approx

from tests.support.server import body, warning_codes

NIST = "Norris Pontius NoInt1 NoInt2 Filip Longley Wampler1 Wampler2 Wampler3 Wampler4 Wampler5"


def estimates(model):
    (parameters,) = model["parameters"]
    return [parameters["intercept"], *parameters["coefficients"].values()]


def summary_of(server, model):
    return body(server.client.get(f"/models/{model['id']}/summary"))


def standard_errors(summary):
    return [term["std_error"] for term in summary["terms"]]


def as_printed(figures):
    """Matches whatever rounds to these figures."""
    half_units = [10.0 ** Decimal(figure).as_tuple().exponent / 2 for figure in figures]
    return [approx(float(f), abs=half) for f, half in zip(figures, half_units, strict=True)]


def records(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_ucla_admissions_match_r(each_server, reference, expected):
    known = expected["ucla_admissions"]
    model = each_server.upload(reference / known["file"], "logistic", "admit", categorical=["rank"])
    summary = summary_of(each_server, model)

    assert model["classes"] == [0, 1]
    terms = list(model["parameters"][0]["coefficients"])
    assert terms == ["gre", "gpa", "rank=2", "rank=3", "rank=4"]
    assert estimates(model) == as_printed(known["published"]["coefficients"])
    assert standard_errors(summary) == approx(known["computed"]["standard_errors"], rel=1e-6)
    for figure in ("deviance", "null_deviance", "aic"):
        assert summary[figure] == approx(known["computed"][figure], rel=1e-9)


def test_exam_admissions(each_server, reference, expected):
    known = expected["ex2data1"]["computed"]
    model = each_server.upload(reference / "ng/ex2data1.csv", "logistic", "admitted")
    answer = each_server.probability(model, [{"exam2": 85, "exam1": 45}])

    assert model["convergence"]["cost"] == approx(known["cost"], rel=1e-9)
    assert model["metrics"]["train"]["accuracy"] == approx(0.89)
    assert answer["probabilities"][0][1] == approx(known["p_45_85"], rel=1e-6)
    assert model["warnings"] == []


def test_house_prices(each_server, reference, expected):
    known = expected["ex1data2"]["computed"]
    model = each_server.upload(reference / "ng/ex1data2.csv", "linear", "price")

    assert each_server.predict(model, [[1650, 3]])["predictions"] == approx([known["price_1650_3"]])
    assert model["metrics"]["train"]["r2"] == approx(known["r_squared"])


@pytest.mark.parametrize("algorithm", ["logistic", "perceptron", "lda"])
def test_penguins_train_as_they_are(each_server, reference, algorithm):
    model = each_server.upload(reference / "penguins.csv", algorithm, "species")
    rows = records(reference / "penguins.csv")
    predictions = each_server.predict(model, rows)["predictions"]

    assert model["classes"] == ["Adelie", "Chinstrap", "Gentoo"]
    assert model["metrics"]["test"]["accuracy"] > 0.9
    right = sum(row["species"] == label for row, label in zip(rows, predictions, strict=True))
    assert right / len(rows) == approx(model["metrics"]["train"]["accuracy"])


def test_telco_churn_trains_as_it_is(each_server, reference):
    model = each_server.upload(reference / "telco_churn.csv", "logistic", "Churn")
    rows = records(reference / "telco_churn.csv")
    predictions = each_server.predict(model, rows)["predictions"]

    assert model["metrics"]["test"]["auc"] > 0.82
    assert "customerID" not in model["features"]
    assert "TotalCharges" in model["parameters"][0]["coefficients"]
    right = sum(row["Churn"] == label for row, label in zip(rows, predictions, strict=True))
    assert right / len(rows) == approx(model["metrics"]["train"]["accuracy"])


@pytest.mark.parametrize("name", NIST.split())
def test_nist_certified_digits(server, reference, expected, name):
    known = expected["nist"][name]
    model = server.upload(
        reference / known["file"],
        "linear",
        "y",
        transform={"degree": known["degree"]},
        options={"intercept": known["intercept"]},
    )
    terms = summary_of(server, model)["terms"]
    terms = [term for term in terms if known["intercept"] or term["term"] != "(intercept)"]

    def certified(figures, digits):
        error = 10.0**-digits
        return [approx(float(f), rel=error, abs=0 if float(f) else error) for f in figures]

    assert estimates(model)[not known["intercept"] :] == certified(known["coefficients"], 13)
    assert [term["std_error"] for term in terms] == certified(known["standard_errors"], 7)


@pytest.mark.parametrize("solver", ["gd", "cg", "bfgs", "lbfgs", "newton"])
def test_each_solver_reaches_the_optimum_on_its_defaults(server, reference, expected, solver):
    file = reference / "ng/ex2data1.csv"
    report = server.upload(file, "logistic", "admitted", options={"solver": solver})["convergence"]

    assert report["converged"]
    assert report["cost"] == approx(expected["ex2data1"]["computed"]["cost"], rel=1e-6)
    assert report["history"][-1] == approx(report["cost"])


def test_microchips_at_degree_six(server, reference, expected):
    known = expected["ex2data2"]["computed"]
    model = server.upload(
        reference / "ng/ex2data2.csv",
        "logistic",
        "accepted",
        transform={"degree": 6, "standardize": False},
        options={"l2": 1},
    )

    assert model["convergence"]["cost"] == approx(known["cost"], rel=1e-8)
    assert model["metrics"]["train"]["accuracy"] == approx(98 / 118)
    assert estimates(model) == approx(known["coefficients"], abs=1e-6)


def test_endometrial_needs_firth(server, reference, expected):
    known = expected["endometrial"]["published"]
    plain = server.upload(reference / "endometrial.csv", "logistic", "HG")
    firth = server.upload(reference / "endometrial.csv", "logistic", "HG", options={"firth": True})

    assert "separation" in warning_codes(plain)
    assert set(standard_errors(summary_of(server, plain))) == {None}
    assert estimates(firth) == as_printed(known["coefficients"])
    assert standard_errors(summary_of(server, firth)) == as_printed(known["standard_errors"])


def test_sulphates_is_a_clear_driver_of_the_six_classes_of_wine(server, reference):
    model = server.upload(reference / "winequality-red.csv", "logistic", "quality")
    effects = body(server.client.get(f"/models/{model['id']}/effects"))["effects"]
    (sulphates,) = (effect for effect in effects if effect["columns"] == ["sulphates"])
    assert sulphates["least_importance"] > 0
