"""A kind of job whose subject is a dataset, and whose result is another: its first rows."""

import json

from app.db import datasets, jobs
from app.db.files import DatasetFiles
from app.db.schema import new_id
from app.errors import Refusal
from app.jobs.kinds import JobKind


def prepare(connection, stored):
    request = json.loads(stored)
    if request["rows"] < 1:
        raise Refusal(422, "no_rows", "Ask for at least one row.")
    return request | {"name": datasets.find(connection, request["dataset_id"]).name}


def run(task, settings, report):
    import pyarrow.parquet as pq

    from app.tables.store.ingest import ingest_rows

    numbers = pq.read_table(task.datasets["source"].url)["number0"].to_pylist()
    file = task.folder / "head.parquet"
    profile = ingest_rows([{"x": x} for x in numbers[: task.request["rows"]]], file, settings)
    result = datasets.NewDataset(
        id=task.request.get("result_id") or new_id(),
        name=f"head of {task.request['name']}",
        rows=profile.rows,
        size=file.stat().st_size,
        profile=profile.model_dump_json(),
        inline=False,
        positional=False,
    )
    DatasetFiles(settings).put(file, result.id)
    return result


def store(connection, job_id, result):
    datasets.add(connection, result)
    jobs.link_dataset(connection, job_id, "result", result.id)


KIND = JobKind(id_field="head_id", prepare=prepare, run=run, store=store, writes_files=True)
