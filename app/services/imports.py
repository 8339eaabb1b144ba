"""Importing a model: a JSON export, or coefficients that were fitted elsewhere."""

import asyncio
import math
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import Field

from app.context import Context
from app.db import datasets, documents, jobs, models
from app.db.documents import Document
from app.db.idempotency import RequestKey
from app.db.models import StoredModel
from app.db.schema import new_id
from app.documents import parse_json, validated
from app.errors import Refusal
from app.services.coefficients import (
    Coefficients,
    check_sizes,
    model_of_coefficients,
    plain_summary,
)
from app.services.datasets import existing, run_on_dataset
from app.services.models import whole_model
from app.services.requests import Labels
from app.settings import Settings
from app.tables.names import spellings
from app.tables.profile import DatasetProfile
from app.tables.scoring_input.datasets import evaluation_loaders, input_loaders
from app.tables.store.dataset import columns_of, reading_rules
from models_core.blocks import LocalBlocks
from models_core.errors import DataError, Notice
from models_core.model import Model
from models_core.records import TermEstimate
from models_core.spec import Spec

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
class _Checked:
    """A model, checked and taken apart for storing."""

    spec: Spec
    document: Document
    labels: _ExportedLabels
    dataset_id: str | None = None
    owns_dataset: bool = False


async def import_model(
    context: Context,
    source: Path,
    labels: Labels,
    dataset_id: str | None = None,
    key: RequestKey = RequestKey(),  # noqa: B008
) -> StoredModel:
    """Registers the JSON in a file. The name in `labels` replaces its own, and the tags join its.

    `dataset_id` is for coefficients, in place of the one in the file.
    """
    found = await context.pool.read(source, _read, source, dataset_id, context.settings)
    if isinstance(found, Coefficients):
        measure = partial(_with_dataset, found, context.settings)
        checked = await run_on_dataset(context, found.dataset_id or "", measure)
    else:
        checked = found
    return await asyncio.to_thread(_add, context, checked, labels, key)


def _read(source: Path, dataset_id: str | None, settings: Settings) -> _Checked | Coefficients:
    """Coefficients that name a dataset come back as they are, as only the API can look that up."""
    text = source.read_bytes()
    document = parse_json(text, settings.max_json_depth)
    if not isinstance(document, dict) or not document.keys() & {"algorithm", "parameters"}:
        if dataset_id is not None:
            detail = "An export has its own figures. Only coefficients take a dataset."
            raise Refusal(422, "option_not_applicable", detail)
        return _checked_export(text, settings)
    given = validated(Coefficients, document | ({"dataset_id": dataset_id} if dataset_id else {}))
    model = model_of_coefficients(given, settings)
    return _checked_coefficients(given, model) if given.dataset_id is None else given


def _checked_export(text: bytes, settings: Settings) -> _Checked:
    model = Model.from_json(text)
    predictor = model.predictor
    check_sizes(
        settings,
        classes=len(predictor.classes or []),
        columns=len(predictor.array_columns),
        terms=max(len(predictor.terms), len(predictor.coefficients[0])),
    )
    labels = validated(_ExportedLabels, model.model_dump(include={*_ExportedLabels.model_fields}))
    # Only the first release wrote version 1 of the format.
    release = labels.linserve_version or ("1.0.0" if model.version == 1 else None)
    return _Checked(model.spec, Document.of(_with_true_summary(model).to_json(), release), labels)


def _checked_coefficients(given: Coefficients, model: Model, sha256: str | None = None) -> _Checked:
    labels = _ExportedLabels(name=given.name, tags=given.tags, data_sha256=sha256)
    document = Document.of(model.model_dump_json(), None)
    return _Checked(model.spec, document, labels, given.dataset_id, given.owns_dataset)


def _with_dataset(
    given: Coefficients, settings: Settings, url: str, profile: DatasetProfile
) -> _Checked:
    # It is imported here, so that the API's process never loads the fitters.
    from models_core.training.imported import measure_import

    model = model_of_coefficients(given, settings)
    is_labelled = bool(spellings([given.target], columns_of(profile))[given.target])
    notices: list[Notice] = []
    try:
        model = _reading_as(model, profile, is_labelled)
        if is_labelled:
            loaders = evaluation_loaders(url, profile, model, notices)
        else:
            loaders = input_loaders(url, profile, model.predictor)
        ruled = {*(given.blanks.keys() - given.baselines.keys()), *given.unseen}
        model = measure_import(model, LocalBlocks(loaders), ruled, is_labelled, given.held_out)
    except DataError as error:
        raise DataError(error.code, f"In the dataset: {error.detail}") from None
    model = model.model_copy(update={"warnings": [*model.warnings, *notices]})
    return _checked_coefficients(given, model, profile.sha256 if model.metrics.train else None)


def _reading_as(model: Model, profile: DatasetProfile, is_labelled: bool) -> Model:
    """The model, with the dataset's decimal marks, units and codes for a blank."""
    spec, predictor = model.spec, model.predictor
    if not is_labelled:
        spec = spec.model_copy(update={"target": predictor.features[0]})
    rules = reading_rules(profile, spec)
    for column in predictor.inputs:
        own = rules.get(column.name, column.rules)
        rules[column.name] = own.model_copy(update={"flags": column.rules.flags})
    predictor = predictor.with_readings(rules, model.spec.roles.values())
    return model.model_copy(update={"predictor": predictor})


def _add(context: Context, checked: _Checked, given: Labels, key: RequestKey) -> StoredModel:
    model_id, own, dataset_id = new_id(), checked.labels, checked.dataset_id
    labels = validated(Labels, {"tags": (own.tags or {}) | (given.tags or {})})
    name = own.name if given.name is None else given.name
    with context.database.exclusive() as connection:
        if earlier := key.earlier(connection):
            return whole_model(connection, earlier)
        if dataset_id is not None:
            # It may have been deleted meanwhile, and then no sample of its rows may be stored.
            existing(connection, dataset_id)
            if checked.owns_dataset and (
                jobs.that_needs(connection, dataset_id)
                or not datasets.make_inline(connection, dataset_id)
            ):
                detail = "A model or a job uses this dataset. Leave out `owns_dataset`."
                raise Refusal(409, "dataset_in_use", detail)
        models.add(
            connection, model_id, name, checked.spec, dataset_id, data_sha256=own.data_sha256
        )
        models.set_tags(connection, model_id, labels.tags or {})
        documents.add(connection, model_id, checked.document)
        key.record(connection, "model_id", model_id)
        return whole_model(connection, model_id)


def _with_true_summary(model: Model) -> Model:
    """The predictor gives the answers, so a coefficient table that says otherwise is replaced."""
    stated, true = model.summary, plain_summary(model.spec, model.predictor, _CONTRADICTED)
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
