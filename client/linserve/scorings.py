"""Scoring as jobs, and so files of any size."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, Literal
from uuid import uuid4

from linserve.calls import (
    Dataset,
    Model,
    Scoring,
    is_small,
    model_path,
    name_of,
    split_read_options,
    with_kept_list,
)
from linserve.datasets import Datasets
from linserve.progress import ShowProgress, progress_bar, reporter
from linserve.replies import ClientError, Notice, ScoringInfo, cleaning_up
from linserve.scoring import ScoringRequests, issue_warnings
from linserve.tables import File, read_parquet
from linserve.transport import route

Output = File | IO[bytes]
"""A path, or a file that is open for bytes."""

MOST_REQUEST_BYTES = 1 << 30
"""A key that only scores must send its file in one request, which is held in memory."""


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
