"""How linserve's processes start and stop. None outlives its parent, even after a SIGKILL."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

DRAIN_SECONDS = 20
"""How long requests in flight may take after a stop signal."""
STOP_SECONDS = DRAIN_SECONDS + 5
"""When a process that was told to stop is ended by force."""

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PR_SET_PDEATHSIG = 1

stopping = threading.Event()
"""Set once this process has been told to stop."""


def spawn(role: str, *arguments: object, pass_fds: Sequence[int] = ()) -> subprocess.Popen[bytes]:
    """Start `app.worker` in one of its roles. On Linux it dies with the calling *thread*."""
    # -P keeps an `app` folder in the working directory from being imported instead of ours.
    command = [sys.executable, "-P", "-m", "app.worker", role, str(os.getpid())]
    return subprocess.Popen(
        [*command, *map(str, arguments)], stdin=subprocess.DEVNULL, pass_fds=pass_fds
    )


@contextmanager
def loading() -> Iterator[None]:
    """Keeps the garbage collector away from what a process loads once and never frees.

    Walking it would slow the start by a third, and later pause requests at each full collection.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def die_with_parent(parent: int, how: signal.Signals = signal.SIGKILL) -> None:
    """Have this process sent the signal `how` when the process `parent` ends."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), how)

    # The kernel's signal arrives even while compiled code keeps other threads from running.
    if sys.platform == "linux" and ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, how) == 0:
        if os.getppid() != parent:
            os.kill(os.getpid(), how)
    else:
        threading.Thread(target=watch, daemon=True).start()


def begin_stopping(*_: object) -> None:
    """A signal handler. The alarm ends a process that is stuck, whether or not it has a parent."""
    if not stopping.is_set():
        signal.alarm(STOP_SECONDS)
        stopping.set()


def describe_exit(code: int) -> str:
    return f"exit code {code}" if code >= 0 else signal.strsignal(-code) or f"signal {-code}"
