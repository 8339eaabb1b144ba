"""Queueing a training: check the request, store the data, then commit the job."""

import asyncio
import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from sqlalchemy import Connection

from app.context import Context, run_to_the_end
from app.db import datasets, jobs, models
from app.db.datasets import NewDataset
from app.db.idempotency import RequestKey
from app.db.models import Source, StoredModel
from app.documents import parse_json, validated
from app.errors import Refusal
from app.services import intake
from app.services.algorithms import algorithm_like, chosen_spec
from app.services.combining import Combination
from app.services.comparison import model_of
from app.services.datasets import existing as existing_dataset
from app.services.datasets import file_stored, read_profile
from app.services.intake import Staged, Upload, stage_upload
from app.services.jobs import SMALL_CELLS, submit
from app.services.models import read_model, whole_model
from app.services.requests import (
    NamedSpec,
    TrainingJob,
    TrainingRequest,
    UploadRequest,
    as_reread,
    training_role,
)
from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.profile import DatasetProfile
from models_core.columns.parsing import DecimalMark
from models_core.errors import DataError, Notice
from models_core.inheritance import Json, Precedent, inherit
from models_core.spec import Spec
from models_core.spec_checks import check_spec
from models_core.table import level_name

if TYPE_CHECKING:
    from app.tables.readers.cells import Batch

SMALL_ITERATIONS = 1_000
LAYOUT = {"delimiter", "encoding", "sheet", "header", "names"}
"""The `read` options that hold for each file from one source, as does a count in `skip_rows`.
The numbers of lines to leave out, and `keep_totals`, speak of one file alone."""


@dataclass(frozen=True)
class Parent:
    """The model that `like` names. It is small, as it goes to a helper."""

    id: str
    precedent: Precedent
    layout: ReadOptions
    decimal: DecimalMark | None
    """The mark of its numbers, if training showed one and no other."""
    missing_values: list[str | float]

    @classmethod
    def of(cls, stored: StoredModel) -> Self:
        model = model_of(stored)
        predictor, read = model.predictor, stored.read_options(ReadOptions)
        rules = [*(column.rules for column in predictor.inputs), *predictor.role_readings.values()]
        marks = {rule.decimal for rule in rules if rule.decimal}
        # A column's own sentinels carry over with the spec, and must not spread to the others.
        own = {level_name(code) for codes in model.spec.sentinels.values() for code in codes}
        codes = dict.fromkeys(code for rule in rules for code in rule.missing_values)
        kept = LAYOUT | ({"skip_rows"} if isinstance(read.skip_rows, int) else set())
        return cls(
            stored.id,
            Precedent.of(model.spec, predictor),
            ReadOptions(**read.model_dump(include=kept, exclude_defaults=True)),
            marks.pop() if len(marks) == 1 else None,
            [code for code in codes if code not in own],
        )

    def inherited(
        self, stated: Json, profile: DatasetProfile | None, settings: Settings
    ) -> tuple[Spec, list[Notice]]:
        """The request's spec, with this model's settings where it is silent."""
        if "algorithm" not in stated:
            stated = stated | {"algorithm": algorithm_like(self.precedent.spec, stated, profile)}
        return inherit(stated, self.precedent, settings.limits, profile.columns if profile else ())

    def read_options(self, stated: ReadOptions, *, with_layout: bool) -> ReadOptions:
        """A point is not passed on here, as it would refuse a file that proves to have commas."""
        given = stated.model_dump(exclude_unset=True, exclude_none=True)
        inherited = self.layout.model_dump(exclude_defaults=True) if with_layout else {}
        if stated.header or stated.names:
            inherited = {k: value for k, value in inherited.items() if k not in ("header", "names")}
        cells = {
            "missing_values": self.missing_values,
            "decimal": "," if self.decimal == "," else None,
        }
        return stated.model_copy(update=inherited | cells | given)

    def rereading(self, profile: DatasetProfile) -> ReadOptions | None:
        """The rules that a dataset lacks, as it was read before anything named this model."""
        codes = [] if profile.missing_values else self.missing_values
        is_in_doubt = any(
            c.reading and not c.reading.decimal_is_known for c in profile.layout.columns
        )
        decimal = self.decimal if self.decimal == "," and is_in_doubt else None
        if not codes and not decimal:
            return None
        return ReadOptions().model_copy(update={"decimal": decimal, "missing_values": codes})


