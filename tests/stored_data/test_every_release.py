"""The data folders that released versions wrote still open, and give the same answers."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine, insert, select, text

from app.db.database import Database
from app.settings import Settings
from tests.jobs import harness
from tests.support.processes import ROOT
from tests.support.server import Server, body

RECORDINGS = sorted((ROOT / "tests" / "fixtures").glob("*/recorded.json"))


def approximately(value):
    """The last digits depend on the processor."""
    if isinstance(value, dict):
        return {key: approximately(item) for key, item in value.items()}
    if isinstance(value, list):
        return [approximately(item) for item in value]
    return pytest.approx(value, rel=1e-9) if isinstance(value, float) else value


def test_there_is_a_recording():
    assert RECORDINGS


def copy_into_postgresql(file, url):
    """Makes the tables of the file's revision, as that release would have, and copies its rows."""
    source, tables = create_engine(f"sqlite:///{file}"), MetaData()
    tables.reflect(source)
    with (
        source.connect() as reading,
        closing(Database(Settings(database_url=url))) as database,
        database.begin() as writing,
    ):
        config = Config(attributes={"connection": writing})
        config.set_main_option("script_location", str(ROOT / "alembic"))
        command.upgrade(config, reading.scalar(text("SELECT version_num FROM alembic_version")))
        for table in tables.sorted_tables:
            if table.name == "alembic_version":
                continue
            writing.execute(table.delete())
            for row in reading.execute(select(table)).mappings():
                writing.execute(insert(table), dict(row))
            if "number" in table.c:
                sequence = f"pg_get_serial_sequence('{table.name}', 'number')"
                writing.execute(text(f"SELECT setval({sequence}, max(number)) FROM {table.name}"))
    source.dispose()


def serve(data, kind, request):
    url = None
    if kind == "postgresql":
        url = request.getfixturevalue("shared_postgres").new_database()
        copy_into_postgresql(data / "linserve.db", url)
        (data / "linserve.db").unlink()
    return Server(data.parent, data_dir=data, database_url=url)


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.parent.name)
def test_a_recorded_data_folder(recording, kind, tmp_path, request):
    recorded = json.loads(recording.read_text())
    data = shutil.copytree(recording.with_name("data"), tmp_path / "data")
    with serve(data, kind, request) as server:
        for score in recorded["scores"]:
            reply = body(server.client.post(score["route"], json=score["request"]))
            expected = score["reply"]
            # A warning's wording may change, but not its code.
            for answer in (reply, expected):
                answer["warnings"] = [warning["code"] for warning in answer["warnings"]]
            assert reply == approximately(expected)
        queued = recorded["queued"]
        assert server.wait(queued["id"])["parameters"] == approximately(queued["parameters"])
        server.train(**harness.request())


def add_models_of_1_0_0(file, queued_id):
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


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_job_of_1_0_0_survives_the_migration_in_any_state(kind, tmp_path, request):
    fixture = ROOT / "tests" / "fixtures" / "1.0.0"
    queued = json.loads((fixture / "recorded.json").read_text())["queued"]
    data = shutil.copytree(fixture / "data", tmp_path / "data")
    add_models_of_1_0_0(data / "linserve.db", queued["id"])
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


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.parent.name)
def test_models_lose_the_rows_of_datasets_that_a_release_deleted(
    recording, kind, tmp_path, request
):
    data = shutil.copytree(recording.with_name("data"), tmp_path / "data")
    with closing(sqlite3.connect(data / "linserve.db")) as database, database:
        assert any(map(sample_size, database.execute("SELECT document FROM documents")))
        database.execute("DELETE FROM datasets")
    with serve(data, kind, request) as server:
        url = server.env.get("LINSERVE_DATABASE_URL")
        with (
            closing(Database(Settings(data_dir=data, database_url=url))) as database,
            database.connect() as connection,
        ):
            assert not any(
                map(sample_size, connection.execute(text("SELECT document FROM documents")))
            )
        for score in json.loads(recording.read_text())["scores"]:
            reply = body(server.client.post(score["route"], json=score["request"]))
            assert reply | {"warnings": []} == approximately(score["reply"] | {"warnings": []})


def sample_size(row):
    return len((json.loads(row[0]).get("diagnostics") or {}).get("sample_target", []))
