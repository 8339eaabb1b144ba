"""A trainer. Its main lane runs any job, and its express lane lets small jobs pass a long one."""

import math
import signal
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from typing import Literal

from app.logs import log
from app.processes import lifecycle
from app.processes.child import Allowance
from app.settings import MIB, Settings
from app.storage.attempts import Queue
from app.storage.database import Database
from app.storage.locked_folders import locked_folder
from app.storage.queue_signal import QueueSignal
from app.trainer.claims import Claims
from app.trainer.kinds import all_kinds
from app.trainer.lane import Lane
from app.trainer.messages import Failed, HandedBack, Outcome

EXPRESS_SECONDS = 5
EXPRESS_BYTES = 256 * MIB
_LONG_JOB_SECONDS = 0.1
_LULL_SECONDS = 1
_WAKE_SECONDS = 0.1


def run_trainer(settings: Settings) -> None:
    """Returns after a stop signal, having handed back the jobs in hand."""
    for number in lifecycle.STOP_SIGNALS:
        signal.signal(number, lifecycle.begin_stopping)
    trainers_folder = QueueSignal(settings).folder
    with locked_folder(trainers_folder) as folder, closing(Database(settings)) as database:
        log.info("trainer_started", trainer=folder.name)
        main = MainLane(settings, Claims(settings, database, folder), folder)
        with ThreadPoolExecutor(2) as threads:
            runs = [threads.submit(lane.run) for lane in (main, main.express)]
            # Handlers run only in this thread, which a signal to another thread does not wake.
            while not wait(runs, _WAKE_SECONDS, FIRST_COMPLETED).done:
                pass
            lifecycle.begin_stopping()  # If one lane has raised, the other must end too.
        for run in runs:
            run.result()


class MainLane(Lane):
    """Runs jobs of any size, in order of arrival. When idle, it has its fitter compile."""

    def __init__(self, settings: Settings, claims: Claims, folder: Path) -> None:
        allowance = Allowance(settings.max_job_seconds, settings.max_job_bytes)
        super().__init__(settings, claims, Queue(all_kinds()), allowance, folder / "main.parquet")
        self.express = ExpressLane(settings, claims, folder, self)

    @property
    def is_blocked(self) -> bool:
        """Whether a job that arrived now might wait for long."""
        began = self.job_began_at or math.inf
        return not self.is_ready or time.monotonic() - began > _LONG_JOB_SECONDS

    def _take_turn(self) -> None:
        fitter = self._live_fitter()
        was_ready = fitter.is_ready
        if self._work_if_any(fitter):
            return
        # Compiling takes seconds, so it waits until the express lane can take small jobs meanwhile.
        in_lull = time.monotonic() - self._job_ended_at > _LULL_SECONDS
        if was_ready and in_lull and self.express.is_ready and not fitter.has_compiled_all:
            fitter.compile_next()
        else:
            self._rest(was_ready)

    def _past_limit(self, limit: Literal["time", "memory"]) -> Outcome:
        if limit == "time":
            return Failed(
                "time_limit",
                f"The job ran past the limit of {self._settings.max_job_seconds:g} seconds. "
                "Ask for fewer iterations, terms or rows, or raise LINSERVE_MAX_JOB_SECONDS.",
            )
        most = self._settings.max_job_bytes.human_readable()
        return Failed(
            "memory_limit",
            f"The job needed more than the limit of {most} of memory. "
            "Ask for fewer terms or classes, or raise LINSERVE_MAX_JOB_BYTES.",
        )


class ExpressLane(Lane):
    """Runs small jobs while the main lane is blocked.

    Smallness is a guess that is made when a job is queued. The allowance makes a wrong guess cheap:
    the job goes back to its place in the queue, for a main lane.
    """

    def __init__(self, settings: Settings, claims: Claims, folder: Path, main: MainLane) -> None:
        allowance = Allowance(
            seconds=settings.max_job_seconds,
            added_bytes=min(settings.max_job_bytes, EXPRESS_BYTES),
            busy_seconds=EXPRESS_SECONDS,
        )
        queue = Queue(all_kinds(), only_small=True)
        super().__init__(settings, claims, queue, allowance, folder / "express.parquet")
        self._main = main

    def _take_turn(self) -> None:
        # The first fitter starts alone, so that the first job does not wait for two to load.
        if self.fitter is not None or self._main.is_ready:
            fitter = self._live_fitter()
            was_ready = fitter.is_ready
            if self._main.is_blocked:
                if not self._work_if_any(fitter):
                    self._rest(was_ready)
                return
        lifecycle.stopping.wait(_LONG_JOB_SECONDS / 2)

    def _past_limit(self, limit: Literal["time", "memory"]) -> Outcome:
        return HandedBack(proved_large=True)
