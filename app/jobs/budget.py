"""How a job's memory limit is shared between its threads and the blocks that it keeps."""

from app.processes.cores import thread_count
from app.settings import MIB, Settings

WORKING_BYTES = 64 * MIB
"""What one thread needs to read a block and work on it."""


def job_threads(settings: Settings) -> int:
    """Gives as many threads as there are cores, but no more than half of the limit can serve."""
    affordable = settings.max_job_bytes // 2 // WORKING_BYTES
    return min(thread_count(settings), max(affordable, 1))


def kept_bytes(settings: Settings, threads: int) -> float:
    """Gives the memory for blocks that are kept between passes: half of what the threads leave.

    The other half is for samples, the solver's matrices and what the allocator holds back.
    """
    return max(settings.max_job_bytes - WORKING_BYTES * threads, 0) / 2
