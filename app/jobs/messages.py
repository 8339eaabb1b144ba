"""What a trainer and its fitter say to each other."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


class ClusterUnavailable(Exception):
    """The cluster cannot do the work now. The text is for the user."""

    code = "cluster_unavailable"


MOST_IDLE_BYTES = 600 << 20
"""A fitter that still holds more than this when it gives an outcome is replaced."""


@dataclass(frozen=True)
class TaskDataset:
    url: str
    profile: str
    """DatasetProfile as JSON."""
    positional: bool = False
    """Whether it was sent as `X` and `y`."""


@dataclass(frozen=True)
class Task:
    """One attempt at a job, with all that the fitter needs, as it has no database."""

    job_id: str
    kind: str
    request: Any
    """The job's request, or what its kind's `prepare` made of it."""
    datasets: dict[str, TaskDataset]
    """Each dataset that the job needs, by role."""
    folder: Path | None = None
    """A scratch folder, if the kind writes files. It lasts until the result is committed."""


@dataclass(frozen=True)
class Abandon:
    """The task's result is no longer wanted."""


@dataclass(frozen=True)
class Compile:
    """Nothing is waiting, so the fitter may load or compile one more loop."""


@dataclass(frozen=True)
class Started:
    """The fitter will now take tasks."""


@dataclass(frozen=True)
class Compiled:
    was_last: bool


@dataclass(frozen=True)
class Progressed:
    progress: str


@dataclass(frozen=True)
class Finished:
    result: Any
    """What the kind's `run` returned."""


@dataclass(frozen=True)
class Failed:
    """Another attempt would end the same way."""

    code: str
    detail: str


@dataclass(frozen=True)
class Crashed:
    """Another attempt may succeed. The code and detail are for when none does."""

    code: str
    detail: str


@dataclass(frozen=True)
class Interrupted:
    """A process was killed or lost, most likely through no fault of the job."""


@dataclass(frozen=True)
class HandedBack:
    """The trainer stopped the attempt itself, so the job is charged nothing."""

    proved_large: bool = False
    """It was taken for a small job, and needed more than one may have."""


Outcome = Finished | Failed | Crashed | Interrupted | HandedBack
