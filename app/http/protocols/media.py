"""What a request's headers say of its body, and of the reply that it wants."""

from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from python_multipart.multipart import parse_options_header

from app.documents import parse_json
from app.errors import Refusal
from app.http.protocols.schemas import ReadQuery
from app.serving.pipeline import Scored, Scoring, TooHeavyForTheLoop
from app.settings import Settings
from app.tables.readers.text_table import small_table
from app.tables.scoring_input.rows import ScoringRows, leaves_mark_in_doubt
from models_core.errors import DataError
from models_core.predictor import Predictor
from models_core.spec import Spec

CSV = "text/csv"
JSON = "application/json"
_FILE_TYPES = (
    *(b"text/csv", b"application/csv", b"text/tab-separated-values"),
    *(b"application/x-ndjson", b"application/jsonl", b"application/vnd.apache.parquet"),
    b"application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
)


def is_csv(headers: dict[bytes, bytes]) -> bool:
    """Whether the body is a file. Any other is read as JSON, because `curl -d` calls it a form."""
    return headers.get(b"content-type", b"").lower().startswith(_FILE_TYPES)


def json_document(body: bytes, settings: Settings) -> Any:
    try:
        return parse_json(body, settings.max_json_depth)
    except Refusal as refusal:
        if body.removeprefix(BOM_UTF8).lstrip()[:1] in b"{[":
            raise
        advice = f"To send a file, make it the whole body, with `Content-Type: {CSV}`."
        raise Refusal(refusal.status, refusal.code, f"{refusal.detail} {advice}") from None


def csv_rows(
    body: bytes,
    headers: dict[bytes, bytes],
    query: ReadQuery,
    predictor: Predictor,
    settings: Settings,
    *,
    check_rows: Callable[[int], None],
    keep: Sequence[str] = (),
    spec: Spec | None = None,
) -> ScoringRows:
    # It loads pyarrow, which a process that scores only JSON never needs.
    from app.tables.scoring_input.files import from_csv

    read = query.read_options(charset_of(headers[b"content-type"]))
    return from_csv(body, predictor, read, settings, check_rows=check_rows, keep=keep, spec=spec)


def score_file(
    scoring: Scoring, body: bytes, headers: dict[bytes, bytes], query: ReadQuery
) -> Scored:
    """The event loop takes a small CSV, if its cells can be read with no word on the whole file."""
    predictor, settings, keep = scoring.model.predictor, scoring.settings, scoring.options.keep
    if not scoring.on_loop:
        rows = csv_rows(
            body, headers, query, predictor, settings, check_rows=scoring.admit, keep=keep
        )
        return scoring.score(rows)
    read = query.read_options(charset_of(headers[b"content-type"]))
    # A refusal is left to the file's full reader, which names the line and the remedy.
    with suppress(DataError):
        if table := small_table(body, read, settings):
            scoring.admit(len(table.rows), read)
            picker = scoring.model.picker(table.names)
            if not leaves_mark_in_doubt(table.rows, picker.keys, predictor.inputs, read):
                return scoring.of_frame(table.names, table.rows, read)
    raise TooHeavyForTheLoop


@lru_cache(maxsize=32)
def charset_of(content_type: bytes) -> str:
    return parse_options_header(content_type)[1].get(b"charset", b"").decode("latin-1")


@lru_cache(maxsize=32)
def prefers_csv(accept: bytes | None) -> bool:
    ranks: dict[bytes, float] = {}
    for offer in (accept or b"").lower().split(b","):
        media_type, parameters = parse_options_header(offer)
        try:
            ranks[media_type] = float(parameters.get(b"q", 1))
        except ValueError:
            continue
    return ranks.get(b"text/csv", 0) > ranks.get(b"application/json", 0)
