"""The log of an alias, as a request meets it: each row's ID, who answers it, and the journal.

An answer is sent only once its rows are in the journal. They reach the database a moment later, so
whatever reads a log first calls `catch_up`.
"""

import asyncio
import hashlib
import math
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from io import FileIO
from itertools import islice
from os import fsync
from pathlib import Path
from typing import Any, NamedTuple

import orjson
from pydantic_core import to_json

from app.context import Context, run_to_the_end
from app.db.aliases import Challenger, Log
from app.db.decisions import Entry
from app.db.journal import Journal, line_of
from app.errors import Refusal
from app.flushing import flush
from app.logs import log
from app.serving.pipeline import Scored
from app.settings import MIB
from app.tables.names import flattened, listed, name_key
from app.tables.options import ReadOptions
from models_core.columns.parsing import PADDING
from models_core.errors import DataError, quote
from models_core.table import LARGEST_EXACT_INTEGER

LONGEST_ID = 200
ENTRY_ROWS = 1_000
FILE_BYTES = 8 * MIB
THREAD_BYTES = 64 << 10
"""A larger journal is drained by a helper, as a thread would hold up the event loop."""
TICK_SECONDS = 0.1
DRAIN_SECONDS = 0.5
PATIENCE_SECONDS = 2
CELL_OPTIONS = {"decimal", "missing_values", "date_format"}
"""Those of a request's `read` that are needed to read its cells again."""

_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]*)\.0+")


class SentRows(NamedTuple):
    """A request's rows, as objects with every column that was sent."""

    rows: Iterable[Any]
    read: ReadOptions | None = None


def as_objects(rows: Iterable[Any], names: Sequence[str]) -> Iterator[Any]:
    """Gives names to the rows that are arrays."""
    return (
        dict(zip(names, row, strict=False)) if type(row) in (list, tuple) else row for row in rows
    )


def id_text(cell: Any) -> str | None:
    """An ID in the one spelling that is kept, or None for a blank. Raises ValueError if it is none.

    7, 7.0, "7" and "7.0" are one ID, as programs turn these into each other. "007" is another.
    """
    if type(cell) is int:
        text = str(cell)
    elif type(cell) is str:
        text = cell.strip(PADDING)
        if text.endswith("0") and (whole := _WHOLE_NUMBER.fullmatch(text)):
            text = whole[1]
    elif cell is None or (type(cell) is float and math.isnan(cell)):
        return None
    elif type(cell) is not float:
        raise ValueError("An ID is a text or a number.")
    elif abs(cell) >= LARGEST_EXACT_INTEGER:
        raise ValueError("It may have lost digits on the way. Send such long IDs as text.")
    else:
        text = str(int(cell) if cell.is_integer() else cell)
    if len(text) > LONGEST_ID:
        raise ValueError(f"An ID has at most {LONGEST_ID} characters.")
    return text or None


def checked_id(cell: Any, column: str, number: int) -> str:
    """The ID of the row with this number."""
    try:
        text = id_text(cell)
    except ValueError as fault:
        detail = f"Row {number} has {quote(cell)} for its {quote(column)}. {fault}"
        raise DataError("invalid_id", detail) from None
    if text is None:
        detail = f"Row {number} has no {quote(column)}. The alias's log needs an ID in every row."
        raise DataError("missing_id", detail)
    return text


def id_of(row: Any, column: str, number: int) -> str:
    if type(row) is not dict:
        detail = f"Row {number} is {quote(row)}. Send objects, each with its {quote(column)}."
        raise DataError("invalid_rows", detail)
    cell = row.get(column, ...)
    if cell is ...:
        # A row may spell the column's name in another way, or have it inside an object.
        wanted, cells = name_key(column), flattened(row) if "." in column else row
        cell = next((own for name, own in cells.items() if name_key(name) == wanted), ...)
    if cell is ...:
        raise DataError(
            "missing_id",
            f"Row {number} has no {quote(column)}, and the alias's log needs an ID in every row. "
            f"It has {listed(row) or 'no columns'}. Send it by name, beside those.",
        )
    return checked_id(cell, column, number)


def is_in_share(challenger: Challenger, own_id: str) -> bool:
    """An ID keeps its place for a challenger, so a larger share only adds IDs."""
    digest = hashlib.blake2b(f"{challenger.model_id} {own_id}".encode(), digest_size=6).digest()
    return int.from_bytes(digest) < challenger.share * 2**48


def json_text(value: Any) -> str:
    try:
        return orjson.dumps(value).decode()
    except TypeError:
        # orjson writes no integer of more than 64 bits.
        return to_json(value, inf_nan_mode="null").decode()


