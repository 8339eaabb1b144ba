"""Scoring jobs: queueing, reading, cancelling and deleting them, and reading their results."""

import asyncio
import zlib
from collections.abc import Iterator, Mapping
from typing import IO

import numpy as np
from pydantic import Field
from sqlalchemy import Connection

from app.context import Context
from app.db import aliases, jobs, scorings
from app.db.idempotency import RequestKey
from app.db.models import StoredModel
from app.db.scorings import Format, ResultFile, StoredScoring
from app.documents import Name
from app.errors import Refusal
from app.logs import log
from app.services import datasets, models
from app.services.aliases import is_strict_for_job
from app.services.comparison import model_of
from app.services.datasets import parse_profile
from app.services.jobs import SMALL_CELLS, cancel, no_result, submit
from app.serving.model import ServedModel
from app.serving.pipeline import ScoringOptions
from models_core.errors import quote
from models_core.scoring.intervals import standard_interval

CHUNK_BYTES = 1 << 20


class ScoringJobRequest(ScoringOptions):
    model_id: Name = Field(min_length=1)
    """A ready model's ID, or an alias. The job keeps to the model that the alias names now."""
    dataset_id: Name = Field(min_length=1)
    """From `POST /datasets`."""
    probability: bool | None = None
    """Whether to give each class's probability. By default, it does if the model has them."""


async def create_scoring(
    context: Context, request: ScoringJobRequest, key: str | None
) -> StoredScoring:
    request_key = RequestKey.of(key, "scoring", request.model_dump())
    if earlier := await asyncio.to_thread(request_key.look_up, context.database):
        return await asyncio.to_thread(read_scoring, context, earlier)
    model = await asyncio.to_thread(models.read_model, context, request.model_id)
    if await asyncio.to_thread(is_strict_for_job, context, request.model_id):
        request = request.model_copy(update={"strict": True})
    dataset = await asyncio.to_thread(datasets.read_dataset, context, request.dataset_id)
    settled, is_small = await context.pool.run(_settle, request, model, dataset.profile)
    return await asyncio.to_thread(_commit, context, settled, request_key, is_small)


def existing(connection: Connection, scoring_id: str) -> StoredScoring:
    if stored := scorings.find(connection, scoring_id):
        return stored
    detail = f"No scoring has the ID {quote(scoring_id)}. GET /scorings lists them."
    raise Refusal(404, "scoring_not_found", detail)


def read_scoring(context: Context, scoring_id: str) -> StoredScoring:
    with context.database.connect() as connection:
        return existing(connection, scoring_id)


def list_scorings(
    context: Context, filters: Mapping[str, str], limit: int, offset: int
) -> tuple[list[StoredScoring], int]:
    with context.database.connect() as connection:
        # A scoring outlives its model, so a name that is no alias is taken as an ID.
        if "model_id" in filters and (alias := aliases.find(connection, filters["model_id"])):
            filters = {**filters, "model_id": alias.model_id}
        return scorings.page(connection, filters, limit, offset)


def cancel_scoring(context: Context, scoring_id: str) -> StoredScoring:
    return cancel(context, scoring_id, existing)


def delete_scoring(context: Context, scoring_id: str) -> None:
    with context.database.exclusive() as connection:
        jobs.remove(connection, existing(connection, scoring_id).id)
        result_id = scorings.remove(connection, scoring_id)
    if result_id:
        context.files.delete(result_id)


def open_result(context: Context, scoring_id: str, format: Format) -> tuple[int, Iterator[bytes]]:
    """Gives the file's size and its content."""
    stored = read_scoring(context, scoring_id)
    if stored.result is None:
        raise no_result(stored, "scoring")
    expected = stored.result.files[format]
    try:
        file = context.files.system.open(context.files.url(stored.result.id, format), "rb")
    except FileNotFoundError:
        raise _damaged("missing") from None
    except Exception as error:  # Each fsspec back end raises its own kinds.
        log.error("result_unreadable", error, scoring_id=stored.id)
        detail = "The result's file cannot be read. Try again shortly."
        raise Refusal(503, "storage_unavailable", detail, retry_after=5) from None
    if file.size != expected.size:
        file.close()
        raise _damaged("damaged")
    return expected.size, _checked_chunks(file, expected)


def _settle(
    request: ScoringJobRequest, stored: StoredModel, profile_json: str
) -> tuple[ScoringJobRequest, bool]:
    """Makes every check that needs no row. Gives the job's request, and whether it is small."""
    from app.tables.scoring_input.stored_rows import StoredRows

    model, profile = ServedModel(stored.id, model_of(stored).predictor), parse_profile(profile_json)
    StoredRows(profile, model.predictor, request.keep)
    _check_options(model, request)
    probability = model.scorer.link.has_probabilities and request.probability is not False
    settled = request.model_copy(update={"model_id": model.id, "probability": probability})
    return settled, profile.rows * len(profile.columns) <= SMALL_CELLS


def _check_options(model: ServedModel, request: ScoringJobRequest) -> None:
    """The scorer refuses an option that it cannot serve, whatever the scores."""
    scorer, scores = model.scorer, np.zeros((1, len(model.predictor.intercepts)))
    scorer.check_threshold(request.threshold)
    if request.probability:
        scorer.probabilities(scores)
    if request.interval and model.predictor.task == "classification":
        scorer.class_sets(scores, request.interval)
    elif request.interval:
        standard_interval(model.predictor, request.interval)
    if request.quantiles:
        scorer.standard_quantiles(request.quantiles)
    if request.explain:
        _ = model.explainer


def _commit(
    context: Context, request: ScoringJobRequest, request_key: RequestKey, is_small: bool
) -> StoredScoring:
    def add(connection: Connection, scoring_id: str) -> None:
        # Either may have been deleted since it was checked. From here on, neither can be.
        models.existing(connection, request.model_id)
        datasets.existing(connection, request.dataset_id)
        scorings.add(connection, scoring_id, request.model_id, request.dataset_id)
        stored_request, needed = request.model_dump_json(), {"scored": request.dataset_id}
        jobs.add(connection, scoring_id, "scoring", stored_request, needed, is_small=is_small)

    return submit(context, request_key, "scoring_id", add, existing)


def _checked_chunks(file: IO[bytes], expected: ResultFile) -> Iterator[bytes]:
    """Holds back the last chunk of a damaged file, so that its download fails."""
    with file:
        crc32, left = 0, expected.size
        while chunk := file.read(CHUNK_BYTES):
            crc32, left = zlib.crc32(chunk, crc32), left - len(chunk)
            if left <= 0 and crc32 != expected.crc32:
                raise _damaged("damaged")
            yield chunk


def _damaged(state: str) -> Refusal:
    detail = f"The result's stored file is {state}. Score the dataset again, or restore the file."
    return Refusal(409, "result_damaged", detail)
