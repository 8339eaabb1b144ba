"""Queries on models. A model's status, times and progress are those of its job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError
from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Text,
    bindparam,
    case,
    delete,
    exists,
    func,
    insert,
    null,
    select,
    update,
)

from app.db.documents import StoredHeadline
from app.db.jobs import StoredJob
from app.db.schema import (
    aliases,
    datasets,
    documents,
    jobs,
    model_datasets,
    model_tags,
    models,
    names_version,
    new_id,
)
from app.errors import Refusal
from models_core.model import Model
from models_core.spec import Algorithm, Spec

NAMES_PER_QUERY = 1_000

Record = TypeVar("Record", bound=BaseModel)
TagFilter = tuple[str, str | None]
"""A tag's name and its value; or None, for any value."""


class Source(NamedTuple):
    """One of the datasets that a model was trained on."""

    dataset_id: str
    sha256: str | None


@dataclass(frozen=True)
class StoredModel(StoredJob):
    """A model's row. Its JSON is parsed on use, so damage there spoils nothing else."""

    name: str | None
    algorithm: Algorithm
    target: str
    dataset_id: str | None
    """The first, if there were several."""
    parent_id: str | None
    owns_dataset: bool
    """Whether its data came with the request, and so goes when the model does."""
    data_name: str | None
    """The name of the file that it was trained on, while that dataset is stored."""
    spec_json: str
    read_json: str | None
    data_sha256: str | None
    linserve_version: str | None
    headline_name: str | None
    headline_value: float | None
    document: str | None
    """The Model as JSON, once it is ready, and only if it was read `whole`."""
    tags: dict[str, str] = field(default_factory=dict)
    sources: list[Source] = field(default_factory=list)
    """Empty unless it was trained on several datasets."""

    @property
    def dataset_ids(self) -> list[str]:
        """The stored datasets that it was trained on, which may since have been deleted."""
        if self.sources:
            return [source.dataset_id for source in self.sources]
        return [] if self.dataset_id is None or self.owns_dataset else [self.dataset_id]

    def was_trained_on(self, dataset_id: str | None, sha256: str | None) -> bool:
        """Whether that dataset, or a file with that digest, is among its training data."""
        own = {self.dataset_id, self.data_sha256, *chain(*self.sources)}
        return not own.isdisjoint({dataset_id, sha256} - {None})

    @property
    def headline(self) -> StoredHeadline | None:
        if self.headline_name is None or self.headline_value is None:
            return None
        return StoredHeadline(self.headline_name, self.headline_value)

    @cached_property
    def spec(self) -> Spec:
        return self._parse(Spec, self.spec_json, "spec")

    @cached_property
    def model(self) -> Model | None:
        return None if self.document is None else self._parse(Model, self.document, "document")

    def read_options(self, record: type[Record]) -> Record:
        """How its file was read. The record belongs to `app.tables`, which storage cannot see."""
        return self._parse(record, self.read_json or "{}", "`read`")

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
    models.c.id,
    _STATUS,
    models.c.created_at,
    jobs.c.started_at,
    _FINISHED_AT,
    *jobs.c["error_code", "error_detail", "progress"],
    *models.c["name", "algorithm", "target", "dataset_id", "parent_id"],
    func.coalesce(datasets.c.inline, False),
    datasets.c.name.label("data_name"),
    *models.c["spec", "read_options", "data_sha256", "linserve_version"],
    *models.c["headline_name", "headline_value"],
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
_TAGS = select(model_tags).where(model_tags.c.model_id.in_(bindparam("ids", expanding=True)))
_SOURCES = (
    select(*model_datasets.c["model_id", "dataset_id", "sha256"])
    .where(model_datasets.c.model_id.in_(bindparam("ids", expanding=True)))
    .order_by(model_datasets.c.position)
)


def find(connection: Connection, id_or_alias: str, *, whole: bool = True) -> StoredModel | None:
    """Uses one statement, so that an alias, the status and the document are of the same moment."""
    row = connection.execute(_FIND_WHOLE if whole else _FIND_BRIEF, {"name": id_or_alias}).first()
    return _completed(connection, [row])[0] if row else None


