"""Chooses where a job's blocks are worked on: in this process, or on a Dask cluster."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from app.settings import Settings
from app.trainer.budget import kept_bytes
from app.trainer.errors import ClusterUnavailable
from models_core.data.blocks import Blocks, LocalBlocks, MemoryBudget, core_count
from models_core.data.table import Table


def open_blocks(
    settings: Settings, loaders: Sequence[Callable[[], Table]], rows: int, *, sequential: bool
) -> AbstractContextManager[Blocks[Table]]:
    """`sequential` work visits the blocks in turn, so a cluster gives them all to one worker."""
    if settings.dask_scheduler is None or rows < settings.cluster_min_rows:
        budget = MemoryBudget(kept_bytes(settings, core_count()))
        return nullcontext(LocalBlocks(loaders, budget))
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
        one_worker=sequential,
    )
