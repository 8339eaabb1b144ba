"""What a process does for itself: load quickly, stop in good order, and end with its parent."""

import ctypes
import gc
import os
import platform
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

DRAIN_SECONDS = 20
"""How long requests in flight may take after a stop signal."""
STOP_SECONDS = DRAIN_SECONDS + 5
"""When a process that was told to stop is ended by force."""

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_NICENESS = 10

stopping = threading.Event()
"""Set once this process has been told to stop."""
_first_stop = threading.Lock()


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


def die_with_parent(parent: int, how: signal.Signals) -> None:
    """Has this process sent the signal `how` when the process `parent` ends, even by SIGKILL."""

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


def reuse_freed_memory() -> None:
    """By default, glibc hands each large body's memory back, and faults it in for the next."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 32 << 20)


def give_back_freed_memory() -> None:
    """glibc keeps what is freed in the middle of its heaps, until it is asked to return it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def lower_priority() -> None:
    """Lets scoring have the processor first, and makes this the process to kill for memory."""
    os.nice(_NICENESS)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def begin_stopping(*_: object) -> None:
    """Handles a stop signal. The alarm ends a process that is stuck, even one with no parent."""
    # A second signal can interrupt this handler, and would wait for ever on the event's own lock.
    if _first_stop.acquire(blocking=False):
        signal.alarm(STOP_SECONDS)
        stopping.set()
