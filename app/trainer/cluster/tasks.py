"""What runs on a Dask worker. A task works through one group of consecutive blocks."""

import pickle
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Any

from distributed import get_worker

from app.trainer.errors import ClusterUnavailable
from models_core.data.blocks import MemoryBudget, apply

KEPT_SHARE = 0.35
"""The share of a worker's memory for kept blocks. From 0.6 Dask spills to disk, which is slower."""

Loaders = Sequence[Callable[[], Any]]


@dataclass
class KeptBlocks:
    """Blocks that a worker holds, then the loaders of those that it had no room for."""

    loaders: Loaders
    nbytes: int

    def __sizeof__(self) -> int:
        # Dask runs a task on the worker that holds most bytes of its input.
        return self.nbytes


def run(work: bytes, *groups: Sequence[Any]) -> Any:
    """Each group is a `Group`'s source, followed by its stages."""
    loaders = [load for group in groups for load in _loaders(*group)]
    return pickle.loads(work)([partial(_unless_abandoned, load) for load in loaders])


def merge(combine: bytes, *parts: Any) -> Any:
    return reduce(pickle.loads(combine), parts)


def map_blocks(work: Callable[[Any], Any], loaders: Loaders) -> list[Any]:
    return [work(load()) for load in loaders]


def fold_blocks(
    work: Callable[[Any], Any], combine: Callable[[Any, Any], Any], loaders: Loaders
) -> Any:
    return reduce(combine, (work(load()) for load in loaders))


def keep_blocks(loaders: Loaders) -> KeptBlocks:
    budget = _budget(get_worker().memory_manager.memory_limit)
    kept: list[Callable[[], Any]] = []
    group = KeptBlocks(kept, 0)
    for load in loaders:
        block = load()
        if not budget.reserve(block.nbytes):
            break
        # Dask drops the group when its job releases it, fails or is killed.
        weakref.finalize(group, budget.release, block.nbytes)
        kept.append(partial(_same, block))
        group.nbytes += block.nbytes
    kept += loaders[len(kept) :]
    return group


def _loaders(source: KeptBlocks | bytes, *stages: bytes) -> Loaders:
    if isinstance(source, bytes):
        loaders: Loaders = [partial(_read, load) for load in pickle.loads(source)]
    else:
        loaders = source.loaders
    for steps in map(pickle.loads, stages):
        loaders = [partial(apply, step, load) for load in loaders for step in steps]
    return loaders


@cache
def _budget(memory_limit: int | None) -> MemoryBudget:
    """Gives the one budget that all jobs on this worker share."""
    return MemoryBudget(KEPT_SHARE * memory_limit) if memory_limit else MemoryBudget()


def _same(block: Any) -> Any:
    return block


def _read(load: Callable[[], Any]) -> Any:
    try:
        return load()
    except OSError as error:
        raise ClusterUnavailable(
            "A Dask worker cannot read the dataset. Workers need the same access to "
            "LINSERVE_DATASET_URL, or to the data folder, as the trainer."
        ) from error


def _unless_abandoned(load: Callable[[], Any]) -> Any:
    """Dask cannot interrupt a running task, so the task looks between blocks."""
    worker = get_worker()
    if worker.state.tasks[worker.get_current_task()].state == "cancelled":
        raise CancelledError
    return load()
