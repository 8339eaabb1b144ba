"""Reading, relabelling, cancelling, deleting and importing models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field
from sqlalchemy import Connection

from app.context import Context
from app.db import aliases, datasets, documents, jobs, models, scorings
from app.db.documents import Document
from app.db.exclusive import exclusive
from app.db.models import StoredModel
from app.db.schema import UNFINISHED, new_id
from app.documents import parse_json, validated
from app.errors import Refusal
from app.services.requests import Labels, split_tag
from app.settings import Settings
from models_core.errors import DataError, quote
from models_core.model import Model
from models_core.spec import Spec


def read_model(context: Context, id_or_alias: str) -> StoredModel:
    with context.database.connect() as connection:
        return existing(connection, id_or_alias, whole=True)


def ready_model(context: Context, id_or_alias: str) -> tuple[str, Model]:
    stored = read_model(context, id_or_alias)
    if stored.model is None:
        # A failure's cause may quote training data, which a key that only scores must not see.
        raise not_ready(stored, with_cause=not context.settings.predict_keys)
    return stored.id, stored.model


def existing(connection: Connection, id_or_alias: str, *, whole: bool = False) -> StoredModel:
    if stored := models.find(connection, id_or_alias, whole=whole):
        return stored
    detail = f"No model has the ID or alias {quote(id_or_alias)}. GET /models lists them."
    raise Refusal(404, "model_not_found", detail)


def not_ready(stored: StoredModel, *, with_cause: bool = True) -> Refusal:
    if stored.status in UNFINISHED:
        detail = (
            f"The model is still {stored.status}. GET /models/{stored.id}?wait=60 waits for it."
        )
        return Refusal(409, "model_not_ready", detail, retry_after=1)
    if stored.status == "cancelled":
        return Refusal(409, "model_failed", "The model's training was cancelled. Train it again.")
    if with_cause:
        return Refusal(409, "model_failed", f"The model failed to train: {stored.error_detail}")
    detail = f"The model failed to train ({stored.error_code}). GET /models/{stored.id} says why."
    return Refusal(409, "model_failed", detail)


def list_models(
    context: Context, filters: Mapping[str, str], limit: int, offset: int, tags: Sequence[str] = ()
) -> tuple[list[StoredModel], int]:
    """A model must have all the `tags`, each given as `team:risk`, or as `team` for any value."""
    with context.database.connect() as connection:
        return models.page(connection, filters, limit, offset, [split_tag(tag) for tag in tags])


def relabel_model(
    context: Context, id_or_alias: str, name: str | None, tags: Mapping[str, str] | None
) -> StoredModel:
    """None leaves a label as it is. No process caches labels, so all see the change at once."""
    with exclusive(context.database) as connection:
        model_id = existing(connection, id_or_alias).id
        if name is not None:
            models.rename(connection, model_id, name or None)
        if tags is not None:
            models.set_tags(connection, model_id, tags)
    return read_model(context, model_id)


def cancel_model(context: Context, id_or_alias: str) -> StoredModel:
    with exclusive(context.database) as connection:
        model_id = existing(connection, id_or_alias).id
        jobs.cancel(connection, model_id)
        return existing(connection, model_id, whole=True)


def delete_model(context: Context, id_or_alias: str) -> str:
    """Deletes the model and stops its training. Returns its ID."""
    with exclusive(context.database) as connection:
        stored = existing(connection, id_or_alias)
        if name := aliases.name_of(connection, stored.id):
            detail = f"The alias {quote(name)} names this model. Move or delete the alias first."
            raise Refusal(409, "model_in_use", detail)
        if scoring_id := scorings.that_needs(connection, stored.id):
            detail = (
                f"The scoring {scoring_id} still needs this model. Let it finish, or cancel it."
            )
            raise Refusal(409, "model_in_use", detail)
        jobs.remove(connection, stored.id)
        models.remove(connection, stored.id)
        own_dataset = stored.dataset_id if stored.owns_dataset else None
        if own_dataset:
            datasets.remove(connection, own_dataset)
    if own_dataset:
        context.files.delete(own_dataset)
    return stored.id


class _ExportedLabels(Labels):
    data_sha256: str | None = Field(None, pattern="^[0-9a-f]{64}$")
    linserve_version: str | None = Field(None, pattern="^[0-9A-Za-z.+!_-]{1,50}$")


@dataclass(frozen=True)
class Export:
    """An export, checked and taken apart for storing."""

    spec: Spec
    document: Document
    labels: _ExportedLabels


def check_export(source: Path, settings: Settings) -> Export:
    """Reads a file that should hold a JSON export."""
    text = source.read_bytes()
    parse_json(text, settings.max_json_depth)
    model = Model.from_json(text)
    predictor = model.predictor
    sizes = {
        "classes": (len(predictor.classes or []), settings.max_classes),
        "columns": (len(predictor.array_columns), settings.max_columns),
        "terms": (max(len(predictor.terms), len(predictor.coefficients[0])), settings.max_terms),
    }
    for what, (size, limit) in sizes.items():
        if size > limit:
            detail = f"The model has {size:,} {what}; LINSERVE_MAX_{what.upper()} is {limit:,}."
            raise DataError(f"too_many_{what}", detail)
    labels = validated(_ExportedLabels, model.model_dump(include={*_ExportedLabels.model_fields}))
    # Only the first release wrote version 1 of the format.
    release = labels.linserve_version or ("1.0.0" if model.version == 1 else None)
    return Export(model.spec, Document.of(model.to_json(), release), labels)


def add_export(context: Context, export: Export, given: Labels) -> StoredModel:
    """The `given` name replaces the export's own, and the given tags join its tags."""
    model_id, own = new_id(), export.labels
    labels = validated(Labels, {"tags": (own.tags or {}) | (given.tags or {})})
    name = own.name if given.name is None else given.name
    with context.database.begin() as connection:
        models.add(connection, model_id, name, export.spec, None, data_sha256=own.data_sha256)
        models.set_tags(connection, model_id, labels.tags or {})
        documents.add(connection, model_id, export.document)
        return existing(connection, model_id, whole=True)
