"""The fitter: a trainer's child process, which runs one task at a time and has no database."""

import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import Queue

import psutil
from pydantic import BaseModel

from app.errors import Refusal
from app.jobs.kinds import Report, all_kinds
from app.jobs.messages import (
    MOST_IDLE_BYTES,
    Abandon,
    ClusterUnavailable,
    Compile,
    Compiled,
    Crashed,
    Failed,
    Finished,
    Interrupted,
    Outcome,
    Progressed,
    Started,
    Task,
)
from app.jobs.warm_up import WarmUp, take_step
from app.logs import log
from app.processes.child import Channel, ChannelClosed
from app.processes.lifecycle import give_back_freed_memory
from app.settings import Settings
from models_core.errors import DataError

_PROGRESS_SECONDS = 0.1

Inbox = Queue[Task | Abandon | Compile | None]
"""What the trainer has sent. None means that it has gone."""


def serve_tasks(settings: Settings, channel: Channel, warm_up_file: Path) -> None:
    inbox: Inbox = Queue()
    threading.Thread(target=_listen, args=(channel, inbox), daemon=True).start()
    warm_up = WarmUp(warm_up_file)
    with suppress(ChannelClosed):
        channel.send(Started())
        while True:
            # A real job goes before the rest of the warm-up.
            while inbox.empty() and warm_up.quick_steps:
                take_step(warm_up.quick_steps)
            match inbox.get():
                case Task() as task:
                    outcome = _attempt(task, settings, _Reporter(channel, inbox))
                    if psutil.Process().memory_info().rss > MOST_IDLE_BYTES:
                        give_back_freed_memory()
                    channel.send(outcome)
                case Compile():
                    take_step(warm_up.compiling_steps)
                    channel.send(Compiled(was_last=not warm_up.compiling_steps))
                case None:
                    return


def _listen(channel: Channel, inbox: Inbox) -> None:
    try:
        with suppress(ChannelClosed):
            while True:
                inbox.put(channel.receive())
    finally:
        inbox.put(None)


class _Abandoned(Exception):
    pass


class _Reporter:
    def __init__(self, channel: Channel, inbox: Inbox) -> None:
        self._channel = channel
        self._inbox = inbox
        self._lock = threading.Lock()  # Folds that run side by side report from their own threads.
        self._due = 0.0

    def __call__(self, progress: BaseModel) -> None:
        if not self._inbox.empty():  # During a task, the trainer sends only `Abandon`.
            raise _Abandoned
        with self._lock:
            if time.monotonic() >= self._due:
                self._due = time.monotonic() + _PROGRESS_SECONDS
                self._channel.send(Progressed(progress.model_dump_json()))


def _attempt(task: Task, settings: Settings, report: Report) -> Outcome:
    kind = all_kinds()[task.kind]
    try:
        return Finished(kind.run(task, settings, report))
    except _Abandoned:
        return Interrupted()
    except DataError as error:
        return Failed(error.code, error.detail)
    except MemoryError:
        return Failed("memory_limit", "The trainer ran out of memory. Ask for fewer terms.")
    except (ClusterUnavailable, Refusal) as error:
        return Crashed(error.code, str(error))
    except FileNotFoundError:  # This is not logged, as the job may have been deleted just now.
        return Crashed("dataset_unreadable", "The trainer cannot find the dataset's file.")
    except Exception as error:
        log.error("fit_raised", error, **{kind.id_field: task.job_id})
        if isinstance(error, OSError):
            return Crashed("dataset_unreadable", "The trainer cannot read the dataset's file.")
        return Crashed("job_crashed", "The job met an internal error, which is in the log.")
