"""The client: one or two methods for each route, by subject."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, Literal, Self, TypeVar
from uuid import uuid4

from linserve.replies import (
    AliasInfo,
    AliasSwitch,
    ClientError,
    Comparison,
    DatasetInfo,
    Drift,
    Effects,
    Evaluation,
    ModelInfo,
    Monitor,
    Notice,
    Predictions,
    ScoredFile,
    ScoringInfo,
    Summary,
    cleaning_up,
)
from linserve.scoring import (
    ShowProgress,
    answer_columns,
    issue_warnings,
    progress_bar,
    score_in_pieces,
)
from linserve.tables import (
    File,
    Table,
    as_table,
    as_upload,
    coded_columns,
    piece_rows,
    plain,
    read_parquet,
    to_json,
    to_records,
)
from linserve.transport import Connection, route

Model = str | ModelInfo | AliasInfo
"""A model's ID or an alias, or either as the server described it."""
Dataset = str | DatasetInfo
Job = TypeVar("Job", ModelInfo, ScoringInfo)

POLL_SECONDS = 0.25
SMALL_FILE_BYTES = 64 << 20
"""A larger file is streamed into a dataset, so that neither side holds it in memory."""
_READ_OPTIONS = frozenset(
    {
        "delimiter",
        "decimal",
        "encoding",
        "skip_rows",
        "sheet",
        "missing_values",
        "header",
        "names",
        "keep_totals",
    }
)
# The server tells a file's format from its bytes.
_ANY_FILE = {"Content-Type": "text/csv"}
Shape = TypeVar("Shape", Evaluation, Comparison, Drift)
Scoring = str | ScoringInfo
Output = File | IO[bytes]
"""A path, or a file that is open for bytes."""

MOST_REQUEST_BYTES = 1 << 30
"""A key that only scores must send its file in one request, which is held in memory."""
LONG_POLL_SECONDS = 30


