"""What the use cases of one API process share."""

import asyncio
import contextvars
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar, TypeVarTuple

from app.db.database import Database
from app.db.files import DatasetFiles
from app.processes.pool import ProcessPool
from app.settings import Settings

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


async def run_to_the_end(function: Callable[[*Arguments], Result], *args: *Arguments) -> Result:
    """Acts as `asyncio.to_thread`, but lets a cancellation through only once the thread is done.

    A thread cannot be stopped. Were its caller to unwind first, the scratch folder that protects a
    new dataset's file from the sweep would go before the dataset's row is committed.
    """
    variables = contextvars.copy_context()
    work = asyncio.get_running_loop().run_in_executor(None, lambda: variables.run(function, *args))
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        await asyncio.wait([work])
        work.exception()  # No caller is left to tell, and asyncio logs an error that goes unread.
        raise


@dataclass(frozen=True)
class Context:
    settings: Settings
    database: Database
    files: DatasetFiles
    pool: ProcessPool

    def close(self) -> None:
        self.pool.close()
        self.database.close()
