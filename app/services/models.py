"""Reading, cancelling, deleting and importing models."""

from collections.abc import Mapping
from pathlib import Path

from sqlalchemy import Connection

from app.errors import Refusal
from app.services.context import Context
from app.services.documents import parse_json
from app.settings import Settings
from app.storage import aliases, datasets, jobs, models
from app.storage.exclusive import exclusive
from app.storage.models import StoredModel
from app.storage.schema import UNFINISHED, new_id
from models_core.errors import DataError, quote
from models_core.model import Model
from models_core.schema.spec import Spec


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
    context: Context, filters: Mapping[str, str], limit: int, offset: int
) -> tuple[list[StoredModel], int]:
    with context.database.connect() as connection:
        return models.page(connection, filters, limit, offset)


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
        jobs.remove(connection, stored.id)
        models.remove(connection, stored.id)
        own_dataset = stored.dataset_id if stored.owns_dataset else None
        if own_dataset:
            datasets.remove(connection, own_dataset)
    if own_dataset:
        context.files.delete(own_dataset)
    return stored.id


def check_export(source: Path, settings: Settings) -> tuple[Spec, str]:
    """Gives the spec and the document to store, from a file that should hold a JSON export."""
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
    return model.spec, model.to_json()


def add_export(context: Context, name: str | None, spec: Spec, document: str) -> StoredModel:
    model_id = new_id()
    with context.database.begin() as connection:
        models.add(connection, model_id, name, spec, dataset_id=None)
        models.add_document(connection, model_id, document)
        return existing(connection, model_id, whole=True)
