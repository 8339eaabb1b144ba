"""Training: the request is a Spec, the job's ID is the model's, and the result is its document."""

from sqlalchemy import Connection, insert

from app.settings import Settings
from app.storage.schema import documents
from app.trainer.kinds import JobKind, Report
from app.trainer.messages import Task


def run(task: Task, settings: Settings, report: Report) -> str:
    from app.trainer.fit import fit, read_spec

    spec, datasets = read_spec(task.request), task.datasets
    return fit(spec, datasets["training"], settings, report, test_data=datasets.get("test"))


def store(connection: Connection, model_id: str, document: str) -> None:
    connection.execute(insert(documents), {"model_id": model_id, "document": document})


KIND = JobKind(id_field="model_id", run=run, store=store)
