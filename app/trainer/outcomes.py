"""What each outcome of an attempt does to its job: the retry policy."""

from typing import Literal

from sqlalchemy import Connection

from app.settings import Settings
from app.storage import jobs
from app.storage.jobs import Attempt
from app.trainer.messages import Crashed, Failed, Outcome, Trained

Event = Literal["job_ready", "job_failed", "job_requeued", "job_lost"]

_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 60


def record(connection: Connection, settings: Settings, attempt: Attempt, outcome: Outcome) -> Event:
    """Safe to repeat after a commit whose fate is unknown, as every write is fenced."""
    if isinstance(outcome, Trained):
        return "job_ready" if jobs.finish(connection, attempt, outcome.document) else "job_lost"
    if isinstance(outcome, Failed):
        failed = jobs.fail(connection, attempt, outcome.code, outcome.detail)
        return "job_failed" if failed else "job_lost"

    # A kill is seldom the job's doing, so it has a larger allowance than a crash. It needs one all
    # the same: the kernel also kills a job that takes all of the machine's memory.
    crashed = isinstance(outcome, Crashed)
    count = jobs.count_setback(connection, attempt, "crashes" if crashed else "interruptions")
    if count is None:
        return "job_lost"
    if count >= (settings.max_attempts if crashed else settings.max_interruptions):
        return record(connection, settings, attempt, _given_up(outcome, count))
    # To the back of the queue: other jobs move on, and a run of kills does not fall on one job.
    delay = min(_FIRST_RETRY_SECONDS * 4 ** (count - 1), _LONGEST_RETRY_SECONDS) if crashed else 0
    jobs.hand_back(connection, attempt, delay)
    return "job_requeued"


def _given_up(outcome: Outcome, count: int) -> Failed:
    if isinstance(outcome, Crashed):
        return Failed(outcome.code, f"{outcome.detail} Attempts made: {count}.")
    return Failed(
        "job_crashed",
        f"The fit was killed or lost, perhaps for lack of memory. Attempts made: {count}.",
    )
