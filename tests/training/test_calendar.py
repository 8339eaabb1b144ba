"""The calendar that businesses have, on the clock as it was written. pandas is the oracle."""

import numpy as np
import pandas as pd
import pytest

from models_core import DataError, Model
from models_core.columns.date_calendar import Period, day_part
from models_core.columns.date_detection import looks_like_dates
from models_core.columns.date_parsing import is_date
from models_core.columns.time_of_day import read_hours
from tests.training.support import fitted, predict, refusal, warned

AUTO = {"auto": True}


def forecast(cells, y, algorithm="linear", **fields):
    noise = np.random.default_rng(0).normal(0, 0.3, len(y)) * (algorithm == "linear")
    fields = {"transform": AUTO, "validation": {"test_fraction": 0}} | fields
    return fitted({"when": list(cells), "y": np.asarray(y) + noise}, algorithm, **fields)


def answers(model, *cells):
    return predict(model, when=list(cells))


def days_of(moments):
    return (moments - pd.Timestamp("1970-01-01")).days.to_numpy(dtype=float)


def berlin():
    hours = pd.date_range("2024-02-01", "2024-03-30", freq="h", tz="Europe/Berlin")
    return forecast(map(str, hours), np.where(hours.hour == 8, 50, 10))


def test_the_parts_of_a_day_are_the_calendars():
    days = pd.date_range("1899-12-25", "2101-01-05", freq="3D")
    expected = {
        "season": days.day_of_year + (~days.is_leap_year & (days.month > 2)) - 1,
        "weekday": days.day_of_week,
        "monthday": days.day,
        "month_end": days.days_in_month - days.day,
    }
    for part, values in expected.items():
        assert day_part(part, np.floor, days_of(days)).tolist() == values.tolist()


@pytest.mark.parametrize(
    ("step", "period"),
    [
        *[("W-MON", "W-SUN"), ("W-FRI", "W-THU"), ("MS", "M"), ("ME", "M"), ("BMS", "M")],
        *[("QS", "Q"), ("QE", "Q"), ("QS-FEB", "Q-JAN"), ("YS", "Y"), ("YE-JUN", "Y-JUN")],
        *[("D", None), ("30D", None), ("SMS", None)],
    ],
)
def test_the_period_of_some_rows_is_found_and_holds_its_days(step, period):
    found = Period.of(days_of(pd.date_range("1995-01-01", periods=30, freq=step)))
    assert bool(found) == bool(period)
    days = pd.date_range("1960-01-01", periods=2000, freq="11D")
    if found:
        starts = days_of(days.to_period(period).start_time)
        assert found.start(np.floor, days_of(days)).tolist() == starts.tolist()


@pytest.mark.parametrize("step", ["MS", "ME"])
def test_a_stray_day_leaves_rows_monthly(step):
    days = days_of(pd.date_range("1995-01-01", periods=30, freq=step))
    assert Period.of(np.sort(np.append(days, days[7] + 12))) == Period(unit="month")


def test_a_morning_peak_keeps_its_hour_in_summer_time_but_a_stored_model_keeps_utc():
    model, cells = berlin(), ["2024-04-02T08:00+02:00", "2024-04-02T09:00+02:00"]
    assert answers(model, *cells, "2024-04-02 08:00") == pytest.approx([50, 10, 50], abs=0.5)
    stored = Model.from_json(model.to_json().replace('"clock":"written",', ""))
    assert answers(stored, "2024-04-02T10:00+02:00", *cells) == pytest.approx([50, 10, 10], abs=0.5)


def test_elapsed_time_uses_the_offset_and_a_cell_is_written_back_with_it():
    (column,) = berlin().predictor.inputs
    cells = ["2024-03-01T08:00:00+01:00", "2024-02-29T21:30:00-09:30", "2024-03-01T07:00:00"]
    values = np.array([column.read(cell) for cell in cells])
    assert np.ptp(column.variable(values, "trend")) < 1 / 86_400
    assert column.variable(values, "hour") == pytest.approx([8, 21.5, 7])
    assert column.cells_of(values) == cells


def test_the_first_and_the_last_day_of_a_month_have_their_own_effects():
    days = pd.date_range("2022-01-01", "2023-12-20")
    model = forecast(days.strftime("%F"), 100 + 80 * (days.day == 1) + 40 * days.is_month_end)
    found = answers(model, "2024-01-01", "2024-01-30", "2024-02-28", "2024-02-29", "2024-04-30")
    assert found == pytest.approx([180, 100, 100, 140, 140], abs=1)


