"""A category of many levels keeps them all, each shrunk by its evidence."""

import json
from functools import cache

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error
from sklearn.preprocessing import OneHotEncoder

from models_core import DataError, Model, Table, train
from models_core.columns import category
from models_core.effects import effects_of
from models_core.options import Limits
from models_core.training import additive
from tests.additive.data import AUTO, NO_TEST, auto, predictions, records, rmse, scores
from tests.exports.conftest import database  # noqa: F401
from tests.exports.engines import assert_agree, score_onnx
from tests.support.server import body, problem, warning_codes
from tests.training.support import fitted, in_blocks, spec_of, warned

ALGORITHMS = {"number": "linear", "count": "poisson", "two": "logistic", "three": "logistic"}
LEVELS = 1_500


def orders(rows, kind="number", seed=0, levels=LEVELS, spread=0.8, name="m{}".format):
    """The columns, and their true score. Each seed has the same merchants."""
    effects = np.random.default_rng(99).normal(0, spread, levels)
    random = np.random.default_rng(seed)
    merchant, x = random.integers(levels, size=rows), random.normal(size=rows)
    score = effects[merchant] + 0.7 * x
    targets = {
        "number": score + random.normal(size=rows),
        "count": random.poisson(np.exp(score)),
        "two": (score + random.logistic(size=rows) > 0).astype(int),
        "three": (np.outer(score, [1, 0, -1]) + random.gumbel(size=(rows, 3))).argmax(axis=1),
    }
    return {"merchant": [*map(name, merchant.tolist())], "x": x, "y": targets[kind]}, score


def one_hot(training, later):
    encoder = OneHotEncoder(handle_unknown="ignore").fit(np.c_[training["merchant"]])
    parts = ([encoder.transform(np.c_[t["merchant"]]), t["x"][:, None]] for t in (training, later))
    return [sparse.hstack(own, format="csr") for own in parts]


def test_the_effects_are_those_of_a_ridge_with_the_true_variance():
    (table, _), (later, _) = orders(6_000), orders(2_000, seed=1)
    model = auto(table)
    X, later_X = one_hot(table, later)
    expected = Ridge(alpha=1 / 0.8**2).fit(X, table["y"]).predict(later_X)
    assert rmse(predictions(model, later), expected) < 0.05
    assert warned(model) == {}
    assert model.predictor.inputs[0].known_labels.count("(other)") == 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["count", "two", "three"])
def test_new_rows_are_predicted_as_well_as_by_the_best_ridge(kind):
    (table, _), (later, _) = orders(9_000, kind), orders(20_000, kind, seed=1)
    model, (X, later_X) = auto(table, ALGORITHMS[kind]), one_hot(table, later)
    if kind == "count":
        ours = mean_poisson_deviance(later["y"], predictions(model, later))
        peers = [PoissonRegressor(alpha=1 / C / 9_000, max_iter=999) for C in (0.3, 0.6, 1.2)]
        found = [peer.fit(X, table["y"]).predict(later_X) for peer in peers]
        best = min(mean_poisson_deviance(later["y"], own) for own in found)
    else:
        ours = log_loss(later["y"], model.scorer().probability(Table.from_columns(later)))
        peers = [LogisticRegression(C=C, max_iter=999) for C in (0.3, 0.6, 1.2)]
        found = [peer.fit(X, table["y"]).predict_proba(later_X) for peer in peers]
        best = min(log_loss(later["y"], own) for own in found)
    assert ours < 1.005 * best


def test_levels_of_pure_noise_get_no_effect():
    model = auto(orders(4_000, spread=0)[0])
    effect = next(own for own in effects_of(model).effects if own.columns == ["merchant"])
    assert effect.importance < 0.06
    assert effect.least_importance == 0


