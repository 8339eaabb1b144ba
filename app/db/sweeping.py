"""Removes logged rows that have expired, and what killed processes leave behind: scratch folders,
and stored files with no row.
"""

import time
from contextlib import suppress

from sqlalchemy import select

from app.db import decisions
from app.db.database import Database, DatabaseUnavailable
from app.db.files import DatasetFiles, abandoned
from app.db.schema import datasets, identity, scorings
from app.logs import log
from app.settings import Settings

OWNER_FILE = "linserve-owner"
_LOCAL_PAUSE_SECONDS = 2
_SHARED_PAUSE_SECONDS = 3600
_LOG_SWEEP_SECONDS = 20


class Sweeper:
    def __init__(self, database: Database, files: DatasetFiles) -> None:
        self._database = database
        self._files = files
        self._suspects: set[str] = set()
        self._warned = False

    def sweep_scratch(self) -> None:
        list(abandoned(self._files.scratch_root))

    def sweep_store(self) -> None:
        """Removes each file that had no row in two sweeps running, since a commit may land late.

        A file is pending from before it is stored until after its row is committed. So with the
        reads in this order, every file in use is either seen pending or seen with its row.
        """
        stored = self._files.stored()
        pending = self._files.pending()
        with self._database.connect() as connection:
            named = set(connection.scalars(select(datasets.c.id)))
            named |= set(connection.scalars(select(scorings.c.result_id)))
            database_id = connection.execute(select(identity.c.id)).scalar_one()
        if not self._owns_store(database_id, may_claim=stored <= named | pending):
            return
        orphans = stored - pending - named
        for dataset_id in orphans & self._suspects:
            self._files.delete(dataset_id)
            log.info("orphan_removed", dataset_id=dataset_id)
        self._suspects = orphans

    def sweep_logs(self) -> None:
        """Works for a short while, and between transactions leaves other writers their turn."""
        with self._database.connect() as connection:
            lapsed = decisions.with_expired_rows(connection)
        deadline = time.monotonic() + _LOG_SWEEP_SECONDS
        for key, before in lapsed:
            has_more = True
            while has_more:
                began = time.monotonic()
                with self._database.begin() as connection:
                    has_more = decisions.expire_some(connection, key, before)
                time.sleep(time.monotonic() - began)
                has_more &= time.monotonic() < deadline

    def _owns_store(self, database_id: str, may_claim: bool) -> bool:
        """Checks the owner, since with the wrong database every file looks like an orphan."""
        system, path = self._files.system, f"{self._files.root}/{OWNER_FILE}"
        owner = ""
        with suppress(FileNotFoundError):
            owner = system.cat_file(path).decode()
        if not owner and may_claim:
            if self._files.is_local:
                system.makedirs(self._files.root, exist_ok=True)
            system.pipe_file(path, database_id.encode())
            return True
        if owner != database_id and not self._warned:
            log.warning("store_not_swept", reason="It holds the files of another database.")
            self._warned = True
        return owner == database_id


def sweep_forever(settings: Settings) -> None:
    sweeper = Sweeper(Database(settings), DatasetFiles(settings))
    # Another machine's pending files cannot be seen, so it is given ample time to commit.
    pause = _SHARED_PAUSE_SECONDS if settings.dataset_url else _LOCAL_PAUSE_SECONDS
    store_due = 0.0
    while True:
        try:
            sweeper.sweep_scratch()
            if time.monotonic() >= store_due:
                store_due, began = time.monotonic() + pause, time.thread_time()
                sweeper.sweep_store()
                # However large the store, sweeping takes about 1% of a core.
                store_due = time.monotonic() + max(pause, 100 * (time.thread_time() - began))
            sweeper.sweep_logs()
        except DatabaseUnavailable:
            pass
        except Exception as error:  # Each fsspec back end raises its own kinds.
            log.error("sweep_failed", error)
        time.sleep(_LOCAL_PAUSE_SECONDS)
