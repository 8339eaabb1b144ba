"""`linserve serve`: holds the port, starts the API workers and trainers, and replaces the dead."""

import os
import signal
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress

from app.db.database import Database, DatabaseUnavailable
from app.db.documents import erase_deleted_rows
from app.db.files import abandoned, locked_folder
from app.db.sweeping import sweep_forever
from app.logs import log
from app.processes import lifecycle
from app.processes.child import Child, Role, describe_exit
from app.settings import Settings

_TICK_SECONDS = 0.1
_SETTLED_SECONDS = 30
_MOST_FAILED_STARTS = 5


class CannotServe(Exception):
    """The server must stop. The message tells the operator why."""


def supervise(settings: Settings, listener: socket.socket, workers: int, trainers: int) -> None:
    """Returns after a stop signal, once every child has ended."""
    with closing(Database(settings)) as database, suppress(DatabaseUnavailable):
        erase_deleted_rows(database)
    for number in lifecycle.STOP_SIGNALS:
        signal.signal(number, lambda *_: lifecycle.stopping.set())
    metrics_root = settings.data_dir.absolute() / "metrics"
    list(abandoned(metrics_root))
    with locked_folder(metrics_root) as metrics:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(metrics)
        children = [_Supervised("api", listener) for _ in range(workers)]
        children += [_Supervised("trainer") for _ in range(trainers)]
        threading.Thread(target=sweep_forever, args=(settings,), daemon=True).start()
        try:
            while not lifecycle.stopping.is_set():
                for child in children:
                    child.keep_alive()
                time.sleep(_TICK_SECONDS)
        finally:
            log.info("stopping")
            listener.close()
            _stop([child.process for child in children if child.process])


class _Supervised:
    """A child that is started again whenever it ends."""

    def __init__(self, role: Role, listener: socket.socket | None = None) -> None:
        self.process: Child | None = None
        self._role = role
        self._listener = listener
        self._start_at = time.monotonic()
        self._failed_starts = 0

    def keep_alive(self) -> None:
        if self.process and (code := self.process.exit_code) is not None:
            cause = describe_exit(code)
            log.warning("process_died", role=self._role, pid=self.process.pid, cause=cause)
            self.process = None
            self._plan_restart(code)
        if self.process is None and time.monotonic() >= self._start_at:
            self._start_at = time.monotonic()
            try:
                self.process = Child(self._role, shared=self._listener)
            except OSError as error:
                log.error("process_not_started", error, role=self._role)
                self._start_at += 1

    def _plan_restart(self, code: int) -> None:
        """Restarts a killed child at once, and one that fails to start after a growing delay.

        An API worker that keeps failing ends the server. Scoring can go on without a trainer.
        """
        failed = code > 0 and time.monotonic() - self._start_at < _SETTLED_SECONDS
        self._failed_starts = self._failed_starts + 1 if failed else 0
        if self._role == "api" and self._failed_starts == _MOST_FAILED_STARTS:
            raise CannotServe("The API process keeps failing. The log above says why.")
        self._start_at = time.monotonic() + min(self._failed_starts / 4, _SETTLED_SECONDS)


def _stop(processes: Sequence[Child]) -> None:
    def kill_all(*_: object) -> None:
        for process in processes:
            process.kill()

    signal.signal(signal.SIGINT, kill_all)  # A second Ctrl-C skips the wait.
    deadline = time.monotonic() + lifecycle.STOP_SECONDS
    for process in processes:
        process.terminate()
    for process in processes:
        process.wait(deadline - time.monotonic())
    kill_all()
    for process in processes:
        process.wait()
