"""The entry point of every process that linserve starts: `python -m app.worker ROLE PARENT ...`.

Each role imports only what it needs, and only once its signals are in order.
"""

import os
import signal
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from app.processes import lifecycle
from app.processes.child import Channel

if TYPE_CHECKING:
    from app.settings import Settings


def main(role: str, parent: str, *arguments: str) -> None:
    # Ctrl-C reaches the whole process group, but stopping is for the parent to arrange.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if role in ("fitter", "helper"):
        # These only compute: they have nothing to save, and work on while their parent drains.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        lifecycle.die_with_parent(int(parent), signal.SIGKILL)
    else:
        lifecycle.die_with_parent(int(parent), signal.SIGTERM)
    if role == "helper":
        # Helpers are replaced often under load, and their imports must not slow the API.
        lifecycle.lower_priority()
    with lifecycle.loading():
        from app.logs import log
        from app.settings import Settings

    settings = Settings()
    log.configure(settings, role)
    match role:
        case "api":
            _api(settings, *arguments)
        case "helper":
            _helper(settings, *arguments)
        case "trainer":
            _trainer(settings)
        case "fitter":
            _fitter(settings, *arguments)


def _api(settings: "Settings", descriptor: str) -> None:
    # Scoring multiplies small matrices, where BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    lifecycle.reuse_freed_memory()
    with lifecycle.loading():
        from app.processes.cores import use_threads

        use_threads(settings)
        from app.http.server import serve_api

    serve_api(_inherited(descriptor))


def _helper(settings: "Settings", descriptor: str) -> None:
    with lifecycle.loading():
        from app.processes.cores import use_threads
        from app.processes.pool import serve_calls

        use_threads(settings)

    serve_calls(Channel(_inherited(descriptor)))


def _trainer(settings: "Settings") -> None:
    with lifecycle.loading():
        from app.jobs.trainer import run_trainer

    run_trainer(settings)


def _fitter(settings: "Settings", descriptor: str, warm_up_file: str) -> None:
    with lifecycle.loading():
        from app.processes.cores import job_threads, use_threads

        use_threads(settings, most=job_threads(settings))
        from app.jobs.fitter import serve_tasks

    # The priority drops only now, so that a fitter can start quickly beside a long fit.
    lifecycle.lower_priority()
    serve_tasks(settings, Channel(_inherited(descriptor)), Path(warm_up_file))


def _inherited(descriptor: str) -> socket.socket:
    return socket.socket(fileno=int(descriptor))


if __name__ == "__main__":
    main(*sys.argv[1:])
