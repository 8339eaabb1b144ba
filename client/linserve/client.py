"""The client's public methods, one or two for each route."""

import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from linserve.cells import plain, to_json
from linserve.connection import Connection, route
from linserve.errors import ClientError, DataWarning
from linserve.progress import ShowProgress, progress_bar
from linserve.replies import (
    AliasInfo,
    DatasetInfo,
    Effects,
    Evaluation,
    ModelInfo,
    Notice,
    Predictions,
    ScoredFile,
    Summary,
)
from linserve.scoring import answer_columns, score_in_pieces
from linserve.tables import File, Table, as_table, as_upload, piece_rows, to_records

Model = str | ModelInfo
"""A model's ID, an alias, or the model as the server described it."""

POLL_SECONDS = 0.25
LONG_POLL_SECONDS = 30
# The server tells a file's format from its bytes.
_ANY_FILE = {"Content-Type": "text/csv"}


class Client:
    """A table is a pandas or Polars DataFrame, an Arrow Table, a 2-D array or a list of rows.

    `timeout` is how many seconds the server may stay silent. It is long by default because the
    server reads a whole upload before it answers.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        key: str | None = None,
        *,
        retries: int = 3,
        timeout: float = 3600,
    ) -> None:
        self._server = Connection(url, key, retries, timeout)
        self._long_poll_seconds = min(LONG_POLL_SECONDS, timeout / 2)
        self.url = self._server.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.close()

    # Training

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
        """Trains on a table or a file, and returns the ready model. Ctrl-C cancels the training.

        `request` holds other fields of `POST /models`, such as `dataset_id` in place of `data`.
        """
        named = {"algorithm": algorithm, "target": target}
        named = {field: value for field, value in named.items() if value is not None}
        with progress_bar(progress) as show:
            if data is None:
                queued = self._queue(named | request, idempotency_key)
            else:
                queued = self._queue_upload(data, named, request, idempotency_key)
            try:
                return self.wait(queued, _reporter(show) if show else None)
            except KeyboardInterrupt:
                with suppress(ClientError):
                    self.cancel(queued)
                raise

    def train(
        self, algorithm: str, *, idempotency_key: str | None = None, **request: Any
    ) -> ModelInfo:
        """Queues a training. `request` holds the data and any other fields of `POST /models`."""
        return self._queue({"algorithm": algorithm, **request}, idempotency_key)

    def upload(
        self,
        file: Any,
        algorithm: str,
        target: str,
        /,
        *,
        idempotency_key: str | None = None,
        **spec: Any,
    ) -> ModelInfo:
        """Queues a training from a file or a table, which is streamed."""
        form = {"algorithm": algorithm, "target": target}
        return self._queue_upload(file, form, spec, idempotency_key)

    def wait(
        self, model: Model, on_progress: Callable[[ModelInfo], None] | None = None
    ) -> ModelInfo:
        """The model once it is ready. Raises if it fails or is cancelled."""
        while True:
            info = self.model(model, wait=POLL_SECONDS if on_progress else self._long_poll_seconds)
            if info.status == "ready":
                return info
            if info.status == "cancelled":
                raise ClientError("cancelled", "The training was cancelled.")
            if info.error:
                raise ClientError(info.error.code, f"Training failed. {info.error.detail}")
            if on_progress:
                on_progress(info)

    def cancel(self, model: Model) -> None:
        self._server.send("POST", _path(model, "cancel"))

    def _queue(self, request: dict[str, Any], key: str | None) -> ModelInfo:
        return self._server.create(ModelInfo, "/models", key, json=_with_plain_data(request))

    def _queue_upload(
        self, data: Any, form: Mapping[str, Any], spec: dict[str, Any], key: str | None
    ) -> ModelInfo:
        fields = {**form, "spec": to_json(spec).decode()}
        with as_upload(data) as file:
            return self._server.create(
                ModelInfo, "/models/upload", key, data=fields, files={"file": file}
            )

    # Models

    def model(self, model: Model, wait: float = 0) -> ModelInfo:
        """The model now, or after up to `wait` seconds if it is still training."""
        return self._server.call(ModelInfo, "GET", _path(model), params={"wait": wait})

    def models(self, *, limit: int | None = None, **filters: Any) -> list[ModelInfo]:
        """The newest first. `filters` are those of `GET /models`, such as `status`."""
        return self._server.list_all(ModelInfo, "/models", limit, filters)

    def delete(self, model: Model) -> None:
        self._server.send("DELETE", _path(model))

    def summary(self, model: Model, *, limit: int | None = None, offset: int = 0) -> Summary:
        """The coefficient table. With no `limit`, only that of a model with text is cut short."""
        params = {"limit": limit, "offset": offset}
        return self._server.call(Summary, "GET", _path(model, "summary"), params=params)

    def effects(self, model: Model) -> Effects:
        """How each column or pair moves the score, the most important first."""
        return self._server.call(Effects, "GET", _path(model, "effects"))

    def schema(self, model: Model) -> dict[str, Any]:
        """The JSON Schema of a scoring request for this model."""
        return dict(self._server.send("GET", _path(model, "schema")).json())

    def report(self, model: Model) -> str:
        return self._server.send("GET", _path(model, "report")).text

    def export(
        self, model: Model, format: Literal["json", "sql", "onnx"] = "json", **options: Any
    ) -> bytes:
        """For SQL, `options` are `table` and `keep`."""
        params = {"format": format, **options}
        return self._server.send("GET", _path(model, "export"), params=params).content

    def import_model(self, export: bytes | File, name: str | None = None) -> ModelInfo:
        """Registers a JSON export, or the file that holds one, as a new model."""
        return self._server.call(
            ModelInfo,
            "POST",
            "/models/import",
            content=export if isinstance(export, bytes) else Path(export).read_bytes(),
            headers={"Content-Type": "application/json"},
            params={"name": name},
            idempotent=False,
        )

    # Scoring

    def score(
        self,
        model: Model,
        data: Any,
        *,
        keep: Sequence[str] = (),
        probability: bool | None = None,
        progress: bool | None = None,
        **options: Any,
    ) -> Any:
        """A table of the kind given, or records for a file, with a row for each row of `data`.

        It has probabilities if the model does, unless `probability` says otherwise. Each of the
        server's warnings is issued as a `DataWarning`.
        """
        keep = [keep] if isinstance(keep, str) else list(keep)
        table = None if isinstance(data, str | PathLike) else as_table(data)

        def ask(action: str) -> Predictions:
            if table is None:
                body = _file_body(data, {"keep": keep, **options})
                return self._server.call(Predictions, "POST", _path(model, action), **body)
            with progress_bar(progress) as show:
                return self._score(model, action, table, options, show)

        try:
            answers = ask("predict" if probability is False else "probability")
        except ClientError as error:
            if probability or error.code != "no_probabilities":
                raise
            answers = ask("predict")
        for notice in answers.warnings:
            warning = DataWarning(notice.code, notice.message, notice.columns, notice.rows)
            warnings.warn(warning, stacklevel=2)
        columns = answer_columns(answers, keep)
        if table is None:
            kept = {name: [row[name] for row in answers.kept or []] for name in keep}
            return to_records(kept | columns)
        return table.result(keep, columns)

    def predict(self, model: Model, rows: Any, **options: Any) -> Predictions:
        """`options` are those beside `rows` in the API, such as `interval` and `explain`."""
        return self._score(model, "predict", as_table(rows), options)

    def probability(self, model: Model, rows: Any, **options: Any) -> Predictions:
        return self._score(model, "probability", as_table(rows), options)

    def predict_file(
        self, model: Model, file: File, /, *, probability: bool = False, **options: Any
    ) -> ScoredFile:
        """Scores a file of any format that trains. `options` may also hold those of `read`."""
        path = _path(model, "probability" if probability else "predict")
        reply = self._server.send("POST", path, **_file_body(file, options, accept="text/csv"))
        if not reply.headers.get("Content-Type", "").startswith("text/csv"):
            raise self._server.unexpected(reply)
        notices = json.loads(reply.headers.get("X-Warnings", "[]"))
        return ScoredFile(reply.text, [Notice(**notice) for notice in notices])

    def evaluate(self, model: Model, data: Any = None, **request: Any) -> Evaluation:
        """The model's metrics on a labelled table or file, or on the `dataset_id` in `request`."""
        path = _path(model, "evaluate")
        if isinstance(data, str | PathLike):
            return self._server.call(Evaluation, "POST", path, **_file_body(data, request))
        if data is not None:
            table = as_table(data)
            if len(table) > piece_rows(table):
                return self._evaluate_as_dataset(model, data, request)
            request["rows"] = data
        return self._server.call(Evaluation, "POST", path, json=_with_plain_data(request))

    def _evaluate_as_dataset(self, model: Model, data: Any, request: dict[str, Any]) -> Evaluation:
        """The metrics of pieces cannot be combined, so the server must hold all the rows."""
        dataset = self.create_dataset(data)
        try:
            return self.evaluate(model, dataset_id=dataset.id, **request)
        finally:
            self.delete_dataset(dataset.id)

    def _score(
        self,
        model: Model,
        action: str,
        table: Table,
        options: dict[str, Any],
        show: ShowProgress | None = None,
    ) -> Predictions:
        def score_piece(name: str, rows: list[Any]) -> Predictions:
            body = {"rows": rows, **options}
            return self._server.call(Predictions, "POST", _path(name, action), json=body)

        return score_in_pieces(score_piece, _name(model), table, show)

    # Datasets

    def create_dataset(
        self, data: Any, *, idempotency_key: str | None = None, **read: Any
    ) -> DatasetInfo:
        """Stores a table or a file, to train on many times. `read` says how to read a file."""
        fields = {"read": to_json(read).decode()}
        with as_upload(data) as file:
            return self._server.create(
                DatasetInfo, "/datasets", idempotency_key, data=fields, files={"file": file}
            )

    def dataset(self, dataset_id: str) -> DatasetInfo:
        return self._server.call(DatasetInfo, "GET", route("datasets", dataset_id))

    def datasets(self, *, limit: int | None = None) -> list[DatasetInfo]:
        return self._server.list_all(DatasetInfo, "/datasets", limit, {})

    def delete_dataset(self, dataset_id: str) -> None:
        self._server.send("DELETE", route("datasets", dataset_id))

    # Aliases

    def set_alias(self, name: str, model: Model, **request: Any) -> AliasInfo:
        body = {"model_id": _name(model), **request}
        return self._server.call(AliasInfo, "PUT", route("aliases", name), json=body)

    def alias(self, name: str) -> AliasInfo:
        return self._server.call(AliasInfo, "GET", route("aliases", name))

    def aliases(self, *, limit: int | None = None) -> list[AliasInfo]:
        return self._server.list_all(AliasInfo, "/aliases", limit, {})

    def rollback_alias(self, name: str) -> AliasInfo:
        """Points the alias at its previous model. A second rollback undoes the first."""
        path = route("aliases", name, "rollback")
        return self._server.call(AliasInfo, "POST", path, idempotent=False)

    def delete_alias(self, name: str) -> None:
        self._server.send("DELETE", route("aliases", name))

    # The server

    def is_live(self) -> bool:
        """Whether the server's process answers."""
        return self._answers("/health/live")

    def is_ready(self) -> bool:
        """Whether the server can also reach its database and its files."""
        return self._answers("/health/ready")

    def metrics(self) -> str:
        """The server's metrics, in the text format of Prometheus."""
        return self._server.send("GET", "/metrics").text

    def _answers(self, path: str) -> bool:
        try:
            self._server.send("GET", path, retries=0)
        except ClientError:
            return False
        return True


