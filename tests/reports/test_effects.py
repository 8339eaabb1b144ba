"""Effects agree with `explain`, with statsmodels, and with the functions that made the data."""

from calendar import monthrange
from datetime import date, timedelta

import numpy as np
import pytest
import statsmodels.api as sm

from models_core import Model, Table
from models_core.effects import effects_of
from models_core.scoring.explain import Explainer
from tests.support.server import body, problem
from tests.training.support import customers, fitted

ROWS = 600


def by_columns(model):
    return {" ".join(effect.columns): effect for effect in effects_of(model).effects}


def contributions(model, columns):
    """Rows × scores × inputs."""
    scorer = model.scorer()
    rows = scorer.encoder.encode(Table.from_columns(columns))
    return Explainer(scorer).explain(rows).contributions


def weights_at(points, cell):
    """A cell's share of each point, worked out from the reply alone."""
    if points.part:
        day = date.fromisoformat(cell)
        cell = {
            "trend": (day - date(1970, 1, 1)).days,
            "season": day.replace(year=2000).timetuple().tm_yday - 1,
            "weekday": f"{day:%a}",
            "monthday": day.day,
            "month_end": monthrange(day.year, day.month)[1] - day.day,
        }[points.part]
    unit = np.eye(len(points.labels))
    if points.positions is None:
        return unit[points.labels.index(cell)]
    if np.isnan(cell):
        return unit[points.labels.index(None)]
    return np.array([np.interp(cell, points.positions, u[: len(points.positions)]) for u in unit])


def effect_at(effect, row):
    cells = [row[name] for name in effect.columns]
    if effect.table:
        down, across = map(weights_at, effect.table.axes, cells)
        return down @ np.array(effect.table.values) @ across
    return sum(np.array(curve.values) @ weights_at(curve, cells[0]) for curve in effect.curves)


def some_rows(columns, count=25):
    return [{name: cells[at] for name, cells in columns.items()} for at in range(count)]


@pytest.fixture(scope="module")
def sales():
    random = np.random.default_rng(0)
    days = random.integers(0, 800, ROWS)
    heat, plan = random.uniform(-3, 3, ROWS), random.choice(["a", "b", "c"], ROWS)
    y = 2 * np.sin(heat) + heat * (plan == "c") + days / 200 + (days % 7 == 0)
    heat[::20] = np.nan
    return {
        "day": [str(date(2022, 1, 1) + timedelta(int(day))) for day in days],
        "heat": heat,
        "plan": plan.tolist(),
        "noise": random.normal(size=ROWS),
        "y": y + random.normal(0, 0.3, ROWS) - 2,
    }


@pytest.fixture(scope="module")
def additive(sales):
    return fitted(sales, "linear", transform={"auto": True}, validation={"time": "day"})


def test_an_additive_models_effects_add_up_to_its_explanations(sales, additive):
    reply = effects_of(additive)
    found = [sum(effect_at(effect, row) for effect in reply.effects) for row in some_rows(sales)]
    assert found == pytest.approx(contributions(additive, sales)[:25].sum(axis=2))
    assert reply.additive
    assert reply.choices == additive.smoothing.choices
    assert ["heat", "plan"] in [sorted(effect.columns) for effect in reply.effects]
    importances = [effect.importance for effect in reply.effects]
    assert importances == sorted(importances, reverse=True)


def test_a_date_has_a_curve_for_each_part_and_a_trend_that_runs_on(additive):
    effects = by_columns(additive)
    trend, *others = effects["day"].curves
    assert [curve.part for curve in (trend, *others)] == [
        "trend",
        "season",
        "weekday",
        "monthday",
        "month_end",
    ]
    assert trend.labels[-1] > "2025"
    assert trend.lower[0][1] < trend.values[0][1] < trend.upper[0][1]
    assert effects["noise"].least_importance == 0 < effects["day"].least_importance


@pytest.mark.parametrize(
    ("algorithm", "classes", "transform"),
    [("linear", 0, {}), ("logistic", 3, {}), ("linear", 0, {"pca": 2})],
)
def test_a_plain_models_effects_are_its_contributions(algorithm, classes, transform):
    columns = customers(200, classes=classes)
    model = fitted(columns, algorithm, features=["age", "plan"], transform=transform)
    expected, effects = contributions(model, columns), by_columns(model)
    for at, name in enumerate(model.predictor.features):
        own = expected[:, :, at]
        if effects_of(model).measured_against == "mean_of_classes":
            own = own - own.mean(axis=1, keepdims=True)
        found = [effect_at(effects[name], row) for row in some_rows(columns)]
        assert found == pytest.approx(own[:25])
        centred = own - own.mean(axis=1, keepdims=True) if classes else own
        assert effects[name].importance == pytest.approx(np.sqrt(centred.var(axis=0).mean()))


def graded(order):
    """Six grades, of which the first is rare. `order` spells them, and so sorts them."""
    random = np.random.default_rng(0)
    a, b, noise = random.normal(size=(3, 1_500))
    plan = random.integers(3, size=1_500)
    scores = np.log([1, 5, 70, 70, 20, 2]) + np.outer(a + b / 4 + plan / 1.5, np.arange(6) / 2 - 1)
    grades = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    columns = {"a": a, "b": b, "noise": noise, "plan": np.array([*"pqr"])[plan].tolist()}
    return columns | {"y": np.array([*order])[grades].tolist()}


