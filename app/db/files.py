"""The dataset store, in a folder or at any fsspec URL, and the scratch folders of live processes.

A scratch folder's owner locks it, and the kernel lets go of that lock however the owner ends. So
anyone can tell an abandoned folder from a busy one, with no timeout and no process ID.

A dataset has its `parquet` and the `upload` that it was read from. The result of a scoring has a
`parquet` and a `csv`.
"""

import errno
import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args
from uuid import uuid4

from app.errors import Refusal
from app.flushing import flush
from app.settings import Settings

Suffix = Literal["parquet", "upload", "csv"]

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NOT_WRITABLE = (errno.EROFS, errno.EACCES, errno.EPERM)
_FILE_NAME = re.compile(rf"([0-9a-f]{{32}})\.({'|'.join(get_args(Suffix))})")
_PENDING = ".pending"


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


class DatasetFiles:
    def __init__(self, settings: Settings) -> None:
        self.scratch_root = settings.data_dir.absolute() / "scratch"
        location = settings.dataset_url or str(settings.data_dir / "datasets")
        location = location.removeprefix("file://")
        self.is_local = "://" not in location
        self.root = str(Path(location).absolute()) if self.is_local else location.rstrip("/")

    @cached_property
    def system(self) -> Any:
        """The store's fsspec file system."""
        from fsspec import url_to_fs

        return url_to_fs(self.root, use_listings_cache=False)[0]

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Gives a temporary folder, which is swept if this process is killed. See `writing`."""
        with self.writing(), locked_folder(self.scratch_root) as folder:
            yield folder

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Turns a full disk into a 507, and one that cannot be written into a 503."""
        try:
            yield
        except OSError as error:
            if error.errno in _NOT_WRITABLE or not _is_writable(self.scratch_root):
                raise _not_writable() from error
            if error.errno not in _DISK_FULL:
                raise
            detail = (
                "The server's disk is full. Nothing was stored. "
                "Delete some datasets, scorings or models."
            )
            raise Refusal(507, "storage_full", detail) from error

    def check_writable(self) -> None:
        """Raises a 503 unless an upload could be stored. A remote store is not asked."""
        folders = [self.scratch_root, Path(self.root)] if self.is_local else [self.scratch_root]
        if not all(map(_is_writable, folders)):
            raise _not_writable()

    def put(self, local: Path, dataset_id: str, suffix: Suffix = "parquet") -> None:
        """Moves a file from a scratch folder into the store, durably.

        Commit the dataset's row before that folder's block ends: until then, sweeps spare it.
        """
        local.with_name(dataset_id + _PENDING).touch()
        with _store_failures_translated():
            if self.is_local:
                _move_durably(local, Path(self.url(dataset_id, suffix)))
            else:
                self.system.put_file(str(local), self.url(dataset_id, suffix))

    def url(self, dataset_id: str, suffix: Suffix = "parquet") -> str:
        return f"{self.root}/{dataset_id}.{suffix}"

    def on_disk(self, dataset_id: str, suffix: Suffix, folder: Path) -> Path:
        """Gives a file's path, once it is fetched into the folder if the store is remote."""
        if self.is_local:
            return Path(self.url(dataset_id, suffix))
        copy = folder / f"{dataset_id}.{suffix}"
        self.system.get_file(self.url(dataset_id, suffix), str(copy))
        return copy

    def delete(self, dataset_id: str) -> None:
        """Call this once the row is gone. If it fails, a later sweep removes the files."""
        with suppress(Refusal), _store_failures_translated():
            for suffix in get_args(Suffix):
                with suppress(FileNotFoundError):
                    self.system.rm_file(self.url(dataset_id, suffix))

    def stored(self) -> set[str]:
        """Lists the ID of each file in the store. Files that linserve did not name are left out."""
        try:
            paths = self.system.ls(self.root, detail=False)
        except FileNotFoundError:
            return set()
        matches = (_FILE_NAME.fullmatch(path.rpartition("/")[2]) for path in paths)
        return {match[1] for match in matches if match}

    def pending(self) -> set[str]:
        """Lists the IDs of files that are in the store, and whose rows may be yet to come."""
        names = (name for _, _, names in os.walk(self.scratch_root) for name in names)
        return {name.removesuffix(_PENDING) for name in names if name.endswith(_PENDING)}


def _is_writable(folder: Path) -> bool:
    """A folder that does not exist yet is writable if it can be made."""
    nearest = next(place for place in (folder, *folder.parents) if os.access(place, os.F_OK))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def _not_writable() -> Refusal:
    detail = (
        "The server cannot write to its data folder. Nothing was stored. "
        "Its operator must check the folder's permissions, and that its disk is not read-only."
    )
    return Refusal(503, "storage_unavailable", detail, retry_after=5)


@contextmanager
def _store_failures_translated() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each fsspec back end raises its own kinds.
        if isinstance(error, OSError) and error.errno in _DISK_FULL:
            raise
        detail = "The dataset store is unavailable. Nothing was stored. Try again shortly."
        raise Refusal(503, "storage_unavailable", detail, 5) from error


def _move_durably(source: Path, destination: Path) -> None:
    if not destination.parent.is_dir():
        destination.parent.mkdir(parents=True, exist_ok=True)
        flush(destination.parent.parent)
    try:
        shutil.move(source, destination)
        flush(destination)
        flush(destination.parent)
    except OSError:
        destination.unlink(missing_ok=True)
        raise
