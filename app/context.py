"""What the use cases of one API process share."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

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

    @asynccontextmanager
    async def scratch(self) -> AsyncIterator[Path]:
        """Gives a temporary folder. Removing a large file takes too long for the event loop."""
        stack = ExitStack()
        try:
            yield await run_to_the_end(stack.enter_context, self.files.scratch())
        except BaseException as error:
            # The folder's own manager turns an OSError into a refusal that names the disk's fault.
            await run_to_the_end(stack.__exit__, type(error), error, error.__traceback__)
            raise
        await run_to_the_end(stack.close)

    async def query_in_helper(
        self, size: int, function: Callable[[Database, *Arguments], Result], *args: *Arguments
    ) -> Result:
        """Runs a function that moves about `size` bytes to or from the database."""
        return await self.pool.scan(size, partial(_with_database, self.settings, function, args))

    def close(self) -> None:
        self.pool.close()
        self.database.close()


# This is filled only in helpers, each of which serves one API process.
_databases: list[Database] = []


def _with_database(
    settings: Settings, function: Callable[..., Result], args: tuple[Any, ...]
) -> Result:
    if not _databases:
        _databases.append(Database(settings))
    return function(_databases[0], *args)
