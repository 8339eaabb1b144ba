"""Work in a thread that must not be left half done."""

import asyncio
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


async def run_to_the_end(function: Callable[[*Arguments], Result], *args: *Arguments) -> Result:
    """Acts as `asyncio.to_thread`, but lets a cancellation through only once the thread is done.

    A thread cannot be stopped. Were its caller to unwind first, the scratch folder that protects a
    new dataset's file from the sweep would go before the dataset's row is committed.
    """
    work = asyncio.get_running_loop().run_in_executor(None, function, *args)
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        await asyncio.wait([work])
        work.exception()  # No caller is left to tell, and asyncio logs an error that goes unread.
        raise
