"""Sends what was written to the disk."""

import os
from pathlib import Path


def flush(path: Path) -> None:
    """Returns once the file, or the folder's list of names, would outlast a loss of power."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