class Client:
    """The client of one linserve server.

    A table is a pandas or Polars DataFrame, an Arrow Table, a 2-D array or a list of rows.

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
        """Closes the connections. A `with` block does so as it ends."""
        self._server.close()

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

    def dataset(self, dataset_id: Dataset) -> DatasetInfo:
        """A stored dataset, with the profile of its columns."""
        return self._server.call(DatasetInfo, "GET", route("datasets", name_of(dataset_id)))

    def datasets(self, *, limit: int | None = None) -> list[DatasetInfo]:
        """The stored datasets, the newest first."""
        return self._server.list_all(DatasetInfo, "/datasets", limit, {})

    def delete_dataset(self, dataset_id: Dataset) -> None:
        """Deletes a stored dataset."""
        self._server.send("DELETE", route("datasets", name_of(dataset_id)))

    @contextmanager
    def _stored(self, data: Any, **read: Any) -> Iterator[DatasetInfo]:
        """Stores a table or a file for the length of the block."""
        dataset = self.create_dataset(data, **read)
        try:
            yield dataset
        finally:
            with cleaning_up(f"dataset {dataset.id}"):
                self.delete_dataset(dataset)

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
        """Trains on a table, a file or a dataset, and returns the ready model. Ctrl-C cancels.

        `request` holds other fields of `POST /models`, such as `dataset_id` in place of `data`.
        With `like`, the target, the algorithm and the rest default to those of that model.
        """
        named = _given(algorithm=algorithm, target=target)
        if isinstance(data, DatasetInfo):
            data, request["dataset_id"] = None, data.id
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
        return self._queue(_given(algorithm=algorithm) | request, idempotency_key)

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
        form = _given(algorithm=algorithm, target=target)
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

    # Models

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
                *_tag_parameters(tags),
            ]
        return self._server.list_all(ModelInfo, "/models", limit, filters)

    def update(
        self, model: Model, *, name: str | None = None, tags: Mapping[str, str] | None = None
    ) -> ModelInfo:
        """Renames the model, or replaces all its tags. What is not given stays."""
        body = {"name": name, "tags": tags}
        return self._server.call(ModelInfo, "PATCH", model_path(model), json=body)

    def delete(self, model: Model) -> None:
        """Deletes a model."""
        self._server.send("DELETE", model_path(model))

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

    def import_model(
        self,
        export: bytes | File,
        name: str | None = None,
        *,
        tags: Mapping[str, str] | None = None,
    ) -> ModelInfo:
        """Registers a JSON export, or the file that holds one, as a new model."""
        return self._server.call(
            ModelInfo,
            "POST",
            "/models/import",
            content=export if isinstance(export, bytes) else Path(export).read_bytes(),
            headers={"Content-Type": "application/json"},
            params={"name": name, "tag": _tag_parameters(tags)},
            idempotent=False,
        )

    # Scoring in requests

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
                body = file_body(data, {"keep": keep, **options})
                return self._server.call(Predictions, "POST", model_path(model, action), **body)
            with progress_bar(progress) as show:
                return self._score(model, action, table, options, show)

        try:
            answers = ask("predict" if probability is False else "probability")
        except ClientError as error:
            if probability or error.code != "no_probabilities":
                raise
            answers = ask("predict")
        issue_warnings(answers.warnings)
        columns = answer_columns(answers, keep)
        if table is None:
            kept = {name: [row[name] for row in answers.kept or []] for name in keep}
            return to_records(kept | columns)
        return table.result(keep, columns)

    def predict(self, model: Model, rows: Any, **options: Any) -> Predictions:
        """A prediction for each row. `options` are the API's, such as `interval` and `explain`."""
        return self._score(model, "predict", as_table(rows), options)

    def probability(self, model: Model, rows: Any, **options: Any) -> Predictions:
        """As `predict`, with the `classes` and each row's `probabilities`."""
        return self._score(model, "probability", as_table(rows), options)

    def predict_file(
        self, model: Model, file: File, /, *, probability: bool = False, **options: Any
    ) -> ScoredFile:
        """Scores a file of any format that trains. `options` may also hold those of `read`."""
        path = model_path(model, "probability" if probability else "predict")
        reply = self._server.send("POST", path, **file_body(file, options, accept="text/csv"))
        if not reply.headers.get("Content-Type", "").startswith("text/csv"):
            raise self._server.unexpected(reply)
        notices = json.loads(reply.headers.get("X-Warnings", "[]"))
        return ScoredFile(reply.text, [Notice(**notice) for notice in notices])

    def _score(
        self,
        model: Model,
        action: str,
        table: Table,
        options: dict[str, Any],
        show: ShowProgress | None = None,
    ) -> Predictions:
        def score_piece(name: str, rows: list[Any] | bytes) -> Predictions:
            if isinstance(rows, bytes):
                body = file_body(rows, options)
            else:
                body = {"json": {"rows": rows, **with_kept_list(options)}}
            return self._server.call(Predictions, "POST", model_path(name, action), **body)

        # A file's kept cells may come back as text, and a query cannot hold an object.
        needs_json = "keep" in options or "read" in options
        return score_in_pieces(score_piece, name_of(model), table, needs_json, show)

    # Scoring as jobs, and so files of any size

    def score_file(
        self,
        model: Model,
        file: File,
        output: Output,
        /,
        *,
        probability: bool = False,
        progress: bool | None = None,
        **options: Any,
    ) -> list[Notice]:
        """Writes what `predict_file` gives, for a file of any size, and returns the warnings.

        A large file is stored and scored as a job. Both are deleted afterwards.
        """

        def in_one_request() -> list[Notice]:
            scored = self.predict_file(model, file, probability=probability, **options)
            with _opened(output) as stream:
                stream.write(scored.csv.encode())
            return scored.warnings

        is_too_large = Path(file).stat().st_size > MOST_REQUEST_BYTES
        if is_small(file):
            try:
                return in_one_request()
            except ClientError as error:
                if error.status != 413:
                    raise
                is_too_large = True
        try:
            # This finds a wrong name, or a key that may not store, before the long upload.
            self._server.send("GET", model_path(model))
        except ClientError as error:
            if error.status != 403:
                raise
            if is_too_large:
                detail = "The file is too large for one request, and this key may not store it."
                raise ClientError(error.code, f"{detail} Use a full key.", error.status) from None
            return in_one_request()
        with progress_bar(progress) as show:
            return self._score_as_job(
                model, file, output, options | {"probability": probability}, show
            )

    def _score_as_job(
        self,
        model: Model,
        file: File,
        output: Output,
        options: dict[str, Any],
        show: ShowProgress | None,
    ) -> list[Notice]:
        read, options = split_read_options(options)
        if show:
            show("uploading", 0)
        # Every row is to be scored, even one that looks like totals.
        with self._stored(file, **{"keep_totals": True} | read) as dataset:
            try:
                queued = self.create_scoring(model, dataset, **options)
                scoring = self.wait_for_scoring(queued, reporter(show) if show else None)
                self.download_scoring(scoring, output)
                return scoring.warnings
            finally:
                # After Ctrl-C, there may be a job whose ID never arrived.
                with cleaning_up(f"the scoring of dataset {dataset.id}"):
                    for each in self.scorings(dataset_id=dataset.id):
                        self.delete_scoring(each)

    def create_scoring(
        self,
        model: Model,
        dataset_id: Dataset,
        *,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> ScoringInfo:
        """Queues a job that scores a stored dataset. `options` are those of `POST /scorings`."""
        body = {"model_id": name_of(model), "dataset_id": name_of(dataset_id)}
        body |= with_kept_list(options)
        return self._server.create(ScoringInfo, "/scorings", idempotency_key, json=body)

    def scoring(self, scoring: Scoring, wait: float = 0) -> ScoringInfo:
        """The scoring now, or after up to `wait` seconds if it has not ended."""
        return self._server.call(ScoringInfo, "GET", _scoring_path(scoring), params={"wait": wait})

    def scorings(self, *, limit: int | None = None, **filters: Any) -> list[ScoringInfo]:
        """The newest first. `filters` are `status`, `model_id` and `dataset_id`."""
        return self._server.list_all(ScoringInfo, "/scorings", limit, filters)

    def wait_for_scoring(
        self, scoring: Scoring, on_progress: Callable[[ScoringInfo], None] | None = None
    ) -> ScoringInfo:
        """The scoring once it is ready. Raises if it fails or is cancelled."""
        return self._until_ready(partial(self.scoring, scoring), "scoring", on_progress)

    def download_scoring(
        self, scoring: Scoring, output: Output, format: Literal["csv", "parquet"] | None = None
    ) -> None:
        """Waits for the result and writes it: by default as CSV, or Parquet if the name says so."""
        if format is None:
            is_named = isinstance(output, str | PathLike) and Path(output).suffix == ".parquet"
            format = "parquet" if is_named else "csv"
        path = _scoring_path(self.wait_for_scoring(scoring), "result")
        with _opened(output) as stream:
            for chunk in self._server.download(path, {"format": format}):
                stream.write(chunk)

    def scoring_table(
        self, scoring: Scoring, library: Literal["pandas", "polars", "pyarrow"] = "pandas"
    ) -> Any:
        """Waits for the result, and gives it as a table. Each warning is a `DataWarning`."""
        ready = self.wait_for_scoring(scoring)
        with TemporaryDirectory() as folder:
            file = Path(folder) / "result.parquet"
            self.download_scoring(ready, file)
            table = read_parquet(file, library)
        issue_warnings(ready.warnings)
        return table

    def cancel_scoring(self, scoring: Scoring) -> None:
        """Stops a scoring that is queued or running."""
        self._server.send("POST", _scoring_path(scoring, "cancel"))

    def delete_scoring(self, scoring: Scoring) -> None:
        """Deletes a scoring and its result."""
        self._server.send("DELETE", _scoring_path(scoring))

    # Checking a model against new rows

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

    # Aliases

    def set_alias(self, name: str, model: Model, **request: Any) -> AliasInfo:
        """Points an alias at a model.

        `require="compatible"`, or `"better"` with a `dataset_id`, refuses a switch that is not.
        Without it, the reply's `warnings` say where callers would break.
        """
        body = {"model_id": name_of(model), **request}
        return self._server.call(AliasInfo, "PUT", route("aliases", name), json=body)

    def alias(self, name: str) -> AliasInfo:
        """The model that an alias names, with its newest switches."""
        return self._server.call(AliasInfo, "GET", route("aliases", name))

    def aliases(self, *, limit: int | None = None) -> list[AliasInfo]:
        """Every alias."""
        return self._server.list_all(AliasInfo, "/aliases", limit, {})

    def alias_history(self, name: str, *, limit: int | None = None) -> list[AliasSwitch]:
        """The alias's switches, the newest first."""
        return self._server.list_all(AliasSwitch, route("aliases", name, "history"), limit, {})

    def rollback_alias(self, name: str) -> AliasInfo:
        """Points the alias at its previous model. A second rollback undoes the first."""
        path = route("aliases", name, "rollback")
        return self._server.call(AliasInfo, "POST", path, idempotent=False)

    def delete_alias(self, name: str) -> None:
        """Deletes the alias, and keeps its model."""
        self._server.send("DELETE", route("aliases", name))

    # Waiting for jobs

    def _until_ready(
        self, read: Callable[[float], Job], noun: str, on_progress: Callable[[Job], None] | None
    ) -> Job:
        """`read` gives the job after waiting up to so many seconds for it."""
        while True:
            job = read(POLL_SECONDS if on_progress else self._long_poll_seconds)
            if job.status == "ready":
                return job
            if job.status == "cancelled":
                raise ClientError("cancelled", f"The {noun} was cancelled.")
            if job.error:
                raise ClientError(job.error.code, f"{noun.title()} failed. {job.error.detail}")
            if on_progress:
                on_progress(job)


def name_of(subject: Model | DatasetInfo | ScoringInfo) -> str:
    match subject:
        case str():
            return subject
        case AliasInfo():
            return subject.name
        case ModelInfo() | DatasetInfo() | ScoringInfo():
            return subject.id
    raise TypeError(f"Give an ID, or what the client returned, not a {type(subject).__name__}.")


def with_kept_list(options: Mapping[str, Any]) -> dict[str, Any]:
    """`keep` may be one name."""
    keep = options.get("keep")
    return {**options, "keep": [keep]} if isinstance(keep, str) else dict(options)


def model_path(model: Model, *rest: str) -> str:
    return route("models", name_of(model), *rest)


def reporter(show: ShowProgress) -> Callable[[ModelInfo | ScoringInfo], None]:
    def report(job: ModelInfo | ScoringInfo) -> None:
        if job.progress:
            show(job.progress.stage, job.progress.fraction)
        else:
            show(job.status, 0)

    return report


def with_plain_data(request: dict[str, Any]) -> dict[str, Any]:
    body = dict(request)
    if request.get("rows") is not None:
        table = as_table(request["rows"])
        body["rows"] = table.rows(0, len(table))
    for field in ("X", "y"):
        if (values := request.get(field)) is not None:
            body[field] = plain(values.to_numpy() if hasattr(values, "to_numpy") else values)
    return body


def file_body(
    file: File | bytes, options: Mapping[str, Any], accept: str = "application/json"
) -> dict[str, Any]:
    """The arguments of a request whose body is a file, and whose options are in the query."""
    params = {name: plain(value) for name, value in options.items()}
    if isinstance(params.get("skip_rows"), list):
        # As a repeated parameter, a list of one line would pass for a count.
        params["skip_rows"] = json.dumps(params["skip_rows"])
    headers = _ANY_FILE | {"Accept": accept}
    content = file if isinstance(file, bytes) else Path(file).read_bytes()
    return {"content": content, "headers": headers, "params": params}


def is_small(file: File) -> bool:
    return Path(file).stat().st_size <= SMALL_FILE_BYTES


def split_read_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options that say how to read a file, and the others."""
    read = {name: value for name, value in options.items() if name in _READ_OPTIONS}
    return read, {name: value for name, value in options.items() if name not in read}


def _scoring_path(scoring: Scoring, *rest: str) -> str:
    return route("scorings", name_of(scoring), *rest)


@contextmanager
def _opened(output: Output) -> Iterator[IO[bytes]]:
    """A path gets the whole result or stays as it was, since half a CSV file looks whole."""
    if not isinstance(output, str | PathLike):
        yield output
        return
    path = Path(output).resolve()
    if path.exists() and not path.is_file():
        # A device or a pipe must be written to, and not replaced.
        with path.open("wb") as stream:
            yield stream
        return
    unfinished = path.with_name(f".{uuid4().hex}.part")
    try:
        with unfinished.open("wb") as stream:
            yield stream
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _tag_parameters(tags: Mapping[str, str] | None) -> list[str]:
    return [f"{name}:{value}" for name, value in (tags or {}).items()]


def _given(**fields: str | None) -> dict[str, str]:
    return {name: value for name, value in fields.items() if value is not None}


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
    return request | {"like": name_of(request["like"])} if request.get("like") else request
