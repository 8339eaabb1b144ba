"""Scoring: a table goes in pieces and its answers become columns, and a large file is a job."""

import io
import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, Literal
from uuid import uuid4

from linserve.calls import (
    Calls,
    Dataset,
    Model,
    Scoring,
    ShowProgress,
    file_body,
    is_small,
    model_path,
    name_of,
    progress_bar,
    reporter,
    split_read_options,
)
from linserve.datasets import Datasets
from linserve.replies import (
    AliasInfo,
    ClientError,
    DataWarning,
    Notice,
    Predictions,
    ScoredFile,
    ScoringInfo,
    cleaning_up,
)
from linserve.tables import Columns, File, Table, as_table, piece_rows, read_parquet, to_records
from linserve.transport import route

MOST_WARNING_ROWS = 20
_RECURS = " Later pieces of the table have this too, and are not in that count."
_ROW_FIELDS = (
    "predictions",
    "probabilities",
    "intervals",
    "quantiles",
    "sets",
    "explanations",
    "kept",
)

Output = File | IO[bytes]
"""A path, or a file that is open for bytes."""

MOST_REQUEST_BYTES = 1 << 30
"""A key that only scores must send its file in one request, which is held in memory."""


class ScoringRequests(Calls):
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
        _issue_warnings(answers.warnings)
        columns = _answer_columns(answers, keep, options.get("quantiles"))
        if table is None:
            kept = {name: [row[name] for row in answers.kept or []] for name in keep}
            return to_records(kept | columns)
        return table.result(keep, columns)

    def predict(self, model: Model, rows: Any, **options: Any) -> Predictions:
        """A prediction for each row. `options` are the API's, such as `quantiles`."""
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
        """Scores all the rows. A piece that is too large for the server is halved.

        An alias may move meanwhile, so the later pieces go to the model that took the first,
        unless the alias must see every row. From about a megabyte of JSON, a frame goes as Parquet,
        which is several times quicker.
        """
        # A file's kept cells may come back as text, and a query cannot hold an object.
        needs_json = "keep" in options or "read" in options
        name = name_of(model)
        as_parquet = not needs_json and len(table) > piece_rows(table) // 4
        whole: Predictions | None = None
        start, size = 0, min(piece_rows(table, as_parquet), len(table))
        while whole is None or start < len(table):
            stop = min(start + size, len(table))
            file = io.BytesIO()
            if as_parquet and not table.write_parquet(file, start, stop):
                as_parquet, size = False, min(size, piece_rows(table))
                continue
            if as_parquet:
                body = file_body(file.getvalue(), options)
            else:
                body = {"json": {"rows": table.rows(start, stop), **_with_kept_list(options)}}
            place = f"In rows {start + 1} to {stop}, counted from 1 again: " if start else ""
            try:
                piece = self._server.call(Predictions, "POST", model_path(name, action), **body)
            except ClientError as error:
                if error.status == 413 and stop - start > 1:
                    size = (stop - start) // 2
                    continue
                if error.status == 422 and start:
                    raise ClientError(error.code, place + error.detail, error.status) from None
                raise
            if whole is None:
                whole = piece
                is_alias = name != piece.model_id
                if stop < len(table) and is_alias and not self._must_see_every_row(name):
                    name = piece.model_id
            else:
                _append(whole, piece, start, place)
            start = stop
            if show:
                show("scoring", start / len(table))
        return whole

    def _must_see_every_row(self, alias: str) -> bool:
        """Whether it logs or is strict, as it may if this key cannot read it."""
        try:
            found = self._server.call(AliasInfo, "GET", route("aliases", alias))
        except ClientError as error:
            if error.status != 403:
                raise
            return True
        return found.log is not None or found.strict


def _append(whole: Predictions, piece: Predictions, start: int, place: str) -> None:
    if piece.model_id != whole.model_id:
        message = f"The alias gave these rows to model {piece.model_id}, not {whole.model_id}."
        if _columns_of(piece) != _columns_of(whole):
            raise ClientError("several_models", f"{place}{message} Its answers have other columns.")
        piece.warnings.append(Notice(code="several_models", message=message, rows=[1]))
    for field in _ROW_FIELDS:
        if values := getattr(piece, field):
            getattr(whole, field).extend(values)
    earlier = {(warning.code, *warning.columns): warning for warning in whole.warnings}
    for warning in piece.warnings:
        rows = [start + row for row in warning.rows]
        if same := earlier.get((warning.code, *warning.columns)):
            same.rows = (same.rows + rows)[:MOST_WARNING_ROWS]
            same.message = same.message.removesuffix(_RECURS) + _RECURS
        else:
            message = place + warning.message
            whole.warnings.append(
                Notice(code=warning.code, message=message, columns=warning.columns, rows=rows)
            )


def _columns_of(answers: Predictions) -> tuple[object, ...]:
    """What decides the columns of a table of these answers."""
    first = answers.explanations[0] if answers.explanations else {}
    return answers.classes, {*first.get("contributions", ())}, {*first.get("words", ())}


def _answer_columns(answers: Predictions, keep: Sequence[str], levels: Any) -> Columns:
    """The columns, named as in the server's CSV. `levels` are those of any quantiles."""
    columns: Columns = {"prediction": answers.predictions}
    if answers.probabilities:
        names = [f"probability_{label}" for label in answers.classes or []]
        columns |= _transposed(names, answers.probabilities)
    if answers.intervals:
        columns |= _transposed(["low", "high"], answers.intervals)
    if answers.quantiles:
        columns |= _transposed([f"quantile_{float(x)}" for x in levels], answers.quantiles)
    if answers.sets:
        columns["set"] = answers.sets
    if explanations := answers.explanations:
        for name in ("score", "baseline"):
            columns[name] = [each[name] for each in explanations]
        for name in explanations[0]["contributions"]:
            columns[f"contribution_{name}"] = [each["contributions"][name] for each in explanations]
        for name in explanations[0].get("words", {}):
            columns[f"words_{name}"] = [_compact(each["words"][name]) for each in explanations]
    renamed: Columns = {}
    for name, values in columns.items():
        # A kept column may itself be called `prediction`.
        while name in keep or name in renamed:
            name += "_"
        renamed[name] = values
    return renamed


def _issue_warnings(notices: Sequence[Notice]) -> None:
    """Each is blamed on the line that called the client."""
    for notice in notices:
        warning = DataWarning(notice.code, notice.message, notice.columns, notice.rows)
        warnings.warn(warning, stacklevel=3)


def _compact(words: dict[str, float]) -> str:
    """As text, since a frame would make a field of every word that any row has."""
    return json.dumps(words, ensure_ascii=False, separators=(",", ":"))


def _transposed(names: Sequence[str], rows: Sequence[Sequence[float]]) -> Columns:
    return {name: [row[at] for row in rows] for at, name in enumerate(names)}


class ScoringJobs(ScoringRequests, Datasets):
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
        body |= _with_kept_list(options)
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
        _issue_warnings(ready.warnings)
        return table

    def cancel_scoring(self, scoring: Scoring) -> None:
        """Stops a scoring that is queued or running."""
        self._server.send("POST", _scoring_path(scoring, "cancel"))

    def delete_scoring(self, scoring: Scoring) -> None:
        """Deletes a scoring and its result."""
        self._server.send("DELETE", _scoring_path(scoring))


def _with_kept_list(options: Mapping[str, Any]) -> dict[str, Any]:
    """`keep` may be one name."""
    keep = options.get("keep")
    return {**options, "keep": [keep]} if isinstance(keep, str) else dict(options)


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
