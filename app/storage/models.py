"""Queries on models. A model's status, times and progress are those of its job."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from sqlalchemy import Connection, Text, bindparam, case, delete, func, insert, null, select

from app.errors import Refusal
from app.storage import serving
from app.storage.schema import Status, aliases, datasets, documents, jobs, models
from models_core.model import Model
from models_core.records.results import Progress
from models_core.schema.spec import Algorithm, Spec

Record = TypeVar("Record", bound=BaseModel)


@dataclass(frozen=True)
class StoredModel:
    """A model's row. Its JSON is parsed on use, so damage there spoils nothing else."""

    id: str
    name: str | None
    algorithm: Algorithm
    target: str
    status: Status
    dataset_id: str | None
    owns_dataset: bool
    """Whether its data came with the request, and so goes when the model does."""
    created_at: float
    started_at: float | None
    finished_at: float | None
    error_code: str | None
    error_detail: str | None
    progress_json: str | None
    spec_json: str
    document: str | None
    """The Model as JSON, once it is ready, and only if it was read `whole`."""

    @cached_property
    def spec(self) -> Spec:
        return self._parse(Spec, self.spec_json, "spec")

    @property
    def progress(self) -> Progress | None:
        if self.status == "running" and self.progress_json is not None:
            with suppress(ValidationError):  # The next heartbeat replaces it.
                return Progress.model_validate_json(self.progress_json)
        return None

    @cached_property
    def model(self) -> Model | None:
        return None if self.document is None else self._parse(Model, self.document, "document")

    def _parse(self, record: type[Record], text: str, part: str) -> Record:
        try:
            return record.model_validate_json(text)
        except ValidationError:
            detail = (
                f"The stored {part} of model {self.id} is damaged. "
                "Restore the database from a backup, or delete the model and make it again."
            )
            raise Refusal(409, "model_damaged", detail) from None


# An imported model has no job, and was ready as soon as it was made.
_STATUS = func.coalesce(jobs.c.status, "ready")
_FINISHED_AT = case((jobs.c.id.is_(None), models.c.created_at), else_=jobs.c.finished_at)
_WITH_JOBS = models.outerjoin(jobs, jobs.c.id == models.c.id)
_COLUMNS = select(
    *models.c["id", "name", "algorithm", "target"],
    _STATUS,
    models.c.dataset_id,
    func.coalesce(datasets.c.inline, False),
    models.c.created_at,
    jobs.c.started_at,
    _FINISHED_AT,
    *jobs.c["error_code", "error_detail", "progress"],
    models.c.spec,
).select_from(_WITH_JOBS.outerjoin(datasets, models.c.dataset_id == datasets.c.id))

_DOCUMENT = select(documents.c.document).where(documents.c.model_id == models.c.id)
_BRIEF = _COLUMNS.add_columns(null().cast(Text))
# A ready model whose document is lost gets an empty one, which then reads as damaged.
_WHOLE = _COLUMNS.add_columns(
    case((_STATUS == "ready", func.coalesce(_DOCUMENT.scalar_subquery(), "")))
)

_NAME = bindparam("name", type_=models.c.id.type)
_ALIASED_ID = select(aliases.c.model_id).where(aliases.c.name == _NAME).scalar_subquery()
_IS_NAMED = models.c.id == func.coalesce(_ALIASED_ID, _NAME)
_FIND_BRIEF = _BRIEF.where(_IS_NAMED)
_FIND_WHOLE = _WHOLE.where(_IS_NAMED)


def find(connection: Connection, id_or_alias: str, *, whole: bool = True) -> StoredModel | None:
    """Uses one statement, so that an alias, the status and the document are of the same moment."""
    row = connection.execute(_FIND_WHOLE if whole else _FIND_BRIEF, {"name": id_or_alias}).first()
    return StoredModel(*row) if row else None


def page(
    connection: Connection, filters: Mapping[str, str], limit: int, offset: int
) -> tuple[list[StoredModel], int]:
    """Gives the newest first, without their documents, and how many match in all."""
    conditions = [
        (_STATUS if column == "status" else models.c[column]) == value
        for column, value in filters.items()
    ]
    query = _BRIEF.where(*conditions).order_by(models.c.number.desc())
    found = [StoredModel(*row) for row in connection.execute(query.limit(limit).offset(offset))]
    total = connection.scalar(select(func.count()).select_from(_WITH_JOBS).where(*conditions))
    return found, total or 0


def add(
    connection: Connection, model_id: str, name: str | None, spec: Spec, dataset_id: str | None
) -> None:
    """Add its job or its document in the same transaction."""
    row = {
        "id": model_id,
        "name": name,
        "algorithm": spec.algorithm,
        "target": spec.target,
        "dataset_id": dataset_id,
        "spec": spec.model_dump_json(exclude_unset=True),
    }
    connection.execute(insert(models), row)


def add_document(connection: Connection, model_id: str, document: str) -> None:
    connection.execute(insert(documents), {"model_id": model_id, "document": document})


def remove(connection: Connection, model_id: str) -> None:
    connection.execute(delete(models).where(models.c.id == model_id))
    serving.note_change(connection)
