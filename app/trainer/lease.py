"""A trainer's lease on the job that it is running."""

import time

from app.storage import attempts
from app.storage.attempts import Attempt
from app.storage.database import Database

_CHECK_SECONDS = 0.25
_PROGRESS_SECONDS = 0.5


class Lease:
    """It is read often, to notice a cancel, and written seldom, as a write locks all of SQLite."""

    def __init__(self, database: Database, attempt: Attempt, seconds: float) -> None:
        self._database = database
        self._attempt = attempt
        self._seconds = seconds
        self._checked_at = self._renewed_at = time.monotonic()
        self._progress: str | None = None

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._checked_at >= min(_CHECK_SECONDS, self._seconds / 4)

    def keep(self, progress: str | None) -> bool:
        """Returns False once the job is no longer this attempt's."""
        now = self._checked_at = time.monotonic()
        age = now - self._renewed_at
        has_news = progress != self._progress and (
            age >= _PROGRESS_SECONDS or self._progress is None
        )
        if not has_news and age < self._seconds / 4:
            with self._database.connect() as connection:
                return attempts.is_current(connection, self._attempt)
        with self._database.begin() as connection:
            is_current = attempts.heartbeat(connection, self._attempt, self._seconds, progress)
        self._renewed_at, self._progress = now, progress
        return is_current
