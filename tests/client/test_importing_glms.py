"""The models of statsmodels and glum, held to their own predictions."""

import glum
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.formula import options

from linserve import ClientError

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
families, links = sm.families, sm.families.links


def policies(seed=0, count=200):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": random.normal(size=count),
            "car age": random.uniform(0, 3, count),
            "area": random.choice(["north", "south", "east"], count),
            "band": random.integers(1, 4, count),
            "urban": random.random(count) < 0.5,
            "years": random.uniform(0.5, 2, count),
            "shift": random.normal(0, 0.2, count),
        }
    )
    claims = random.poisson(frame["years"] * np.exp(0.3 * frame["x"]))
    cost = random.gamma(2, np.exp(0.2 * frame["x"]))
    said = np.where(claims > 0, "yes", "no")
    return frame.assign(claims=claims, cost=cost, any=np.minimum(claims, 1), said=said)


FRAME, NEW = policies(), policies(1, 50)
NEW_BANDS = policies(2)["band"]


def assert_same(client, model, expected, rows=NEW):
    if model.classes:
        found = np.array(client.probability(model, rows).probabilities)[:, 1]
    else:
        found = client.predict(model, rows).predictions
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("engine", ["patsy", "formulaic"])
@pytest.mark.parametrize(
    ("fit", "formula"),
    [
        (smf.ols, "cost ~ x * area + C(band, Sum) * area + urban + I((x - 1) ** 2 / 2)"),
        (smf.ols, "cost ~ 0 + area + x:C(band) + Q('car age')"),
        (smf.logit, "any ~ x + C(area, Treatment('south')) + C(band, Poly)"),
        (smf.negativebinomial, "claims ~ x + band + C(area)"),
        (smf.quantreg, "cost ~ x + area"),
        (lambda *a: smf.glm(*a, family=families.Gamma(links.Log())), "cost ~ x + area"),
        (lambda *a: smf.glm(*a, family=families.Tweedie(var_power=1.3)), "cost ~ x + area"),
        (lambda *a: smf.glm(*a, family=families.Gaussian(links.Log())), "cost ~ x"),
        (lambda *a: smf.glm(*a, family=families.Binomial()), "said ~ x + area"),
    ],
)
def test_a_formula_keeps_its_answers(client, monkeypatch, engine, fit, formula):
    monkeypatch.setattr(options, "formula_engine", engine)
    results = fit(formula, FRAME).fit()
    model = client.import_model(results)
    assert model.target == formula.split()[0]
    assert_same(client, model, results.predict(NEW))
    # statsmodels takes the first level of a text for the success.
    assert model.target != "said" or model.classes == ["yes", "no"]


def test_rows_that_the_fit_dropped_are_left_out_and_still_refused(client):
    frame = FRAME.assign(x=FRAME["x"].mask(FRAME.index < 10))
    results = smf.ols("cost ~ x + C(area)", frame).fit()
    model = client.import_model(results, data=frame)
    assert model.metrics.train.rows == results.nobs
    assert model.metrics.train.r2 == pytest.approx(results.rsquared)
    for cells in ({"x": None}, {"area": "west"}):
        with pytest.raises(ClientError, match="no rule"):
            client.predict(model, [{"x": 1, "area": "east"} | cells])


def test_a_constant_column_becomes_the_intercept(client):
    names = ["x", "car age"]
    results = sm.Logit(FRAME["any"] > 0, sm.add_constant(FRAME[names])).fit(disp=0)
    model = client.import_model(results, data=FRAME[names], target=FRAME["any"] > 0)
    assert (model.features, model.classes) == (names, [False, True])
    assert_same(client, model, results.predict(sm.add_constant(NEW[names])))
    X, rows = (sm.add_constant(own[names].to_numpy(), prepend=False) for own in (FRAME, NEW))
    results = sm.OLS(FRAME["cost"].to_numpy(), X).fit_regularized(alpha=0.01)
    assert_same(client, client.import_model(results), results.predict(rows), rows[:, :2])


@pytest.mark.parametrize(
    "roles",
    [
        lambda rows: {"exposure": rows["years"]},
        lambda rows: {"offset": np.log(rows["years"])},
        lambda rows: {"offset": rows["shift"], "exposure": rows["years"]},
    ],
)
def test_the_column_of_an_exposure_or_an_offset_is_found(client, roles):
    results = smf.glm("claims ~ x + area", FRAME, family=families.Poisson(), **roles(FRAME)).fit()
    model = client.import_model(results, data=FRAME)
    assert_same(client, model, results.predict(NEW, **roles(NEW)))
    assert model.metrics.train.deviance == pytest.approx(results.deviance / len(FRAME))


def test_an_exposure_that_is_in_no_frame_must_be_named(client):
    results = sm.Poisson(FRAME["claims"], FRAME[["x"]], exposure=FRAME["years"]).fit(disp=0)
    with pytest.raises(ClientError, match="exposure="):
        client.import_model(results)
    model = client.import_model(results, exposure="years")
    assert_same(client, model, results.predict(NEW[["x"]], exposure=NEW["years"]))


