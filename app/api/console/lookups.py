"""The light readings of models and datasets that several pages need."""

from collections.abc import Iterable
from typing import Any

from app.services import aliases, datasets, models
from app.services.context import Context
from app.storage.datasets import ListedDataset
from app.storage.models import StoredModel, find

MOST_CHOICES = 200
"""A list to choose from has the newest this many."""


def heading(context: Context, name: str) -> dict[str, Any]:
    """The variables of model_base.html."""
    with context.database.connect() as connection:
        subject = models.existing(connection, name)
    return {"subject": subject, "aliases": aliases_of(context, subject.id)}


def aliases_of(context: Context, model_id: str) -> list[str]:
    return aliases.names_by_model(context, [model_id]).get(model_id, [])


def models_by_id(context: Context, ids: Iterable[str | None]) -> dict[str, StoredModel]:
    """Those that still exist, without their documents."""
    with context.database.connect() as connection:
        found = [find(connection, each, whole=False) for each in set(ids) if each]
    return {stored.id: stored for stored in found if stored}


def dataset_choices(context: Context, chosen: str | None) -> list[ListedDataset]:
    """An old dataset that was chosen stays a choice, or its form would drop it in silence."""
    found, _ = datasets.list_datasets(context, MOST_CHOICES, 0)
    if chosen and all(dataset.id != chosen for dataset in found):
        found.append(datasets.read_dataset(context, chosen))
    return found