def journal_lines(own: Log, sent: SentRows, scored: Scored) -> Iterator[bytes]:
    """The request's rows with their answers, ENTRY_ROWS to a line."""
    predictor, rows, predictions = scored.model.predictor, iter(sent.rows), scored.predictions
    read = sent.read and sent.read.model_dump(include=CELL_OPTIONS, exclude_defaults=True)
    shared = scored.model.id, json_text(predictor.classes), json_text(read) if read else None
    for start in range(0, len(predictions), ENTRY_ROWS):
        some = list(islice(rows, ENTRY_ROWS))
        end = start + len(some)
        if end != min(start + ENTRY_ROWS, len(predictions)):
            # Scoring checks the lengths only of the columns that the model uses.
            detail = (
                f"The model's columns have {len(predictions):,} values, and another has {end:,}. "
                "The alias logs every column, so give each a value for every row."
            )
            raise DataError("ragged_rows", detail)
        chances: Sequence[str | None] = [None] * len(some)
        if predictor.has_probabilities:
            chances = list(map(json_text, scored.outcomes.expected[start:end].tolist()))
        ids = [id_of(row, own.id_column, at) for at, row in enumerate(some, start + 1)]
        answers = list(map(json_text, predictions[start:end]))
        cells = list(map(json_text, some))
        # Each line has its own time, since pages are found by time.
        yield line_of(Entry(own.key, time.time(), *shared, ids, answers, chances, cells))


def write_lines(path: Path, lines: Iterable[bytes], most_bytes: int) -> None:
    """Writes a large request's lines to a file, for `LogKeeper.adopt`."""
    with path.open("wb") as file:
        for line in lines:
            if file.tell() + len(line) > most_bytes:
                detail = (
                    f"In the log, these rows would be over the limit of {most_bytes:,} bytes "
                    "(LINSERVE_MAX_JOURNAL_BYTES). Send fewer at a time."
                )
                raise Refusal(413, "too_many_rows", detail)
            file.write(line)
    flush(path)


async def catch_up(context: Context) -> None:
    """Returns once the database has every answer that was sent before, by any server in reach."""
    journal = Journal(context.settings)
    await _drain(context, journal, waits=True)
    await asyncio.to_thread(journal.wait_for_others, context.database)


def catch_up_in_thread(context: Context) -> None:
    """As `catch_up`, for a rare call that has no event loop."""
    journal = Journal(context.settings)
    journal.drain(context.database)
    journal.wait_for_others(context.database)


async def clear_from_journal(context: Context, own_id: str) -> None:
    """Waits a little for the files that hold an erased ID to go, once their writers end them."""
    journal, deadline = Journal(context.settings), time.monotonic() + 2 * PATIENCE_SECONDS
    files = await asyncio.to_thread(journal.files_with, own_id)
    with suppress(Refusal):
        while files and time.monotonic() < deadline:
            await asyncio.sleep(TICK_SECONDS)
            await _drain(context, journal, waits=False)
            files = [path for path in files if path.exists()]


async def _drain(context: Context, journal: Journal, *, waits: bool) -> None:
    size = await asyncio.to_thread(journal.size)
    if size > THREAD_BYTES:
        await context.query_in_helper(size, journal.drain, waits)
    else:
        await asyncio.to_thread(journal.drain, context.database, waits)


