"""An automatic fit counts its evidence honestly, and no one row rules it."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from models_core import Table
from models_core.training import additive
from tests.additive.data import AUTO, NO_TEST, auto, predictions, records, rmse
from tests.support.server import body
from tests.training.support import fitted

GROUPS = {"g": ["a", "b", "c"]}


def answers(model, table):
    """The predictions, or the last class's probabilities."""
    if model.predictor.classes:
        return model.scorer().probability(Table.from_columns(table))[:, -1]
    return predictions(model, table)


def with_first(values, first):
    return np.append(first, values[1:])


def tallied(table):
    """One row for each distinct row, with its count as `n`."""
    rows, counts = np.unique(np.column_stack([*table.values()]), axis=0, return_counts=True)
    return dict(zip(table, rows.T, strict=True)) | {"n": counts}


@pytest.mark.parametrize("algorithm", ["logistic", "linear", "poisson"])
@pytest.mark.parametrize("months", [1, 12])
def test_counts_as_weights_give_the_groups_rates(algorithm, months):
    counts = [100, 900, 500, 500, 800, 200]
    table = {"g": list("aabbcc") * months, "y": [1, 0] * 3 * months, "n": counts * months}
    model = auto(table, algorithm, weight="n")
    assert answers(model, GROUPS) == pytest.approx([0.1, 0.5, 0.8], abs=0.005)
    assert "The weights were taken as counts of cases." in model.smoothing.choices


def test_shares_as_weights_and_groups_of_one_class_are_not_flattened():
    table = {"g": list("abbc"), "y": [0, 1, 0, 1], "n": [0.3, 0.002, 0.002, 0.1]}
    assert answers(auto(table, "logistic", weight="n"), GROUPS) == pytest.approx(
        [0, 0.5, 1], abs=0.05
    )


@pytest.mark.parametrize("algorithm", ["logistic", "poisson"])
@pytest.mark.parametrize("rows", [1_500, 20_000])
def test_a_tally_gives_the_model_of_its_cases(algorithm, rows):
    random = np.random.default_rng(0)
    a, b, c = random.integers(8, size=(3, rows))
    score = np.sin(a) / 2 + b / 10 - 1
    y = (
        random.poisson(np.exp(score))
        if algorithm == "poisson"
        else random.binomial(1, expit(score))
    )
    table = {"a": a, "b": b, "c": c, "y": y}
    of_cases, of_tally = auto(table, algorithm), auto(tallied(table), algorithm, weight="n")
    assert rmse(answers(of_tally, table), answers(of_cases, table)) < 0.005


def test_one_row_for_each_group_gives_its_own_rate():
    table = GROUPS | {"y": [100, 500, 800], "n": [1000] * 3}
    found = answers(auto(table, "poisson", exposure="n"), GROUPS | {"n": [1] * 3})
    assert found == pytest.approx([0.1, 0.5, 0.8], rel=0.01)
    assert answers(auto(table, weight="n"), GROUPS) == pytest.approx(table["y"], rel=0.01)


@pytest.mark.parametrize("algorithm", ["logistic", "linear"])
@pytest.mark.parametrize("values", [3, 1_000])
def test_a_surveys_weights_find_nothing_in_noise(algorithm, values):
    random = np.random.default_rng(1)
    table = {name: random.integers(values, size=1_000) for name in "abcde"}
    table |= {"y": random.integers(2, size=1_000), "w": random.integers(500, 3_000, 1_000)}
    assert answers(auto(table, algorithm, weight="w"), table).std() < 0.06


@pytest.mark.parametrize("is_even", [True, False])
def test_copies_of_noise_give_the_model_of_the_distinct_rows(is_even):
    random = np.random.default_rng(0)
    distinct, fresh = ({name: random.normal(size=150) for name in "abcdy"} for _ in range(2))
    copies = 4 if is_even else random.integers(1, 12, 150)
    model = fitted({n: np.repeat(v, copies) for n, v in distinct.items()}, "linear", **AUTO)
    assert model.metrics.test.r2 < 0.1
    assert rmse(answers(model, fresh), answers(auto(distinct), fresh)) < 0.05
    assert answers(model, fresh).std() < 0.2


