"""Runs heavy work in helper processes, so that the event loop that scores never stalls."""

import asyncio
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple, cast

import psutil

from app.errors import Refusal
from app.processes.child import Allowance, Channel, ChannelClosed, ConnectedChild, Watchdog
from app.processes.cores import thread_count
from app.processes.lifecycle import give_back_freed_memory
from app.settings import MIB, Settings

INPUT_BYTES_PER_PERIOD = 10 * MIB
"""Each such amount of input earns LINSERVE_MAX_HELPER_SECONDS once more."""
MEMORY_PER_INPUT_BYTE = 16
"""Parsed JSON takes about this many times the room of its text."""
_STARVED_SHARE = 0.25


@dataclass(frozen=True)
class HelperTask:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class HelperResult:
    result: Any = None
    error: Exception | None = None


class Helper(ConnectedChild):
    """The API worker's handle on one helper."""

    def __init__(self, settings: Settings) -> None:
        super().__init__("helper")
        self._settings = settings
        self.is_reusable = True

    def ask(self, call: HelperTask, file_bytes: int) -> HelperResult:
        """Blocks until the call ends. Raises ChannelClosed if the helper dies of itself.

        `file_bytes` is the size of what the call reads, beside its arguments.
        """
        sent_bytes = self._within_allowance(lambda: self.channel.send(call), file_bytes)
        answer: HelperResult = self._within_allowance(self.channel.receive, file_bytes + sent_bytes)
        return answer

    def _within_allowance(self, step: Callable[[], Any], input_bytes: int) -> Any:
        allowance = Allowance(
            self._settings.max_helper_seconds * (1 + input_bytes / INPUT_BYTES_PER_PERIOD),
            self._settings.max_helper_bytes + MEMORY_PER_INPUT_BYTE * input_bytes,
        )
        watchdog = Watchdog(self, allowance)
        try:
            with watchdog:
                return step()
        except ChannelClosed:
            if watchdog.exceeded == "memory":
                raise _out_of_memory() from None
            if watchdog.exceeded == "time":
                raise _out_of_time(allowance.seconds, watchdog.cpu_seconds) from None
            raise
        finally:
            if watchdog.exceeded:
                self.is_reusable = False


def serve_calls(channel: Channel) -> None:
    """The helper's own side."""
    with suppress(ChannelClosed):
        while True:
            channel.send(_shrunk(_answer(channel.receive())))


def _shrunk(answer: HelperResult) -> HelperResult:
    """A helper that stays large is replaced, and the next one must import and build all again."""
    if psutil.Process().memory_info().rss > MOST_IDLE_BYTES:
        if arrow := sys.modules.get("pyarrow"):
            arrow.default_memory_pool().release_unused()
        give_back_freed_memory()
    return answer


def _answer(call: HelperTask) -> HelperResult:
    try:
        return HelperResult(result=call.function(*call.arguments))
    except MemoryError:
        return HelperResult(error=_out_of_memory())
    except Exception as error:
        # Pickling drops the traceback, which the log needs if this is a bug.
        error.add_note(traceback.format_exc())
        return HelperResult(error=error)


def _out_of_memory() -> Refusal:
    detail = (
        "The request needed more memory than one request may have. "
        "Send less at a time, or raise LINSERVE_MAX_HELPER_BYTES."
    )
    return Refusal(413, "memory_limit", detail)


def _out_of_time(seconds: float, cpu_seconds: float) -> Refusal:
    """Work that mostly waited, for a core or for storage, is not the request's fault."""
    if cpu_seconds < _STARVED_SHARE * seconds:
        detail = (
            f"The server was too busy to finish the request in {round(seconds, 1):g} seconds "
            "(LINSERVE_MAX_HELPER_SECONDS). Try again shortly."
        )
        return Refusal(503, "server_busy", detail, retry_after=5)
    detail = (
        f"The request took more than its limit of {round(seconds, 1):g} seconds. "
        "Send less at a time, or raise LINSERVE_MAX_HELPER_SECONDS."
    )
    return Refusal(413, "time_limit", detail)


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
            return cast(Result, await self._call(HelperTask(function, args), file_bytes=0))

    async def scan(
        self, file_bytes: int, function: Callable[[*Arguments], Result], *args: *Arguments
    ) -> Result:
        """Runs a function that reads a file of this size, wherever that file is."""
        async with self._reading:
            return cast(Result, await self._call(HelperTask(function, args), file_bytes))

    async def follow(
        self, file_bytes: int, function: Callable[[*Arguments], Result], *args: *Arguments
    ) -> Result | None:
        """Runs a function that reads a file as it arrives, or gives None if another is doing so.

        It goes at the sender's pace, so it takes no slot that a finished upload could use.
        """
        if self._following.locked():
            return None
        async with self._following:
            return cast(Result, await self._call(HelperTask(function, args), file_bytes))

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

    async def _call(self, call: HelperTask, file_bytes: int) -> object:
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

    async def _ask(self, helper: Helper, call: HelperTask, file_bytes: int) -> HelperResult:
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