def test_an_id_is_left_out_only_if_it_never_repeats():
    table, _ = orders(3_000, name=int)
    table = {"merchant_id": table.pop("merchant"), "order_id": np.arange(3_000), **table}
    model = auto(table | {"token": [f"t{at}" for at in range(3_000)]})
    assert warned(model) == {"id_column": ["order_id", "token"]}
    assert model.predictor.inputs[0].is_packed


def test_numbered_merchants_are_levels():
    assert auto(orders(3_000, name=int)[0]).predictor.inputs[0].is_packed


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "spread"), [("number", 0.8), ("number", 0), ("three", 0.8)])
def test_levels_are_kept_and_shrunk_beside_text(kind, spread):
    def with_notes(table):
        notes = np.where(table.pop("x") > 0, "very good", "quite bad")
        return table | {"note": notes.tolist()}

    def loss(model, table):
        if kind == "number":
            return mean_squared_error(table["y"], predictions(model, table))
        return log_loss(table["y"], model.scorer().probability(Table.from_columns(table)))

    table, later = (with_notes(orders(8_000, kind, seed, spread=spread)[0]) for seed in (0, 1))
    worded = auto(table, ALGORITHMS[kind], columns={"note": {"kind": "text"}})
    assert "pooled_levels" not in warned(worded)
    assert loss(worded, later) < 1.015 * loss(auto(table, ALGORITHMS[kind]), later)


def test_a_plain_model_and_a_stated_ridge_still_pool():
    table, _ = orders(4_000, levels=1_200)
    assert "pooled_levels" in warned(fitted(table, "linear", **NO_TEST))
    assert "pooled_levels" in warned(auto(table, options={"l2": 1}))


def test_rare_levels_may_differ_together_from_common_ones():
    random = np.random.default_rng(0)
    merchant = np.append(np.arange(1_500), 1_500 + random.integers(100, size=3_000))
    truth = np.where(merchant < 1_500, 2.0, 0.0)
    table = {"merchant": [f"m{at}" for at in merchant], "y": truth + random.normal(size=4_500)}
    assert rmse(predictions(auto(table), table), truth) < 0.1


def test_a_row_of_no_weight_to_speak_of_moves_no_level():
    table, truth = orders(6_000)
    is_junk = np.arange(6_000) % 4 == 0
    table |= {"y": table["y"] + 30 * is_junk, "w": np.where(is_junk, 1e-6, 1.0)}
    assert mean_squared_error(truth, predictions(auto(table, weight="w"), table)) < 0.35


def test_a_monotone_curve_stays_so_beside_many_levels():
    table, truth = orders(5_000)
    table["y"] = table["y"] + np.sin(4 * table["x"])
    model = auto(table, columns={"x": {"monotone": "increasing"}})
    along = predictions(model, {"merchant": ["m1"] * 99, "x": np.linspace(-3, 3, 99)})
    assert np.diff(along).min() > -1e-9
    assert rmse(predictions(model, table), truth) < 0.65


@pytest.mark.slow
@pytest.mark.parametrize("validation", [{"time": "day"}, {"group": "batch"}])
def test_levels_last_under_a_split_by_time_or_group_and_beside_the_joint_term(validation):
    def dated(seed):
        table, truth = orders(6_000, seed=seed)
        days = np.datetime64("2021-01-01") + np.arange(6_000) // 10 + 600 * seed
        return table | {"day": days.astype(str).tolist(), "batch": np.arange(6_000) % 50}, truth

    (table, _), (later, truth) = dated(0), dated(1)
    model = auto(table, transform={"auto": True, "joint": True}, validation=validation)
    assert model.predictor.joint is None
    # Four rows a level leave an error of 0.45, and none would leave 0.8.
    assert rmse(predictions(model, later), truth) < 0.5


def test_wide_categories_are_packed_to_stay_within_the_limit_on_terms():
    table, truth = orders(2_000, levels=200)
    spec = spec_of("linear", **AUTO | NO_TEST)
    model = train(Table.from_columns(table), spec, limits=Limits(terms=100))
    assert len(model.predictor.terms) < 100
    assert rmse(predictions(model, table), truth) < 0.35


