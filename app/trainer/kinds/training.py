"""Training: the request is a Spec, the job's ID is the model's, and the result is its document."""

from importlib.metadata import version

from app.settings import Settings
from app.storage import documents
from app.storage.documents import Document
from app.trainer.kinds import JobKind, Report
from app.trainer.messages import Task

_VERSION = version("linserve")


def run(task: Task, settings: Settings, report: Report) -> Document:
    from app.trainer.fit import fit, read_spec

    spec, datasets = read_spec(task.request), task.datasets
    text = fit(spec, datasets["training"], settings, report, test_data=datasets.get("test"))
    return Document.of(text, _VERSION)


KIND = JobKind(id_field="model_id", run=run, store=documents.add)
