"""Training: the request is a TrainingJob, its ID is the model's, and the result its document."""

from importlib.metadata import version

from app.db import documents
from app.db.documents import Document
from app.jobs.kinds import JobKind, Report
from app.jobs.messages import Task
from app.settings import Settings

_VERSION = version("linserve")


def run(task: Task, settings: Settings, report: Report) -> Document:
    from app.jobs.fit import fit, read_job
    from app.services.requests import training_role

    job = read_job(task.request)
    test_data = task.datasets.get("test")
    data = [task.datasets[training_role(at)] for at in range(len(task.datasets) - bool(test_data))]
    text = fit(job.spec(), data, settings, report, test_data, job.reread, job.notices)
    return Document.of(text, _VERSION)


KIND = JobKind(id_field="model_id", run=run, store=documents.add)