@dataclass(frozen=True)
class Order:
    """A training request whose data has been read, and which is yet to be queued."""

    name: str | None
    tags: dict[str, str]
    stated: Json
    """The fields of a spec that the request gave."""
    parent: Parent | None
    data: Staged | list[str]
    """A table of its own, or the IDs of datasets."""

    @classmethod
    def of(cls, request: NamedSpec, parent: Parent | None, data: Staged | list[str]) -> Self:
        return cls(request.name, request.tags, request.stated(), parent, data)


class Plan(NamedTuple):
    """A training that has passed every check that needs no pass over the rows."""

    job: TrainingJob
    profiles: list[DatasetProfile]
    """Of each dataset that it trains on."""
    is_small: bool


class Like(NamedTuple):
    """A body that names a model, which only the API process can look up."""

    name: str


async def train_on_json(context: Context, source: Path, key: str | None) -> StoredModel:
    pool, settings, request_key = context.pool, context.settings, RequestKey()
    if key is not None:
        request_key = await pool.read(source, _identify_json, source, key, settings)
        if earlier := await asyncio.to_thread(_made_earlier, context, request_key):
            return earlier
    order = await pool.read(source, _read_order, source, settings, None)
    if isinstance(order, Like):
        parent = await asyncio.to_thread(_parent, context, order.name)
        order = await pool.read(source, _read_order, source, settings, parent)
    assert isinstance(order, Order)
    return await run_to_the_end(_queue, context, order, request_key)


async def train_on_upload(
    context: Context, upload: Upload, request: UploadRequest, key: str | None
) -> StoredModel:
    # Under `like`, or with no algorithm, to state a default is not the same as to leave it out.
    asked = request.model_dump(exclude_unset=request.like is not None)
    if request.like is None and request.algorithm is None:
        asked["transform"] = request.stated().get("transform", {})
    request_key = RequestKey.of(key, "upload", upload.digest, asked)
    if earlier := await asyncio.to_thread(_made_earlier, context, request_key):
        return earlier
    settings, parent = context.settings, None
    if request.like is not None:
        parent = await asyncio.to_thread(_parent, context, request.like)
    spec = await asyncio.to_thread(_first_spec, request, parent, settings)
    order = await context.pool.read(
        upload.path, _read_upload, upload, request, spec, parent, settings
    )
    return await run_to_the_end(_queue, context, order, request_key)


def plan(context: Context, request: TrainingRequest) -> TrainingJob:
    """What a request on stored datasets would train, or its refusal. It queues nothing."""
    parent = None if request.like is None else _parent(context, request.like)
    return _plan(context, Order.of(request, parent, request.dataset_ids)).job


def _identify_json(source: Path, key: str, settings: Settings) -> RequestKey:
    return RequestKey.of(key, "train", parse_json(source.read_bytes(), settings.max_json_depth))


def _read_order(source: Path, settings: Settings, parent: Parent | None) -> Order | Like:
    document, batches = intake.parse_training_body(source, settings)
    request = validated(TrainingRequest, document)
    if request.like is not None and parent is None:
        return Like(request.like)
    spec = _first_spec(request, parent, settings)
    if request.dataset_ids:
        return Order.of(request, parent, request.dataset_ids)
    stage = partial(_stage_rows, request, batches, spec, source, settings)
    staged = _staged(stage, ReadOptions(), parent, is_file=False)
    with source.open("rb") as body:
        staged.profile.sha256 = hashlib.file_digest(body, "sha256").hexdigest()
    return Order.of(request, parent, staged)


def _read_upload(
    upload: Upload, request: UploadRequest, spec: Spec, parent: Parent | None, settings: Settings
) -> Order:
    stage = partial(stage_upload, upload, settings=settings, spec=spec)
    staged = _staged(stage, request.read, parent, is_file=True)
    return Order.of(request, parent, staged)