def test_the_rarest_levels_are_pooled_past_the_limit_on_weights(monkeypatch):
    monkeypatch.setattr(category, "MOST_PACKED_WEIGHTS", 1_100)
    model = auto(orders(5_000)[0])
    assert len(model.predictor.inputs[0].levels) == 1_100
    assert "pooled_levels" in warned(model)


@pytest.mark.slow
def test_more_levels_than_sixteen_bits_hold_give_one_model_in_any_blocks():
    table, truth = orders(240_000, levels=110_000)
    whole = auto(table)
    assert len(whole.predictor.inputs[0].levels) > 90_000
    # With the true variances, a level of n rows is known to within 0.8 / √(1 + 0.64 n).
    assert rmse(predictions(whole, table), truth) < 0.51
    cut = train(in_blocks(table, 25_000), whole.spec)
    np.testing.assert_allclose(scores(cut, table), scores(whole, table), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["number", "two"])
def test_a_gram_matrix_from_some_rows_serves_rare_levels_too(monkeypatch, kind):
    table, _ = orders(30_000, kind, levels=400, name=lambda at: f"m{at if at < 30 else at % 3}")
    monkeypatch.setattr(additive, "SEARCH_ROWS", 2_000)
    estimated = auto(table, ALGORITHMS[kind])
    monkeypatch.setattr(additive, "GRAM_SAMPLES", 100)
    exact = auto(table, ALGORITHMS[kind])
    assert 0 < np.abs(scores(estimated, table) - scores(exact, table)).max() < 0.03
    errors = (model.smoothing.terms[0].std_errors for model in (estimated, exact))
    np.testing.assert_allclose(*errors, rtol=0.2)


@pytest.mark.parametrize("damage", [{"scores": 2}, {"values": "AAAA"}, {"scores": 10**9}])
def test_damaged_weights_are_refused(damage):
    document = json.loads(_small_model().to_json())
    document["predictor"]["inputs"][0]["weights"] |= damage
    with pytest.raises(DataError, match="not a model that linserve exported"):
        Model.from_json(json.dumps(document))


@cache
def _small_model():
    return auto(orders(3_000)[0])


# Through the service


def spelled(at):
    """Names that are numbers, hold the marks that SQL's look-up uses, or are in another script."""
    return (f"Shop {at}", f"ID-{at}", f"{at}", f"a|{at}", f"é={at}", f"店{at}%")[at % 6]


@cache
def trained(server, kind):
    rows = records(orders(9_000, kind, levels=4_200, name=spelled)[0])
    rows[::50] = [row | {"merchant": None} for row in rows[::50]]
    return server.train(algorithm=ALGORITHMS[kind], target="y", rows=rows, **AUTO)


def get(server, kind, route, **query):
    return server.client.get(f"/models/{trained(server, kind)['id']}/{route}", params=query)


def served(server, kind, rows, **options):
    score = server.predict if kind == "number" else server.probability
    return score(trained(server, kind), rows, **options)


def new_rows():
    table, _ = orders(200, seed=5, levels=4_200, name=spelled)
    rows = records({"merchant": table["merchant"], "x": table["x"]})
    odd = [None, "nobody", " SHOP 6 ", "8.0", "shop 6=0000001|shop 12", "Shop"]
    return rows + [{"merchant": cell, "x": 0.5} for cell in odd]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["number", "three"])
def test_replies_stay_small(server, kind):
    model = trained(server, kind)
    [own] = model["categories"]
    assert (own["column"], own["levels"] > 3_000) == ("merchant", True)
    assert model["warnings"] == []
    assert len(json.dumps(model)) < 30_000
    assert all(len(get(server, kind, route).content) < 60_000 for route in ("effects", "schema"))
    effects = body(get(server, kind, "effects"))["effects"]
    effect = next(effect for effect in effects if effect["columns"] == ["merchant"])
    [curve] = effect["curves"]
    assert (curve["level_count"], len(curve["labels"])) == (own["levels"], 101)
    assert curve["lower"][0][0] < curve["values"][0][0] < curve["upper"][0][0]
    assert 0 < effect["least_importance"] < effect["importance"]
    assert f"of {own['levels']:,} levels" in get(server, kind, "report").text


