"""From a training request to an order whose data has been read. This may run in a helper."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from app.errors import Refusal
from app.services.documents import parse_json, validated
from app.services.idempotency import RequestKey
from app.services.inheritance import Parent
from app.services.intake import Staged, Upload, stage_upload
from app.services.requests import NamedSpec, TrainingRequest, UploadRequest
from app.settings import Settings
from app.tables.options import ReadOptions
from models_core.errors import DataError
from models_core.schema.checks import check_spec
from models_core.schema.inheritance import Json, inherit
from models_core.schema.spec import Spec


@dataclass(frozen=True)
class Order:
    """A training request whose data has been read, and which is yet to be queued."""

    name: str | None
    tags: dict[str, str]
    stated: Json
    """The fields of a spec that the request gave."""
    parent: Parent | None
    data: Staged | str
    """A table of its own, or a dataset's ID."""


class Like(NamedTuple):
    """A body that names a model, which only the API process can look up."""

    name: str


def identify_json(source: Path, key: str, settings: Settings) -> RequestKey:
    return RequestKey.of(key, "train", parse_json(source.read_bytes(), settings.max_json_depth))


def read_order(source: Path, settings: Settings, parent: Parent | None) -> Order | Like:
    request = validated(TrainingRequest, parse_json(source.read_bytes(), settings.max_json_depth))
    if request.like is not None and parent is None:
        return Like(request.like)
    spec = first_spec(request, parent, settings)
    data = request.dataset_id
    if data is not None:
        return Order(request.name, request.tags, request.stated(), parent, data)
    stage = partial(_stage_rows, request, spec, source, settings)
    staged = _staged(stage, ReadOptions(), parent, is_file=False)
    with source.open("rb") as body:
        staged.profile.sha256 = hashlib.file_digest(body, "sha256").hexdigest()
    return Order(request.name, request.tags, request.stated(), parent, staged)


def read_upload(
    upload: Upload, request: UploadRequest, spec: Spec, parent: Parent | None, settings: Settings
) -> Order:
    stage = partial(stage_upload, upload, settings=settings, spec=spec)
    staged = _staged(stage, request.read, parent, is_file=True)
    return Order(request.name, request.tags, request.stated(), parent, staged)


def first_spec(request: NamedSpec, parent: Parent | None, settings: Settings) -> Spec:
    """The spec as far as it can be known, and checked, before the data is read."""
    if parent:
        return inherit(request.stated(), parent.precedent, settings.limits)[0]
    return check_spec(Spec.model_validate(request.stated()), None, settings.limits)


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
    request: TrainingRequest, spec: Spec, source: Path, settings: Settings, read: ReadOptions
) -> Staged:
    from app.tables.store.ingest import ingest_arrays, ingest_rows

    count, limit = len(request.rows or request.X or []), settings.max_request_rows
    if count > limit:
        detail = (
            f"The request has {count:,} rows, over the limit of {limit:,} "
            "(LINSERVE_MAX_REQUEST_ROWS). Upload them as a file."
        )
        raise Refusal(413, "too_many_rows", detail)
    destination = source.with_name("table.parquet")
    if request.rows is not None:
        return Staged(destination, ingest_rows(request.rows, destination, settings, spec, read))
    profile = ingest_arrays(request.X or [], request.y or [], destination, settings, spec, read)
    return Staged(destination, profile, positional=True)
