"""Models: training one, reading and exporting it, and checking it against new rows."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from os import PathLike
from typing import Any, Literal, TypeVar

from linserve.calls import (
    Calls,
    Model,
    file_body,
    given,
    is_small,
    model_path,
    name_of,
    progress_bar,
    reporter,
    split_read_options,
    with_plain_data,
)
from linserve.datasets import Datasets
from linserve.replies import (
    ClientError,
    Comparison,
    DatasetInfo,
    Drift,
    Effects,
    Evaluation,
    ModelInfo,
    Monitor,
    Summary,
)
from linserve.tables import as_table, as_upload, coded_columns, piece_rows, plain, to_json

Shape = TypeVar("Shape", Evaluation, Comparison, Drift)


class Models(Calls):
    def model(self, model: Model, wait: float = 0) -> ModelInfo:
        """The model now, or after up to `wait` seconds if it is still training."""
        return self._server.call(ModelInfo, "GET", model_path(model), params={"wait": wait})

    def models(self, *, limit: int | None = None, **filters: Any) -> list[ModelInfo]:
        """The newest first. `filters` are those of `GET /models`, such as `status`.

        `tags={"team": "risk"}` is another way to write `tag="team:risk"`.
        """
        if tags := filters.pop("tags", None):
            given = filters.get("tag") or []
            filters["tag"] = [
                *([given] if isinstance(given, str) else given),
                *tag_parameters(tags),
            ]
        return self._server.list_all(ModelInfo, "/models", limit, filters)

    def update(
        self, model: Model, *, name: str | None = None, tags: Mapping[str, str] | None = None
    ) -> ModelInfo:
        """Renames the model, or replaces all its tags. What is not given stays."""
        body = {"name": name, "tags": tags}
        return self._server.call(ModelInfo, "PATCH", model_path(model), json=body)

    def delete(self, model: Model, *, force: bool = False) -> None:
        """Deletes a model. One whose answers are in an alias's log needs `force`."""
        self._server.send("DELETE", model_path(model), params={"force": force or None})

    def summary(self, model: Model, *, limit: int | None = None, offset: int = 0) -> Summary:
        """The coefficient table. With no `limit`, only that of a model with text is cut short."""
        params = {"limit": limit, "offset": offset}
        return self._server.call(Summary, "GET", model_path(model, "summary"), params=params)

    def effects(self, model: Model) -> Effects:
        """How each column or pair moves the score, the most important first."""
        return self._server.call(Effects, "GET", model_path(model, "effects"))

    def schema(self, model: Model) -> dict[str, Any]:
        """The JSON Schema of a scoring request for this model."""
        return dict(self._server.send("GET", model_path(model, "schema")).json())

    def report(self, model: Model) -> str:
        """The model's report, as one page of HTML."""
        return self._server.send("GET", model_path(model, "report")).text

    def export(
        self, model: Model, format: Literal["json", "sql", "onnx"] = "json", **options: Any
    ) -> bytes:
        """The model as a file to score with elsewhere. SQL's `options` are `table` and `keep`."""
        params = {"format": format, **options}
        return self._server.send("GET", model_path(model, "export"), params=params).content


def tag_parameters(tags: Mapping[str, str] | None) -> list[str]:
    return [f"{name}:{value}" for name, value in (tags or {}).items()]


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


class Monitoring(Datasets):
    def evaluate(self, model: Model, data: Any = None, **request: Any) -> Evaluation:
        """The model's metrics on labelled rows. `record=True` keeps them in its monitor.

        Here, as in `compare` and `drift`, `data` is a table, a file or a dataset, of any size.
        """
        return self._ask(Evaluation, model_path(model, "evaluate"), data, request)

    def compare(self, first: Model, second: Model, data: Any = None, **request: Any) -> Comparison:
        """Which of two models is better on the same labelled rows, if either is."""
        request["models"] = [name_of(first), name_of(second)]
        return self._ask(Comparison, "/compare", data, request)

    def drift(self, model: Model, data: Any = None, **request: Any) -> Drift:
        """How these rows differ from the model's training rows. They need no labels."""
        return self._ask(Drift, model_path(model, "drift"), data, request)

    def monitor(self, model: Model, *, hours: int | None = None) -> Monitor:
        """The drift of the rows that the model has scored lately, and its recorded evaluations."""
        return self._server.call(
            Monitor, "GET", model_path(model, "monitor"), params={"hours": hours}
        )

    def _ask(self, shape: type[Shape], path: str, data: Any, request: dict[str, Any]) -> Shape:
        def send(**body: Any) -> Shape:
            # A repeat would record the same evaluation twice.
            is_repeatable = not request.get("record")
            return self._server.call(shape, "POST", path, idempotent=is_repeatable, **body)

        if data is None:
            return send(json=with_plain_data(request))
        if isinstance(data, DatasetInfo):
            return send(json=request | {"dataset_id": data.id})
        try:
            if isinstance(data, str | PathLike):
                if is_small(data):
                    return send(**file_body(data, request))
            elif len(table := as_table(data)) <= piece_rows(table) or not table.has_names:
                return send(json=with_plain_data(request | {"rows": data}))
        except ClientError as error:
            if error.status != 413:
                raise
        # The figures of pieces cannot be combined, so the server must hold all the rows.
        read, others = split_read_options(request)
        with self._stored(data, **read) as dataset:
            return send(json=others | {"dataset_id": dataset.id})
