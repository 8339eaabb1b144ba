"""Runs heavy work in low-priority processes, so that the loop that scores never stalls."""

import asyncio
import multiprocessing
import os
import pickle
import signal
import socket
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import BufferedRWPair
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple, cast

from app.errors import Refusal

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

MOST_WORKERS = 8
IDLE_SECONDS = 300
NICENESS = 10
SMALL_BYTES = 1 << 20
_OTHER_END_DIED = (EOFError, ConnectionError, pickle.UnpicklingError)
_COMPRESSED = (b"\x1f\x8b", b"PK\x03\x04", b"PAR1")


class ProcessPool:
    """Workers start on demand. Unlike in a ProcessPoolExecutor, one death costs only one chore."""

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(MOST_WORKERS)
        self._idle: dict[_Worker, asyncio.TimerHandle] = {}
        # Not the loop's own threads, which a database that hangs can take up to the last one.
        self._threads = ThreadPoolExecutor(MOST_WORKERS)

    async def run(self, function: Callable[[*Arguments], Result], *args: *Arguments) -> Result:
        """The function, its arguments and its result must pickle. It may be run twice."""
        loop = asyncio.get_running_loop()
        async with self._slots:
            for reuse in (True, False):
                if reuse and self._idle:
                    worker = self._take()
                else:
                    worker = await loop.run_in_executor(self._threads, _Worker)
                try:
                    error, result = await loop.run_in_executor(
                        self._threads, worker.call, function, args
                    )
                except _OTHER_END_DIED:
                    worker.kill()
                    continue
                except BaseException:
                    worker.kill()
                    raise
                self._idle[worker] = loop.call_later(IDLE_SECONDS, self._retire, worker)
                if error:
                    raise error
                return cast(Result, result)
        detail = "The process doing this work died twice, perhaps for lack of memory. Try again."
        raise Refusal(503, "worker_lost", detail, retry_after=5)

    async def read(
        self, source: Path, function: Callable[[*Arguments], Result], *args: *Arguments
    ) -> Result:
        """Runs a function that reads this file: in a thread, if that will be over in a moment."""
        if _is_small(source):
            return await asyncio.to_thread(function, *args)
        return await self.run(function, *args)

    def close(self) -> None:
        while self._idle:
            self._take().kill()

    def _take(self) -> "_Worker":
        """The worker used last, so that those a burst started can retire."""
        worker, retirement = self._idle.popitem()
        retirement.cancel()
        return worker

    def _retire(self, worker: "_Worker") -> None:
        del self._idle[worker]
        worker.kill()


def _is_small(source: Path) -> bool:
    """A compressed file of any size may unpack to gigabytes."""
    with source.open("rb") as file:
        return source.stat().st_size <= SMALL_BYTES and not file.read(4).startswith(_COMPRESSED)


class _Worker:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            spawn = multiprocessing.get_context("spawn")
            self._process = spawn.Process(target=_serve, args=(theirs,), name="pool")
            self._process.start()
            self._stream = ours.makefile("rwb")

    def call(self, function: Callable[..., Any], args: object) -> tuple[Exception | None, Any]:
        _send(self._stream, (function, args))
        error, result = pickle.load(self._stream)
        return error, result

    def kill(self) -> None:
        self._process.kill()
        threading.Thread(target=self._reap).start()

    def _reap(self) -> None:
        self._process.join()
        with suppress(OSError):
            self._stream.close()


def _send(stream: BufferedRWPair, message: object) -> None:
    """Large bytes go straight to the socket. A Pipe would copy them first, holding the GIL."""
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def _serve(connection: socket.socket) -> None:
    os.nice(NICENESS)
    # A stop signal reaches the whole process group, but the API is still draining its requests.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    stream = connection.makefile("rwb")
    with suppress(*_OTHER_END_DIED):
        while True:
            _send(stream, _attempt(*pickle.load(stream)))


def _attempt(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Exception | None, Any]:
    try:
        return None, function(*args)
    except Exception as error:
        # Pickling drops the traceback, which the log needs if this is a bug.
        error.add_note(traceback.format_exc())
        return error, None


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)
