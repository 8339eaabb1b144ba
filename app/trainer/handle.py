"""The trainer's handle on a fitter: the child process that computes, and can be killed."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from app.logs import log
from app.processes.channel import ChannelClosed
from app.processes.child import ConnectedChild, describe_exit
from app.trainer.messages import (
    Abandon,
    Compile,
    Compiled,
    Crashed,
    Interrupted,
    Outcome,
    Progressed,
    Started,
    Task,
)

_ABANDON_SECONDS = 0.5


class Fitter(ConnectedChild):
    """Threads do the talking, so that a child that is slow or stuck never delays a heartbeat."""

    def __init__(self, warm_up_file: Path) -> None:
        super().__init__("fitter", warm_up_file)
        self.has_started = False
        self.is_compiling = False
        self.has_compiled_all = False
        self.progress: str | None = None
        self._outcomes: SimpleQueue[Outcome] = SimpleQueue()
        # If a message cannot be sent, the listener reports why.
        self._sender = ThreadPoolExecutor(1)
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def is_ready(self) -> bool:
        """Whether it would start on a task at once."""
        return self.has_started and not self.is_compiling and self.exit_code is None

    def begin(self, task: Task) -> None:
        self.progress = None
        self._sender.submit(self.channel.send, task)

    def compile_next(self) -> None:
        self.is_compiling = True
        self._sender.submit(self.channel.send, Compile())

    def abandon(self) -> None:
        """Asks the task to stop, which keeps the process warm, and kills it only if it does not."""
        self._sender.submit(self.channel.send, Abandon())
        if self.outcome(_ABANDON_SECONDS) is None:
            self.close()

    def outcome(self, timeout: float) -> Outcome | None:
        try:
            return self._outcomes.get(timeout=timeout)
        except Empty:
            return None

    def _listen(self) -> None:
        with suppress(ChannelClosed):
            while True:
                self._take(self.channel.receive())
        code = self.wait() or 0
        if code == -signal.SIGKILL:
            self._outcomes.put(Interrupted())
        else:
            detail = f"The job's process ended: {describe_exit(code)}."
            self._outcomes.put(Crashed("job_crashed", detail))

    def _take(self, message: Started | Compiled | Progressed | Outcome) -> None:
        match message:
            case Started():
                self.has_started = True
            case Compiled():
                self.has_compiled_all = message.was_last
                self.is_compiling = False
                if message.was_last:
                    log.info("fitter_warm")
            case Progressed():
                self.progress = message.progress
            case _:
                self._outcomes.put(message)
