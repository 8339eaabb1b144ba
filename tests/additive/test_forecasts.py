"""What a model with a date says of later rows. The truth is known, or is the rows' own."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from models_core import Table
from models_core.blocks import LocalBlocks, MemoryBudget
from models_core.model import Model
from models_core.spec import Spec
from models_core.training import additive
from models_core.training.train import train
from tests.additive.data import AUTO, auto, predictions, rmse
from tests.support.processes import ROOT
from tests.training.support import fitted

BY_TIME = {"time": "date", "test_fraction": 0}
YEAR = 365


def dates(days):
    return (np.datetime64("2021-01-01") + np.asarray(days)).astype(str).tolist()


def daily(truth, noise=1.0, seed=0):
    target = truth + np.random.default_rng(seed).normal(0, noise, len(truth))
    return auto({"date": dates(np.arange(len(truth))), "y": target}, validation=BY_TIME)


def forecast(model, days):
    return predictions(model, {"date": dates(days)})


def reference(name):
    path = ROOT.parent / "shared" / "reference" / "dated" / f"{name}.csv.gz"
    if not path.exists():
        pytest.skip("The reference tables are absent.")
    return pd.read_csv(path)


def columns(frame):
    return {name: cells.to_numpy() for name, cells in frame.items()}


@pytest.mark.parametrize("noise", [0, 3])
def test_a_steady_rise_goes_on(noise):
    truth = 100 + 0.1 * np.arange(1100)
    model = daily(truth[:900], noise)
    assert forecast(model, [930, 1080]) == pytest.approx(truth[[930, 1080]], abs=1.5)
    assert "keeps rising" in model.smoothing.choices[-1]


def test_a_step_is_held_and_is_no_slope():
    model = daily(100 + 30.0 * (np.arange(1000) > 600))
    assert forecast(model, [1001, 1100, 1200]) == pytest.approx(130, abs=3)


def test_a_level_that_wanders_about_its_mean_is_not_carried_off():
    shocks = np.random.default_rng(1).normal(0, 4, 250)
    wander = np.convolve(shocks, 0.7 ** np.arange(20))[:250]
    wander[-4:] += 12
    assert forecast(daily(100 + wander), [280, 300]) == pytest.approx(100, abs=6)


def test_each_series_of_a_panel_keeps_its_own_slope():
    def panel(months):
        month, shop = np.repeat(months, 3), np.tile([0, 1, 2], len(months))
        days = (np.datetime64("2015-01") + month).astype("datetime64[D]").astype(str).tolist()
        return {"date": days, "shop": np.array([*"abc"])[shop]}, (shop - 1) * month - 5.0

    (past, truth), (later, expected) = panel(np.arange(80)), panel(np.arange(80, 92))
    noise = np.random.default_rng(0).normal(0, 0.5, len(truth))
    model = auto(past | {"y": truth + noise}, validation=BY_TIME)
    assert predictions(model, later) == pytest.approx(expected, abs=2.5)
    stored = Model.model_validate_json(model.model_dump_json())
    assert predictions(stored, later).tolist() == predictions(model, later).tolist()
    (pair,) = (
        pair for pair in model.predictor.pairs if [a.part for a in pair.axes] == ["trend", None]
    )
    (term,) = (term for term in model.smoothing.terms if term.parts == ["trend", None])
    assert np.size(term.std_errors) == np.size(pair.values)


@pytest.mark.parametrize("year", [*(pytest.param(at, marks=pytest.mark.slow) for at in (0, 3)), 1])
def test_one_spike_is_no_season(year):
    truth = np.full(4 * YEAR, 100.0)
    truth[year * YEAR + 200 :][:3] = 600
    assert forecast(daily(truth), 5 * YEAR + np.arange(195, 210)) == pytest.approx(100, abs=3)


@pytest.mark.slow
def test_a_spike_on_a_date_seen_once_is_kept_only_where_a_column_explains_it():
    day = np.arange(550)
    is_sale = (day >= 250) & (day < 253)
    table = {"date": dates(day), "y": np.random.default_rng(0).normal(100 + 500 * is_sale)}
    unexplained = auto(table, validation=BY_TIME)
    assert forecast(unexplained, [251 + YEAR]) == pytest.approx(100, abs=4)
    assert "2021-09-09" in unexplained.smoothing.choices[-1]
    model = auto(table | {"sale": is_sale}, validation=BY_TIME)
    later = {"date": dates([251 + YEAR, 600]), "sale": [False, True]}
    assert predictions(model, later) == pytest.approx([100, 600], rel=0.03)


@pytest.mark.slow
def test_a_sample_of_blocks_on_a_small_budget_gives_the_forecast(monkeypatch):
    monkeypatch.setattr(additive, "SEARCH_ROWS", 2_000)
    day = np.arange(3 * YEAR).repeat(6)
    truth = 100 + 0.05 * day + 500 * ((day >= 500) & (day < 503))
    table = {"date": np.array(dates(day)), "y": np.random.default_rng(0).normal(truth, 2)}
    loaders = [partial(_block, table, start, start + 1_000) for start in range(0, len(day), 1_000)]
    spec = Spec(algorithm="linear", target="y", **AUTO, validation=BY_TIME)
    model = train(LocalBlocks(loaders, MemoryBudget(0)), spec)
    later = np.array([1_100, 501 + 2 * YEAR])
    assert forecast(model, later) == pytest.approx(100 + 0.05 * later, abs=3)


def _block(table, start, stop):
    block = Table.from_columns({name: cells[start:stop] for name, cells in table.items()})
    return replace(block, start=start)


@pytest.mark.slow
@pytest.mark.parametrize("years", [2, 4])
def test_a_peak_of_every_year_stays_beside_a_wave_and_a_spike(years):
    day = np.arange((years + 1) * YEAR)
    truth = 100 + 20 * np.sin(day / YEAR * 2 * np.pi)
    truth[[when[5:] == "02-14" for when in dates(day)]] += 200
    seen = truth[: years * YEAR].copy()
    seen[YEAR + 200 :][:3] += 500
    later = day[years * YEAR :]
    assert forecast(daily(seen), later) == pytest.approx(truth[later], rel=0.1)


@pytest.mark.parametrize("algorithm", ["linear", "poisson"])
@pytest.mark.parametrize("is_rising", [True, False])
def test_a_stretch_of_zeros_is_forecast_from_where_it_ended(algorithm, is_rising):
    counts = np.random.default_rng(0).poisson(20, 100) * (np.arange(100) >= 60)
    table = {"date": dates(np.arange(100)), "y": counts if is_rising else counts[::-1]}
    model = auto(table, algorithm, validation=BY_TIME)
    assert forecast(model, [101, 107]) == pytest.approx(20 * is_rising, abs=7 if is_rising else 2)


@pytest.mark.slow
def test_smog_is_forecast_better_with_its_date_than_without():
    frame = reference("smog")
    past, later = columns(frame[:17_089]), columns(frame[17_089:])
    dated = fitted(past, "linear", **AUTO, validation={"time": "date"})
    undated = auto({name: cells for name, cells in past.items() if name != "date"})
    errors = [rmse(predictions(model, later), later["y"]) for model in (dated, undated)]
    assert errors[0] < errors[1]
    assert np.isfinite(dated.scorer().intervals(Table.from_columns(later), 0.9)).all()
    assert any(c.startswith("Shrunk further") and "(season)" in c for c in dated.smoothing.choices)


@pytest.mark.slow
def test_a_hotel_s_reported_error_foretells_the_summer_s():
    frame = reference("hotel")
    past, later = (columns(frame[(frame["date"] < "2017-06") == own]) for own in (True, False))
    model = fitted(past, "linear", **AUTO, columns={"date": {"kind": "date"}})
    error = rmse(predictions(model, later), later["y"])
    low, high = model.scorer().intervals(Table.from_columns(later), 0.9).T
    assert 0.6 < error / model.metrics.test.rmse < 1.6
    assert np.mean((low <= later["y"]) & (later["y"] <= high)) > 0.75


def schools(effect):
    """Each school has one size and one budget, and a level of its own that they do not explain."""
    random = np.random.default_rng(0)
    school = np.repeat(np.arange(40), 20)
    size, budget, level = random.normal(size=(3, 40))[:, school]
    hours = random.uniform(-2, 2, len(school))
    target = effect(hours) + size + level + random.normal(0, 0.1, len(school))
    return {"school": school, "size": size, "budget": budget, "hours": hours, "y": target}


def test_curves_that_only_tell_groups_apart_shrink_to_slopes():
    table, by_school = schools(lambda hours: hours), {"group": "school", "test_fraction": 0.3}
    model = fitted(table, "linear", **AUTO, validation=by_school)
    plain = fitted(table, "linear", validation=by_school)
    assert "new groups did not bear them out: 'size', 'budget'" in model.smoothing.choices[-1]
    assert model.metrics.test.rmse < 1.03 * plain.metrics.test.rmse


def test_a_curve_that_holds_in_new_groups_stays():
    model = auto(schools(lambda hours: 4 * hours**2), validation={"group": "school"})
    hours = np.array([-1.5, 0, 1.5])
    found = predictions(model, {"size": [0] * 3, "budget": [0] * 3, "hours": hours})
    assert found - found[1] == pytest.approx(4 * hours**2, abs=0.3)