def _name(model: Model) -> str:
    return model.id if isinstance(model, ModelInfo) else model


def _path(model: Model, *rest: str) -> str:
    return route("models", _name(model), *rest)


def _reporter(show: ShowProgress) -> Callable[[ModelInfo], None]:
    def report(model: ModelInfo) -> None:
        if model.progress:
            show(model.progress.stage, model.progress.fraction)
        else:
            show(model.status, 0)

    return report


def _with_plain_data(request: dict[str, Any]) -> dict[str, Any]:
    body = dict(request)
    if request.get("rows") is not None:
        table = as_table(request["rows"])
        body["rows"] = table.rows(0, len(table))
    for field in ("X", "y"):
        if (values := request.get(field)) is not None:
            body[field] = plain(values.to_numpy() if hasattr(values, "to_numpy") else values)
    return body


def _file_body(
    file: File, options: Mapping[str, Any], accept: str = "application/json"
) -> dict[str, Any]:
    """The arguments of a request whose body is a file, and whose options are in the query."""
    params = dict(options)
    if isinstance(params.get("skip_rows"), list):
        # As a repeated parameter, a list of one line would pass for a count.
        params["skip_rows"] = json.dumps(params["skip_rows"])
    headers = _ANY_FILE | {"Accept": accept}
    return {"content": Path(file).read_bytes(), "headers": headers, "params": params}