def test_copies_of_randomly_labelled_texts_teach_nothing():
    random = np.random.default_rng(0)
    texts = [" ".join(f"w{n}" for n in random.integers(400, size=10)) for _ in range(400)]
    labels = random.integers(2, size=400)
    table = {"note": texts[:200] * 5, "y": np.tile(labels[:200], 5)}
    model = fitted(table, "logistic", **AUTO)
    assert model.metrics.test.accuracy < 0.7
    assert log_loss(labels[200:], answers(model, {"note": texts[200:]})) < 1.03 * np.log(2)


@pytest.mark.parametrize("stamp", [np.repeat(list("uvwxyz"), 90), np.arange(540) / 7])
def test_copies_that_differ_only_in_a_stamp_teach_nothing(stamp):
    a, b, y = np.tile(np.random.default_rng(0).normal(size=(3, 90)), 6)
    model = fitted({"a": a, "b": b, "loaded": stamp.tolist(), "y": y}, "linear", **AUTO)
    assert model.metrics.test.r2 < 0.2
    assert model.metrics.train.r2 < 0.3


def test_rows_that_repeat_by_nature_all_count():
    random = np.random.default_rng(0)
    a, b = random.integers(2, size=(2, 10_000))
    model = auto({"a": a, "b": b, "y": random.binomial(1, 0.3 + 0.1 * a + 0.3 * b)}, "logistic")
    found = answers(model, {"a": [0, 1, 0, 1], "b": [0, 0, 1, 1]})
    assert found == pytest.approx([0.3, 0.4, 0.6, 0.7], abs=0.025)


@pytest.mark.slow
@pytest.mark.parametrize("blanks", [1, 3, 8])
def test_only_a_common_blank_has_an_effect_of_its_own(server, blanks):
    x = np.sort(np.random.default_rng(0).uniform(0, 100, 200))
    y = 3 * x
    x[-blanks:] = np.nan
    model = server.train(algorithm="linear", target="y", rows=records({"x": x, "y": y}), **AUTO)
    reply = body(server.client.post(f"/models/{model['id']}/predict", json={"rows": [{"x": None}]}))
    assert [warning["code"] for warning in reply["warnings"]] == ["missing_values"] * (blanks < 5)
    expected = y.mean() if blanks < 5 else y[-blanks:].mean()
    assert reply["predictions"] == pytest.approx([expected], rel=0.02)


@pytest.mark.parametrize("algorithm", ["poisson", "tweedie", "linear"])
@pytest.mark.parametrize(("rows", "events"), [(60, 2), (300, 8), (2_000, 10)])
def test_a_few_events_among_noise_are_not_fitted_one_by_one(algorithm, rows, events):
    random = np.random.default_rng(0)
    table, fresh = ({name: random.normal(size=rows) for name in "abcde"} for _ in range(2))
    found = answers(auto(table | {"y": 1.0 * (np.arange(rows) < events)}, algorithm), fresh)
    assert 0.6 < np.median(found) / (events / rows) < 1.3
    assert found.max() < 5 * events / rows


def test_rare_events_still_show_a_real_effect():
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, 4_000)
    model = auto({"x": x, "y": random.poisson(0.01 * np.exp(2 * x))}, "poisson")
    assert answers(model, {"x": [0, 0.8]}) == pytest.approx(0.01 * np.exp([0, 1.6]), rel=0.35)


def sales():
    random = np.random.default_rng(0)
    x, g = random.uniform(0, 10, 500), random.choice([*"abc"], 500)
    return {"x": x, "g": g.tolist(), "y": 3 * x + 4 * (g == "c") + random.normal(size=500)}


@pytest.mark.parametrize(("level", "effect"), [(None, 4 / 3), ("lone", 4)])
def test_a_level_seen_once_sets_no_record(level, effect):
    table = sales()
    table |= {"g": [level, *table["g"][1:]], "y": with_first(table["y"], 100)}
    found = answers(auto(table), {"x": [5, 5], "g": [level, "a"]})
    assert found == pytest.approx([15 + effect, 15], abs=0.5)


@pytest.mark.parametrize("search_rows", [10_000, 100])
@pytest.mark.parametrize("wild", [1e3, -1e6, 1e100])
def test_one_wild_target_is_left_out_and_named(monkeypatch, wild, search_rows):
    monkeypatch.setattr(additive, "SEARCH_ROWS", search_rows)
    table = sales()
    model = auto(table | {"y": with_first(table["y"], wild)})
    assert rmse(answers(model, table), answers(auto(table), table)) < 0.05
    assert any(choice.startswith("Row 1 was left out") for choice in model.smoothing.choices)


