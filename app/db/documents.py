"""Stores a ready model's JSON, and beside it the little that lists show of it.

The trainer imports this, so it must not load NumPy at the top.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import orjson
from pydantic import ValidationError
from sqlalchemy import Connection, exists, insert, select, update

from app.db.database import Database
from app.db.schema import datasets, documents, model_datasets, models

HEADLINE_FIGURES = (
    "expected_cost",
    "accuracy",
    "average_precision",
    "auc",
    "f1",
    "deviance",
    "r2",
    "rmse",
)
"""The first of these that a model has is its main figure."""
DOMINANT_SHARE = 0.8
"""Where one class is so much of the rows, accuracy flatters."""


class StoredHeadline(NamedTuple):
    name: str
    value: float


@dataclass(frozen=True)
class Document:
    text: str
    """The Model as JSON."""
    headline: StoredHeadline | None
    linserve_version: str | None
    warning_codes: str
    """Between spaces."""
    tested_by: str | None
    """As JSON."""

    @classmethod
    def of(cls, text: str, linserve_version: str | None) -> Self:
        """Parses the text, so call it before the transaction begins."""
        model = orjson.loads(text)
        figures = model["metrics"]["test"] or {}
        if model["spec"]["algorithm"] == "linear":
            # Whichever link `transform.auto` chose, linear regressions share a figure.
            figures.pop("deviance", None)
        sizes = [sum(row) for row in figures.get("confusion_matrix", [])]
        if sizes and max(sizes) >= DOMINANT_SHARE * sum(sizes):
            del figures["accuracy"]
            if len(sizes) > 2 or sizes[1] > sizes[0]:
                figures.pop("average_precision", None)  # It speaks of the later class.
            if len(sizes) > 2:
                figures.pop("auc", None)
        found = (
            StoredHeadline(n, figures[n]) for n in HEADLINE_FIGURES if figures.get(n) is not None
        )
        codes = " ".join(dict.fromkeys(warning["code"] for warning in model["warnings"]))
        tested_by = orjson.dumps(model["tested_by"]).decode() if model.get("tested_by") else None
        return cls(text, next(found, None), linserve_version, codes, tested_by)


def add(connection: Connection, model_id: str, document: Document) -> None:
    connection.execute(insert(documents), {"model_id": model_id, "document": document.text})
    name, value = document.headline or (None, None)
    described = update(models).values(
        headline_name=name,
        headline_value=value,
        linserve_version=document.linserve_version,
        warning_codes=document.warning_codes,
        tested_by=document.tested_by,
    )
    connection.execute(described.where(models.c.id == model_id))


def erase_deleted_rows(database: Database) -> None:
    """Takes the sample of training rows out of each model that has lost a dataset.

    Call it after deleting a dataset. It also runs as a server starts, which covers a kill in
    between. Each model has a short transaction of its own, so other writers never wait long.
    """
    is_lost = ~exists().where(datasets.c.id == model_datasets.c.dataset_id)
    is_orphan = ~exists().where(datasets.c.id == models.c.dataset_id)
    is_orphan |= models.c.id.in_(select(model_datasets.c.model_id).where(is_lost))
    orphans = select(models.c.id).join(documents).where(models.c.may_hold_rows, is_orphan)
    with database.connect() as connection:
        model_ids = connection.scalars(orphans).all()
    for model_id in model_ids:
        _erase_rows(database, model_id)
    database.checkpoint()


def _erase_rows(database: Database, model_id: str) -> None:
    from models_core.model import Model

    is_its_own = documents.c.model_id == model_id
    with database.connect() as connection:
        text = connection.scalar(select(documents.c.document).where(is_its_own))
    try:
        erased = Model.model_validate_json(text or "").without_rows().model_dump_json()
    except ValidationError:
        return  # It is damaged, or was deleted just now. No route shows it either way.
    with database.begin() as connection:
        # The model's row is locked first, as a deletion does, so the two cannot deadlock.
        connection.execute(
            update(models).where(models.c.id == model_id).values(may_hold_rows=False)
        )
        connection.execute(update(documents).where(is_its_own).values(document=erased))
