"""Datasets: upload once, train many times."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from pydantic import ValidationError
from sqlalchemy import Connection

from app.context import Context, run_to_the_end
from app.db import datasets, jobs
from app.db.database import DatabaseUnavailable
from app.db.datasets import DatasetListing, NewDataset, StoredDataset
from app.db.documents import erase_deleted_rows
from app.db.idempotency import RequestKey
from app.db.schema import new_id
from app.errors import Refusal
from app.logs import log
from app.services.intake import Staged, Upload, stage_upload
from app.tables.options import ReadOptions
from app.tables.profile import DatasetProfile
from models_core.errors import DataError, quote

Result = TypeVar("Result")


def parse_profile(stored: str) -> DatasetProfile:
    try:
        return DatasetProfile.model_validate_json(stored)
    except ValidationError:
        detail = "The dataset's stored profile is damaged. Delete the dataset and upload it again."
        raise DataError("dataset_damaged", detail) from None


async def create_dataset(
    context: Context, upload: Upload, read: ReadOptions, key: str | None
) -> StoredDataset:
    request_key = RequestKey.of(key, "dataset", upload.digest, read.model_dump())
    if earlier := await asyncio.to_thread(request_key.look_up, context.database):
        return await asyncio.to_thread(read_dataset, context, earlier)
    staged = await context.pool.read(upload.path, stage_upload, upload, read, context.settings)
    return await run_to_the_end(add_dataset, context, staged, request_key)


def add_dataset(
    context: Context,
    staged: Staged,
    request_key: RequestKey,
    also: Callable[[Connection, str], None] | None = None,
) -> StoredDataset:
    """`also` is given the new dataset's ID, in the transaction that adds it."""
    with (
        file_stored(context, staged, inline=False) as dataset,
        context.database.exclusive() as connection,
    ):
        earlier = request_key.earlier(connection)
        if earlier is None:
            datasets.add(connection, dataset)
            request_key.record(connection, "dataset_id", dataset.id)
            if also:
                also(connection, dataset.id)
        stored = existing(connection, earlier or dataset.id)
    if earlier:
        context.files.delete(dataset.id)
    return stored


@contextmanager
def file_stored(context: Context, staged: Staged, *, inline: bool) -> Iterator[NewDataset]:
    """Makes the file durable, and gives the row that the block is to commit."""
    profile, size, dataset_id = staged.profile, staged.path.stat().st_size, new_id()
    context.files.put(staged.path, dataset_id)
    try:
        if staged.upload:
            size += staged.upload.stat().st_size
            context.files.put(staged.upload, dataset_id, "upload")
        yield NewDataset(
            dataset_id,
            staged.name,
            profile.rows,
            size,
            profile.model_dump_json(),
            inline,
            staged.positional,
        )
    except Refusal as refusal:
        # After an outage the commit may yet have gone through, so only the sweep can judge.
        if not isinstance(refusal, DatabaseUnavailable):
            context.files.delete(dataset_id)
        raise


def read_dataset(context: Context, dataset_id: str) -> StoredDataset:
    with context.database.connect() as connection:
        return existing(connection, dataset_id)


def read_profile(context: Context, dataset_id: str) -> DatasetProfile:
    return parse_profile(read_dataset(context, dataset_id).profile)


async def run_on_dataset(
    context: Context, dataset_id: str, function: Callable[[str, DatasetProfile], Result]
) -> Result:
    """Calls `function(url, profile)` in a helper, with an allowance for the dataset's size."""
    stored = await asyncio.to_thread(read_dataset, context, dataset_id)
    url = context.files.url(dataset_id)
    return await context.pool.scan(stored.size, _read_file, function, url, stored.profile)


def _read_file(function: Callable[[str, DatasetProfile], Result], url: str, profile: str) -> Result:
    try:
        return function(url, parse_profile(profile))
    except FileNotFoundError:
        detail = "The dataset's file is missing. Delete the dataset and upload it again."
        raise DataError("dataset_unreadable", detail) from None
    except OSError as error:
        log.error("dataset_unreadable", error)
        detail = "The dataset's file cannot be read. Try again shortly, or upload it again."
        raise Refusal(503, "storage_unavailable", detail, retry_after=5) from None


def existing(connection: Connection, dataset_id: str) -> StoredDataset:
    if stored := datasets.find(connection, dataset_id):
        return stored
    detail = f"No dataset has the ID {quote(dataset_id)}. GET /datasets lists them."
    raise Refusal(404, "dataset_not_found", detail)


def list_datasets(context: Context, limit: int, offset: int) -> tuple[list[DatasetListing], int]:
    with context.database.connect() as connection:
        return datasets.page(connection, limit, offset)


def delete_dataset(context: Context, dataset_id: str) -> None:
    with context.database.exclusive() as connection:
        existing(connection, dataset_id)
        if job := jobs.that_needs(connection, dataset_id):
            kind, job_id = job
            detail = f"The {kind} {job_id} still needs this dataset. Let it finish, or cancel it."
            raise Refusal(409, "dataset_in_use", detail)
        datasets.remove(connection, dataset_id)
    context.files.delete(dataset_id)
    erase_deleted_rows(context.database)
