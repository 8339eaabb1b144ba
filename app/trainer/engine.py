"""Chooses where a job's blocks are worked on: in this process, or on a Dask cluster."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from app.settings import MIB, Settings
from models_core.data.blocks import Blocks, LocalBlocks, MemoryBudget, core_count
from models_core.data.table import Table
from models_core.schema.spec import Spec

WORKING_BYTES = 64 * MIB
"""What one thread needs to read a block and work on it."""


class ClusterUnavailable(Exception):
    """The cluster cannot do the work now. Another attempt may succeed; the text is for the user."""

    code = "cluster_unavailable"


def open_blocks(
    settings: Settings, loaders: Sequence[Callable[[], Table]], rows: int, spec: Spec
) -> AbstractContextManager[Blocks[Table]]:
    if settings.dask_scheduler is None or rows < settings.cluster_min_rows:
        spare = settings.max_job_bytes - WORKING_BYTES * core_count()
        # The other half is for samples, the solver's matrices and what the allocator holds back.
        return nullcontext(LocalBlocks(loaders, MemoryBudget(max(spare, 0) / 2)))
    try:
        from app.trainer.cluster.blocks import cluster_blocks
    except ModuleNotFoundError as error:
        raise ClusterUnavailable(
            "LINSERVE_DASK_SCHEDULER is set, but the trainer lacks linserve's `cluster` extra."
        ) from error
    return cluster_blocks(
        settings.dask_scheduler,
        loaders,
        patience=settings.cluster_wait_seconds,
        one_worker=spec.algorithm == "perceptron",
    )
