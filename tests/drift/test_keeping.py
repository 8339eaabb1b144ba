"""What is kept of live traffic: across processes and outages, for how long, and how much."""

import asyncio
import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from app.context import Context
from app.db import models
from app.db import monitoring as evaluations
from app.db import monitoring as traffic
from app.db.database import Database
from app.db.migration import migrate
from app.http.examples import EXPORT
from app.serving import monitor as monitoring
from app.serving.model import ServedModel
from app.serving.pipeline import CellRows, Usage
from app.settings import Settings
from models_core.model import Model
from tests.drift.support import FRESH, IN_YEARS, drifted, monitor, post_drift, unused_model
from tests.http.test_metrics import ANY_WORKER
from tests.support.processes import ROOT, wait_until
from tests.support.server import body, warning_codes

MODEL = Model.model_validate(EXPORT)


def rows_counted(server, model_id):
    reply = server.client.get(f"/models/{model_id}/monitor", headers=ANY_WORKER)
    return reply.json().get("rows")


def test_counts_add_up_over_workers_replicas_and_an_outage(start_server, postgres, tmp_path):
    shared = {"database_url": postgres.new_database(), "data_dir": tmp_path}
    server = start_server(flags=["--workers", 2], **shared)
    replica = start_server(flags=["--trainers", 0], **shared)
    model_id, deleted = unused_model(server), unused_model(server)
    workers, sent = set(), 0
    while len(workers) < 2:
        request = {"model_id": model_id, "rows": IN_YEARS[:5]}
        reply = server.client.post("/predict", json=request, headers=ANY_WORKER)
        workers.add(reply.headers["x-request-id"][:16])
        sent += 5
    # Its counts come too late, and must not take the other model's with them.
    replica.predict(deleted, FRESH)
    replica.predict(model_id, IN_YEARS)
    assert server.client.delete(f"/models/{deleted}").status_code == 204
    wait_until(lambda: rows_counted(server, model_id) == sent + 240)

    postgres.stop()
    replica.predict(model_id, IN_YEARS)
    assert replica.client.get(f"/models/{model_id}/monitor").status_code == 503
    replica.predict(model_id, IN_YEARS)
    postgres.start()
    wait_until(lambda: rows_counted(server, model_id) == sent + 720)
    assert drifted(monitor(replica, model_id)) == ["months"]
    assert "monitor_save_failed" not in server.process.output + replica.process.output


def test_the_monitor_dates_a_fault_even_from_before_its_window(start_server):
    server = start_server()
    model_id = unused_model(server)

    def send_hours_ago(rows, ages):
        server.predict(model_id, rows)
        monitor(server, model_id)
        with closing(sqlite3.connect(server.data_dir / "linserve.db")) as database, database:
            hour, *stored = database.execute(
                "DELETE FROM traffic_hours WHERE hour = (SELECT max(hour) FROM traffic_hours) "
                "RETURNING hour, rows, counts"
            ).fetchone()
            database.executemany(
                "INSERT INTO traffic_hours (model_id, hour, rows, counts) VALUES (?, ?, ?, ?)",
                [(model_id, hour - age, *stored) for age in ages],
            )

    send_hours_ago(FRESH, range(4, 21))
    ordinary = monitor(server, model_id)
    assert (ordinary["drifted"], ordinary["drifted_since"]) == (False, None)
    send_hours_ago(IN_YEARS, [1, 2, 3])
    day, hour = monitor(server, model_id), monitor(server, model_id, hours=2)
    began = day["hourly"][-3]["start"]
    assert (drifted(day), day["drifted_since"], hour["drifted_since"]) == (["months"], began, began)
    assert {own["since"] for own in day["columns"]} == {began, None}
    assert "Since" in server.client.get(f"/ui/models/{model_id}/monitor").text