def page(
    connection: Connection,
    filters: Mapping[str, str],
    limit: int,
    offset: int,
    tags: Sequence[TagFilter] = (),
) -> tuple[list[StoredModel], int]:
    """Gives the newest first, without their documents, and how many match in all."""
    conditions = [_matches(column, value) for column, value in filters.items()]
    conditions += [_has_tag(name, value) for name, value in tags]
    query = _BRIEF.where(*conditions).order_by(models.c.number.desc())
    found = _completed(connection, connection.execute(query.limit(limit).offset(offset)).all())
    total = connection.scalar(select(func.count()).select_from(_WITH_JOBS).where(*conditions))
    return found, total or 0


def add(
    connection: Connection,
    model_id: str,
    name: str | None,
    spec: Spec,
    dataset_id: str | None,
    *,
    data_sha256: str | None = None,
    read_json: str | None = None,
    parent_id: str | None = None,
) -> None:
    """Add its job or its document in the same transaction."""
    row = {
        "id": model_id,
        "name": name,
        "algorithm": spec.algorithm,
        "target": spec.target,
        "dataset_id": dataset_id,
        "spec": spec.model_dump_json(exclude_unset=True),
        "data_sha256": data_sha256,
        "read_options": read_json,
        "parent_id": parent_id,
        "may_hold_rows": dataset_id is not None,
    }
    connection.execute(insert(models), row)


def add_sources(connection: Connection, model_id: str, sources: Sequence[Source]) -> None:
    """For a model that is trained on several datasets."""
    rows = [{"model_id": model_id, "position": at} | s._asdict() for at, s in enumerate(sources)]
    connection.execute(insert(model_datasets), rows)


def rename(connection: Connection, model_id: str, name: str | None) -> None:
    connection.execute(update(models).where(models.c.id == model_id).values(name=name))


def set_tags(connection: Connection, model_id: str, tags: Mapping[str, str]) -> None:
    connection.execute(delete(model_tags).where(model_tags.c.model_id == model_id))
    if tags:
        rows = [{"model_id": model_id, "name": n, "value": value} for n, value in tags.items()]
        connection.execute(insert(model_tags), rows)


def remove(connection: Connection, model_id: str) -> None:
    connection.execute(delete(models).where(models.c.id == model_id))
    note_change(connection)


def note_change(connection: Connection) -> None:
    """Call this in each transaction that deletes a model, or moves or deletes an alias."""
    connection.execute(update(names_version).values(token=new_id()))


def change_count(connection: Connection) -> str:
    """While this stays the same, every ID and alias still means the model that it meant."""
    token: str = connection.execute(select(names_version.c.token)).scalar_one()
    return token


def current_ids(connection: Connection, names: Sequence[str]) -> dict[str, str]:
    """Finds the model that each ID or alias means now. One that means none is left out."""
    found: dict[str, str] = {}
    for start in range(0, len(names), NAMES_PER_QUERY):
        some = names[start : start + NAMES_PER_QUERY]
        by_alias = select(aliases.c.name, aliases.c.model_id).where(aliases.c.name.in_(some))
        by_id = select(models.c.id, models.c.id).where(models.c.id.in_(some))
        found |= dict(connection.execute(by_alias.union_all(by_id)).all())
    return found


def _matches(column: str, value: str) -> ColumnElement[bool]:
    is_equal = (_STATUS if column == "status" else models.c[column]) == value
    if column != "dataset_id":
        return is_equal
    listing = select(model_datasets.c.model_id).where(model_datasets.c.dataset_id == value)
    return is_equal | models.c.id.in_(listing)


def _has_tag(name: str, value: str | None) -> ColumnElement[bool]:
    tagged = exists().where(model_tags.c.model_id == models.c.id, model_tags.c.name == name)
    return tagged if value is None else tagged.where(model_tags.c.value == value)


def _completed(connection: Connection, rows: Sequence[Row[*tuple[Any, ...]]]) -> list[StoredModel]:
    """The models of these rows, with their tags and sources."""
    found = {row.id: StoredModel(*row) for row in rows}
    for model_id, name, value in sorted(connection.execute(_TAGS, {"ids": list(found)})):
        found[model_id].tags[name] = value
    # Only a model of several datasets has no digest of its own, or one of release 1.0.0.
    if ids := [each.id for each in found.values() if each.dataset_id and not each.data_sha256]:
        for model_id, *source in connection.execute(_SOURCES, {"ids": ids}):
            found[model_id].sources.append(Source(*source))
    return list(found.values())
