"""The data folder of release 1.0.0, which had no table of jobs, on both databases."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.jobs import harness
from tests.stored_data.test_every_release import approximately, check_recording, serve
from tests.support.processes import ROOT
from tests.support.server import body

pytestmark = pytest.mark.slow

FOLDER = ROOT / "tests" / "fixtures" / "1.0.0"
RECORDED = json.loads((FOLDER / "recorded.json").read_text())


def add_models(file, queued_id):
    """Adds a copy of the queued model in each other state, as that release stored them."""
    ended = {"started_at": 1e9, "finished_at": 1e9 + 1, "attempt": 1}
    states = {
        "running": {"status": "running", "attempt": 2, "trainer": "gone", "started_at": 1e9},
        "failed": {"status": "failed", "error_code": "diverged", "error_detail": "Why.", **ended},
        "cancelled": {"status": "cancelled", **ended},
        "imported": {"status": "ready", "dataset_id": None, "finished_at": 1e9},
    }
    with closing(sqlite3.connect(file)) as database, database:
        database.row_factory = sqlite3.Row
        queued = database.execute("SELECT * FROM models WHERE id = ?", [queued_id]).fetchone()
        for name, changes in states.items():
            row = dict(queued) | {"number": None, "id": name, "created_at": 1e9} | changes
            values = ", ".join(f":{column}" for column in row)
            database.execute(f"INSERT INTO models VALUES ({values})", row)
        database.execute("INSERT INTO documents SELECT 'imported', document FROM documents LIMIT 1")


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_it_answers_as_recorded_and_a_job_survives_in_any_state(kind, tmp_path, request):
    queued, data = RECORDED["queued"], shutil.copytree(FOLDER / "data", tmp_path / "data")
    add_models(data / "linserve.db", queued["id"])
    with serve(data, kind, request) as server:
        for model_id in ("running", queued["id"]):
            assert server.wait(model_id)["parameters"] == approximately(queued["parameters"])
        assert harness.events(server.process, "job_ready", model_id="running", attempt=3)
        failed = harness.read(server, "failed")
        assert failed["error"] == {"code": "diverged", "detail": "Why."}
        assert failed["finished_at"] == "2001-09-09T01:46:41Z"
        assert harness.read(server, "cancelled")["status"] == "cancelled"
        imported = harness.read(server, "imported")
        assert (imported["status"], imported["finished_at"]) == ("ready", "2001-09-09T01:46:40Z")
        assert imported["parameters"]
        assert body(server.client.get("/models?status=ready"))["total"] == 8
        check_recording(server, RECORDED)
