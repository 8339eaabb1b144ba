"""Drift hour by hour, and the passing of time, which is none."""

from datetime import date, timedelta

import numpy as np
import pytest

from models_core.drift.comparing import HOUR_SECONDS, compare_hours
from models_core.drift.counting import RowCounter
from models_core.table import Table
from tests.drift.support import by_name, drift_of, drifted, normal_columns
from tests.training.support import fitted, read_columns

FAULTS = {
    "larger": lambda x: x * 100,
    "smaller": lambda x: x / 100,
    "shifted": lambda x: x + 1,
    "blank": lambda x: np.where(np.arange(len(x)) % 2, np.nan, x),
}


@pytest.fixture(scope="module")
def counter():
    model = fitted(normal_columns(np.random.default_rng(0), 2_000, 4), "linear")
    return RowCounter(model.scorer(), model.reference)


def day_of(counter, seed, faults=()):
    """21 hours of 100 rows. A fault is a column, its hours and what is done to it."""
    random, hours = np.random.default_rng(seed), {}
    for hour in range(21):
        rows = normal_columns(random, 100, 4)
        rows |= {name: FAULTS[kind](rows[name]) for name, when, kind in faults if hour in when}
        hours[hour] = counter.count(Table.from_columns(rows))
    return compare_hours(counter, hours, 2_100)


def onsets(drift):
    return {own.name: own.since.timestamp() / HOUR_SECONDS for own in drift.columns if own.since}


@pytest.mark.parametrize("kind", FAULTS)
@pytest.mark.parametrize("hours", [range(20, 21), range(17, 21), range(5, 12), range(21)])
def test_a_fault_is_found_and_dated(counter, kind, hours):
    drift = day_of(counter, 1, [("x1", hours, kind)])
    assert (drifted(drift), onsets(drift)) == (["x1"], {"x1": hours[0]})
    assert f"{hours[0]:02}:00 UTC" in drift.summary


def test_each_change_has_its_own_onset(counter):
    faults = [("x0", range(8, 21), "shifted"), ("x3", [20], "larger")]
    assert onsets(day_of(counter, 2, faults)) == {"x0": 8, "x3": 20}


def test_ordinary_hours_cry_no_wolf(counter):
    assert sum(day_of(counter, seed).drifted for seed in range(40)) <= 1


@pytest.mark.parametrize("is_clock_time", [False, True])
def test_the_latest_hour_is_all_of_one_hour_of_the_day(is_clock_time):
    random = np.random.default_rng(3)

    def draw(hour):
        when = {"placed": [f"{own:02}:30" for own in hour]} if is_clock_time else {"hour": hour}
        return when | {"x": random.normal(size=len(hour)), "y": hour / 2.0}

    kinds = {"placed": {"kind": "time"}} if is_clock_time else {}
    model = fitted(draw(random.integers(24, size=2_000)), "linear", columns=kinds)
    counter = RowCounter(model.scorer(), model.reference)
    hours = {at: counter.count(Table.from_columns(draw(np.full(100, at)))) for at in range(24)}
    assert not compare_hours(counter, hours, 2_400).drifted


def sales(days, shops=8, seed=0):
    """The weather is the same for every shop, and lasts. The price has nothing to do with time."""
    random, days = np.random.default_rng(seed), np.repeat(days, shops)
    dates = [date(2022, 1, 1) + timedelta(int(day)) for day in days]
    weather = np.convolve(np.random.default_rng(0).normal(size=2_000), np.ones(5), "same")
    warmth, price = 12 - 9 * np.cos(days / 58) + weather[days], random.uniform(5, 9, len(days))
    return {
        "day": list(map(str, dates)),
        "year": np.array([own.year for own in dates]),
        "month": np.array([own.month for own in dates]),
        "t": days,
        "warmth": warmth,
        "price": price,
        "y": 50 + days / 20 + warmth - 3 * price + random.normal(size=len(days)),
    }


@pytest.mark.parametrize("last", [200, 730])
@pytest.mark.parametrize(
    "fields",
    [
        {"transform": {"auto": True}},
        {"exclude": ["day"], "validation": {"time": "day"}},
        {"features": ["t", "warmth", "price"]},
        {"features": ["month", "warmth", "price"], "validation": {"time": "t"}},
    ],
    ids=["a date", "a time that is no feature", "a counter", "a numbered time"],
)
def test_the_next_week_is_no_drift_but_a_fault_in_it_is(fields, last):
    model = fitted(sales(np.arange(last)), "linear", **fields)
    for start in (last, last + 45, last + 400):
        rows = sales(np.arange(start, start + 7), shops=30, seed=1)
        assert drift_of(model, rows).drifted is False
    assert "moves with time" in by_name(drift_of(model, rows))["warmth"].message
    for name, values in [("price", rows["price"] + 1.5), ("warmth", rows["warmth"] * 100)]:
        assert drifted(drift_of(model, rows | {name: values})) == [name]


def test_a_seasonal_column_may_not_leave_the_range_of_every_season():
    model = fitted(sales(np.arange(730)), "linear", transform={"auto": True})
    rows = sales(np.arange(900, 907))
    assert drifted(drift_of(model, rows | {"warmth": rows["warmth"] + 20})) == ["warmth"]


def test_a_year_drifts_where_it_is_not_the_time_of_the_row():
    random = np.random.default_rng(4)

    def cars(oldest):
        year = random.integers(oldest, 2024, 1_000)
        return {"year": year, "y": year + random.normal(size=1_000)}

    assert drifted(drift_of(fitted(cars(2000), "linear"), cars(2015))) == ["year"]


def test_a_clock_in_another_unit_is_drift():
    model = fitted(sales(np.arange(300)), "linear", features=["t", "price"])
    rows = sales(np.arange(300, 307))
    assert drifted(drift_of(model, rows | {"t": rows["t"] * 86_400})) == ["t"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "week"), [("bike_hours", 168), ("smog", 168), ("riders", 7)])
def test_the_later_weeks_of_real_forecasts_are_seldom_drift(reference, name, week):
    table = read_columns(reference / "dated" / f"{name}.csv.gz")
    rows, known = len(table["y"]), len(table["y"]) * 4 // 5
    years, months = np.array([day.split("-")[:2] for day in table["date"]], dtype=int).T
    table |= {"year": years, "month": months, "t": np.arange(rows)}
    model = fitted({n: own[:known] for n, own in table.items()}, "linear", transform={"auto": True})
    starts = range(known, rows - week, week)[:20]
    found = [drift_of(model, {n: own[at : at + week] for n, own in table.items()}) for at in starts]
    alarms = [own.summary for own in found if own.drifted]
    assert len(alarms) <= 1, alarms
