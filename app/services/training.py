"""Queueing a training: check, store the data, then commit the job."""

import asyncio
from pathlib import Path

from sqlalchemy import Connection

from app.errors import Refusal
from app.services import intake
from app.services.context import Context
from app.services.datasets import existing as existing_dataset
from app.services.datasets import file_stored, read_profile
from app.services.idempotency import Attempt, stored_key
from app.services.intake import Order, Upload
from app.services.models import existing, read_model
from app.services.requests import UploadRequest
from app.storage import datasets, idempotency, models
from app.storage.datasets import NewDataset
from app.storage.exclusive import exclusive
from app.storage.models import StoredModel
from app.storage.queue_signal import QueueSignal
from app.storage.schema import new_id
from models_core.schema.checks import check_spec
from models_core.schema.spec import Spec


def check_admission(context: Context, key: str | None) -> None:
    """Refuses before the body is read, if the queue is full and this cannot be a retry."""
    with context.database.connect() as connection:
        if key is None or idempotency.find(connection, stored_key(key)) is None:
            _check_room(connection, context.settings.max_queue)


async def train_on_json(context: Context, source: Path, key: str | None) -> StoredModel:
    pool, settings, attempt = context.pool, context.settings, Attempt()
    if key is not None:
        attempt = await pool.read(source, intake.identify_json, source, key, settings)
        if earlier := await asyncio.to_thread(_made_earlier, context, attempt):
            return earlier
    order = await pool.read(source, intake.read_order, source, settings)
    return await asyncio.to_thread(_queue, context, order, attempt)


async def train_on_upload(
    context: Context, upload: Upload, request: UploadRequest, key: str | None
) -> StoredModel:
    settings, spec = context.settings, request.spec()
    check_spec(spec, None, settings.limits)
    attempt = Attempt.of(key, "upload", upload.digest, request.model_dump())
    if earlier := await asyncio.to_thread(_made_earlier, context, attempt):
        return earlier
    staged = await context.pool.read(
        upload.path, intake.stage_upload, upload, request.read, settings
    )
    return await asyncio.to_thread(_queue, context, Order(request.name, spec, staged), attempt)


def _made_earlier(context: Context, attempt: Attempt) -> StoredModel | None:
    model_id = attempt.look_up(context.database)
    return read_model(context, model_id) if model_id else None


def _queue(context: Context, order: Order, attempt: Attempt) -> StoredModel:
    data = order.data
    profile = read_profile(context, data) if isinstance(data, str) else data.profile
    spec = intake.checked_spec(order.spec, profile, context.settings)
    if isinstance(data, str):
        return _commit(context, order.name, spec, data, attempt)
    with file_stored(context, data, inline=True) as dataset:
        stored = _commit(context, order.name, spec, dataset, attempt)
    if stored.dataset_id != dataset.id:
        # Another attempt with the same key got there first.
        context.files.delete(dataset.id)
    return stored


def _commit(
    context: Context, name: str | None, spec: Spec, data: NewDataset | str, attempt: Attempt
) -> StoredModel:
    with exclusive(context.database) as connection:
        if earlier := attempt.earlier(connection):
            return existing(connection, earlier, whole=True)
        _check_room(connection, context.settings.max_queue)
        if isinstance(data, str):
            dataset_id = existing_dataset(connection, data).id
        else:
            datasets.add(connection, data)
            dataset_id = data.id
        model_id = new_id()
        models.add_queued(connection, model_id, name, spec, dataset_id)
        attempt.record(connection, "model_id", model_id)
        stored = existing(connection, model_id)
    QueueSignal(context.settings).ring()
    return stored


def _check_room(connection: Connection, limit: int) -> None:
    if models.count_queued(connection) >= limit:
        detail = f"{limit:,} trainings are already queued (LINSERVE_MAX_QUEUE). Try again later."
        raise Refusal(429, "queue_full", detail, retry_after=5)
