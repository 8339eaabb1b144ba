"""The entry point of every process that linserve starts: `python -m app.worker ROLE PARENT ...`.

Each role imports only what it needs, and only once its signals are in order.
"""

import os
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from app.processes import lifecycle
from app.processes.child import Channel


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
        run = _load(role, *arguments)
    if role == "fitter":
        # The priority drops only now, so that a fitter can start quickly beside a long fit.
        lifecycle.lower_priority()
    run()


def _load(role: str, descriptor: str = "", warm_up_file: str = "") -> Callable[[], None]:
    """Imports the role's code, once its threads are sized, and gives its main loop."""
    from app.logs import log
    from app.processes.cores import job_threads, use_threads
    from app.settings import Settings

    settings = Settings()
    log.configure(settings, role)
    if role == "trainer":
        from app.jobs.trainer import run_trainer

        return partial(run_trainer, settings)
    inherited = socket.socket(fileno=int(descriptor))
    if role == "api":
        # Scoring multiplies small matrices, where BLAS threads would only spin.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        lifecycle.reuse_freed_memory()
        use_threads(settings)
        from app.http.server import serve_api

        return partial(serve_api, inherited)
    if role == "helper":
        from app.processes.pool import serve_calls

        use_threads(settings)
        return partial(serve_calls, Channel(inherited))
    use_threads(settings, most=job_threads(settings))
    from app.jobs.fitter import serve_tasks

    return partial(serve_tasks, settings, Channel(inherited), Path(warm_up_file))


if __name__ == "__main__":
    main(*sys.argv[1:])
