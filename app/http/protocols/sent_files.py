"""The rows of a scoring request's file with every column, as a log keeps them."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

from app.http.protocols.calls import Call
from app.http.protocols.media import charset_of
from app.http.protocols.schemas import ReadQuery
from app.serving.log import SentRows, as_objects
from app.serving.pipeline import TooHeavyForTheLoop
from app.tables.options import ReadOptions
from app.tables.readers.text_table import small_table


def file_as_sent(
    call: Call, query: ReadQuery, array_columns: Sequence[str], on_loop: bool
) -> SentRows:
    """The cells of a text file stay text."""
    read = query.read_options(charset_of(call.headers[b"content-type"]))
    if not on_loop:
        return SentRows(_rows(call, read, array_columns), read)
    if table := small_table(call.body, read, call.settings):
        return SentRows(as_objects(table.rows, _names(table.names, read, array_columns)), read)
    raise TooHeavyForTheLoop


def _rows(call: Call, read: ReadOptions, array_columns: Sequence[str]) -> Iterator[Any]:
    # It loads pyarrow, which a process that scores only JSON never needs.
    from app.tables.readers.formats import file_batches

    settings = call.settings.model_copy(update={"max_upload_bytes": call.settings.max_body_bytes})
    for batch in file_batches(io.BytesIO(call.body), "", read, settings, keep_blank_rows=True):
        rows = zip(*(cells.echo() for cells in batch.columns.values()), strict=True)
        yield from as_objects(rows, _names(list(batch.columns), read, array_columns))


def _names(own: Sequence[str], read: ReadOptions, array_columns: Sequence[str]) -> Sequence[str]:
    """A file with no names has the order of array rows."""
    is_unnamed = not (read.has_header or read.names) and len(own) == len(array_columns)
    return array_columns if is_unnamed else own
