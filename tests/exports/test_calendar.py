"""The exports give the calendar of the clock as written, or no answer."""

import io

import numpy as np
import pandas as pd
import pytest

from tests.exports.engines import score_onnx
from tests.support.server import body, problem

pytestmark = pytest.mark.slow
AUTO = {"auto": True}
HOURS = pd.date_range("2023-01-01", periods=1500, freq="7h", tz="Europe/Berlin")
BORN = pd.date_range("1945-01-01", periods=1500, freq="13D")
MONTHS = pd.date_range("2015-01-31", periods=60, freq="ME")[np.arange(1500) * 7 % 60]
MINUTES = np.arange(1500) * 611 % 1440
ROWS = [
    {"when": when, "born": born, "month": month, "start": start}
    for when, born, month, start in [
        ("2024-04-02T08:00:00+02:00", "15/06/50", "2019-11-30", "06:00"),
        ("2024-02-29 23:30:00-09:30", "1950-06-15", "2020-12-01T00:30+09:00", "6:10 pm"),
        ("2024-07-01T00:00+09:00", "01/01/99", "2016-02-29", "23:59:59"),
        ("2024-06-30", None, None, None),
        (None, "31/12/68", "2021-01-01", "12:00+02:00"),
    ]
]


def parquet(frame):
    frame.to_parquet(file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def model(server):
    y = 40 * (HOURS.hour == 8) + 30 * (HOURS.day == 1) + 20 * HOURS.is_month_end
    y += BORN.year + 9 * (MONTHS.month == 12) + 5 * np.sin(MINUTES / 229)
    columns = {
        "when": HOURS,
        "born": BORN[::-1].strftime("%d/%m/%y"),
        "month": MONTHS,
        "start": [f"{at // 60}:{at % 60:02}" for at in MINUTES],
        "y": y + np.random.default_rng(0).normal(size=1500),
    }
    stated = {name: {"kind": "date"} for name in ("when", "born", "month")}
    spec = {"columns": stated | {"start": {"kind": "time"}}, "validation": {"random": True}}
    return server.upload(parquet(pd.DataFrame(columns)), "linear", "y", "data.parquet", **spec)


def exported(server, model, **params):
    reply = server.client.get(f"/models/{model['id']}/export", params=params)
    assert reply.is_success, reply.text
    return reply


def test_sql_gives_the_servers_answers(server, model, database):
    sql = exported(server, model, format="sql", table="data").text
    expected = server.predict(model, ROWS)["predictions"]
    assert database.score(sql, ROWS)[0] == pytest.approx(expected, rel=1e-12)
    if database.kind != "sqlite":
        found, _ = database.score(sql, ROWS, types={"when": "TIMESTAMPTZ"})
        assert found == [None] * 4 + [pytest.approx(expected[4])]


def test_onnx_gives_the_servers_answers(server, model):
    content = exported(server, model, format="onnx").content
    expected = server.predict(model, ROWS)["predictions"]
    assert score_onnx(content, ROWS)[0] == pytest.approx(expected, rel=1e-9)
    assert np.isnan(score_onnx(content, [ROWS[0] | {"start": "soon"}])[0]).all()


PERIODS = {
    "month": ("MS", ["201501", "201912", "2019-06-30"], ["201913", "201900", "20191x"]),
    "quarter": (
        "QS",
        ["2015 Q1", "2016Q2", "q3-2017", "4Q2018", "Q4 2019", "2019-05-05"],
        ["2015 Q5", "2015 Q0", "20x5 Q1", "2015 Qx"],
    ),
    "week": (
        "W-MON",
        ["2015-W01", "2015-W53", "2016W01", "2016 w07", "1966-W02", "2015-06-03"],
        ["2016-W53", "2016-W00", "2016-Wxx"],
    ),
}


@pytest.fixture(scope="module", params=PERIODS)
def periodic(server, request):
    """A model, some rows, and the server's answers, with None where it refuses."""
    step, good, bad = PERIODS[request.param]
    days = pd.date_range("2014-12-01", periods=70, freq=step)
    cells = {"MS": days.strftime("%Y%m"), "W-MON": days.strftime("%G-W%V")}.get(step)
    frame = pd.DataFrame({"when": days.to_period("Q") if cells is None else cells, "y": range(70)})
    model = server.upload(frame.to_csv(index=False), "linear", "y", transform=AUTO)
    rows = [{"when": cell} for cell in [*good, *bad]]
    return model, rows, server.predict(model, rows[: len(good)])["predictions"] + [None] * len(bad)


def test_sql_reads_a_period_by_its_number(server, periodic, database):
    model, rows, expected = periodic
    sql = exported(server, model, format="sql", table="data").text
    assert database.score(sql, rows)[0] == pytest.approx(expected)


def test_onnx_reads_a_period_by_its_number(server, periodic):
    model, rows, expected = periodic
    found = score_onnx(exported(server, model, format="onnx").content, rows)[0]
    assert found == pytest.approx(np.array(expected, dtype=float), nan_ok=True)


def test_the_report_shows_every_part(server, model):
    page = server.client.get(f"/models/{model['id']}/report")
    assert page.is_success
    assert "month end" in page.text


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
def test_tokyos_saturday_is_a_saturday_in_every_format(server, suffix):
    days = pd.date_range("2024-01-01", periods=70, tz="Asia/Tokyo")
    frame = pd.DataFrame({"day": days, "y": np.where(days.day_of_week == 5, 50, 20)})
    files = {
        "csv": frame.to_csv(index=False),
        "json": frame.astype({"day": str}).to_json(orient="records"),
        "parquet": parquet(frame),
    }
    model = server.upload(files[suffix], "linear", "y", f"data.{suffix}", transform=AUTO)
    assert model["tested_by"] | {"group": None} == {
        "method": "time",
        "column": "day",
        "group": None,
    }
    found = server.predict(model, [["2024-07-05"], ["2024-07-06"], ["2024-07-06T00:00+09:00"]])
    assert found["predictions"] == pytest.approx([20, 50, 50], abs=0.1)


def test_a_file_in_another_format_is_read_if_plain_or_stated(server):
    days = pd.date_range("2024-01-01", periods=120)
    file = pd.DataFrame({"day": days, "y": np.arange(120)}).to_csv(index=False)
    model = server.upload(file, "linear", "y", transform=AUTO)
    path, stated = f"/models/{model['id']}", {"date_format": "%d/%m/%Y"}
    assert server.predict(model, [["24/02/2024"]])["predictions"] == pytest.approx([54], abs=0.1)
    file = "day,y\n03/02/2024,33\n04/02/2024,34\n"
    bodies = [
        {"json": {"rows": [["03/02/2024"], ["04/02/2024"]]}},
        {"json": {"rows": [["03/02/2024"], ["04/02/2024"]] * 3000}},
        {"content": file, "headers": {"Content-Type": "text/csv"}},
    ]
    for sent in bodies:
        refused = server.client.post(f"{path}/predict", **sent)
        assert "`read.date_format`" in problem(refused)["detail"]
        found = body(server.client.post(f"{path}/predict", params=stated, **sent))
        assert found["predictions"][:2] == pytest.approx([33, 34], abs=0.1)
    form = {"read": '{"date_format": "%d/%m/%Y"}'}
    dataset = body(server.client.post("/datasets", data=form, files={"file": ("a.csv", file)}), 201)
    found = body(server.client.post(f"{path}/evaluate", json={"dataset_id": dataset["id"]}))
    assert found["metrics"]["rmse"] < 0.1


@pytest.mark.parametrize("database", ["duckdb", "postgresql"], indirect=True)
def test_a_boolean_that_the_server_would_call_unseen_has_no_answer(server, database):
    rows = [{"a": a, "y": y} for a, y in [("Yes", 9), ("No", 1), ("Maybe", 2)] * 5]
    model = server.train(algorithm="linear", target="y", rows=rows)
    assert server.predict(model, [{"a": True}])["warnings"][0]["code"] == "unseen_category"
    sql = exported(server, model, format="sql", table="data").text
    assert database.score(sql, [{"a": True}, {"a": False}])[0] == [None, None]
