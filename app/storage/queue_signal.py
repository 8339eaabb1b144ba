"""Tells the trainers on this machine that a job is queued, sooner than their polling would."""

import os
import time
from contextlib import suppress

from app.settings import Settings


class QueueSignal:
    """A folder's modification time, which costs a microsecond to read. It is only a hint."""

    def __init__(self, settings: Settings) -> None:
        self.folder = settings.data_dir.absolute() / "trainers"
        self._heard = 0

    def ring(self) -> None:
        """Call this after the commit."""
        now = time.time_ns()
        with suppress(OSError):
            os.utime(self.folder, ns=(now, now))

    def has_rung(self) -> bool:
        before = self._heard
        with suppress(OSError):
            self._heard = self.folder.stat().st_mtime_ns
        return self._heard != before