def test_a_huge_target_that_a_huge_input_explains_is_kept():
    table = sales()
    table |= {"x": with_first(table["x"], 1e4), "y": with_first(table["y"], 3e4)}
    assert answers(auto(table), table)[0] == pytest.approx(3e4, rel=0.01)


def test_one_huge_weight_does_not_flatten_the_rest():
    table = sales()
    table |= {"y": 1 * (table["y"] > 16), "w": with_first(np.ones(500), 1e9)}
    assert log_loss(table["y"], answers(auto(table, "logistic", weight="w"), table)) < 0.1


@pytest.mark.parametrize(
    ("algorithm", "exposure", "claims"),
    [("poisson", 1 / 8760, 1), ("poisson", 1e6, 0), ("tweedie", 1 / 8760, 1), ("gamma", 1e-6, 1)],
)
def test_one_odd_exposure_leaves_the_rates_nearly_as_they_were(algorithm, exposure, claims):
    random = np.random.default_rng(1)
    g, x, years = (
        random.integers(3, size=2_000),
        random.random(2_000),
        random.uniform(0.2, 1, 2_000),
    )
    means = years * np.exp(x - 0.5) * np.array([0.1, 0.3, 0.6])[g]
    y = random.gamma(2, means / 2) if algorithm == "gamma" else random.poisson(means)
    table = {"g": np.array([*"abc"])[g].tolist(), "x": x, "years": years, "y": y}
    odd = table | {"years": with_first(years, exposure), "y": with_first(y, claims)}
    found, clean = (answers(auto(t, algorithm, exposure="years"), table) for t in (odd, table))
    assert np.abs(np.log(found / clean)).mean() < 0.08


@pytest.mark.parametrize("x", [np.arange(101.0), np.repeat(np.arange(0, 101.0, 25), 8)], ids=len)
@pytest.mark.parametrize("columns", [{}, {"x": {"monotone": "increasing"}}], ids=len)
def test_a_line_runs_on_as_far_as_no_warning_is_given(x, columns):
    model = auto({"x": x, "y": 5 + 2 * x}, columns=columns)
    assert answers(model, {"x": [190, -90]}) == pytest.approx([385, -175], rel=1e-3)


def test_a_rate_runs_on_under_the_log_link_that_was_asked_for():
    random = np.random.default_rng(0)
    x = random.random(2_000)
    table = {"x": x, "y": random.poisson(np.exp(3 + x))}
    plain = answers(fitted(table, "poisson", **NO_TEST), {"x": [1.9]})
    assert answers(auto(table, "poisson"), {"x": [1.9]}) == pytest.approx(plain, rel=0.05)


@pytest.mark.parametrize("algorithm", ["linear", "poisson", "gamma", "tweedie"])
@pytest.mark.parametrize("unit", [1e100, 1e140, 1e-100])
def test_the_targets_unit_changes_nothing(algorithm, unit):
    table = sales()
    table["y"] = 10 + table["y"] + table["x"] * (np.array(table["g"]) == "a")
    scaled = fitted(table | {"y": unit * table["y"]}, algorithm, **AUTO)
    assert answers(scaled, table) / unit == pytest.approx(
        answers(auto(table, algorithm), table), rel=0.01
    )
    assert scaled.metrics.test.r2 > 0.95


@pytest.mark.parametrize("algorithm", ["linear", "poisson", "tweedie", "logistic"])
@pytest.mark.parametrize("validation", [{"time": "day"}, {"group": "shop"}], ids=str)
def test_folds_that_hold_only_zeros_still_give_a_model(algorithm, validation):
    days = np.arange(100)
    y = np.where(days < 80, 0, 1 if algorithm == "logistic" else days)
    table = {"day": days, "shop": days // 20, "y": y}
    model = fitted(table, algorithm, features=["day"], validation=validation, **AUTO)
    early, late = answers(model, {"day": [10, 95]})
    assert early < late


def test_a_column_far_from_zero_is_used():
    table = sales()
    shifted = table | {"x": 1.7e12 + table["x"]}
    assert rmse(answers(auto(shifted), shifted), answers(auto(table), table)) < 0.1
