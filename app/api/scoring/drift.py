"""A request to /drift. All of the work is done in a helper process."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

from pydantic import model_validator

from app.api.scoring.drift_replies import DriftReply
from app.api.scoring.media import csv_rows, is_csv, json_document
from app.api.scoring.schemas import ReadQuery, Rows
from app.errors import Refusal
from app.services.comparison import model_of
from app.services.context import Context
from app.services.datasets import run_on_dataset
from app.services.documents import Name, validated
from app.services.drift import NO_REFERENCE
from app.services.models import not_ready, read_model
from app.services.scoring import check_size
from app.settings import Settings
from app.storage.models import StoredModel
from app.tables.profile import DatasetProfile
from app.tables.scoring_input.rows import from_rows
from models_core.data.blocks import Blocks, LocalBlocks
from models_core.data.table import Table
from models_core.drift.comparing import compare_rows
from models_core.drift.counting import RowCounter
from models_core.errors import Notice
from models_core.records.options import Strict


class DriftRequest(Strict):
    """Exactly one of `rows` and `dataset_id`."""

    rows: Rows | None = None
    """Objects, matched by column name, or arrays in the order of the model's `features`."""
    dataset_id: Name | None = None
    """From `POST /datasets`."""

    @model_validator(mode="after")
    def _check_that_there_is_one_source(self) -> Self:
        if (self.rows is None) == (self.dataset_id is None):
            raise ValueError("Send exactly one of `rows` and `dataset_id`")
        return self


class _OnDataset(NamedTuple):
    """A body that names a dataset, which only the API process can look up."""

    dataset_id: str


async def drift_of_body(
    context: Context, name: str, body: bytes, headers: dict[bytes, bytes], query: ReadQuery
) -> tuple[str, bytes]:
    """The model's ID, and a `DriftReply` as JSON."""
    stored = await asyncio.to_thread(read_model, context, name)
    if stored.status != "ready":
        raise not_ready(stored)
    outcome = await context.pool.run(_of_body, stored, body, headers, query, context.settings)
    if isinstance(outcome, _OnDataset):
        outcome = await run_on_dataset(context, outcome.dataset_id, partial(_of_dataset, stored))
    return stored.id, outcome


def _of_body(
    stored: StoredModel,
    body: bytes,
    headers: dict[bytes, bytes],
    query: ReadQuery,
    settings: Settings,
) -> bytes | _OnDataset:
    counter = _counter_of(stored)
    predictor = counter.predictor
    check = partial(check_size, predictor=predictor, settings=settings)
    if is_csv(headers):
        rows = csv_rows(body, headers, query, predictor, settings, check_rows=check)
    else:
        request = validated(DriftRequest, json_document(body, settings))
        if request.rows is None:
            return _OnDataset(request.dataset_id or "")
        check(len(request.rows))
        rows = from_rows(request.rows, predictor, read=query.json_read_options())
    return _reply(stored, counter, rows.table, rows.notices)


def _of_dataset(stored: StoredModel, url: str, profile: DatasetProfile) -> bytes:
    # It loads pyarrow, which the API's process must not.
    from app.tables.scoring_input.datasets import input_loaders

    counter = _counter_of(stored)
    return _reply(stored, counter, LocalBlocks(input_loaders(url, profile, counter.predictor)), ())


def _reply(
    stored: StoredModel, counter: RowCounter, data: Table | Blocks[Table], notices: Sequence[Notice]
) -> bytes:
    drift = compare_rows(counter, data)
    fields = dict(drift) | {"model_id": stored.id, "warnings": [*notices, *drift.warnings]}
    return DriftReply.model_validate(fields).model_dump_json().encode()


def _counter_of(stored: StoredModel) -> RowCounter:
    model = model_of(stored)
    reference = model.drift_reference()
    if reference is None:
        raise Refusal(409, "no_reference", NO_REFERENCE)
    return RowCounter(model.scorer(), reference)
