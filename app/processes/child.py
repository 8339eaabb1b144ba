"""The one way to start a child process, to talk to it, and to limit its time and memory.

Every child runs `app.worker`, which ties it to its parent before it does anything else.
"""

import math
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, Self

import psutil


class ChannelClosed(Exception):
    """The process at the other end has ended."""


class Channel:
    """One end of the pair. One thread may send while another receives.

    Large bytes go straight to the socket. A `multiprocessing.Pipe` would copy them first, and hold
    the GIL meanwhile.
    """

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._reader = end.makefile("rb")

    def send(self, message: object) -> int:
        """Returns how many bytes the message took."""
        writer = _CountingWriter(self._socket)
        try:
            pickle.dump(message, writer, pickle.HIGHEST_PROTOCOL)
        except OSError as error:
            raise ChannelClosed from error
        return writer.count

    def receive(self) -> Any:
        try:
            return pickle.load(self._reader)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise ChannelClosed from error

    def close(self) -> None:
        """Closes this end. A thread that is still using it gets ChannelClosed."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        # The descriptor itself is closed with the reader, once no thread refers to this object.
        self._socket.close()


class _CountingWriter:
    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self.count = 0

    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        view = pickle.PickleBuffer(data).raw()
        self._socket.sendall(view)
        self.count += len(view)


Role = Literal["api", "trainer", "fitter", "helper"]

_SAMPLE_SECONDS = 0.02


class Child:
    """A running `python -m app.worker ROLE PARENT [SOCKET] ...`.

    On Linux it dies with the *thread* that started it, so start it from one that lasts.
    """

    def __init__(self, role: Role, *arguments: object, shared: socket.socket | None = None) -> None:
        descriptors = [shared.fileno()] if shared else []
        # -P keeps an `app` folder in the working directory from being imported instead of ours.
        command = [sys.executable, "-P", "-m", "app.worker", role, os.getpid()]
        self._process = subprocess.Popen(
            [str(part) for part in (*command, *descriptors, *arguments)],
            stdin=subprocess.DEVNULL,
            pass_fds=descriptors,
        )
        self.pid = self._process.pid
        self._usage = psutil.Process(self.pid)

    @property
    def exit_code(self) -> int | None:
        """None while it runs, and the negative of the signal's number if a signal ended it."""
        return self._process.poll()

    @property
    def resident_bytes(self) -> int:
        with suppress(psutil.NoSuchProcess):
            return self._usage.memory_info().rss
        return 0

    @property
    def cpu_seconds(self) -> float:
        with suppress(psutil.NoSuchProcess):
            times = self._usage.cpu_times()
            return times.user + times.system
        return 0

    def terminate(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        self._process.kill()

    def wait(self, seconds: float | None = None) -> int | None:
        """Returns the exit code, or None if it still runs after that time."""
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(seconds)
        return None


class ConnectedChild(Child):
    """A child that takes its work, and gives its results, through a channel."""

    def __init__(self, role: Role, *arguments: object) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            super().__init__(role, *arguments, shared=theirs)
        self.channel = Channel(ours)

    def close(self) -> None:
        """Kills it and waits for its end, which takes a while if it holds much memory."""
        self.kill()
        self.wait()
        self.channel.close()


@dataclass(frozen=True)
class Allowance:
    """What one piece of work may take: time on the clock, and resident memory that it adds."""

    seconds: float
    added_bytes: int
    busy_seconds: float = math.inf
    """A shorter limit, passed only once the CPU time is past it too: waiting does not count."""


class Watchdog:
    """Kills a child that passes its allowance during a `with` block.

    It has a thread of its own, so the limits hold whatever its owner is waiting for. It samples
    resident memory, since the kernel's limits count the address space that Arrow and BLAS reserve.
    """

    def __init__(self, child: Child, allowance: Allowance) -> None:
        self.exceeded: Literal["time", "memory"] | None = None
        self._child = child
        self._allowance = allowance
        self._began = time.monotonic()
        self._cpu_before = child.cpu_seconds
        self._most_bytes = child.resident_bytes + allowance.added_bytes
        self._finished = threading.Event()
        self._verdict = threading.Lock()

    @property
    def cpu_seconds(self) -> float:
        """The child's CPU time in the block. It can be read until the child is waited for."""
        return self._child.cpu_seconds - self._cpu_before

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        # With the lock, the child is never killed after the block, when it may have other work.
        with self._verdict:
            self._finished.set()

    def _watch(self) -> None:
        while not self.exceeded and not self._finished.wait(_SAMPLE_SECONDS):
            with self._verdict:
                if self._finished.is_set():
                    return
                if self._child.resident_bytes > self._most_bytes:
                    self.exceeded = "memory"
                elif self._is_out_of_time():
                    self.exceeded = "time"
                if self.exceeded:
                    self._child.kill()

    def _is_out_of_time(self) -> bool:
        elapsed, busy_seconds = time.monotonic() - self._began, self._allowance.busy_seconds
        if elapsed > self._allowance.seconds:
            return True
        return elapsed > busy_seconds and self.cpu_seconds > busy_seconds


def describe_exit(code: int) -> str:
    return f"exit code {code}" if code >= 0 else signal.strsignal(-code) or f"signal {-code}"
