"""Labels and tables that mislead a careless fit, each sent as a file through the HTTP API."""

import re

import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx

from tests.support.server import body, warning_codes

OUTCOMES = [0, 0, 1, 0, 1, 0, 1, 1]
SLOPE = 0.59408436
"""That of a logistic regression of OUTCOMES on 1 to 8."""


def csv_of(**columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def labelled(*labels):
    """The eight rows, once for each pair of labels."""
    pairs = list(zip(labels[::2], labels[1::2], strict=True))
    y = [pair[outcome] for pair in pairs for outcome in OUTCOMES]
    return csv_of(x=[*range(1, 9)] * len(pairs), y=y)


def coefficients(model):
    return model["parameters"][0]["coefficients"]


def warning(model, code):
    (found,) = [notice for notice in model["warnings"] if notice["code"] == code]
    return found


def summary_of(server, model):
    return body(server.client.get(f"/models/{model['id']}/summary"))


def p_values(server, model):
    return {term["term"]: term["p_value"] for term in summary_of(server, model)["terms"]}


@pytest.mark.parametrize(
    "labels", [("-1", "+1"), ("no", "Yes"), ("9", "10"), ("-2", "-1"), ("1.1", "1.10")]
)
def test_the_later_class_is_the_one_that_people_mean(server, labels):
    model = server.upload(labelled(*labels), "logistic", "y")
    assert len(model["classes"]) == 2
    assert coefficients(model)["x"] == approx(SLOPE)


def test_positive_names_the_class_of_interest(server):
    model = server.upload(labelled("good", "bad"), "logistic", "y", positive="bad")
    assert (model["classes"], coefficients(model)["x"]) == (["good", "bad"], approx(SLOPE))


def test_two_spellings_of_one_label_are_named(server):
    model = server.upload(labelled("0", "1", "0.0", "1.0"), "logistic", "y")
    assert "'0' and '0.0'" in warning(model, "similar_levels")["message"]


def test_one_huge_value_is_not_separation(server):
    model = server.upload(labelled(0, 1) + "99999999,1\n", "logistic", "y")
    assert coefficients(model)["x"] == approx(SLOPE)
    assert "separation" not in warning_codes(model)


def test_a_one_row_blank_is_not_the_baseline(server):
    y = np.random.default_rng(0).normal(size=201) + np.repeat([0, 1, 0.5], [100, 100, 1])
    file = csv_of(k=["a"] * 100 + ["b"] * 100 + [""], y=y)
    model = server.upload(file, "linear", "y")
    oracle = sm.OLS(y[:200], sm.add_constant(np.repeat([0, 1], 100))).fit()
    assert p_values(server, model)["k=b"] == approx(oracle.pvalues[1], rel=1e-6, abs=0)
    assert (summary_of(server, model)["baselines"], model["warnings"]) == ({"k": "a"}, [])


def test_imbalance_is_met_by_the_threshold_and_class_weights_are_said_to_distort(server):
    random = np.random.default_rng(0)
    x = random.normal(size=5_000)
    file = csv_of(x=x, y=1 * (random.logistic(size=5_000) < x - 4.4))
    plain = server.upload(file, "logistic", "y")
    message = warning(plain, "class_imbalance")["message"]
    assert "`options.threshold`" in message
    assert "class_weight" not in message
    assert max(row["recall"] for row in plain["thresholds"]) >= 0.99

    advised = float(re.search(r"such as to ([\d.]+),", message)[1])
    lowered = server.upload(file, "logistic", "y", options={"threshold": advised})
    assert plain["metrics"]["train"]["recall"] < 0.05 < 0.6 < lowered["metrics"]["train"]["recall"]
    assert (lowered["parameters"], lowered["warnings"]) == (plain["parameters"], [])

    balanced = server.upload(file, "logistic", "y", options={"class_weight": "balanced"})
    message = warning(balanced, "distorted_probabilities")["message"]
    assert float(re.search(r"to ([\d.]+),", message)[1]) == approx(advised, rel=0.05)
    recalls = [model["metrics"]["train"]["recall"] for model in (balanced, lowered)]
    assert recalls[0] == approx(recalls[1], abs=0.05)


def test_a_code_for_a_blank_is_a_blank_in_its_own_column(server):
    x = np.random.default_rng(0).uniform(1, 900, 200).round(1)
    is_coded = np.arange(200) % 10 == 3
    file = csv_of(x=np.where(is_coded, -200, x), y=np.where(is_coded, x[~is_coded].mean(), x) / 10)
    model = server.upload(file, "linear", "y")
    assert "-200" in warning(model, "sentinel_value")["message"]
    assert coefficients(model)["x"] == approx(0.1)
    coded, blank = server.predict(model, [{"x": -200}, {"x": None}])["predictions"]
    assert coded == blank
    real = server.upload(file, "linear", "y", sentinels={"x": []})
    assert coefficients(real)["x"] < 0.08
    z = np.linspace(-200, 198, 200)
    again = server.upload(csv_of(x=x, z=z, y=x + z), "linear", "y", like=model["id"])
    assert server.predict(again, [{"x": 0, "z": -200}])["predictions"] == approx([-200])
    coded, blank = server.predict(again, [{"x": -200, "z": 0}, {"x": None, "z": 0}])["predictions"]
    assert coded == blank
    mended = server.upload(file, "linear", "y", read={"missing_values": [-200]})
    assert coefficients(mended)["x"] == approx(0.1)


@pytest.mark.parametrize("seed", range(3))
def test_three_wild_rows_are_named_and_not_called_overfitting(server, seed):
    random = np.random.default_rng(0)
    x = random.uniform(0, 10, 20_000).round(3)
    y = (3 * x - 5 + random.normal(size=20_000)).round(3)
    y[[4, 9_000, 19_999]] = 5_000
    model = server.upload(csv_of(x=x, y=y), "linear", "y", seed=seed)
    assert warning_codes(model) == ["target_outliers"]
    assert model["warnings"][0]["rows"] == [5, 9_001, 20_000]
    assert "rows 5, 9001, 20000" in model["warnings"][0]["message"]
    mended = server.upload(csv_of(x=x, y=y), "linear", "y", read={"missing_values": [5_000]})
    assert coefficients(mended)["x"] == approx(3, abs=0.01)


@pytest.mark.slow
def test_collinearity_drops_products_before_main_effects(server, reference):
    file, untested = reference / "telco_churn.csv", {"validation": {"test_fraction": 0}}
    plain, squared = (
        coefficients(server.upload(file, "linear", "tenure", transform={"degree": d}, **untested))
        for d in (1, 2)
    )
    assert {term for term in plain if not squared[term]} == {t for t in plain if not plain[t]}
    assert any(not value for term, value in squared.items() if "*" in term)


@pytest.mark.parametrize("rare", ["z", "a"])
def test_a_rare_level_that_separates_is_named_and_the_remedies_keep_p_values(server, rare):
    random = np.random.default_rng(0)
    x, kind = random.normal(size=303), np.repeat(["b", "c", rare], [150, 150, 3])
    y = np.where(kind == rare, 0, random.logistic(size=303) < x)
    file = csv_of(x=x, kind=kind, y=y)
    found = warning(server.upload(file, "logistic", "y"), "separation")
    assert found["columns"] == ["kind"]
    assert all(
        part in found["message"] for part in (f"'kind={rare}' (3 rows)", "`l2: 0`", "`firth`")
    )

    terms = sm.add_constant(np.column_stack([x, kind == "c"])[:300])
    oracle = sm.Logit(y[:300], terms).fit(disp=0)
    unpenalised = server.upload(file, "logistic", "y", options={"l2": 0})
    assert p_values(server, unpenalised)["x"] == approx(oracle.pvalues[1], rel=1e-3, abs=0)
    firth = server.upload(file, "logistic", "y", options={"firth": True})
    assert None not in p_values(server, firth).values()


def test_figures_come_with_intervals_and_the_training_rows_with_a_warning(server):
    random = np.random.default_rng(0)

    def upload():
        x = random.normal(size=200)
        file = csv_of(x=x, y=x + random.normal(size=200))
        return body(server.client.post("/datasets", files={"file": ("data.csv", file)}), 201)["id"]

    seen, fresh = upload(), upload()
    model = server.train(algorithm="linear", target="y", dataset_id=seen)
    on_seen, on_fresh = (
        body(server.client.post(f"/models/{model['id']}/evaluate", json={"dataset_id": dataset}))
        for dataset in (seen, fresh)
    )
    assert (warning_codes(on_seen), warning_codes(on_fresh)) == (["training_data"], [])
    for reply, figures in ((model, model["metrics"]["test"]), (on_fresh, on_fresh["metrics"])):
        assert set(figures) == {"rows", "rmse", "mae", "r2", "deviance", "baseline"}
        assert set(reply["uncertainty"]) == {"rmse", "mae", "r2"}
        assert all(low < figures[name] < high for name, (low, high) in reply["uncertainty"].items())
