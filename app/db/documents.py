"""Stores a ready model's JSON, and beside it the little that lists show of it.

The trainer imports this, so it must not load NumPy.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import orjson
from sqlalchemy import Connection, insert, update

from app.db.schema import documents, models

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


class Headline(NamedTuple):
    name: str
    value: float


@dataclass(frozen=True)
class Document:
    text: str
    """The Model as JSON."""
    headline: Headline | None
    linserve_version: str | None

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
        found = (Headline(n, figures[n]) for n in HEADLINE_FIGURES if figures.get(n) is not None)
        return cls(text, next(found, None), linserve_version)


def add(connection: Connection, model_id: str, document: Document) -> None:
    connection.execute(insert(documents), {"model_id": model_id, "document": document.text})
    name, value = document.headline or (None, None)
    described = update(models).values(
        headline_name=name, headline_value=value, linserve_version=document.linserve_version
    )
    connection.execute(described.where(models.c.id == model_id))