class LogKeeper:
    """This process's end of the journal. Its methods run on the event loop."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._journal = Journal(context.settings)
        self._most_bytes = context.settings.max_journal_bytes
        self._bytes = 0
        """About how many the journal holds."""
        self._file: FileIO | None = None
        self._ended: list[FileIO] = []
        """Files that take no more, and have yet to be flushed and closed."""
        self._is_dirty = self._is_new = False
        self._wake = asyncio.Event()
        self._flushed: list[asyncio.Future[None]] = []
        self._announcing: asyncio.Task[None] | None = None
        self.is_announced = False

    async def announce(self) -> None:
        """Call this before the first answer, so that readers elsewhere wait for this journal."""
        self._announcing = self._announcing or asyncio.create_task(self._announce())
        await asyncio.shield(self._announcing)

    async def _announce(self) -> None:
        with suppress(Refusal, TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                await asyncio.to_thread(self._journal.question, self._context.database)
        self.is_announced = True

    def append(self, line: bytes) -> None:
        """Once this returns, the line outlasts the death of the process. Otherwise it refuses."""
        self._admit(len(line))
        left = line
        try:
            if self._file is None:
                self._file, self._is_new = self._journal.new_file(), True
            self._is_dirty = True
            # A short write is followed by one that says why.
            while left:
                left = left[self._file.write(left) :]
        except OSError as error:
            # Nothing can follow part of a line.
            if left != line:
                self._end_file()
            raise self._refusal(error) from error

    async def flushed(self) -> None:
        """Returns once all that was appended would outlast a loss of power too."""
        self._flushed.append(waiter := asyncio.get_running_loop().create_future())
        self._wake.set()
        await waiter

    async def adopt(self, source: Path) -> None:
        """Logs the rows of a file from `write_lines`."""
        self._admit(source.stat().st_size)
        await run_to_the_end(self._journal.adopt, source)

    def _admit(self, size: int) -> None:
        """A request that finds the journal empty always fits."""
        if self._bytes and self._bytes + size > self._most_bytes:
            detail = (
                "The answer could not be logged, so it is not given. The rows that wait for the "
                f"database fill the limit of {self._most_bytes:,} bytes "
                "(LINSERVE_MAX_JOURNAL_BYTES). Try again shortly, or check the database."
            )
            raise Refusal(503, "journal_full", detail, retry_after=5)
        self._bytes += size

    def _refusal(self, error: OSError) -> Refusal:
        try:
            with self._context.files.writing():
                raise error
        except Refusal as refusal:
            status, code, why = refusal.status, refusal.code, refusal.detail
        except OSError:
            log.error("journal_write_failed", error)
            status, code, why = 503, "storage_unavailable", "The server's disk failed."
        return Refusal(status, code, f"The answer could not be logged, so it is not given. {why}")

    def _end_file(self) -> None:
        if self._file:
            self._ended.append(self._file)
            self._file = None

    async def run(self) -> None:
        """Flushes and drains the journal, until cancelled."""
        await asyncio.gather(self._keep_flushed(), self._keep_drained())

    async def close(self) -> None:
        """Leaves the journal empty, unless the database is slow to take it."""
        self._end_file()
        await self._flush()
        with suppress(Refusal, TimeoutError):
            async with asyncio.timeout(2 * PATIENCE_SECONDS):
                await _drain(self._context, self._journal, waits=True)
                if self.is_announced:
                    await asyncio.to_thread(self._journal.withdraw, self._context.database)

    async def _keep_flushed(self) -> None:
        while True:
            if not self._wake.is_set():
                timer = asyncio.get_running_loop().call_later(TICK_SECONDS, self._wake.set)
                await self._wake.wait()
                timer.cancel()
            self._wake.clear()
            if self._file and self._file.tell() > FILE_BYTES:
                self._end_file()
            await self._flush()

    async def _flush(self) -> None:
        """One flush serves all who wait."""
        waiters, ended, is_new = self._flushed, self._ended, self._is_new
        files = [*ended, self._file] if self._file and self._is_dirty else ended
        self._flushed, self._ended, self._is_new, self._is_dirty = [], [], False, False
        refusal = None
        try:
            if files:
                await run_to_the_end(_flush, files, ended, self._journal.folder if is_new else None)
        except OSError as error:
            self._end_file()
            refusal = self._refusal(error)
        for waiter in waiters:
            if refusal and not waiter.done():
                waiter.set_exception(refusal)
            elif not waiter.done():
                waiter.set_result(None)

    async def _keep_drained(self) -> None:
        due = 0.0
        while True:
            is_due = time.monotonic() >= due
            if is_due:
                due = time.monotonic() + DRAIN_SECONDS
            try:
                # In an outage the rows wait where they are.
                with suppress(Refusal):
                    await self._tend(is_due)
            except Exception as error:
                log.error("journal_drain_failed", error)
            await asyncio.sleep(TICK_SECONDS if self.is_announced else DRAIN_SECONDS)

    async def _tend(self, is_due: bool) -> None:
        journal, database, question = self._journal, self._context.database, None
        if is_due:
            self._bytes = await asyncio.to_thread(journal.size)
        if self.is_announced:
            question = await asyncio.to_thread(journal.question, database)
        if question or (is_due and self._bytes):
            await _drain(self._context, journal, waits=bool(question))
            # The next drain then deletes the file, and with it the bytes of any erased row.
            self._end_file()
        if question:
            await asyncio.to_thread(journal.answer, database, question)


def _flush(files: Sequence[FileIO], ended: Sequence[FileIO], folder: Path | None) -> None:
    try:
        for file in files:
            fsync(file.fileno())
        if folder:
            flush(folder)
    finally:
        for file in ended:
            file.close()
