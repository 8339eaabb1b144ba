"""Queries on datasets. One that came inline with a training request is that model's own."""

from dataclasses import asdict, dataclass

from sqlalchemy import Connection, delete, exists, func, insert, select, update

from app.db.schema import datasets, model_datasets, models, scorings


@dataclass(frozen=True)
class NewDataset:
    id: str
    name: str | None
    rows: int
    size: int
    profile: str
    inline: bool
    positional: bool


@dataclass(frozen=True)
class DatasetListing:
    id: str
    name: str | None
    rows: int
    size: int
    created_at: float


@dataclass(frozen=True)
class StoredDataset(DatasetListing):
    profile: str


_LISTED = select(*datasets.c["id", "name", "rows", "size", "created_at"]).where(~datasets.c.inline)


def find(connection: Connection, dataset_id: str) -> StoredDataset | None:
    query = _LISTED.add_columns(datasets.c.profile).where(datasets.c.id == dataset_id)
    row = connection.execute(query).first()
    return StoredDataset(*row) if row else None


def page(connection: Connection, limit: int, offset: int) -> tuple[list[DatasetListing], int]:
    """Gives the newest first, and how many there are in all."""
    query = _LISTED.order_by(datasets.c.number.desc()).limit(limit).offset(offset)
    found = [DatasetListing(*row) for row in connection.execute(query)]
    return found, connection.scalar(select(func.count()).where(~datasets.c.inline)) or 0


def add(connection: Connection, dataset: NewDataset) -> None:
    connection.execute(insert(datasets), asdict(dataset))


def make_inline(connection: Connection, dataset_id: str) -> bool:
    """Makes it the next model's own, unless something already uses it."""
    users = (models, model_datasets, scorings)
    is_unused = [~exists().where(table.c.dataset_id == dataset_id) for table in users]
    found = update(datasets).where(datasets.c.id == dataset_id, *is_unused)
    return bool(connection.execute(found.values(inline=True)).rowcount)


def remove(connection: Connection, dataset_id: str) -> None:
    connection.execute(delete(datasets).where(datasets.c.id == dataset_id))
