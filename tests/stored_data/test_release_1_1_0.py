"""Each thing that release 1.1.0 was the first to store still reads, on both databases."""

import csv
import io
import json
import shutil
import sqlite3
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx

from app.serving.monitor import current_hour
from tests.stored_data.test_every_release import approximately, check_recording, serve
from tests.support.processes import ROOT
from tests.support.server import body

pytestmark = pytest.mark.slow

FOLDER = ROOT / "tests" / "fixtures" / "1.1.0"
RECORDED = json.loads((FOLDER / "recorded.json").read_text())
MODELS, SCORING = RECORDED["models"], RECORDED["scoring"]
WORDING = {"message", "detail", "summary", "assumption"}
MONITOR_TIMES = {"since", "start"}


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def old(request, tmp_path_factory):
    """A server on a copy of the folder. Only the last test adds to a recorded model's traffic."""
    data = shutil.copytree(FOLDER / "data", tmp_path_factory.mktemp("old") / "data")
    # Old counts expire, so they are moved to the present.
    with closing(sqlite3.connect(data / "linserve.db")) as database, database:
        [latest] = database.execute("SELECT max(hour) FROM traffic_hours").fetchone()
        database.execute("UPDATE traffic_hours SET hour = hour + ?", [current_hour() - latest])
    with serve(data, request.param, request) as server:
        yield server


def read(server, route):
    return body(server.client.get(route))


def lasting(value, recorded):
    """The value without wording, the monitor's times, and fields newer than the recording."""
    if isinstance(value, dict) and isinstance(recorded, dict):
        fields = (value.keys() & recorded.keys()) - WORDING - MONITOR_TIMES
        return {field: lasting(value[field], recorded[field]) for field in fields}
    if isinstance(value, list) and isinstance(recorded, list) and len(value) == len(recorded):
        return list(map(lasting, value, recorded))
    return value


def scored_rows(text):
    return [
        {name: float(cell) if "probability" in name else cell for name, cell in row.items()}
        for row in csv.DictReader(io.StringIO(text))
    ]


def test_models_datasets_scorings_and_monitors_read_as_recorded(old):
    assert len(RECORDED["reads"]) > len(MODELS)
    for route, recorded in RECORDED["reads"].items():
        expected = approximately(lasting(recorded, recorded))
        assert lasting(read(old, route), recorded) == expected, route


def test_an_automatic_model_keeps_its_curve_date_and_pair(old):
    effects = read(old, f"/models/{MODELS['auto']}/effects")["effects"]
    kinds = {frozenset(effect["columns"]): effect["kind"] for effect in effects}
    assert kinds[frozenset(["age"])] == "curve"
    assert kinds[frozenset(["joined"])] == "date"
    assert kinds[frozenset(["use", "plan"])] == "pair"


def test_a_text_model_keeps_its_words(old):
    effects = read(old, f"/models/{MODELS['text']}/effects")["effects"]
    [[words]] = [effect["words"] for effect in effects if effect["kind"] == "text"]
    weights = {word["word"]: word["weight"] for word in words}
    assert weights["slow"] > 0 > weights["good"]


def test_models_are_found_by_their_tags(old):
    def found(tag):
        return {model["id"] for model in read(old, f"/models?tag={tag}")["items"]}

    assert found("région:Zürich") == {MODELS["logistic"]}
    assert found("team:pricing") == {MODELS["poisson"], MODELS["imported"]}
    assert found("origin") == {MODELS["imported"]}


def test_an_alias_keeps_its_switches_and_their_checks(old):
    switches = read(old, "/aliases/churn/history")["items"]
    assert [(switch["action"], switch["model_id"]) for switch in switches] == [
        ("rollback", MODELS["logistic"]),
        ("set", MODELS["text"]),
        ("set", MODELS["logistic"]),
        ("set", MODELS["uploaded"]),
    ]
    guarded = switches[2]
    assert (guarded["require"], guarded["comparison"]["better"]) == (["better"], MODELS["logistic"])


def test_the_monitor_keeps_its_counts_and_evaluations(old):
    monitor = read(old, "/models/churn/monitor")
    blanks = {column["name"]: column["blank"]["now"] for column in monitor["columns"]}
    assert (monitor["rows"], blanks) == (8, {"age": 0.5, "use": 0, "plan": 0})
    assert [evaluation["rows"] for evaluation in monitor["history"]] == [50]
    metrics, model = old.client.get("/metrics").text, f'model="{MODELS["logistic"]}"'
    figures = dict(line.rsplit(" ", 1) for line in metrics.splitlines() if model in line)
    assert float(figures[f"linserve_model_rows_total{{{model}}}"]) == 8


def test_a_finished_scoring_keeps_its_result_in_both_formats(old):
    route = f"/scorings/{SCORING['id']}/result"
    assert old.client.get(route).text == SCORING["csv"]
    table = pq.read_table(pa.BufferReader(old.client.get(f"{route}?format=parquet").content))
    expected = [row | {"set": json.loads(row["set"])} for row in scored_rows(SCORING["csv"])]
    assert (len(table), table.to_pylist()) == (50, expected)


def test_a_queued_scoring_runs_on_the_kept_upload(old):
    route = f"/scorings/{SCORING['queued_id']}"
    assert read(old, f"{route}?wait=60")["status"] == "ready"
    rows = scored_rows(old.client.get(f"{route}/result").text)
    assert rows == approximately(scored_rows(SCORING["csv"]))
    # Only the upload has these spellings. The typed file has 0 and 9.5.
    assert (rows[0]["id"], rows[0]["use"]) == ("0000", "9,50")


def test_a_retry_finds_the_scoring_that_its_key_made(old):
    headers = {"Idempotency-Key": "scoring"}
    retried = body(old.client.post("/scorings", json=SCORING["request"], headers=headers), 202)
    assert retried["id"] == SCORING["id"]


def test_retraining_inherits_the_stored_reading_rules(old):
    file = "age;left\n" + "20,5;yes\n30;no\n40;yes\n60,5;no\n-999;no\n" * 10
    form = {"like": MODELS["uploaded"]}
    reply = old.client.post("/models/upload", data=form, files={"file": ("next.csv", file)})
    model = old.wait(body(reply, 202)["id"])
    blank, coded, mean = old.probability(model, [[None], [-999], [37.75]])["probabilities"]
    assert blank == coded == approx(mean)


def test_it_answers_as_recorded(old):
    check_recording(old, RECORDED)