def test_counts_outlive_a_restart_but_not_their_time_or_their_model(start_server):
    server = start_server(monitor_days=2)
    model_id = unused_model(server)
    server.predict(model_id, [row | {"plan": "a private word"} for row in FRESH])
    server.process.stop()
    with closing(sqlite3.connect(server.data_dir / "linserve.db")) as database, database:
        assert "private" not in "".join(database.iterdump())
        for age in (30, 60):
            database.execute(
                "INSERT INTO traffic_hours SELECT model_id, hour - ?, rows, counts "
                "FROM traffic_hours ORDER BY hour DESC LIMIT 1",
                [age],
            )

    def stored_hours():
        with closing(sqlite3.connect(server.data_dir / "linserve.db")) as database:
            return database.execute("SELECT count(*) FROM traffic_hours").fetchone()[0]

    server.env["LINSERVE_MONITOR"] = "false"
    server.start()
    server.predict(model_id, FRESH)
    live, longer = monitor(server, model_id), monitor(server, model_id, hours=1_000)
    assert (live["rows"], drifted(live), warning_codes(live)) == (240, ["plan"], ["monitor_off"])
    assert (longer["rows"], longer["hours"], len(longer["hourly"])) == (480, 48, 2)
    wait_until(lambda: stored_hours() == 2)
    server.client.delete(f"/models/{model_id}")
    assert stored_hours() == 0


def test_a_model_of_1_0_0_is_monitored_from_its_sample(start_server, tmp_path):
    fixture = ROOT / "tests" / "fixtures" / "1.0.0"
    data = shutil.copytree(fixture / "data", tmp_path / "data")
    with closing(sqlite3.connect(data / "linserve.db")) as database:
        query = "SELECT document FROM documents JOIN aliases USING (model_id) WHERE name = 'churn'"
        sample = json.loads(database.execute(query).fetchone()[0])["diagnostics"]["sample"]
    rows = [dict(zip(sample, cells, strict=True)) for cells in zip(*sample.values(), strict=True)]
    server = start_server(data_dir=data, flags=["--trainers", 0])
    same = body(post_drift(server, "churn", json={"rows": rows}))
    assert [column["distance"] for column in same["columns"]] == pytest.approx([0] * len(sample))
    server.predict("churn", [row | {"age": 1_000} for row in rows])
    assert drifted(monitor(server, "churn")) == ["age"]


def test_a_sample_of_single_rows_stands_for_them_all_and_stays_small():
    usages = [Usage(1, CellRows([[number]], [0], None)) for number in range(100_000)]
    for earlier, usage in enumerate(usages):
        usage.thin(earlier, in_full=2_000)
    numbers, weights = np.array([(u.sample.rows[0][0], u.weight) for u in usages if u.sample]).T
    assert len(numbers) < 10_000
    assert weights.sum() == pytest.approx(100_000, rel=0.1)
    assert np.average(numbers, weights=weights) == pytest.approx(50_000, rel=0.1)


@pytest.fixture
def context(tmp_path):
    """Has an empty database, with one model whose ID is `m`."""
    settings = Settings(data_dir=tmp_path, database_timeout_seconds=0.01)
    with closing(Database(settings)) as database:
        migrate(settings)
        with database.begin() as connection:
            models.add(connection, "m", None, MODEL.spec, dataset_id=None)
        yield Context(settings, database, None, None)


def test_a_long_outage_keeps_the_latest_hours_and_no_more(context, monkeypatch):
    own, served = monitoring.Monitor(context), ServedModel("m", MODEL.predictor)
    monkeypatch.setattr(monitoring, "MOST_UNSAVED_BYTES", 3 * monitoring.ENTRY_BYTES)

    async def score_through_an_outage():
        with closing(sqlite3.connect(context.settings.data_dir / "linserve.db")) as holder:
            holder.execute("BEGIN IMMEDIATE")
            for hour in range(1, 7):
                monkeypatch.setattr(monitoring, "current_hour", lambda hour=hour: hour)
                own.record(served, Usage(10 * hour))
                await own.catch_up()
        await own.catch_up()

    asyncio.run(score_through_an_outage())
    with context.database.connect() as connection:
        found = traffic.traffic_by_hour(connection, "m", 0)
        assert {hour: own.rows for hour, own in found.items()} == {4: 40, 5: 50, 6: 60}


def test_the_history_is_bounded_in_number_and_in_size(context):
    def kept_after(results):
        with context.database.begin() as connection:
            for result in results:
                evaluations.add_evaluation(connection, "m", result)
            return [result for _, result in evaluations.evaluations_of(connection, "m")]

    numbers = [str(number) for number in range(105)]
    assert kept_after(numbers) == numbers[5:]
    large = [letter * (3 << 20) for letter in "ab"]
    assert kept_after([*large, "last"]) == [large[1], "last"]