@pytest.mark.parametrize(
    ("step", "spell"),
    [("MS", "%F"), ("ME", "%F"), ("MS", int)],
    ids=["starts", "ends", "numbers"],
)
def test_a_monthly_row_stands_for_its_whole_month(step, spell):
    months = pd.date_range("2018-01-01", periods=72, freq=step)
    cells = 100 * months.year + months.month if spell is int else months.strftime(spell)
    model = forecast(cells, np.where(months.month == 12, 160, 100))
    found = answers(model, "2024-11-30", "2024-12-01", "2024-12-31", "2025-01-01")
    assert found == pytest.approx([100, 160, 160, 100], abs=1)


def test_amounts_whose_ends_spell_months_stay_numbers():
    amounts = np.append(np.random.default_rng(0).integers(199_001, 202_012, 80), [199_001, 202_012])
    assert forecast(amounts, amounts / 100).predictor.inputs[0].kind == "curve"


def test_a_time_of_day_alone_gives_its_wave():
    minutes = np.random.default_rng(1).integers(0, 1440, 800)
    cells = [f"{at // 60:02}:{at % 60:02}" for at in minutes]
    model = forecast(cells, 20 + 10 * np.sin(minutes / 1440 * 2 * np.pi))
    found = answers(model, "06:00", "6:00 PM", "23:59:59", "12:00+02:00")
    assert found == pytest.approx([30, 10, 20, 20], abs=0.4)
    with pytest.raises(DataError, match="Row 2, column 'when' holds '25:00'"):
        answers(model, "06:00", "25:00")


@pytest.mark.parametrize(
    ("pattern", "stated", "first"), [("%d/%m/%y", None, 1945), ("%y.%j", "%y.%j", 1931)]
)
def test_two_digit_years_keep_their_order(pattern, stated, first):
    born = pd.date_range(f"{first}-01-01", periods=200, freq="100D")
    ages = (pd.Timestamp("2024-01-01") - born).days / 365.25
    options = {"columns": {"when": {"format": stated}}} if stated else {}
    model = forecast(born.strftime(pattern), 10 * ages, **options)
    cells = ["1950-06-15", pd.Timestamp("1950-06-15").strftime(pattern)]
    assert answers(model, *cells) == pytest.approx([735.5, 735.5], abs=1)


@pytest.mark.parametrize(
    ("pattern", "stated"),
    [("%d %m %Y %H:%M", None), ("%Y%m%d", None), ("%G-W%V", None), ("%G-W%V", "%G-W%V")],
)
@pytest.mark.slow
def test_dates_as_people_write_them_are_found_and_order_the_test(pattern, stated):
    cells = pd.date_range("2018-01-01", periods=60, freq="W-MON").strftime(pattern)
    options = {"columns": {"when": {"format": stated}}} if stated else {}
    cells = [int(cell) if cell.isdigit() else cell for cell in cells]
    model = forecast(cells, np.arange(60), validation={}, **options)
    assert (model.tested_by.method, model.predictor.inputs[0].period.unit) == ("time", "week")
    assert answers(model, "2018-03-14") == pytest.approx([10], abs=0.3)


def test_the_detector_agrees_with_the_reader():
    for cell, expected in [("31st Jan 2024", True), ("31.1.24", True), ("5 apples 2020", False)]:
        assert is_date(cell) is looks_like_dates([cell]) is expected
    skipping = {"when": {"format": "%Y-%M-%d"}}
    rows = {"when": ["2024-01-01", "2024-02-01"] * 5, "y": np.arange(10.0)}
    assert refusal(rows, "linear", columns=skipping).code == "invalid_format"


@pytest.mark.parametrize(("algorithm", "zeros"), [("poisson", 60), ("tweedie", 85), ("linear", 60)])
@pytest.mark.parametrize("validation", [{"time": "when"}, {"group": "shop"}, {}], ids=str)
@pytest.mark.parametrize("fields", [{"transform": AUTO}, {"options": {"l2": "auto"}}], ids=str)
@pytest.mark.slow
def test_early_rows_or_groups_of_nothing_but_zeros_give_a_model(
    fields, validation, algorithm, zeros
):
    random, is_late = np.random.default_rng(0), np.arange(100) >= zeros
    y = is_late * (1 + random.poisson(3, 100))
    columns = {
        "when": list(pd.date_range("2024-01-01", periods=100).strftime("%F")),
        "shop": np.where(is_late, 9, np.arange(100) % 9),
        "x": random.normal(size=100),
        "y": y,
    }
    model = fitted(columns, algorithm, validation=validation, exclude=["shop"], **fields)
    assert np.isfinite(predict(model, **columns)).all()
    assert model.metrics.test or "not_tested" in warned(model)


def test_the_end_of_a_day_is_midnight():
    assert [read_hours(cell) for cell in ("24:00", "24:00:00", "24:01")] == [0, 0, np.inf]
