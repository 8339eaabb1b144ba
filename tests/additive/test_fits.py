"""What curves, dates and `transform.auto` learn, against effects that are known."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.metrics import log_loss

from models_core import Table, train
from models_core.fit.additive import fitter
from models_core.fit.solvers import lbfgs
from models_core.training import additive
from tests.additive.data import AUTO, NO_TEST, auto, labelled, predictions, rmse, scores, shop
from tests.training.support import fitted, in_blocks, named, refusal, spec_of, warned

TABLE, TRUTH = shop(2000)
NEW_TABLE, NEW_TRUTH = shop(1000, seed=5)


def test_auto_finds_the_curve_the_blanks_the_pair_and_the_week():
    model = auto(labelled(TABLE, TRUTH, "number"))
    kinds = {column.name: column.kind for column in model.predictor.inputs}
    assert list(kinds.values()) == ["curve", "curve", "category", "date", "curve"]
    assert model.predictor.link == "identity"
    assert ["price", "town"] in [pair.columns for pair in model.predictor.pairs]
    assert rmse(predictions(model, NEW_TABLE), NEW_TRUTH) < 0.08


@pytest.mark.parametrize(
    ("algorithm", "kind"), [("linear", "amount"), ("gamma", "amount"), ("poisson", "count")]
)
def test_effects_that_multiply_get_the_log_link(algorithm, kind):
    model = auto(labelled(TABLE, TRUTH, kind), algorithm)
    assert model.predictor.link == "log"
    assert rmse(np.log(predictions(model, NEW_TABLE)), NEW_TRUTH) < 0.17


def test_an_exposure_multiplies_an_automatic_model():
    years = np.random.default_rng(3).uniform(0.2, 5, len(TRUTH))
    table = labelled(TABLE, TRUTH + np.log(years), "count") | {"years": years}
    model = auto(table, "poisson", exposure="years")
    found = predictions(model, NEW_TABLE | {"years": np.full(len(NEW_TRUTH), 2.0)})
    assert rmse(np.log(found / 2), NEW_TRUTH) < 0.12


@pytest.mark.parametrize("kind", ["two", "three"])
def test_a_classifier_comes_close_to_the_true_probabilities(kind):
    model = auto(labelled(TABLE, TRUTH, kind), "logistic")
    cuts = [0.5] if kind == "two" else [0, 1]
    below = 1 / (1 + np.exp(-2 * (np.array(cuts) - NEW_TRUTH[:, None])))
    best = np.diff(below, prepend=0, append=1)
    actual = labelled(NEW_TABLE, NEW_TRUTH, kind, seed=2)["y"]
    found = model.scorer().probability(Table.from_columns(NEW_TABLE))
    assert log_loss(actual, found) < 1.1 * log_loss(actual, best)


def test_the_bands_of_a_curve_cover_the_truth():
    covered = []
    for seed in range(10):
        random = np.random.default_rng(seed)
        x = random.uniform(-3, 3, 400)
        table = {"x": x, "y": np.sin(x) + random.normal(0, 0.5, 400)}
        model = fitted(table, "linear", columns={"x": {"kind": "curve"}}, **NO_TEST)
        knots = np.array(model.predictor.inputs[0].axes[0].knots)
        centred = predictions(model, {"x": knots}) - predictions(model, table).mean()
        misses = centred - (np.sin(knots) - np.sin(x).mean())
        covered += list(np.abs(misses) < 1.96 * np.array(model.smoothing.terms[0].std_errors[0]))
    assert 0.9 <= np.mean(covered) < 1


def test_plain_columns_beside_a_curve_keep_their_standard_errors():
    random = np.random.default_rng(0)
    x, dose, arm = random.uniform(-3, 3, 800), random.normal(size=800), random.integers(0, 2, 800)
    y = np.sin(x) + 0.5 * dose - arm + random.normal(0, 0.5, 800)
    table = {"x": x, "dose": dose, "arm": ["ab"[at] for at in arm], "y": y}
    model = fitted(table, "linear", columns={"x": {"kind": "curve"}}, **NO_TEST)
    oracle = sm.OLS(y, sm.add_constant(np.column_stack([np.sin(x), dose, arm]))).fit()
    terms = {term.term: term for term in model.summary.terms}
    for at, name in [(2, "dose"), (3, "arm=b")]:
        assert terms[name].estimate == pytest.approx(oracle.params[at], abs=0.01)
        assert terms[name].std_error == pytest.approx(oracle.bse[at], rel=0.03)
    assert not model.predictor.pairs


@pytest.mark.parametrize("algorithm", ["linear", "logistic"])
@pytest.mark.parametrize(("monotone", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_a_monotone_column_stays_so_in_its_pairs(algorithm, monotone, sign):
    random = np.random.default_rng(0)
    x, z = random.uniform(0, 1, (2, 1500))
    truth = sign * (6 * x * (z - 0.3) + 0.5 * np.sin(12 * x))
    table = labelled({"x": x, "z": z}, truth, "number" if algorithm == "linear" else "two")
    model = auto(table, algorithm, columns={"x": {"monotone": monotone}})
    assert model.predictor.pairs
    grid = np.meshgrid(np.linspace(-1, 2, 301), [*np.linspace(-1, 2, 61), np.nan])
    surface = sign * scores(model, {"x": grid[0].ravel(), "z": grid[1].ravel()}).reshape(62, 301)
    assert np.diff(surface).min() > -1e-12
    rises = surface[:, -1] - surface[:, 0]
    assert rises[40] > rises[20] + 2


def test_hours_and_seasons_are_learnt_from_timestamps():
    def table(seed):
        minutes = np.random.default_rng(seed).integers(0, 3 * 525_600, 3000)
        moments = pd.Timestamp("2020-01-01") + pd.to_timedelta(minutes, "min")
        truth = np.sin(minutes / 1440 * 2 * np.pi) + np.cos(moments.day_of_year / 58.1).to_numpy()
        return {"at": moments.strftime("%d/%m/%Y %H:%M").tolist()}, truth

    new, truth = table(1)
    assert rmse(predictions(auto(labelled(*table(0), "number")), new), truth) < 0.06


@pytest.mark.parametrize(("rows", "width"), [(30, 3), (300, 20), (200, 500)])
@pytest.mark.slow
def test_noise_is_not_learnt(rows, width):
    random = np.random.default_rng(rows)
    model = auto(named(random.normal(size=(rows, width)), y=random.normal(size=rows)))
    assert predictions(model, named(random.normal(size=(500, width)))).std() < 0.35


def test_a_line_with_heavy_tails_is_fitted_as_well_as_by_a_plain_model():
    ratios = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        x = random.lognormal(size=(800, 3))
        y = x @ [2, -1, 0.5] + random.standard_t(3, 800)
        table, new = named(x[:600], y=y[:600]), named(x[600:])
        models = auto(table), fitted(table, "linear", **NO_TEST)
        ours, plain = (rmse(predictions(model, new), y[600:]) for model in models)
        ratios.append(ours / plain)
    assert np.median(ratios) < 1.02


def test_values_far_outside_the_training_range_give_bounded_answers():
    table = labelled(TABLE, TRUTH, "amount")
    far = {"heat": [-1e300, 1e9], "price": [1e12, -1e5], "noise": [1e100, 0]}
    found = predictions(
        auto(table), far | {"town": ["Ayr", "?"], "day": ["1800-01-01", "9000-01-01"]}
    )
    assert (table["y"].min() / 3 < found).all()
    assert (found < 3 * table["y"].max()).all()


@pytest.mark.parametrize(
    "table",
    [
        {"x": [1, 2, 3], "y": [2, 4, 6]},
        {"x": [1, 2, 3, 4], "y": [5, 5, 5, 5]},
        {"x": [1, 2, 3, 4], "y": [0, 0, 0, 0]},
        {"x": [1e-200, 2e-200, 3e-200, 4e-200], "z": [1, 2, 3, 4], "y": [1, 2, 3, 4]},
        {"x": [1, None, 2, None] * 5, "y": [1e100, 3e100, 2e100, 3e100] * 5},
        {"x": [1e15, 1e15 + 1, 1e15 + 2] * 5, "z": [1, 2, 3] * 5, "y": [-1e-90, 0, 1e-90] * 5},
        {"day": ["2024-01-01", "2024-01-02", None] * 5, "y": [1, 2, 3] * 5},
    ],
)
def test_tiny_exact_and_extreme_tables_are_fitted(table):
    size = np.abs(table["y"]).max()
    assert predictions(auto(table), table) == pytest.approx(table["y"], abs=0.15 * size + 1e-300)


def test_weights_steer_the_fit():
    x = np.tile(np.linspace(0, 1, 200), 2)
    table = {"x": x, "y": np.repeat([-1, 1], 200) * np.sin(6 * x), "w": np.repeat([100, 300], 200)}
    assert rmse(predictions(auto(table, weight="w"), {"x": x}), np.sin(6 * x) / 2) < 0.07


@pytest.mark.parametrize("search_rows", [10_000, 700])
def test_blocks_do_not_change_the_model(monkeypatch, search_rows):
    monkeypatch.setattr(additive, "SEARCH_ROWS", search_rows)
    table = labelled(TABLE, TRUTH, "two")
    whole, split = (
        scores(train(in_blocks(table, size), spec_of("logistic", **AUTO | NO_TEST)), NEW_TABLE)
        for size in (5000, 450)
    )
    assert split == pytest.approx(whole, abs=1e-6)
    assert np.corrcoef(whole[:, 0], NEW_TRUTH)[0, 1] > 0.95


def test_what_the_request_states_wins():
    stated = {"price": {"kind": "number"}, "noise": {"kind": "curve"}}
    transform = {"auto": True, "interactions": [["heat", "noise"]]}
    model = auto(labelled(TABLE, TRUTH, "number"), columns=stated, transform=transform)
    assert model.predictor.inputs[1].kind == "number"
    assert ["heat", "noise"] in [pair.columns for pair in model.predictor.pairs]
    assert rmse(predictions(model, NEW_TABLE), NEW_TRUTH) < 0.08


@pytest.mark.parametrize(
    ("algorithm", "kind", "fields", "named_in_message"),
    [
        ("perceptron", "two", {"columns": {"heat": {"kind": "curve"}}}, "logistic"),
        ("linear", "number", {"transform": {"auto": True, "degree": 2}}, "transform.degree"),
        ("logistic", "two", AUTO | {"options": {"l1": 1}}, "options.l1"),
        ("logistic", "three", {"columns": {"heat": {"monotone": "increasing"}}}, "monotone"),
    ],
)
def test_what_cannot_be_done_is_refused(algorithm, kind, fields, named_in_message):
    error = refusal(labelled(TABLE, TRUTH, kind), algorithm, exclude=["day"], **fields)
    assert (error.code, named_in_message in error.detail) == ("option_not_applicable", True)


def test_other_algorithms_say_that_they_get_no_curves():
    model = auto(labelled(TABLE, TRUTH, "two"), "lda")
    assert {column.kind for column in model.predictor.inputs} == {"number", "category"}
    assert warned(model)["date_column"] == ["day"]
    assert "no_automatic_terms" in warned(model)


def test_a_date_in_doubt_is_refused_and_its_format_settles_it():
    table = {"day": [f"0{1 + n % 9}/0{1 + n % 4}/2024" for n in range(72)], "y": np.arange(72) % 4}
    assert "format" in refusal(table, "linear", **AUTO).detail
    model = auto(table, columns={"day": {"format": "%d/%m/%Y"}})
    assert predictions(model, {"day": ["2024-04-02", "02/04/2024"]}) == pytest.approx(
        [3, 3], abs=0.1
    )


@pytest.mark.slow
def test_text_that_says_nothing_does_not_cost_the_pairs():
    words = np.random.default_rng(0).choice([f"word{n}" for n in range(300)], (len(TRUTH), 4))
    model = auto(labelled(TABLE, TRUTH, "number") | {"note": [" ".join(row) for row in words]})
    assert warned(model)["free_text_column"] == ["note"]
    assert rmse(predictions(model, NEW_TABLE), NEW_TRUTH) < 0.08


def test_a_tick_box_of_one_or_nothing_is_used():
    table = {"ticked": [1, None] * 20, "y": [5, 0] * 20}
    assert predictions(auto(table), {"ticked": [1, None]}) == pytest.approx([5, 0], abs=0.1)


def test_school_years_are_not_taken_for_dates():
    years = [f"20{year:02}-{year + 1:02}" for year in range(7, 13)] * 10
    assert auto({"year": years, "y": np.arange(60) % 6}).predictor.inputs[0].kind == "category"


def clouds(classes, rows, width, distance):
    random = np.random.default_rng(0)
    labels = random.integers(0, classes, rows)
    x = random.normal(size=(rows, width)) + distance * random.normal(size=(classes, width))[labels]
    return fitted(named(x, y=[f"c{label}" for label in labels]), "logistic", **AUTO | NO_TEST)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "rows", "width", "distance"),
    [(26, 1_000, 8, 1), (26, 1_000, 8, 0), (10, 150, 20, 0)],
)
def test_among_many_classes_only_noise_has_no_gain_without_a_test(classes, rows, width, distance):
    model = clouds(classes, rows, width, distance)
    assert ("no_gain_over_baseline" in warned(model)) == (distance == 0)


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "is_far"), [(2, True), (40, False)])
def test_a_fit_that_runs_out_of_steps_is_warned_of_only_if_far_off(monkeypatch, steps, is_far):
    reasons = []

    def cut_short(objective, start, run, guide):
        run.max_iterations, run.tolerance = steps, 0.0
        solution = lbfgs(objective, np.zeros_like(start), run, guide)
        reasons.append(solution.convergence.reason)
        return solution

    monkeypatch.setattr(fitter, "lbfgs", cut_short)
    model = clouds(6, 600, 4, 1)
    assert reasons[-1] == "max_iterations"
    assert ("not_converged" in warned(model)) == is_far
