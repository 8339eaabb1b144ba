"""Queueing a training: check, store the data, then commit the job."""

import asyncio
from pathlib import Path

from sqlalchemy import Connection

from app.errors import Refusal
from app.services import intake
from app.services.context import Context
from app.services.datasets import existing as existing_dataset
from app.services.datasets import file_stored, read_profile
from app.services.idempotency import RequestKey, stored_key
from app.services.intake import Order, Upload
from app.services.models import existing, read_model
from app.services.requests import UploadRequest
from app.services.threads import run_to_the_end
from app.settings import Settings
from app.storage import datasets, idempotency, jobs, models
from app.storage.datasets import NewDataset
from app.storage.exclusive import exclusive
from app.storage.models import StoredModel
from app.storage.queue_signal import QueueSignal
from app.storage.schema import new_id
from app.tables.profile import DatasetProfile
from models_core.schema.checks import check_spec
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
        request_key = await pool.read(source, intake.identify_json, source, key, settings)
        if earlier := await asyncio.to_thread(_made_earlier, context, request_key):
            return earlier
    order = await pool.read(source, intake.read_order, source, settings)
    return await run_to_the_end(_queue, context, order, request_key)


async def train_on_upload(
    context: Context, upload: Upload, request: UploadRequest, key: str | None
) -> StoredModel:
    settings, spec = context.settings, request.spec()
    check_spec(spec, None, settings.limits)
    request_key = RequestKey.of(key, "upload", upload.digest, request.model_dump())
    if earlier := await asyncio.to_thread(_made_earlier, context, request_key):
        return earlier
    staged = await context.pool.read(
        upload.path, intake.stage_upload, upload, request.read, settings, spec
    )
    return await run_to_the_end(_queue, context, Order(request.name, spec, staged), request_key)


def _made_earlier(context: Context, request_key: RequestKey) -> StoredModel | None:
    model_id = request_key.look_up(context.database)
    return read_model(context, model_id) if model_id else None


def _queue(context: Context, order: Order, request_key: RequestKey) -> StoredModel:
    data = order.data
    profile = read_profile(context, data) if isinstance(data, str) else data.profile
    spec = intake.checked_spec(order.spec, profile, context.settings)
    profiles = [profile]
    if spec.validation.dataset_id is not None:
        test_profile = read_profile(context, spec.validation.dataset_id)
        intake.check_test_set(spec, profile, test_profile)
        profiles.append(test_profile)
    is_small = all(_looks_small(spec, each, context.settings) for each in profiles)
    if isinstance(data, str):
        return _commit(
            context, order.name, spec, data, request_key, profile.sha256, is_small=is_small
        )
    with file_stored(context, data, inline=True) as dataset:
        stored = _commit(
            context, order.name, spec, dataset, request_key, profile.sha256, is_small=is_small
        )
    if stored.dataset_id != dataset.id:
        # Another request with the same key got there first.
        context.files.delete(dataset.id)
    return stored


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
    name: str | None,
    spec: Spec,
    data: NewDataset | str,
    request_key: RequestKey,
    sha256: str | None,
    *,
    is_small: bool,
) -> StoredModel:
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
        models.add(connection, model_id, name, spec, dataset_id, data_sha256=sha256)
        request = spec.model_dump_json(exclude_unset=True)
        jobs.add(connection, model_id, "training", request, needed, is_small=is_small)
        request_key.record(connection, "model_id", model_id)
        stored = existing(connection, model_id)
    QueueSignal(context.settings).send()
    return stored


def check_room(connection: Connection, limit: int) -> None:
    if jobs.count_queued(connection) >= limit:
        detail = f"{limit:,} jobs are already queued (LINSERVE_MAX_QUEUE). Try again later."
        raise Refusal(429, "queue_full", detail, retry_after=5)