@pytest.mark.parametrize(
    "fields",
    [{}, {"options": {"covariance": "robust"}}, {"transform": {"auto": True}}],
    ids=["plain", "robust", "auto"],
)
def test_a_ranking_of_many_classes_does_not_depend_on_which_is_first(fields):
    models = [fitted(graded(order), "logistic", **fields) for order in ("abcdef", "fedcba")]
    assert effects_of(models[0]).measured_against == "mean_of_classes"
    first, second = map(by_columns, models)
    assert list(first) == list(second)
    assert first["noise"].least_importance == 0 < first["plan"].least_importance
    for name, effect in first.items():
        other = second[name]
        assert effect.least_importance == pytest.approx(other.least_importance, rel=1e-3)
        values = np.array(effect.curves[0].values)
        assert values == pytest.approx(np.array(other.curves[0].values)[::-1], abs=1e-4)
    lower, other = (np.array(each["b"].curves[0].lower) for each in (first, second))
    assert lower == pytest.approx(other[::-1], abs=1e-4)


def test_a_columns_test_is_walds_over_all_the_classes():
    columns = graded("abcdef")
    plan = np.array(columns["plan"])
    X = sm.add_constant(np.column_stack([columns["b"], plan == "q", plan == "r"]))
    oracle = sm.MNLogit(np.unique(columns["y"], return_inverse=True)[1], X).fit(disp=0)
    estimates, covariance = oracle.params.T.ravel(), oracle.cov_params()
    tests = fitted(columns, "logistic", features=["b", "plan"]).summary.column_tests
    for name, terms in {"b": [1], "plan": [2, 3]}.items():
        own = np.isin(np.arange(20) % 4, terms)
        wald = estimates[own] @ np.linalg.solve(covariance[np.ix_(own, own)], estimates[own])
        assert (tests[name].chi_squared, tests[name].freedom) == pytest.approx((wald, own.sum()))


def test_chosen_products_are_pairs_and_other_products_are_said_not_to_add_up():
    columns = customers(200)
    request = {"features": ["age", "plan", "w"], "transform": {"interactions": [["age", "plan"]]}}
    model = fitted(columns, "linear", **request)
    effects = by_columns(model)
    assert set(effects) == {"age", "plan", "w", "age plan"}
    found = [sum(effect_at(own, row) for own in effects.values()) for row in some_rows(columns)]
    assert found == pytest.approx(contributions(model, columns)[:25].sum(axis=2))
    assert not effects_of(fitted(columns, "linear", transform={"degree": 2})).additive


def test_a_lines_interval_is_its_slopes_and_twin_columns_are_not_sure_to_matter():
    random = np.random.default_rng(3)
    real, twin = random.normal(size=(2, 300))
    X = np.column_stack([real, twin, twin + random.normal(0, 0.001, 300)])
    y = real + random.normal(size=300)
    model = fitted(dict(zip("abc", X.T, strict=True)) | {"y": y}, "linear")
    effects = by_columns(model)
    low, high = sm.OLS(y, sm.add_constant(X)).fit().conf_int()[1]
    (line,) = effects["a"].curves
    reach = line.positions[-1] - real.mean()
    assert (line.lower[0][-1], line.upper[0][-1]) == pytest.approx((low * reach, high * reach))
    assert effects["a"].least_importance == pytest.approx(low * real.std())
    assert effects["b"].importance > effects["a"].importance
    assert effects["b"].least_importance == effects["c"].least_importance == 0

    imported = by_columns(Model.from_json(model.to_json()))
    assert imported["a"].importance == pytest.approx(effects["a"].importance, rel=0.4)
    assert imported["a"].curves[0].shares is None


def test_an_import_keeps_its_curves_and_about_their_importance(additive):
    imported = by_columns(Model.from_json(additive.to_json()))
    for name, effect in by_columns(additive).items():
        assert (imported[name].curves, imported[name].table) == (effect.curves, effect.table)
        assert imported[name].importance == pytest.approx(effect.importance, rel=0.25, abs=0.02)


def test_an_exposure_is_no_effect():
    random = np.random.default_rng(0)
    x, years = random.normal(size=200), random.uniform(0.5, 2, 200)
    columns = {"x": x, "years": years, "y": random.poisson(years * np.exp(x)).astype(float)}
    reply = effects_of(fitted(columns, "poisson", exposure="years"))
    assert (reply.link, [effect.columns for effect in reply.effects]) == ("log", [["x"]])


def test_the_route_gives_the_effects_of_a_model_with_text(server):
    random = np.random.default_rng(0)
    moods = random.choice(["great", "awful"], 80).tolist()
    rows = [{"notes": f"it was {mood}", "x": random.normal(), "y": mood} for mood in moods]
    request = {"rows": rows, "columns": {"notes": {"kind": "text"}}}
    model = server.train(algorithm="logistic", target="y", **request)
    reply = body(server.client.get(f"/models/{model['id']}/effects"))
    assert (reply["link"], reply["classes"]) == ("logistic", ["great"])
    notes, x = reply["effects"]
    assert (notes["columns"], x["columns"]) == (["notes"], ["x"])
    assert "great" in notes["words"][0][0]["word"]
    assert "awful" in notes["words"][0][-1]["word"]
    assert problem(server.client.get("/models/nothing/effects"), 404)["code"] == "model_not_found"
