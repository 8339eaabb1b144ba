"""How many threads a process may use, and how a job's memory is shared with them."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from app.settings import MIB, Settings

WORKING_BYTES = 64 * MIB
"""What one thread needs to read a block and work on it."""


def thread_count(settings: Settings) -> int:
    return settings.threads or core_count()


def job_threads(settings: Settings) -> int:
    """Gives as many threads as there are cores, but no more than half of the limit can serve."""
    affordable = settings.max_job_bytes // 2 // WORKING_BYTES
    return min(thread_count(settings), max(affordable, 1))


def kept_bytes(settings: Settings, threads: int) -> float:
    """Gives the memory for blocks that are kept between passes: half of what the threads leave.

    The other half is for samples, the solver's matrices and what the allocator holds back.
    """
    return max(settings.max_job_bytes - WORKING_BYTES * threads, 0) / 2


def use_threads(settings: Settings, most: int | None = None) -> None:
    """Sizes this process's thread pools. Call it before NumPy or Arrow is imported."""
    count = min(thread_count(settings), most) if most else thread_count(settings)
    # Arrow and OpenBLAS both read this as they load, so neither need be loaded now.
    if settings.threads or "OMP_NUM_THREADS" not in os.environ:
        os.environ["OMP_NUM_THREADS"] = str(count)
    from models_core.blocks import use_cores

    use_cores(count)


def core_count(root: Path = Path("/")) -> int:
    """The cores that this process may run on, or its cgroup's CPU quota if that is less."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return math.ceil(min([cores, *_quotas(root)]))


def _quotas(root: Path) -> Iterator[float]:
    """Yields the quota, in cores, of the process's cgroup and of each one above it.

    Inside a container the cgroup's own path may not exist, and the top folder holds its quota.
    """
    mount = root / "sys/fs/cgroup"
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            # A cgroup with no quota has no such file, or has "max" or -1 in it.
            with suppress(OSError, ValueError):
                if not controllers:
                    quota, period = (mount / folder / "cpu.max").read_text().split()
                elif "cpu" in controllers.split(","):
                    quota = (mount / "cpu" / folder / "cpu.cfs_quota_us").read_text()
                    period = (mount / "cpu" / folder / "cpu.cfs_period_us").read_text()
                else:
                    break
                if int(quota) > 0:
                    yield int(quota) / int(period)
