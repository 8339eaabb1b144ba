"""The fitter: a trainer's child process. It turns tasks into models, with no database."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from app.logs import log
from app.settings import Settings
from app.tables.profile import DatasetProfile
from app.tables.store.dataset import block_loaders, training_notices
from app.trainer.engine import ClusterUnavailable, open_blocks
from app.trainer.messages import (
    Crashed,
    Failed,
    Interrupted,
    Outcome,
    Progressed,
    Started,
    Task,
    Trained,
)
from app.trainer.warm_up import warm_up_tasks
from models_core.compiled.passes import warm_ups
from models_core.errors import DataError
from models_core.pipeline.train import train
from models_core.records.results import Progress
from models_core.schema.spec import Spec

_NICENESS = 10
_PROGRESS_SECONDS = 0.1
_LULL_SECONDS = 1.0


def serve_fits(settings: Settings, descriptor: int, folder: Path) -> None:
    _give_way()
    pipe = Connection(descriptor)
    warm_up = _warm_up(pipe, folder)
    with suppress(EOFError, ConnectionError):
        pipe.send(Started())
        while True:
            # A real job goes before the rest of the warm-up.
            while not pipe.poll() and next(warm_up, False):
                pass
            if isinstance(message := pipe.recv(), Task):
                pipe.send(_attempt(message, settings, _Reporter(pipe)))


def _warm_up(pipe: Connection, folder: Path) -> Iterator[bool]:
    """Yields wherever it can make way for a job."""
    for task in warm_up_tasks(folder):
        _attempt(task, Settings(dask_scheduler=None), None)
        yield True
    # Only large jobs need these loops, so compiling them must not hold up a run of small ones.
    for load in warm_ups():
        while pipe.poll(_LULL_SECONDS):
            yield True
        try:
            load()
        except OSError as error:  # Such as no room for the compiler's cache.
            log.error("warm_up_failed", error)
    log.info("fitter_warm")


def _give_way() -> None:
    """To scoring, for the processor; and to any other process, if memory runs out."""
    os.nice(_NICENESS)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


class _Abandoned(Exception):
    pass


class _Reporter:
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._lock = threading.Lock()  # Folds that run side by side report from their own threads.
        self._due = 0.0

    def __call__(self, progress: Progress) -> None:
        with self._lock:
            if time.monotonic() >= self._due:
                if self._pipe.poll():  # In mid-task, that can only be `Abandon`.
                    raise _Abandoned
                self._due = time.monotonic() + _PROGRESS_SECONDS
                self._pipe.send(Progressed(progress.model_dump_json()))


def _attempt(task: Task, settings: Settings, report: Callable[[Progress], None] | None) -> Outcome:
    try:
        return Trained(_fit(task, settings, report))
    except _Abandoned:
        return Interrupted()
    except DataError as error:
        return Failed(error.code, error.detail)
    except MemoryError:
        return Failed("memory_limit", "The trainer ran out of memory. Train on fewer terms.")
    except ClusterUnavailable as error:
        return Crashed(error.code, str(error))
    except FileNotFoundError:  # No cause for alarm if the model was deleted just now.
        return Crashed("dataset_unreadable", "The trainer cannot find the dataset's file.")
    except Exception as error:
        log.error("fit_raised", error, model_id=task.model_id)
        if isinstance(error, OSError):
            return Crashed("dataset_unreadable", "The trainer cannot read the dataset's file.")
        return Crashed("job_crashed", "The fit met an internal error, which is in the log.")


def _fit(task: Task, settings: Settings, report: Callable[[Progress], None] | None) -> str:
    spec = Spec.model_validate_json(task.spec)
    profile = DatasetProfile.model_validate_json(task.profile)
    loaders = block_loaders(task.url, profile, spec)
    with open_blocks(settings, loaders, profile.rows, spec) as blocks:
        model = train(
            blocks,
            spec,
            limits=settings.limits,
            profiles=profile.columns,
            notices=training_notices(profile, spec),
            positional=task.positional,
            on_progress=report,
        )
    return model.model_dump_json()
