"""Training a model, and waiting for it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from linserve.calls import Model, given, model_path, name_of, with_plain_data
from linserve.models import Models
from linserve.progress import progress_bar, reporter
from linserve.replies import ClientError, DatasetInfo, ModelInfo
from linserve.tables import as_upload, coded_columns, plain, to_json


class Training(Models):
    def fit(
        self,
        data: Any = None,
        target: str | None = None,
        algorithm: str | None = None,
        *,
        progress: bool | None = None,
        idempotency_key: str | None = None,
        **request: Any,
    ) -> ModelInfo:
        """Trains on a table, a file, or one or more datasets, and returns the ready model.

        With no `algorithm`, the server chooses it and the terms. Ctrl-C cancels the training.
        `request` holds other fields of `POST /models`, such as `dataset_id` in place of `data`.
        With `like`, the target, the algorithm and the rest default to those of that model.
        """
        named = given(algorithm=algorithm, target=target)
        first = data[0] if isinstance(data, list | tuple) and data else data
        if isinstance(first, DatasetInfo):
            data, request["dataset_id"] = None, data
        with progress_bar(progress) as show:
            if data is None:
                queued = self._queue(named | request, idempotency_key)
            else:
                queued = self._queue_upload(data, named, request, idempotency_key)
            try:
                return self.wait(queued, reporter(show) if show else None)
            except KeyboardInterrupt:
                with suppress(ClientError):
                    self.cancel(queued)
                raise

    def train(
        self, algorithm: str | None = None, *, idempotency_key: str | None = None, **request: Any
    ) -> ModelInfo:
        """Queues a training. `request` holds the data and any other fields of `POST /models`."""
        return self._queue(given(algorithm=algorithm) | request, idempotency_key)

    def upload(
        self,
        file: Any,
        algorithm: str | None = None,
        target: str | None = None,
        /,
        *,
        idempotency_key: str | None = None,
        **spec: Any,
    ) -> ModelInfo:
        """Queues a training from a file or a table, which is streamed."""
        form = given(algorithm=algorithm, target=target)
        return self._queue_upload(file, form, spec, idempotency_key)

    def wait(
        self, model: Model, on_progress: Callable[[ModelInfo], None] | None = None
    ) -> ModelInfo:
        """The model once it is ready. Raises if it fails or is cancelled."""
        return self._until_ready(partial(self.model, model), "training", on_progress)

    def cancel(self, model: Model) -> None:
        """Stops a training that is queued or running."""
        self._server.send("POST", model_path(model, "cancel"))

    def _queue(self, request: dict[str, Any], key: str | None) -> ModelInfo:
        request = _with_ids(request) | _stated_levels(request.get("rows"), request)
        return self._server.create(ModelInfo, "/models", key, json=with_plain_data(request))

    def _queue_upload(
        self, data: Any, form: Mapping[str, Any], spec: dict[str, Any], key: str | None
    ) -> ModelInfo:
        spec = _with_ids(spec) | _stated_levels(data, {**form, **spec})
        fields = {**form, "spec": to_json(spec).decode()}
        with as_upload(data) as file:
            return self._server.create(
                ModelInfo, "/models/upload", key, data=fields, files={"file": file}
            )


def _stated_levels(data: Any, request: Mapping[str, Any]) -> dict[str, Any]:
    """The `columns` that make categories of a frame's coded columns. What the request says wins."""
    if request.get("like") or not (coded := coded_columns(data)):
        return {}

    def keys(*names: object) -> set[str]:
        return {str(name).strip().casefold() for name in names if name is not None}

    stated, validation = request.get("columns") or {}, request.get("validation") or {}
    settled = keys(
        *stated,
        *plain(request.get("exclude", [])) or [],
        *map(request.get, ("weight", "exposure")),
        *map(validation.get, ("time", "group")),
    )
    target, features = keys(request.get("target")), plain(request.get("features"))
    wanted = keys(*coded if features is None else features) - target
    if not request.get("algorithm"):
        # The server then chooses by the target, so a categorical one asks for a classifier.
        wanted |= target & keys(*(name for name in coded if coded[name]))
    added = {name: {"kind": "category"} for name in coded if keys(name) <= wanted - settled}
    return {"columns": added | stated} if added else {}


def _with_ids(request: dict[str, Any]) -> dict[str, Any]:
    """A model or a dataset may be given as the client returned it."""
    ids: dict[str, Any] = {}
    for field in ("like", "dataset_id"):
        if named := request.get(field):
            is_list = isinstance(named, list | tuple)
            ids[field] = list(map(name_of, named)) if is_list else name_of(named)
    return request | ids
