"""Queries on models, as the API sees them. `jobs` has the trainers' side."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import Connection, Text, delete, func, insert, literal, null, select

from app.storage.schema import UNFINISHED, Now, Status, aliases, datasets, documents, models
from models_core.model import Model
from models_core.records.results import Progress
from models_core.schema.spec import Spec


@dataclass(frozen=True)
class StoredModel:
    id: str
    name: str | None
    status: Status
    dataset_id: str | None
    owns_dataset: bool
    """Whether its data came with the request, and so goes when the model does."""
    created_at: float
    started_at: float | None
    finished_at: float | None
    error_code: str | None
    error_detail: str | None
    spec_json: str
    progress_json: str | None
    document: str | None

    @cached_property
    def spec(self) -> Spec:
        return Spec.model_validate_json(self.spec_json)

    @property
    def progress(self) -> Progress | None:
        if self.status != "running" or self.progress_json is None:
            return None
        return Progress.model_validate_json(self.progress_json)

    @cached_property
    def model(self) -> Model | None:
        """None until it is ready, and in lists."""
        return Model.model_validate_json(self.document) if self.document else None


_BRIEF = select(
    *models.c["id", "name", "status", "dataset_id"],
    func.coalesce(datasets.c.inline, False),
    *models.c["created_at", "started_at", "finished_at"],
    *models.c["error_code", "error_detail", "spec", "progress"],
).outerjoin_from(models, datasets, models.c.dataset_id == datasets.c.id)


def find(connection: Connection, id_or_alias: str, *, whole: bool = True) -> StoredModel | None:
    """One statement, so that an alias, the status and the document are of the same moment."""
    named = select(aliases.c.model_id).where(aliases.c.name == id_or_alias).scalar_subquery()
    wanted = func.coalesce(named, literal(id_or_alias, models.c.id.type))
    document = select(documents.c.document).where(documents.c.model_id == models.c.id)
    query = _BRIEF.add_columns(document.scalar_subquery() if whole else null().cast(Text))
    row = connection.execute(query.where(models.c.id == wanted)).first()
    return StoredModel(*row) if row else None


def page(
    connection: Connection, filters: Mapping[str, str], limit: int, offset: int
) -> tuple[list[StoredModel], int]:
    """The newest first, and how many match in all."""
    conditions = [models.c[column] == value for column, value in filters.items()]
    query = _BRIEF.add_columns(null().cast(Text)).where(*conditions)
    rows = connection.execute(query.order_by(models.c.number.desc()).limit(limit).offset(offset))
    found = [StoredModel(*row) for row in rows]
    total = connection.scalar(select(func.count()).select_from(models).where(*conditions))
    return found, total or 0


def unfinished(connection: Connection, ids: Collection[str]) -> set[str]:
    query = select(models.c.id).where(models.c.id.in_(ids), models.c.status.in_(UNFINISHED))
    return set(connection.scalars(query))


def count_queued(connection: Connection) -> int:
    return connection.scalar(select(func.count()).where(models.c.status == "queued")) or 0


def job_that_needs(connection: Connection, dataset_id: str) -> str | None:
    query = select(models.c.id).where(
        models.c.dataset_id == dataset_id, models.c.status.in_(UNFINISHED)
    )
    model_id: str | None = connection.scalar(query.limit(1))
    return model_id


def add_queued(
    connection: Connection, model_id: str, name: str | None, spec: Spec, dataset_id: str
) -> None:
    connection.execute(insert(models), _row(model_id, name, spec) | {"dataset_id": dataset_id})


def add_ready(
    connection: Connection, model_id: str, name: str | None, spec: Spec, document: str
) -> None:
    ready = insert(models).values(status="ready", finished_at=Now())
    connection.execute(ready, _row(model_id, name, spec))
    connection.execute(insert(documents), {"model_id": model_id, "document": document})


def remove(connection: Connection, model_id: str) -> None:
    connection.execute(delete(models).where(models.c.id == model_id))


def _row(model_id: str, name: str | None, spec: Spec) -> dict[str, str | None]:
    return {
        "id": model_id,
        "name": name,
        "algorithm": spec.algorithm,
        "target": spec.target,
        "spec": spec.model_dump_json(exclude_unset=True),
    }
