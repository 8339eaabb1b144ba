"""A table with a date is tested on its latest rows, and the guess never does harm."""

import json

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from models_core import Model, Table, train
from models_core.table import ColumnProfile
from tests.training.support import in_blocks, named, predict, refusal, spec_of, warned

AUTO = {"auto": True}


def written(days, pattern="%Y-%m-%d", start=19_000):
    return [f"{day:{pattern}}" for day in (np.asarray(days) + start).astype("M8[D]").tolist()]


def trained(columns, algorithm="linear", /, **fields):
    """Columns of text are typed as dates, as an upload would type them, but for `y`."""
    profiles = [
        ColumnProfile(name=n, type="date" if isinstance(c, list) else "number", missing=0)
        for n, c in columns.items()
        if n != "y"
    ]
    profiles.append(
        ColumnProfile(name="y", type="number", missing=0, distinct=len(set(columns["y"])))
    )
    return train(in_blocks(columns, 170), spec_of(algorithm, **fields), profiles=profiles)


def how(model):
    return model.tested_by.method, model.tested_by.column


def rising(rows=400):
    random = np.random.default_rng(0)
    days, x = random.permutation(rows), random.normal(size=rows)
    return days, {"day": written(days), "x": x, "y": x + days / 50 + random.normal(0, 0.1, rows)}


@pytest.mark.parametrize("fields", [{}, {"exclude": ["day"]}, {"features": ["x"]}], ids=str)
def test_the_latest_rows_test_a_plain_model(fields):
    days, columns = rising()
    model, x, y = trained(columns, **fields), columns["x"][:, None], columns["y"]
    errors = y - LinearRegression().fit(x[days < 320], y[days < 320]).predict(x)
    assert how(model) == ("time", "day")
    assert model.metrics.test.rmse == pytest.approx(np.sqrt(np.mean(errors[days >= 320] ** 2)))
    assert model.spec.validation.time is None


def test_the_guess_gives_the_model_that_naming_the_time_would():
    _, columns = rising(200)
    guessed = trained(columns, transform=AUTO)
    stated = trained(columns, transform=AUTO, validation={"time": "day"})
    assert guessed.model_dump(exclude={"spec"}) == stated.model_dump(exclude={"spec"})


def test_a_request_may_choose_another_split():
    days, columns = rising()
    at_random = trained(columns, validation={"random": True})
    assert how(at_random) == ("random", None)
    assert "random_split_with_dates" not in warned(at_random)
    assert how(trained(columns | {"g": days % 20}, validation={"group": "g"})) == ("group", "g")
    assert trained(columns, validation={"test_fraction": 0}).tested_by is None
    fault = refusal(columns, "linear", validation={"random": True, "time": "day"})
    assert fault.code == "option_not_applicable"


def test_numbers_that_spell_days_are_a_time():
    days, columns = rising()
    compact = np.array(written(days, "%Y%m%d"), dtype=float)
    assert how(trained(columns | {"day": compact})) == ("time", "day")


def test_a_date_with_a_format_stays_a_feature():
    days, columns = rising(100)
    columns["day"] = written(days, "%d%m-%Y")
    model = trained(columns, columns={"day": {"format": "%d%m-%Y"}})
    assert (how(model), model.predictor.features) == (("time", "day"), ["day", "x"])


def test_a_stored_model_that_does_not_say_was_tested_as_its_spec_says():
    stored = json.loads(trained(rising()[1], validation={"time": "day"}).to_json())
    del stored["tested_by"]
    assert how(Model.model_validate(stored)) == ("time", "day")


@pytest.mark.parametrize("name", ["date_of_birth", "d"])
def test_a_birth_is_no_time(name):
    random = np.random.default_rng(0)
    born, x = random.integers(-9000, 10_000, 300), random.normal(size=300)
    model = trained({name: written(born, start=0), "x": x, "y": x - born / 365})
    assert how(model) == ("random", None)
    assert "random_split_with_dates" not in warned(model)


@pytest.mark.parametrize("other", ["smooth", "noise", "lagged", "earlier"])
def test_of_several_dates_that_along_which_rows_depend_on_each_other_is_chosen(other):
    random = np.random.default_rng(1)
    days, x = random.integers(0, 300, 1500), random.normal(size=1500)
    second = {
        "lagged": days + random.integers(0, 30, 1500),
        "earlier": -random.integers(0, 3000, 1500),
    }.get(other, random.integers(100, 400, 1500))
    y = x + random.normal(0, 1.5, 300)[days] + (other in ("smooth", "earlier")) * second / 60
    assert how(trained({"a": written(second), "b": written(days), "x": x, "y": y})) == ("time", "b")


DAYS = np.arange(200)


