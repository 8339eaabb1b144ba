"""Sends a file to the server, and times work while the server is otherwise idle."""

import json
import subprocess
import time
from contextlib import suppress

import psutil

from benchmarks.measure import seconds

CURL = ["curl", "-sS", "--fail-with-body", "--noproxy", "*", "--max-time", "300"]
SETTLING_SECONDS = 0.3
IDLE_SHARE = 0.2


def settled_seconds(server, work):
    """Waits first, as threads spin and a fitter may be replaced after the last contender."""

    def cpu_seconds():
        return sum(sum(process.cpu_times()[:4]) for process in server.process.descendants())

    def is_idle():
        with suppress(psutil.NoSuchProcess):
            before = cpu_seconds()
            time.sleep(SETTLING_SECONDS)
            return cpu_seconds() - before < IDLE_SHARE * SETTLING_SECONDS

    server.process.wait_until(is_idle)
    return seconds(work)


def post(url, path, **fields):
    form = [part for pair in fields.items() for part in ("--form-string", "=".join(pair))]
    return json.loads(subprocess.check_output([*CURL, *form, "-F", f"file=@{path}", url]))


def store(server, path):
    return post(f"{server.url}/datasets", path)
