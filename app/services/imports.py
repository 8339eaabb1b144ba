"""Importing a model that was exported as JSON."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from app.context import Context
from app.db import documents, models
from app.db.documents import Document
from app.db.models import StoredModel
from app.db.schema import new_id
from app.documents import parse_json, validated
from app.services.models import whole_model
from app.services.requests import Labels
from app.settings import Settings
from models_core.errors import DataError
from models_core.model import Model
from models_core.spec import Spec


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
        return whole_model(connection, model_id)
