"""Child processes that log to a file and never outlive their owner."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]


def installed(command):
    """A command of the environment that runs the tests."""
    return str(Path(sys.executable).with_name(command))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=90, interval=0.05):
    """The condition's first true value. The deadline is only there to end a test that hangs."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was still false after {seconds} seconds.")
        time.sleep(interval)
    return value


def environment(**settings):
    """This process's environment, with these as its only settings of linserve or tracing."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("LINSERVE_", "OTEL_"))}
    given = {f"LINSERVE_{k.upper()}": str(v) for k, v in settings.items() if v is not None}
    return inherited | given


class Process:
    """Leads a process group of its own, so that one signal reaches all that it starts."""

    def __init__(self, command, log, **popen_options):
        self.log = Path(log)
        with self.log.open("ab") as output:
            self.popen = subprocess.Popen(
                [str(part) for part in command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **popen_options,
            )
        self.pid = self.popen.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    @property
    def is_running(self):
        return self.popen.poll() is None

    def descendants(self):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).children(recursive=True)
        return []

    def wait_until(self, condition):
        """Waits for the process to bring something about, and fails with its log if it ends."""

        def holds():
            assert self.is_running, f"{self.popen.args} ended:\n{self.output[-4000:]}"
            return condition()

        return wait_until(holds)

    def stop(self, signal_number=signal.SIGTERM):
        """Signals the leader alone, and returns its exit code."""
        self.popen.send_signal(signal_number)
        return self.popen.wait(90)

    def kill(self):
        """SIGKILL to the whole family."""
        descendants = self.descendants() if self.is_running else []
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.popen.wait()
