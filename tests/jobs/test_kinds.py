"""A new kind of job is one file: here it is dropped into a copy of the package."""

import json
import os
import shutil
from contextlib import closing

import pytest
from sqlalchemy import select

from app.db import jobs, schema
from app.db.database import Database
from app.settings import Settings
from tests.jobs import harness
from tests.support.processes import ROOT
from tests.support.server import Server, body

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    code = tmp_path_factory.mktemp("code")
    for folder in ("app", "alembic"):
        shutil.copytree(ROOT / folder, code / folder)
    shutil.copy(ROOT / "tests/jobs/toy_kind.py", code / "app/jobs/kinds/head.py")
    env = {"PYTHONPATH": os.pathsep.join([str(code), str(ROOT)])}
    with Server(tmp_path_factory.mktemp("server"), env=env, max_attempts=2) as server:
        yield server


def upload(server):
    files = {"file": ("source.csv", "x\n5\n6\n7\n8\n")}
    return body(server.client.post("/datasets", files=files), 201)["id"]


def run_job(server, source, **request):
    """Gives the job's row once it has ended, and its datasets by role."""
    job_id, request = schema.new_id(), json.dumps({"dataset_id": source, **request})
    with closing(Database(Settings(data_dir=server.data_dir))) as database:
        with database.begin() as connection:
            jobs.add(connection, job_id, "head", request, {"source": source})
        with database.connect() as connection:
            server.process.wait_until(lambda: not jobs.unfinished(connection, [job_id]))
            row = connection.execute(select(schema.jobs).filter_by(id=job_id)).one()
            links = connection.execute(select(schema.job_datasets).filter_by(job_id=job_id))
            return row, {link.role: link.dataset_id for link in links}


def test_a_toy_kind_turns_one_dataset_into_another(server):
    job, datasets = run_job(server, upload(server), rows=3)
    assert job.status == "ready"
    result = body(server.client.get(f"/datasets/{datasets['result']}"))
    assert (result["name"], result["rows"]) == ("head of source.csv", 3)
    assert datasets["result"] in harness.stored_files(server)
    assert harness.events(server.process, "job_started", head_id=job.id)
    assert job.id not in server.client.get("/models").text


def test_a_refusal_while_it_is_prepared_fails_the_job_at_once(server):
    job, _ = run_job(server, upload(server), rows=0)
    assert (job.status, job.error_code, job.attempt) == ("failed", "no_rows", 1)


def test_a_result_that_cannot_be_stored_fails_its_job_and_not_the_trainer(server):
    job, datasets = run_job(server, upload(server), rows=3, result_id=upload(server))
    assert (job.status, job.error_code, job.attempt) == ("failed", "job_crashed", 2)
    assert "result" not in datasets
    server.train(**harness.request())
    assert harness.events(server.process, "process_died") == []
