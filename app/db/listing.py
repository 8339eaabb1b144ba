"""The little that the console's lists search, filter and sort by, for every model at once."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import orjson
from sqlalchemy import Connection, func, select

from app.db.schema import aliases, datasets, jobs, model_datasets, model_tags, models


@dataclass(frozen=True)
class ModelLine:
    id: str
    name: str | None
    algorithm: str
    target: str
    created_at: float
    headline_name: str | None
    headline_value: float | None
    warning_codes: str | None
    """Between spaces."""
    tested_by: str | None
    """`TestedBy` as JSON. Earlier releases did not record it."""
    status: str
    data_name: str | None
    tags: dict[str, str] = field(default_factory=dict)
    aliases: list[str] = field(default_factory=list)


def model_lines(connection: Connection) -> list[ModelLine]:
    """The newest first."""
    query = select(
        *models.c["id", "name", "algorithm", "target", "created_at"],
        *models.c["headline_name", "headline_value", "warning_codes", "tested_by"],
        func.coalesce(jobs.c.status, "ready"),
        datasets.c.name,
    ).select_from(
        models.outerjoin(jobs, jobs.c.id == models.c.id).outerjoin(
            datasets, datasets.c.id == models.c.dataset_id
        )
    )
    rows = connection.execute(query.order_by(models.c.number.desc()))
    found = {row.id: ModelLine(*row) for row in rows}
    # A model may have been added since the first statement.
    for model_id, name, value in sorted(connection.execute(select(model_tags))):
        if model_id in found:
            found[model_id].tags[name] = value
    for name, model_id in sorted(connection.execute(select(*aliases.c["name", "model_id"]))):
        if model_id in found:
            found[model_id].aliases.append(name)
    return list(found.values())


def read_options(connection: Connection, dataset_ids: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The `read` that each dataset was given. One whose profile is damaged is left out."""
    found = {}
    query = select(*datasets.c["id", "profile"]).where(datasets.c.id.in_(dataset_ids))
    for dataset_id, profile in connection.execute(query):
        with suppress(ValueError, AttributeError):
            found[dataset_id] = orjson.loads(profile).get("read", {})
    return found


def trained_on(connection: Connection) -> set[str | None]:
    """The IDs of the datasets that some model learnt from."""
    query = select(models.c.dataset_id).union(select(model_datasets.c.dataset_id))
    return set(connection.scalars(query))


def rollbacks_to(connection: Connection, model_id: str) -> list[str]:
    """The aliases that would roll back to this model."""
    query = select(aliases.c.name).where(aliases.c.previous_model_id == model_id)
    return list(connection.scalars(query.order_by(aliases.c.name)))
