"""What each outcome of an attempt does to its job: the retry policy."""

from typing import Literal

from sqlalchemy import Connection

from app.settings import Settings
from app.storage import attempts
from app.storage.attempts import Attempt
from app.trainer.kinds import all_kinds
from app.trainer.messages import Crashed, Failed, Finished, HandedBack, Interrupted, Outcome

Event = Literal["job_ready", "job_failed", "job_requeued", "job_handed_back", "job_lost"]

_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 60


def record(connection: Connection, settings: Settings, attempt: Attempt, outcome: Outcome) -> Event:
    """This is safe to repeat after a commit whose fate is unknown, as every write is fenced."""
    match outcome:
        case Finished():
            if not attempts.finish(connection, attempt):
                return "job_lost"
            all_kinds()[attempt.kind].store(connection, attempt.job_id, outcome.result)
            return "job_ready"
        case Failed():
            is_current = attempts.fail(connection, attempt, outcome.code, outcome.detail)
            return "job_failed" if is_current else "job_lost"
        case HandedBack():
            if outcome.proved_large:
                attempts.mark_as_large(connection, attempt)
            return "job_handed_back" if attempts.hand_back(connection, attempt) else "job_lost"
        case Crashed():
            return _record_crash(connection, settings, attempt, outcome)
        case Interrupted():
            return _record_interruption(connection, settings, attempt)


def _record_crash(
    connection: Connection, settings: Settings, attempt: Attempt, crash: Crashed
) -> Event:
    count = attempts.count_setback(connection, attempt, "crashes")
    if count is None:
        return "job_lost"
    if count >= settings.max_attempts:
        attempts.fail(connection, attempt, crash.code, f"{crash.detail} Attempts made: {count}.")
        return "job_failed"
    delay = min(_FIRST_RETRY_SECONDS * 4 ** (count - 1), _LONGEST_RETRY_SECONDS)
    attempts.hand_back(connection, attempt, delay)
    return "job_requeued"


def _record_interruption(connection: Connection, settings: Settings, attempt: Attempt) -> Event:
    """A kill is seldom the job's doing, so a job may have more of them than of crashes.

    They need a limit all the same: the kernel kills a job that takes all of the machine's memory.
    """
    count = attempts.count_setback(connection, attempt, "interruptions")
    if count is None:
        return "job_lost"
    if count >= settings.max_interruptions:
        detail = f"The job was killed or lost, perhaps for lack of memory. Attempts made: {count}."
        attempts.fail(connection, attempt, "job_crashed", detail)
        return "job_failed"
    # It goes to the back of the queue, so that a run of kills does not fall on one job.
    attempts.hand_back(connection, attempt, delay=0)
    return "job_requeued"
