"""What a trainer and its fitter say to each other."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    model_id: str
    spec: str
    profile: str
    url: str
    positional: bool


@dataclass(frozen=True)
class Abandon:
    """The task's result is no longer wanted."""


@dataclass(frozen=True)
class Started:
    """The fitter will now take tasks."""


@dataclass(frozen=True)
class Progressed:
    progress: str


@dataclass(frozen=True)
class Trained:
    document: str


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


Outcome = Trained | Failed | Crashed | Interrupted
Message = Started | Progressed | Outcome
