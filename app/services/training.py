"""Queueing a training: check, store the data, then commit the job."""

import asyncio
import json
from functools import partial
from pathlib import Path

from sqlalchemy import Connection

from app.errors import Refusal
from app.services import intake, orders
from app.services.context import Context
from app.services.datasets import existing as existing_dataset
from app.services.datasets import file_stored, read_profile
from app.services.idempotency import RequestKey, stored_key
from app.services.inheritance import Parent
from app.services.intake import Upload
from app.services.models import existing, read_model
from app.services.orders import Order
from app.services.requests import UploadRequest
from app.services.threads import run_to_the_end
from app.services.training_job import TrainingJob, as_reread
from app.settings import Settings
from app.storage import datasets, idempotency, jobs, models
from app.storage.datasets import NewDataset
from app.storage.exclusive import exclusive
from app.storage.models import StoredModel
from app.storage.queue_signal import QueueSignal
from app.storage.schema import new_id
from app.tables.profile import DatasetProfile
from models_core.errors import DataError
from models_core.schema.inheritance import inherit
from models_core.schema.spec import Spec

SMALL_CELLS = 200_000
SMALL_ITERATIONS = 1_000


def check_admission(context: Context, key: str | None) -> None:
    """Refuses before the body is read, if the queue is full and this cannot be a retry."""
    with context.database.connect() as connection:
        if key is None or idempotency.find(connection, stored_key(key)) is None:
            check_room(connection, context.settings.max_queue)


async def train_on_json(context: Context, source: Path, key: str | None) -> StoredModel:
    pool, settings, request_key = context.pool, context.settings, RequestKey()
    if key is not None:
        request_key = await pool.read(source, orders.identify_json, source, key, settings)
        if earlier := await asyncio.to_thread(_made_earlier, context, request_key):
            return earlier
    order = await pool.read(source, orders.read_order, source, settings, None)
    if isinstance(order, orders.Like):
        parent = await asyncio.to_thread(_parent, context, order.name)
        order = await pool.read(source, orders.read_order, source, settings, parent)
    assert isinstance(order, Order)
    return await run_to_the_end(_queue, context, order, request_key)


async def train_on_upload(
    context: Context, upload: Upload, request: UploadRequest, key: str | None
) -> StoredModel:
    # Under `like`, to state a default is not the same as to leave it out.
    asked = request.model_dump(exclude_unset=request.like is not None)
    request_key = RequestKey.of(key, "upload", upload.digest, asked)
    if earlier := await asyncio.to_thread(_made_earlier, context, request_key):
        return earlier
    settings, parent = context.settings, None
    if request.like is not None:
        parent = await asyncio.to_thread(_parent, context, request.like)
    spec = await asyncio.to_thread(orders.first_spec, request, parent, settings)
    order = await context.pool.read(
        upload.path, orders.read_upload, upload, request, spec, parent, settings
    )
    return await run_to_the_end(_queue, context, order, request_key)


def _parent(context: Context, id_or_alias: str) -> Parent:
    return Parent.of(read_model(context, id_or_alias))


def _made_earlier(context: Context, request_key: RequestKey) -> StoredModel | None:
    model_id = request_key.look_up(context.database)
    return read_model(context, model_id) if model_id else None


def _queue(context: Context, order: Order, request_key: RequestKey) -> StoredModel:
    data = order.data
    profile = read_profile(context, data) if isinstance(data, str) else data.profile
    job = _checked_job(order, profile, context.settings)
    spec, profiles = job.spec(), [profile]
    if spec.validation.dataset_id is not None:
        test_profile = read_profile(context, spec.validation.dataset_id)
        intake.check_test_set(spec, profile, test_profile)
        profiles.append(test_profile)
    is_small = all(_looks_small(spec, each, context.settings) for each in profiles)
    commit = partial(_commit, context, order, job, profile, request_key, is_small=is_small)
    if isinstance(data, str):
        return commit(data)
    with file_stored(context, data, inline=True) as dataset:
        stored = commit(dataset)
    if stored.dataset_id != dataset.id:
        # Another request with the same key got there first.
        context.files.delete(dataset.id)
    return stored


def _checked_job(order: Order, profile: DatasetProfile, settings: Settings) -> TrainingJob:
    if order.parent is None:
        return TrainingJob.of(
            intake.checked_spec(Spec.model_validate(order.stated), profile, settings)
        )
    spec, notices = inherit(order.stated, order.parent.precedent, settings.limits, profile.columns)
    reread = order.parent.rereading(profile) if isinstance(order.data, str) else None
    if reread and profile.layout.version == 1:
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
        note = f" What the request leaves out comes from `like`, the model {order.parent.id}."
        if error.code == "not_a_number" and order.parent.decimal == ",":
            note += " That model reads numbers with a decimal comma."
        raise DataError(error.code, error.detail + note) from None
    return TrainingJob.of(spec, reread=reread, notices=notices)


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
    job: TrainingJob,
    profile: DatasetProfile,
    request_key: RequestKey,
    data: NewDataset | str,
    *,
    is_small: bool,
) -> StoredModel:
    spec, read_json = job.spec(), json.dumps(profile.read)
    with exclusive(context.database) as connection:
        if earlier := request_key.earlier(connection):
            return existing(connection, earlier, whole=True)
        check_room(connection, context.settings.max_queue)
        if isinstance(data, str):
            dataset_id = existing_dataset(connection, data).id
        else:
            datasets.add(connection, data)
            dataset_id = data.id
        needed = {"training": dataset_id}
        if spec.validation.dataset_id is not None:
            needed["test"] = existing_dataset(connection, spec.validation.dataset_id).id
        model_id = new_id()
        models.add(
            connection,
            model_id,
            order.name,
            spec,
            dataset_id,
            data_sha256=profile.sha256,
            read_json=read_json,
        )
        models.set_tags(connection, model_id, order.tags)
        request = job.model_dump_json(exclude_unset=True)
        jobs.add(connection, model_id, "training", request, needed, is_small=is_small)
        request_key.record(connection, "model_id", model_id)
        stored = existing(connection, model_id)
    QueueSignal(context.settings).send()
    return stored


def check_room(connection: Connection, limit: int) -> None:
    if jobs.count_queued(connection) >= limit:
        detail = f"{limit:,} jobs are already queued (LINSERVE_MAX_QUEUE). Try again later."
        raise Refusal(429, "queue_full", detail, retry_after=5)
