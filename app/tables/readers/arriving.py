"""A file that is read while another process is still writing it."""

import io
import time
from pathlib import Path

POLL_SECONDS = 0.005


class ArrivingFile(io.RawIOBase):
    """Waits at the end of what has been written, until the file `ended` exists."""

    def __init__(self, path: Path, ended: Path) -> None:
        self._file = path.open("rb", buffering=0)
        self._ended = ended

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        while True:
            # Asked first, or bytes that came between the two steps would be lost.
            has_ended = self._ended.exists()
            if (count := self._file.readinto(buffer)) or has_ended:
                return count or 0
            time.sleep(POLL_SECONDS)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """The end is where the writer has got to."""
        return self._file.seek(offset, whence)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()
