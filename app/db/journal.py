"""The journal: the files in which logged rows wait for the database.

Each API process appends to a file of its own, a line of JSON for each `Entry`, and holds a lock on
that file for as long as it may append. Any process of the same data folder may *drain* the files.
The transaction that adds a file's rows also notes how far the file has been read, so each row is
added once, whenever a process dies. A file that has no writer is deleted once it has been read.
"""

import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import IO
from uuid import uuid4

import orjson
from sqlalchemy import delete, select, update

from app.db import decisions
from app.db.database import Database
from app.db.decisions import PAGE_ROWS, Entry, UnknownLog, upsert
from app.db.files import locked
from app.db.schema import journal_files, journals
from app.errors import Refusal
from app.flushing import flush
from app.logs import log
from app.settings import MIB, Settings

SUFFIX = ".jsonl"
BATCH_BYTES = 4 * MIB
LOCK_SECONDS = 30
OTHERS_SECONDS = 3
"""How long a reader waits for the journals of other data folders."""
_POLL_SECONDS = 0.01

_foreign: set[str] = set()
"""The files that this process has found to be another database's."""


class Journal:
    """The journal of one data folder. It pickles."""

    def __init__(self, settings: Settings) -> None:
        self.folder = settings.data_dir.absolute() / "journal"
        self.name = f"{socket.gethostname()}:{self.folder}"

    def new_file(self) -> FileIO:
        """Opens a file to append to. Closing it tells others that it is complete."""
        self.folder.mkdir(parents=True, exist_ok=True)
        while True:
            file = FileIO(self._new_path(), "x")
            # Until it is locked it looks complete, and a drain may delete it.
            if _try_lock(file) and os.fstat(file.fileno()).st_nlink:
                return file
            file.close()

    def adopt(self, source: Path) -> None:
        """Moves a complete file in, so that all of its rows are logged or none is."""
        self.folder.mkdir(parents=True, exist_ok=True)
        source.rename(self._new_path())
        flush(self.folder)

    def size(self) -> int:
        """The bytes in all files. Some may have been drained already."""
        return sum(self._sizes().values())

    def files_with(self, own_id: str) -> list[Path]:
        """The files that may hold a row with this ID."""
        found, text = [], orjson.dumps(own_id)
        for path in self.folder.glob(f"*{SUFFIX}"):
            with suppress(FileNotFoundError), path.open("rb") as file:
                if any(text in line for line in file):
                    found.append(path)
        return found

    def drain(self, database: Database, waits: bool = True) -> None:
        """Adds all that the files now hold to the database.

        One process drains at a time. Unless this one `waits` for its turn, it may do nothing.
        """
        if not (sizes := self._sizes()):
            return
        with self._turn(waits) as has_turn:
            done = [n for n in sizes if has_turn and self._drain_file(database, n, sizes[n])]
            if done:
                # Were a file to come back after a loss of power, it would be read again.
                flush(self.folder)
                with database.begin() as connection:
                    connection.execute(delete(journal_files).where(journal_files.c.name.in_(done)))

    def question(self, database: Database) -> int | None:
        """Makes this journal known to readers. Gives the number of their unanswered question."""
        with database.connect() as connection:
            own = connection.execute(select(journals).where(journals.c.name == self.name)).first()
        if own is None:
            with database.begin() as connection:
                new = upsert(connection, journals).values(name=self.name)
                connection.execute(new.on_conflict_do_nothing())
        return own.asked if own and own.asked > own.answered else None

    def answer(self, database: Database, question: int) -> None:
        """Says that the journal has been drained since the question was asked."""
        is_open = (journals.c.name == self.name) & (journals.c.answered < question)
        with database.begin() as connection:
            is_open &= journals.c.asked >= question
            connection.execute(update(journals).where(is_open).values(answered=question))

    def withdraw(self, database: Database) -> None:
        """Spares readers the wait. Another process of this folder will make it known again."""
        with database.begin() as connection:
            connection.execute(delete(journals).where(journals.c.name == self.name))

    def wait_for_others(self, database: Database) -> None:
        """Has the journals of other data folders drained. One that stays silent is forgotten."""
        is_other = journals.c.name != self.name
        with database.connect() as connection:
            if connection.scalar(select(journals.c.name).where(is_other).limit(1)) is None:
                return
        with database.exclusive() as connection:
            asking = update(journals).where(is_other).values(asked=journals.c.asked + 1)
            numbers = connection.execute(asking.returning(*journals.c["name", "asked"]))
            asked: dict[str, int] = dict(numbers.all())
        deadline = time.monotonic() + OTHERS_SECONDS
        while asked and time.monotonic() < deadline:
            time.sleep(2 * _POLL_SECONDS)
            with database.connect() as connection:
                found = connection.execute(select(*journals.c["name", "answered"]))
                asked = {name: asked[name] for name, at in found if at < asked.get(name, 0)}
        if asked:
            with database.exclusive() as connection:
                connection.execute(delete(journals).where(journals.c.name.in_(asked)))

    def _new_path(self) -> Path:
        return self.folder / f"{time.time_ns()}-{uuid4().hex}{SUFFIX}"

    def _sizes(self) -> dict[str, int]:
        """By name, the oldest first."""
        sizes = {}
        for path in sorted(self.folder.glob(f"*{SUFFIX}")):
            with suppress(FileNotFoundError):
                sizes[path.name] = path.stat().st_size
        return sizes

    @contextmanager
    def _turn(self, waits: bool) -> Iterator[bool]:
        deadline = time.monotonic() + LOCK_SECONDS
        with ExitStack() as stack:
            while True:
                with suppress(BlockingIOError):
                    stack.enter_context(locked(self.folder, fcntl.LOCK_EX | fcntl.LOCK_NB))
                    break
                if not waits:
                    yield False
                    return
                if time.monotonic() > deadline:
                    detail = "Logged rows are still on their way to the database. Try again soon."
                    raise Refusal(503, "server_busy", detail, retry_after=5)
                time.sleep(_POLL_SECONDS)
            yield True

    def _drain_file(self, database: Database, name: str, size: int) -> bool:
        """Tells whether it deleted the file. Of one that is growing, it reads `size` bytes."""
        path = self.folder / name
        if name in _foreign or not path.exists():
            return False
        with path.open("rb") as file:
            is_complete = _try_lock(file)
            end = os.fstat(file.fileno()).st_size if is_complete else size
            try:
                while _drain_batch(database, name, file, end):
                    pass
            except UnknownLog:
                _foreign.add(name)
                log.warning("journal_not_drained", file=name, reason="It is another database's.")
                return False
            if is_complete:
                path.unlink()
        return is_complete