def _first_spec(request: NamedSpec, parent: Parent | None, settings: Settings) -> Spec:
    """The spec as far as it can be known before the data is read, and checked if it is final."""
    stated = request.stated()
    if parent:
        return parent.inherited(stated, None, settings)[0]
    spec = chosen_spec(stated, None, settings.limits)
    return check_spec(spec, None, settings.limits) if "algorithm" in stated else spec


def _staged(
    stage: Callable[[ReadOptions], Staged],
    stated: ReadOptions,
    parent: Parent | None,
    *,
    is_file: bool,
) -> Staged:
    if parent is None:
        return stage(stated)
    read = parent.read_options(stated, with_layout=is_file)
    try:
        return stage(read)
    except DataError as error:
        if error.code == "ambiguous_number" and parent.decimal and not read.decimal:
            return stage(read.model_copy(update={"decimal": parent.decimal}))
        if error.code in ("option_not_applicable", "wrong_encoding"):
            # This file is of another form, to which the layout does not apply.
            return stage(parent.read_options(stated, with_layout=False))
        if taken := [f"`read.{k}`" for k, value in read if value != getattr(stated, k)]:
            note = f" Note that `like` has set {', '.join(taken)}, which the request can override."
            raise DataError(error.code, error.detail + note) from None
        raise


def _stage_rows(
    request: TrainingRequest,
    batches: "list[Batch]",
    spec: Spec,
    source: Path,
    settings: Settings,
    read: ReadOptions,
) -> Staged:
    from app.tables.store.ingest import ingest_arrays, ingest_batches, ingest_rows

    count = sum(batch.rows for batch in batches) or len(request.rows or request.X or [])
    limit = settings.max_request_rows
    if count > limit:
        detail = (
            f"The request has {count:,} rows, over the limit of {limit:,} "
            "(LINSERVE_MAX_REQUEST_ROWS). Upload them as a file."
        )
        raise Refusal(413, "too_many_rows", detail)
    destination = source.with_name("table.parquet")
    if batches:
        return Staged(destination, ingest_batches(batches, destination, spec, read))
    if request.rows is not None:
        return Staged(destination, ingest_rows(request.rows, destination, settings, spec, read))
    profile = ingest_arrays(request.X or [], request.y or [], destination, settings, spec, read)
    return Staged(destination, profile, positional=True)


def _parent(context: Context, id_or_alias: str) -> Parent:
    return Parent.of(read_model(context, id_or_alias))


def _made_earlier(context: Context, request_key: RequestKey) -> StoredModel | None:
    model_id = request_key.look_up(context.database)
    return read_model(context, model_id) if model_id else None


def _queue(context: Context, order: Order, request_key: RequestKey) -> StoredModel:
    commit = partial(_commit, context, order, _plan(context, order), request_key)
    if not isinstance(order.data, Staged):
        return commit(order.data)
    with file_stored(context, order.data, inline=True) as dataset:
        stored = commit(dataset)
    if stored.dataset_id != dataset.id:
        # Another request with the same key got there first.
        context.files.delete(dataset.id)
    return stored


def _plan(context: Context, order: Order) -> Plan:
    if isinstance(order.data, Staged):
        ids, profiles = [], [order.data.profile]
    else:
        ids, profiles = order.data, [read_profile(context, each) for each in order.data]
    digests = [profile.sha256 for profile in profiles if profile.sha256]
    if len(set(ids)) < len(ids) or len(set(digests)) < len(digests):
        detail = "`dataset_id` lists the same data twice, which would count each row twice."
        raise Refusal(422, "invalid_request", f"{detail} List it once.")
    combination = Combination.of(profiles)
    whole = combination.profile()
    job = _checked_job(order, combination, whole, context.settings)
    spec, tables = job.spec(), [whole]
    if spec.validation.dataset_id is not None:
        test_profile = read_profile(context, spec.validation.dataset_id)
        if test_profile.sha256 in digests or spec.validation.dataset_id in ids:
            detail = (
                "`validation.dataset_id` holds the training rows, so it cannot test the model. "
                "Leave it out, or name a dataset of other rows."
            )
            raise DataError("training_data", detail)
        intake.check_test_set(spec, whole, test_profile)
        tables.append(test_profile)
    return Plan(job, profiles, all(_looks_small(spec, each, context.settings) for each in tables))


