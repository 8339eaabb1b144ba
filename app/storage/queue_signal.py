"""Tells the trainers on this machine that a job is queued, sooner than their polling would."""

import os
import time
from contextlib import suppress

from app.settings import Settings


class QueueSignal:
    """The signal is a folder's modification time, which costs a microsecond to read.

    It is only a hint: a trainer that misses it finds the job at its next poll.
    """

    def __init__(self, settings: Settings) -> None:
        self.folder = settings.data_dir.absolute() / "trainers"
        self._last_seen = 0

    def send(self) -> None:
        """Call this after the job is committed."""
        now = time.time_ns()
        with suppress(OSError):
            os.utime(self.folder, ns=(now, now))

    def has_arrived(self) -> bool:
        """Tells whether a signal was sent since the last call."""
        before = self._last_seen
        with suppress(OSError):
            self._last_seen = self.folder.stat().st_mtime_ns
        return self._last_seen != before
