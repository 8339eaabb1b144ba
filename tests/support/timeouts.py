"""A pytest plugin that ends a test which pytest-timeout could not.

pytest-timeout raises one exception in the test. That does not end a test which then waits for a
child process, hangs in its teardown, or is inside compiled code.
"""

import faulthandler
import os
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest

LONGEST_GRACE_SECONDS = 20
_FINISHED = pytest.StashKey[threading.Event]()
_DEADLINE = pytest.StashKey[float]()
_STDERR = pytest.StashKey[int]()


def pytest_configure(config):
    # While a test runs, pytest redirects the original.
    config.stash[_STDERR] = os.dup(sys.__stderr__.fileno())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    finished = item.stash[_FINISHED] = threading.Event()
    try:
        return (yield)
    finally:
        finished.set()
        faulthandler.cancel_dump_traceback_later()


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(item, settings):
    if not item.config.getoption("usepdb"):
        grace = min(settings.timeout, LONGEST_GRACE_SECONDS)
        arguments = item.stash[_FINISHED], settings.timeout, grace, _descendants()
        threading.Thread(target=_kill_children_when_late, args=arguments, daemon=True).start()
        item.stash[_DEADLINE] = time.monotonic() + settings.timeout + 3 * grace
        _exit_at_deadline(item)
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_exception_interact(node):
    """pytest cancels the fault handler when a test fails, but the teardown is still to come."""
    result = yield
    if _DEADLINE in node.stash:
        _exit_at_deadline(node)
    return result


def _exit_at_deadline(item):
    """The last resort prints every stack and ends the process. It works without the GIL."""
    seconds = max(item.stash[_DEADLINE] - time.monotonic(), 1)
    faulthandler.dump_traceback_later(seconds, exit=True, file=item.config.stash[_STDERR])


def _kill_children_when_late(finished, timeout, grace, shared):
    """Kills the test's own processes first, and those that tests share only if that fails."""
    if not finished.wait(timeout + grace):
        _kill(_descendants() - shared)
    if not finished.wait(grace):
        _kill(_descendants())


def _descendants():
    return set(psutil.Process().children(recursive=True))


def _kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
