"""Importing a model that was exported as JSON."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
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
from models_core.errors import DataError, Notice
from models_core.model import Model
from models_core.records import Summary, TermEstimate
from models_core.spec import Spec

_INTERCEPT = "(intercept)"
_TOLERANCE = 1e-9
"""A tool that rewrites JSON may round the last digits."""
_CONTRADICTED = (
    "The imported `summary` disagreed with its `predictor`, so the table was made again from the "
    "predictor's coefficients. The standard errors were not for these, and are left out."
)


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
    return Export(model.spec, Document.of(_with_true_summary(model).to_json(), release), labels)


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


def _with_true_summary(model: Model) -> Model:
    """The predictor gives the answers, so a coefficient table that says otherwise is replaced."""
    stated, true = model.summary, _plain_summary(model)
    by_name = {(row.label, row.term): row.estimate for row in true.terms}
    if (
        Counter((row.label, row.term) for row in stated.terms) == Counter(by_name.keys())
        and all(_describes(row, by_name[row.label, row.term]) for row in stated.terms)
        and stated.baselines.items() <= true.baselines.items()
    ):
        return model
    advice = " If the predictor was edited, measure it again with POST /models/{model}/evaluate."
    notice = Notice(code="summary_replaced", message=_CONTRADICTED + advice)
    return model.model_copy(update={"summary": true, "warnings": [*model.warnings, notice]})


def _plain_summary(model: Model) -> Summary:
    """Gives as much of the coefficient table as the predictor alone tells."""
    predictor, terms = model.predictor, []
    for each in predictor.parameters():
        if model.spec.options.intercept or each.intercept:
            terms.append(TermEstimate(label=each.label, term=_INTERCEPT, estimate=each.intercept))
        for term, estimate in each.coefficients.items():
            terms.append(TermEstimate(label=each.label, term=term, estimate=estimate))
    levels = {column.name: column.baseline() for column in predictor.inputs}
    baselines = {name: level for name, level in levels.items() if level is not None}
    return Summary(terms=terms, baselines=baselines, reason=_CONTRADICTED)


def _describes(row: TermEstimate, coefficient: float) -> bool:
    """Tells whether a row's estimate, interval and ratio are all of this coefficient."""
    ratios = [ratio for ratio in (row.odds_ratio, row.rate_ratio) if ratio is not None]
    with np.errstate(over="ignore"):
        true_ratio = np.exp(coefficient)
    return (
        math.isclose(row.estimate, coefficient, rel_tol=_TOLERANCE)
        and (row.lower is None or row.lower <= row.estimate)
        and (row.upper is None or row.upper >= row.estimate)
        and all(math.isclose(ratio, true_ratio, rel_tol=_TOLERANCE) for ratio in ratios)
    )
