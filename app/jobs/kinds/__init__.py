"""The kinds of job. Each module here is one kind, named as the module is, and defines `KIND`.

The API queues a job with `app.db.jobs.add`. Claims, leases, limits, retries, progress and
cancelling are then the same for every kind. A trainer imports each of these modules, so import
NumPy and the like inside `run`, which only its fitter calls.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, Generic, TypeVar

from pydantic import BaseModel
from sqlalchemy import Connection

from app.jobs.messages import Task
from app.settings import Settings

Result = TypeVar("Result")

Report = Callable[[BaseModel], None]
"""Takes a job's progress. Call it often: it is also what ends a cancelled job, by raising."""


@dataclass(frozen=True)
class JobKind(Generic[Result]):
    id_field: str
    """What the log calls the job's ID, such as `model_id`."""
    run: Callable[[Task, Settings, Report], Result]
    """Does the work, in the fitter. It may be killed or repeated. A DataError fails the job."""
    store: Callable[[Connection, str, Result], None]
    """Writes the result for a job's ID, in the one transaction that makes the job ready."""
    prepare: Callable[[Connection, str], Any] | None = None
    """Turns the stored request into `Task.request`, if `run` needs more from the database."""
    writes_files: bool = False
    """Whether `run` needs `Task.folder`, from which `DatasetFiles.put` can store a file."""


@cache
def all_kinds() -> dict[str, JobKind[Any]]:
    names = [module.name for module in iter_modules(__path__)]
    return {name: import_module(f"{__name__}.{name}").KIND for name in names}
