"""Runs the application under uvicorn, on a socket that the supervisor has bound."""

import socket

import uvicorn

from app.http.application import create_app
from app.http.connection import BoundedProtocol
from app.processes import lifecycle
from app.settings import Settings

KEEP_ALIVE_SECONDS = 75
"""Longer than clients and load balancers keep a connection, so that they close it first."""


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: object) -> None:
        # To uvicorn, the supervisor's SIGTERM and the terminal's SIGINT mean "skip the drain".
        lifecycle.begin_stopping()
        self.should_exit = True


def serve_api(listener: socket.socket) -> None:
    """Returns after a stop signal, once the requests under way are answered."""
    with lifecycle.loading():
        settings = Settings()
        application = create_app()
    config = uvicorn.Config(
        application,
        loop="uvloop",
        http=BoundedProtocol.configured(settings.client_timeout_seconds, application.policies),
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=lifecycle.DRAIN_SECONDS,
    )
    _Server(config).run([listener])