@pytest.mark.parametrize(
    ("fitted_with", "named"),
    [
        ({"offset": np.log(FRAME["years"])}, {"offset": "years"}),
        ({"offset": FRAME["shift"]}, {"exposure": "years"}),
        ({"exposure": FRAME["years"] / 12}, {"exposure": "years"}),
    ],
)
def test_a_named_column_must_hold_what_was_fitted(client, fitted_with, named):
    results = smf.glm("claims ~ x", FRAME, family=families.Poisson(), **fitted_with).fit()
    with pytest.raises(ClientError, match="'years' does not hold"):
        client.import_model(results, **named)


def test_an_exposure_is_matched_row_by_row_after_rows_were_dropped(client):
    frame = FRAME.assign(x=FRAME["x"].mask(FRAME.index < 10))
    fit = smf.glm("claims ~ x", frame, family=families.Poisson(), exposure=frame["band"]).fit()
    assert_same(client, client.import_model(fit), fit.predict(NEW, exposure=NEW["band"]))
    # These are all values of `band`, but in other rows.
    fit = smf.glm("claims ~ x", frame, family=families.Poisson(), exposure=NEW_BANDS).fit()
    with pytest.raises(ClientError, match="exposure="):
        client.import_model(fit)


@pytest.mark.parametrize(
    ("family", "target", "role", "name"),
    [
        ("poisson", "claims", "exposure", "years"),
        ("tweedie (1.5)", "claims", "exposure", "years"),
        ("binomial", "any", "offset", "years"),
    ],
)
def test_the_training_rows_show_an_offset_that_glum_forgot(client, family, target, role, name):
    offset = np.log(FRAME[name]) if role == "exposure" else FRAME[name]
    fitted = glum.GeneralizedLinearRegressor(family=family, alpha=0.01)
    fitted.fit(FRAME[["x"]], FRAME[target], offset=offset)
    for given in (target, FRAME[target]):
        with pytest.raises(ClientError, match=f"{role}='{name}'"):
            client.import_model(fitted, data=FRAME, target=given)
    assert name in client.import_model(fitted, data=FRAME, target=target, **{role: name}).features
    for weight in (None, FRAME["years"]):
        fitted.fit(FRAME[["x"]], FRAME[target], sample_weight=weight)
        assert client.import_model(fitted, data=FRAME, target=target).features == ["x"]


def test_a_model_that_has_lost_its_names_is_refused(client):
    results = sm.GLM(FRAME["claims"], FRAME[["x"]], family=families.Poisson()).fit()
    results.remove_data()
    with pytest.raises(ClientError, match="remove_data"):
        client.import_model(results)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda: smf.ols("cost ~ np.log(years)", FRAME), r"np.log\(years\)"),
        (lambda: smf.ols("cost ~ bs(x, df=4)", FRAME), r"bs\(x"),
        (lambda: smf.ols("cost ~ C(x > 0)", FRAME), "x > 0"),
        (lambda: smf.ols("np.log(cost) ~ x", FRAME), r"predicts np.log\(cost\)"),
        (lambda: smf.ols("cost ~ 1", FRAME), "no columns"),
        (lambda: smf.probit("any ~ x", FRAME), "Probit"),
        (lambda: smf.glm("any ~ x", FRAME, family=families.Binomial(links.CLogLog())), "cloglog"),
        (lambda: smf.glm("cost ~ x", FRAME, family=families.Gamma()), "inversepower"),
    ],
)
def test_what_cannot_be_expressed_is_named(client, model, words):
    with pytest.raises(ClientError, match=words):
        client.import_model(model().fit(), target="cost")


@pytest.mark.parametrize("drop_first", [False, True])
@pytest.mark.parametrize("missing", ["fail", "zero", "convert"])
@pytest.mark.parametrize("formula", [None, "~ x * area + C(band):area + urban + `car age`"])
def test_glum_keeps_its_answers_and_its_blanks(client, drop_first, missing, formula):
    def typed(frame):
        frame = frame[["x", "area", "car age", "band", "urban"]]
        if missing != "fail":
            frame = frame.assign(area=frame["area"].mask(frame.index % 9 == 0))
        return frame.astype({"area": "category", "band": int if formula else "category"})

    fitted = glum.GeneralizedLinearRegressor(
        family="poisson",
        alpha=0.01,
        drop_first=drop_first,
        cat_missing_method=missing,
        formula=formula,
    ).fit(typed(FRAME), FRAME["claims"], offset=np.log(FRAME["years"]))
    model = client.import_model(fitted, exposure="years")
    expected = fitted.predict(typed(NEW), offset=np.log(NEW["years"]))
    assert_same(client, model, expected, typed(NEW).assign(years=NEW["years"]))
    with pytest.raises(ClientError, match="no rule"):
        client.predict(model, NEW.assign(area="west"))


@pytest.mark.parametrize(
    ("family", "target"), [("binomial", "any"), ("tweedie (1.5)", "cost"), ("normal", "cost")]
)
def test_glum_takes_arrays_and_ends_a_pipeline(client, family, target):
    X, rows = (own[["x", "band"]] for own in (FRAME, NEW))
    alone = glum.GeneralizedLinearRegressor(family=family).fit(X.to_numpy(), FRAME[target])
    assert_same(client, client.import_model(alone), alone.predict(rows.to_numpy()), rows.to_numpy())
    pipeline = make_pipeline(StandardScaler(), alone).fit(X, FRAME[target])
    assert_same(client, client.import_model(pipeline), pipeline.predict(rows))
