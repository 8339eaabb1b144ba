"""Runs heavy work in helper processes, so that the event loop that scores never stalls."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar, TypeVarTuple, cast

from app.errors import Refusal
from app.processes.channel import ChannelClosed
from app.processes.cores import thread_count
from app.processes.helper import Answer, Call, Helper
from app.settings import MIB, Settings

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

FEWEST_SLOTS = 4
MOST_SLOTS = 8
IDLE_SECONDS = 300
MOST_IDLE_BYTES = 400 * MIB
SMALL_FILE_BYTES = MIB
_SMALL_FILES_AT_ONCE = 2
_COMPRESSED = (b"\x1f\x8b", b"PK\x03\x04", b"PAR1")


class ProcessPool:
    """Helpers start on demand, and the death of one costs only the call that it was running.

    Reading files has slots of its own, so that slow uploads cannot keep scoring, reports and
    exports waiting. Cancelling a call takes it out of the queue, or kills its helper. A function,
    its arguments and its result must pickle, and the function may be run twice.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        slots = min(max(thread_count(self._settings), FEWEST_SLOTS), MOST_SLOTS)
        self._answering = asyncio.Semaphore(slots)
        self._reading = asyncio.Semaphore(slots)
        self._following = asyncio.Lock()
        self._idle: dict[Helper, asyncio.TimerHandle] = {}
        # These are not the loop's own threads, which a slow database can take up to the last one.
        self._waiting_threads = ThreadPoolExecutor(2 * slots + 1)
        self._small_file_threads = ThreadPoolExecutor(_SMALL_FILES_AT_ONCE)
        # Starting a thread for each ending would hold up the loop until that thread ran.
        self._reaping_thread = ThreadPoolExecutor(1)

    async def run(self, function: Callable[[*Arguments], Result], *args: *Arguments) -> Result:
        """Runs a function whose input is in its arguments."""
        async with self._answering:
            return cast(Result, await self._call(Call(function, args), file_bytes=0))

    async def scan(
        self, file_bytes: int, function: Callable[[*Arguments], Result], *args: *Arguments
    ) -> Result:
        """Runs a function that reads a file of this size, wherever that file is."""
        async with self._reading:
            return cast(Result, await self._call(Call(function, args), file_bytes))

    async def follow(
        self, file_bytes: int, function: Callable[[*Arguments], Result], *args: *Arguments
    ) -> Result | None:
        """Runs a function that reads a file as it arrives, or gives None if another is doing so.

        It goes at the sender's pace, so it takes no slot that a finished upload could use.
        """
        if self._following.locked():
            return None
        async with self._following:
            return cast(Result, await self._call(Call(function, args), file_bytes))

    async def read(
        self, source: Path, function: Callable[[*Arguments], Result], *args: *Arguments
    ) -> Result:
        """Runs a function that reads this file: in a thread, if that will be over in a moment."""
        size = source.stat().st_size
        if size <= SMALL_FILE_BYTES and not _is_compressed(source):
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._small_file_threads, function, *args)
        return await self.scan(size, function, *args)

    def close(self) -> None:
        while self._idle:
            self._discard(self._take_idle())

    async def _call(self, call: Call, file_bytes: int) -> object:
        try:
            helper = self._take_idle() if self._idle else self._start()
            answer = await self._ask(helper, call, file_bytes)
        except ChannelClosed:
            try:
                answer = await self._ask(self._start(), call, file_bytes)
            except ChannelClosed:
                detail = "The process doing this work died twice, perhaps for lack of memory."
                raise Refusal(503, "worker_lost", f"{detail} Try again.", retry_after=5) from None
        if answer.error:
            raise answer.error
        return answer.result

    async def _ask(self, helper: Helper, call: Call, file_bytes: int) -> Answer:
        loop = asyncio.get_running_loop()
        try:
            answer = await loop.run_in_executor(self._waiting_threads, helper.ask, call, file_bytes)
        except BaseException:
            self._discard(helper)
            raise
        if helper.is_reusable and helper.resident_bytes <= MOST_IDLE_BYTES:
            self._idle[helper] = loop.call_later(IDLE_SECONDS, self._retire, helper)
        else:
            self._discard(helper)
        return answer

    def _start(self) -> Helper:
        try:
            return Helper(self._settings)
        except OSError as error:
            detail = "The server cannot start another process just now. Try again shortly."
            raise Refusal(503, "server_busy", detail, retry_after=5) from error

    def _take_idle(self) -> Helper:
        """Takes the helper that was used last, so that those a burst started can retire."""
        helper, retirement = self._idle.popitem()
        retirement.cancel()
        return helper

    def _retire(self, helper: Helper) -> None:
        del self._idle[helper]
        self._discard(helper)

    def _discard(self, helper: Helper) -> None:
        helper.kill()
        self._reaping_thread.submit(helper.close)


def _is_compressed(source: Path) -> bool:
    """A compressed file of any size may unpack to gigabytes."""
    with source.open("rb") as file:
        return file.read(4).startswith(_COMPRESSED)
