"""The entry point of every process that linserve starts: `python -m app.worker ROLE PARENT ...`.

Each role imports only what it needs, and only once its signals are in order.
"""

import os
import signal
import socket
import sys
from pathlib import Path

from app.processes import lifecycle


def main(role: str, parent: str, *arguments: str) -> None:
    # Ctrl-C reaches the whole process group, but stopping is for the parent to arrange.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if role == "fitter":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    lifecycle.die_with_parent(int(parent), signal.SIGKILL if role == "fitter" else signal.SIGTERM)
    if role == "api":
        # Scoring multiplies small matrices, where BLAS threads would only spin.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with lifecycle.loading():
        from app.logs import log
        from app.settings import Settings

    settings = Settings()
    log.configure(settings, role)
    if role == "api":
        _run_api(socket.socket(fileno=int(arguments[0])))
    elif role == "trainer":
        with lifecycle.loading():
            from app.trainer.loop import run_trainer

        run_trainer(settings)
    else:
        with lifecycle.loading():
            from app.trainer.fitter import serve_fits

        serve_fits(settings, int(arguments[0]), Path(arguments[1]))


def _run_api(listener: socket.socket) -> None:
    with lifecycle.loading():
        import uvicorn

        from app.api.factory import create_app

        application = create_app()

    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: object) -> None:
            # To uvicorn, the supervisor's SIGTERM and the terminal's SIGINT mean "skip the drain".
            lifecycle.begin_stopping()
            self.should_exit = True

    config = uvicorn.Config(
        application,
        loop="uvloop",
        http="httptools",
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        # Longer than clients and load balancers keep a connection, so that they close it first.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=lifecycle.DRAIN_SECONDS,
    )
    Server(config).run([listener])


if __name__ == "__main__":
    main(*sys.argv[1:])