def line_of(entry: Entry) -> bytes:
    return orjson.dumps(tuple(entry), option=orjson.OPT_APPEND_NEWLINE)


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _drain_batch(database: Database, name: str, file: IO[bytes], end: int) -> bool:
    """Tells whether there may be more."""
    position = journal_files.c.position
    with database.connect() as connection:
        start = connection.scalar(select(position).where(journal_files.c.name == name)) or 0
    by_log, reached = _read_batch(name, file, start, end)
    if reached == start:
        return False
    with database.begin() as connection:
        # A commit that seemed to fail may have landed since the position was read.
        moved = upsert(connection, journal_files).values(name=name, position=reached)
        moved = moved.on_conflict_do_update(
            index_elements=["name"], set_={"position": reached}, where=position == start
        )
        if connection.execute(moved.returning(position)).first() is None:
            return True
        for key, entries in sorted(by_log.items()):
            decisions.add(connection, key, entries)
    return reached < end


def _read_batch(
    name: str, file: IO[bytes], start: int, end: int
) -> tuple[dict[int, list[Entry]], int]:
    """Gives the entries by log, and where they end."""
    by_log: dict[int, list[Entry]] = {}
    reached, rows = file.seek(start), 0
    while rows < PAGE_ROWS and reached < min(end, start + BATCH_BYTES):
        line = file.readline()
        # It is still being written, or its write failed and its request was refused.
        if not line.endswith(b"\n"):
            break
        reached += len(line)
        try:
            # A loss of power can leave zeros in place of some lines.
            entry = Entry(*orjson.loads(line.rpartition(b"\0")[2]))
        except (ValueError, TypeError):
            log.warning("journal_damaged", file=name, position=reached)
            continue
        by_log.setdefault(entry.log, []).append(entry)
        rows += len(entry.ids)
    return by_log, reached
