"""Runs a function or a server under a cap on memory and CPU time.

Both caps hold on a busy machine, where a limit on the clock would not.
"""

import multiprocessing
import resource
import sys
import threading
import time
import traceback
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

MEGABYTE = 1_000_000
POLL_SECONDS = 0.02
POLLS_BETWEEN_SEARCHES = 10
"""Finding a process's descendants reads the whole process table, so it is done less often."""


class CapExceeded(AssertionError):
    pass


@dataclass
class Usage:
    cpu_seconds: float = 0
    memory_mb: float = 0

    def exceeds(self, cap):
        return self.cpu_seconds > cap.cpu_seconds or self.memory_mb > cap.memory_mb

    def __str__(self):
        return f"{self.cpu_seconds:.2f} CPU seconds and {self.memory_mb:.0f} MB"


class Meter:
    """Samples the CPU time and resident memory of a process and all its descendants."""

    def __init__(self, pid):
        self._leader = psutil.Process(pid)
        self._family = self._find_family()
        self._samples = 0
        self._cpu_at_start = {}
        self._cpu = {}
        self.peak_mb = {}
        """The most that each `psutil.Process` has held."""
        self.sample()
        self._cpu_at_start = dict(self._cpu)

    def sample(self):
        self._samples += 1
        if self._samples % POLLS_BETWEEN_SEARCHES == 0:
            self._family = self._find_family()
        for process in self._family:
            with suppress(psutil.NoSuchProcess):
                times, resident = process.cpu_times(), process.memory_info().rss / MEGABYTE
                self._cpu[process] = times.user + times.system
                self.peak_mb[process] = max(resident, self.peak_mb.get(process, 0))

    @property
    def usage(self):
        """The CPU time of all the processes since the start, and the peak of the largest one."""
        cpu_seconds = sum(self._cpu.values()) - sum(self._cpu_at_start.values())
        return Usage(cpu_seconds, max(self.peak_mb.values(), default=0))

    def _find_family(self):
        with suppress(psutil.NoSuchProcess):
            return [self._leader, *self._leader.children(recursive=True)]
        return []


@contextmanager
def capped(server, *, cpu_seconds=5, memory_mb=500):
    """Fails if, in the block, the server's processes together use more CPU time than the cap, or
    any one of them holds more memory. It yields the `Meter`.

    A server that passes the cap is killed at once, and started again for the tests that share it.
    The CPU time includes that of starting a helper process, which is a second or two.
    """
    cap, meter = Usage(cpu_seconds, memory_mb), Meter(server.process.pid)
    finished = threading.Event()

    def watch():
        while not meter.usage.exceeds(cap):
            if finished.is_set():
                return
            finished.wait(POLL_SECONDS)
            meter.sample()
        server.process.kill()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield meter
    finally:
        finished.set()
        watcher.join()
        if meter.usage.exceeds(cap):
            server.start()
            raise CapExceeded(f"The server used {meter.usage}. The cap is {cap}.")


def run_capped(function, *, cpu_seconds=5, memory_mb=300):
    """Calls `function()` in a forked child, and returns its result or raises its exception.

    Fails if the call uses more CPU time than the cap, or adds more resident memory. The result must
    be picklable, but the function need not be.
    """
    cap = Usage(cpu_seconds, memory_mb)
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_call_and_report, args=(function, sender))
    inherited_mb = psutil.Process().memory_info().rss / MEGABYTE
    child.start()
    sender.close()
    try:
        meter = Meter(child.pid)
        while not receiver.poll(POLL_SECONDS):
            meter.sample()
            _check(Usage(meter.usage.cpu_seconds, meter.usage.memory_mb - inherited_mb), cap)
        try:
            result, error, usage = receiver.recv()
        except EOFError:
            child.join()
            raise AssertionError(f"The call's process ended with code {child.exitcode}.") from None
    finally:
        child.kill()
        child.join()
        receiver.close()
    _check(usage, cap)
    if error is not None:
        raise error
    return result


def _check(usage, cap):
    if usage.exceeds(cap):
        raise CapExceeded(f"The call used {usage}. The cap is {cap}.")


def _call_and_report(function, sender):
    """The kernel's own figures also count a peak that falls between two samples."""
    result = error = None
    cpu_before, peak_before = time.process_time(), _own_peak_mb()
    try:
        result = function()
    except BaseException as raised:
        # A traceback cannot be pickled, but a note can.
        raised.add_note(traceback.format_exc())
        error = raised
    usage = Usage(time.process_time() - cpu_before, _own_peak_mb() - peak_before)
    sender.send((result, error, usage))


def _own_peak_mb():
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / MEGABYTE