def _checked_job(
    order: Order, combination: Combination, profile: DatasetProfile, settings: Settings
) -> TrainingJob:
    parent, reread = order.parent, None
    if parent is None:
        spec, notices = chosen_spec(order.stated, profile, settings.limits), list[Notice]()
    else:
        spec, notices = parent.inherited(order.stated, profile, settings)
        reread = None if isinstance(order.data, Staged) else parent.rereading(profile)
    spec, left_out = combination.restricted(spec)
    if reread and any(each.layout.version == 1 for each in combination.datasets):
        detail = (
            "Release 1.0.0 stored this dataset, so it cannot take the codes for a blank of "
            "the model in `like`. Upload the file again."
        )
        raise DataError("option_not_applicable", detail)
    if reread:
        profile = as_reread(profile, reread, spec)
    try:
        spec = intake.checked_spec(spec, profile, settings)
    except DataError as error:
        raise DataError(error.code, error.detail + _origin_note(order, spec, error)) from None
    return TrainingJob.of(spec, reread=reread, notices=[*left_out, *notices])


def _origin_note(order: Order, spec: Spec, error: DataError) -> str:
    """Says where a refused spec got what the request did not state."""
    if parent := order.parent:
        note = f" What the request leaves out comes from `like`, the model {parent.id}."
        if error.code == "not_a_number" and parent.decimal == ",":
            note += " That model reads numbers with a decimal comma."
        return note
    if "algorithm" not in order.stated and error.code == "option_not_applicable":
        return f" With no `algorithm` given, {spec.algorithm} was chosen for this target."
    return ""


def _looks_small(spec: Spec, profile: DatasetProfile, settings: Settings) -> bool:
    """Guesses whether the fit will take moments, so that it may pass a long one in the queue."""
    if settings.dask_scheduler and profile.rows >= settings.cluster_min_rows:
        return False
    # The other solvers converge in few iterations, however many they are allowed.
    may_use_every_iteration = spec.family.is_sequential or spec.options.chosen_solver == "gd"
    if may_use_every_iteration and (spec.options.max_iterations or 0) > SMALL_ITERATIONS:
        return False
    return profile.rows * len(spec.features or profile.columns) <= SMALL_CELLS


def _commit(
    context: Context,
    order: Order,
    planned: Plan,
    request_key: RequestKey,
    data: NewDataset | list[str],
) -> StoredModel:
    spec, profiles = planned.job.spec(), planned.profiles

    def add(connection: Connection, model_id: str) -> None:
        if isinstance(data, NewDataset):
            datasets.add(connection, data)
            ids = [data.id]
        else:
            ids = [existing_dataset(connection, each).id for each in data]
        needed = {training_role(at): dataset_id for at, dataset_id in enumerate(ids)}
        if spec.validation.dataset_id is not None:
            needed["test"] = existing_dataset(connection, spec.validation.dataset_id).id
        models.add(
            connection,
            model_id,
            order.name,
            spec,
            ids[0],
            data_sha256=profiles[0].sha256 if len(ids) == 1 else None,
            read_json=json.dumps(profiles[0].read),
            parent_id=order.parent.id if order.parent else None,
        )
        if len(ids) > 1:
            sources = [
                Source(*pair) for pair in zip(ids, (p.sha256 for p in profiles), strict=True)
            ]
            models.add_sources(connection, model_id, sources)
        models.set_tags(connection, model_id, order.tags)
        request = planned.job.model_dump_json(exclude_unset=True)
        jobs.add(connection, model_id, "training", request, needed, is_small=planned.is_small)

    return submit(context, request_key, "model_id", add, whole_model)
