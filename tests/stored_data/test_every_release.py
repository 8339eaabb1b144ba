"""The data folders that released versions wrote still open, and give the same answers."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine, insert, select, text

from app.db import models
from app.db.database import Database
from app.db.migration import migrate
from app.db.schema import datasets
from app.services.datasets import parse_profile
from app.settings import Settings
from tests.jobs import harness
from tests.support.processes import ROOT
from tests.support.server import Server, body, warning_codes

RECORDINGS = sorted((ROOT / "tests" / "fixtures").glob("*/recorded.json"))


def approximately(value):
    """The last digits depend on the processor."""
    if isinstance(value, dict):
        return {key: approximately(item) for key, item in value.items()}
    if isinstance(value, list):
        return [approximately(item) for item in value]
    return pytest.approx(value, rel=1e-9) if isinstance(value, float) else value


def test_each_release_has_tests_of_its_own():
    assert RECORDINGS
    for recording in RECORDINGS:
        name = f"test_release_{recording.parent.name.replace('.', '_')}.py"
        assert "check_recording(" in Path(__file__).with_name(name).read_text()


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.parent.name)
def test_every_stored_record_reads_after_the_migration(recording, tmp_path):
    settings = Settings(data_dir=shutil.copytree(recording.with_name("data"), tmp_path / "data"))
    migrate(settings)
    with closing(Database(settings)) as database, database.connect() as connection:
        listed, total = models.page(connection, {"status": "ready"}, 1_000, 0)
        assert total
        for stored in listed:
            assert models.find(connection, stored.id).model.spec.target == stored.spec.target
        for profile in connection.scalars(select(datasets.c.profile)):
            assert parse_profile(profile).rows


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


def serve(data, kind, request, **options):
    url = None
    if kind == "postgresql":
        url = request.getfixturevalue("shared_postgres").new_database()
        copy_into_postgresql(data / "linserve.db", url)
        (data / "linserve.db").unlink()
    return Server(data.parent, data_dir=data, database_url=url, **options)


def check_recording(server, recorded):
    """The recorded requests get their replies, the queued job runs, and so does a new one."""
    for score in recorded["scores"]:
        reply = body(server.client.post(score["route"], json=score["request"]))
        # A warning's wording may change, but not its code.
        found, expected = (
            own | {"warnings": warning_codes(own)} for own in (reply, score["reply"])
        )
        assert found == approximately(expected)
    queued = recorded["queued"]
    assert server.wait(queued["id"])["parameters"] == approximately(queued["parameters"])
    server.train(**harness.request())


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
    with serve(data, kind, request, flags=["--trainers", 0]) as server:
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
