"""The trainer's handle on its fitter: the child process that computes, and can be killed."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from queue import Empty, SimpleQueue

import psutil

from app.processes import lifecycle
from app.trainer.messages import (
    Abandon,
    Crashed,
    Interrupted,
    Message,
    Outcome,
    Progressed,
    Started,
    Task,
)

_ABANDON_SECONDS = 0.5


class Fitter:
    """Threads do the talking, so that a child that is slow or stuck never delays a heartbeat."""

    def __init__(self, folder: Path) -> None:
        self._pipe, their_end = Pipe()
        with their_end:
            descriptor = their_end.fileno()
            self._process = lifecycle.spawn("fitter", descriptor, folder, pass_fds=[descriptor])
        self.pid = self._process.pid
        self.has_started = False
        self.progress: str | None = None
        self._gauge = psutil.Process(self.pid)
        self._outcomes: SimpleQueue[Outcome] = SimpleQueue()
        self._sender = ThreadPoolExecutor(1)
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    @property
    def resident_bytes(self) -> int:
        try:
            return self._gauge.memory_info().rss
        except psutil.NoSuchProcess:
            return 0

    def begin(self, task: Task) -> None:
        self.progress = None
        self._sender.submit(self._pipe.send, task)  # If that fails, the listener reports why.

    def abandon(self) -> None:
        """A fit stops at its next report of progress. That keeps the process warm, so ask first."""
        self._sender.submit(self._pipe.send, Abandon())
        if self.outcome(_ABANDON_SECONDS) is None:
            self.kill()

    def outcome(self, timeout: float) -> Outcome | None:
        try:
            return self._outcomes.get(timeout=timeout)
        except Empty:
            return None

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._take(self._pipe.recv())
        code = self._process.wait()
        if code == -signal.SIGKILL:
            self._outcomes.put(Interrupted())
        else:
            cause = lifecycle.describe_exit(code)
            self._outcomes.put(Crashed("job_crashed", f"The fit's process ended: {cause}."))

    def _take(self, message: Message) -> None:
        if isinstance(message, Started):
            self.has_started = True
        elif isinstance(message, Progressed):
            self.progress = message.progress
        else:
            self._outcomes.put(message)
