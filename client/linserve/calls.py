"""What the client's subjects share: the connection, names, bodies, and a job's progress."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from linserve.replies import AliasInfo, ClientError, DatasetInfo, ModelInfo, ScoringInfo
from linserve.tables import File, as_table, plain
from linserve.transport import Connection, route

Model = str | ModelInfo | AliasInfo
"""A model's ID or an alias, or either as the server described it."""
Dataset = str | DatasetInfo
Scoring = str | ScoringInfo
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
        "date_format",
    }
)
# The server tells a file's format from its bytes.
_ANY_FILE = {"Content-Type": "text/csv"}

ShowProgress = Callable[[str, float], None]
"""Told the stage, and the fraction of the whole that is done."""

DELAY_SECONDS = 0.5


class Calls:
    """The base of each subject's methods. `Client` has them all."""

    _server: Connection
    _long_poll_seconds: float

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


def model_path(model: Model, *rest: str) -> str:
    return route("models", name_of(model), *rest)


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


def given(**fields: Any) -> dict[str, Any]:
    """The fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


@contextmanager
def progress_bar(wanted: bool | None) -> Iterator[ShowProgress | None]:
    """Yields None where there is no bar. By default, slow work has one if a person is watching."""
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (is_watched if wanted is None else wanted):
        yield None
        return
    from tqdm import tqdm

    layout = "{desc:<18} {percentage:3.0f}% |{bar}| {elapsed}"
    delay = 0 if wanted else DELAY_SECONDS
    with tqdm(total=1, bar_format=layout, leave=False, delay=delay, miniters=0) as bar:

        def show(stage: str, fraction: float) -> None:
            bar.set_description_str(stage, refresh=False)
            bar.update(fraction - bar.n)

        yield show


def reporter(show: ShowProgress) -> Callable[[ModelInfo | ScoringInfo], None]:
    def report(job: ModelInfo | ScoringInfo) -> None:
        if job.progress:
            show(job.progress.stage, job.progress.fraction)
        else:
            show(job.status, 0)

    return report