@pytest.mark.parametrize(
    ("change", "algorithm", "reason"),
    [
        ({"day": written(DAYS // 100)}, "linear", "too few different dates"),
        ({"day": written(DAYS % 12, "%d/%m/%Y", 19_358)}, "linear", "no one format"),
        ({"y": np.where(DAYS > 190, 2, DAYS % 2)}, "logistic", "only in the latest"),
        ({"y": (DAYS > 100) * 1}, "logistic", "all of one class"),
        ({"y": (DAYS > 180) * 3}, "poisson", "never varies"),
        ({"day": written(DAYS * 0)}, "linear", None),
        ({"day": written(DAYS[:100]) + [None] * 100}, "linear", None),
    ],
)
def test_a_date_that_cannot_test_a_model_leaves_the_test_random(change, algorithm, reason):
    x = np.random.default_rng(0).normal(size=200)
    model = trained({"day": written(DAYS), "x": x, "y": x + DAYS % 3} | change, algorithm)
    assert how(model) == ("random", None)
    told = [notice.message for notice in model.warnings if notice.code == "random_split_with_dates"]
    assert [reason in message for message in told] == [True] * bool(reason)


def test_a_time_of_loading_does_not_part_copies():
    random = np.random.default_rng(0)
    columns = {name: np.tile(random.normal(size=60), 5) for name in ("a", "b", "c", "y")}
    assert how(trained(columns | {"loaded": written(np.arange(300) // 60)})) == ("random", None)


@pytest.mark.parametrize("wild", ["2032-03-01", "1970-01-01", "9999-12-31"])
def test_one_wild_date_leaves_the_forecast_alone_and_is_named(wild):
    days = np.arange(900)
    y = 100 + days / 10 + np.random.default_rng(0).normal(0, 0.5, 900)
    cells = written(days)
    cells[450] = wild
    model = trained({"day": cells, "y": y}, transform=AUTO)
    assert predict(model, day=written([930])) == pytest.approx([193], abs=1)
    (message,) = (notice.message for notice in model.warnings if notice.code == "wild_date")
    assert f"row 451 ({wild})" in message
    assert "missing_time" not in warned(model)


@pytest.mark.parametrize(
    ("cell", "rows"),
    [(None, 1), ("2032-03-01", 1), (written([750])[0], 1), ("9999-12-31", 25), ("1900-01-01", 25)],
)
def test_rows_with_no_true_date_leave_a_steep_forecast_alone(cell, rows):
    days = np.arange(700)
    y, cells = 50 + days / 2 + np.random.default_rng(0).normal(0, 2, 700), written(days)
    for at in range(rows):
        cells[100 + 20 * at] = cell
    model = trained({"day": cells, "y": y}, transform=AUTO)
    assert predict(model, day=written([730])) == pytest.approx([415], abs=2.5)
    assert ("wild_date" in warned(model)) == bool(cell)


def test_a_table_too_small_to_test_still_carries_its_trend_on():
    y = 10 + 2 * np.arange(12) + np.random.default_rng(0).normal(0, 0.2, 12)
    model = trained({"day": written(range(12)), "y": y}, transform=AUTO)
    assert predict(model, day=written([13])) == pytest.approx([36], abs=1)
    assert model.metrics.test is None


def test_a_date_that_is_named_as_the_time_may_have_more_blanks():
    _, columns = rising()
    columns["day"][::3] = [None] * 134
    assert how(trained(columns)) == ("time", "day")


def test_blanks_make_a_date_an_attribute_only_if_they_tell_of_the_target():
    _, columns = rising()
    columns["shipped"] = columns.pop("day")
    columns["shipped"][::3] = [None] * 134
    assert how(trained(columns)) == ("time", "shipped")
    columns["y"][::3] += 10
    assert how(trained(columns)) == ("random", None)


def test_a_third_of_the_dates_blank_leave_a_steep_forecast_and_its_intervals_true():
    random, days = np.random.default_rng(0), np.arange(500)
    x = random.normal(size=(500, 3))
    y, cells = 50 + days + x.sum(axis=1) + random.normal(size=500), written(days[:450])
    cells[::3] = [None] * 150
    model = trained(named(x[:450], day=cells, y=y[:450]), transform=AUTO)
    later = Table.from_columns(named(x[450:], day=written(days[450:])))
    low, high = model.scorer().intervals(later, 0.9).T
    assert np.std(model.scorer().predict(later) - y[450:]) < 1.3
    assert np.mean((low <= y[450:]) & (y[450:] <= high)) > 0.8


@pytest.mark.parametrize("name", ["signup_date", "JoinedOn"])
def test_a_day_of_joining_is_the_time_only_if_rows_depend_on_each_other_along_it(name):
    random = np.random.default_rng(0)
    days, x = np.sort(random.integers(0, 300, 900)), random.normal(size=900)
    columns = {name: written(days), "x": x, "y": x + days / 100 + random.normal(size=900)}
    assert how(trained(columns)) == ("random", None)
    columns["y"] += random.normal(0, 2, 300)[days]
    assert how(trained(columns)) == ("time", name)


@pytest.mark.parametrize("other", ["its month", "a later one"])
def test_a_shuffled_panel_is_tested_by_its_own_days(other):
    random = np.random.default_rng(0)
    days = random.permutation(np.tile(np.arange(200), 5))
    second = days // 30 * 30 if other == "its month" else days + random.integers(0, 20, 1000)
    x, y = random.normal(size=(2, 1000))
    columns = {"month": written(second), "b": written(days), "x": x, "y": y}
    assert how(trained(columns)) == ("time", "b")


def test_beside_text_a_years_rise_is_no_season():
    random, days = np.random.default_rng(0), np.arange(360)
    is_good = random.random(360) < 0.5
    notes = [f"item {at} was {'good' if good else 'bad'} today" for at, good in enumerate(is_good)]
    columns = {"day": written(days), "note": np.array(notes), "y": days * 0.3 + 20 * is_good}
    model = trained(columns, transform=AUTO, columns={"note": {"kind": "text"}})
    found = predict(model, day=written([375]), note=["item 7 was bad today"])
    assert found == pytest.approx([112], abs=15)
