"""Folders that belong to a live process.

The owner locks its folder, and the kernel lets go of that lock however the owner ends. So anyone
can tell an abandoned folder from a busy one, with no timeout and no process ID.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from uuid import uuid4


@contextmanager
def locked(folder: Path, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def locked_folder(parent: Path) -> Iterator[Path]:
    """Gives a new folder inside `parent`, which is removed at the end of the block."""
    parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        while True:
            folder = parent / uuid4().hex
            folder.mkdir()
            # Until it is locked it looks abandoned, and a sweeper may take it.
            try:
                stack.enter_context(locked(folder))
            except FileNotFoundError:
                continue
            if folder.exists():
                break
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


def abandoned(parent: Path) -> Iterator[Path]:
    """Yields each folder whose owner has ended. It is removed once the caller asks for the next."""
    for folder in list(parent.glob("*")):
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB))
            except (BlockingIOError, FileNotFoundError):
                continue
            yield folder
            shutil.rmtree(folder, ignore_errors=True)