@pytest.mark.slow
def test_the_summary_lists_every_level_against_the_baseline(server):
    first = body(get(server, "number", "summary"))
    assert len(first["terms"]) == 1_000
    rest = body(get(server, "number", "summary", offset=1_000, limit=10_000))
    terms = {row["term"]: row["estimate"] for row in first["terms"] + rest["terms"]}
    assert len(terms) == first["total"]
    levels = {term[9:]: value for term, value in terms.items() if term.startswith("merchant=")}
    rows = [{"merchant": level, "x": 0} for level in (first["baselines"]["merchant"], *levels)]
    baseline, *others = served(server, "number", rows)["predictions"]
    assert np.subtract(others, baseline) == pytest.approx([*levels.values()], abs=1e-9)


@pytest.mark.slow
def test_an_unseen_level_gets_the_average_and_a_warning(server):
    rows = [{"merchant": cell, "x": 1} for cell in ("nobody", "Shop 6", " SHOP 6", "8", 8, 8.0)]
    reply = served(server, "number", rows, explain=True)
    assert (warning_codes(reply), reply["warnings"][0]["rows"]) == (["unseen_category"], [1])
    own = [row["contributions"]["merchant"] for row in reply["explanations"]]
    assert own[0] == 0
    assert own[1] == own[2] != own[3] == own[4] == own[5]
    totals = [row["baseline"] + sum(row["contributions"].values()) for row in reply["explanations"]]
    assert totals == pytest.approx(reply["predictions"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["number", "three"])
def test_the_exports_agree(server, database, kind):  # noqa: F811
    rows = new_rows()
    reply = served(server, kind, rows)
    expected = reply["predictions"], reply.get("probabilities")
    sql = get(server, kind, "export", format="sql", table="data").text
    assert_agree(database.score(sql, rows), expected, 1e-9)
    assert_agree(
        score_onnx(get(server, kind, "export", format="onnx").content, rows), expected, 1e-9
    )
    imported = body(
        server.client.post("/models/import", content=get(server, kind, "export").content), 201
    )
    assert server.predict(imported, rows)["predictions"] == reply["predictions"]


@pytest.mark.slow
def test_an_alias_refuses_a_model_whose_levels_were_all_renamed(server):
    def promote(seed, name):
        rows = records(orders(5_000, seed=seed, name=name)[0])
        model = server.train(algorithm="linear", target="y", rows=rows, **AUTO)
        request = {"model_id": model["id"], "require": "compatible"}
        return server.client.put("/aliases/merchants", json=request)

    assert promote(0, "m{}".format).is_success
    assert promote(1, "m{}".format).is_success
    assert "does not know" in problem(promote(2, "shop{}".format), 409)["detail"]
    # A few kept names must not hide that the rest are gone.
    assert promote(2, lambda at: f"m{at}" if at < 50 else f"shop{at}").status_code == 409


@pytest.mark.slow
def test_drift_is_found_in_new_merchants_but_not_in_new_rows(server):
    def drift(**changes):
        table, _ = orders(3_000, "number", seed=7, **{"levels": 4_200, "name": spelled} | changes)
        rows = records(table)
        rows[::50] = [row | {"merchant": None} for row in rows[::50]]
        url = f"/models/{trained(server, 'number')['id']}/drift"
        return body(server.client.post(url, json={"rows": rows}))

    assert not drift()["drifted"]
    assert drift(name=lambda at: spelled(at) if at % 2 else f"new{at}")["drifted"]
