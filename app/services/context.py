"""What the use cases of one API process share."""

from dataclasses import dataclass

from app.processes.pool import ProcessPool
from app.settings import Settings
from app.storage.database import Database
from app.storage.files import DatasetFiles


@dataclass(frozen=True)
class Context:
    settings: Settings
    database: Database
    files: DatasetFiles
    pool: ProcessPool

    def close(self) -> None:
        self.pool.close()
        self.database.close()
