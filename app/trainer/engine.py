"""Chooses where a job's blocks are worked on: in this process, or on a Dask cluster."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from app.settings import Settings
from app.trainer.budget import kept_bytes
from app.trainer.errors import ClusterUnavailable
from models_core.data.blocks import Blocks, LocalBlocks, MemoryBudget, core_count
from models_core.data.table import Table


class Engine:
    """Opens the datasets of one job. Those that stay in this process share one memory budget."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._budget = MemoryBudget(kept_bytes(settings, core_count()))

    def open(
        self, loaders: Sequence[Callable[[], Table]], rows: int, *, sequential: bool = False
    ) -> AbstractContextManager[Blocks[Table]]:
        """`sequential` work visits the blocks in turn, so a cluster gives them to one worker."""
        settings = self._settings
        if settings.dask_scheduler is None or rows < settings.cluster_min_rows:
            return nullcontext(LocalBlocks(loaders, self._budget))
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
