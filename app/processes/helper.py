"""A helper: a child of an API worker that runs one function at a time, within an allowance."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from app.errors import Refusal
from app.processes.channel import Channel, ChannelClosed
from app.processes.child import Allowance, ConnectedChild, Watchdog
from app.settings import MIB, Settings

INPUT_BYTES_PER_PERIOD = 10 * MIB
"""Each such amount of input earns LINSERVE_MAX_HELPER_SECONDS once more."""
MEMORY_PER_INPUT_BYTE = 16
"""Parsed JSON takes about this many times the room of its text."""
_STARVED_SHARE = 0.25


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Answer:
    result: Any = None
    error: Exception | None = None


class Helper(ConnectedChild):
    """The API worker's handle on one helper."""

    def __init__(self, settings: Settings) -> None:
        super().__init__("helper")
        self._settings = settings
        self.is_reusable = True

    def ask(self, call: Call, file_bytes: int) -> Answer:
        """Blocks until the call ends. Raises ChannelClosed if the helper dies of itself.

        `file_bytes` is the size of what the call reads, beside its arguments.
        """
        sent_bytes = self._within_allowance(lambda: self.channel.send(call), file_bytes)
        answer: Answer = self._within_allowance(self.channel.receive, file_bytes + sent_bytes)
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
            channel.send(_answer(channel.receive()))


def _answer(call: Call) -> Answer:
    try:
        return Answer(result=call.function(*call.arguments))
    except MemoryError:
        return Answer(error=_out_of_memory())
    except Exception as error:
        # Pickling drops the traceback, which the log needs if this is a bug.
        error.add_note(traceback.format_exc())
        return Answer(error=error)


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
