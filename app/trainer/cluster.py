"""Row blocks on a Dask cluster. Each pass is a small graph, and Dask decides where it runs."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

from dask.task_spec import Task, TaskRef
from dask.typing import Key
from distributed import Future
from distributed.protocol.pickle import dumps

from app.trainer import cluster_tasks as tasks
from app.trainer.cluster_link import Link, connect
from models_core.blocks import Blocks, R, T, U

MAX_GROUP_BLOCKS = 16
FAN_IN = 16
"""How many tasks' results are combined or fetched at once."""
FITS_AT_ONCE = 8

Item = TypeVar("Item")


@dataclass(frozen=True)
class ClusterBlocks(Blocks[T]):
    link: Link
    groups: Sequence[Future[tasks.KeptGroup] | bytes]
    stages: tuple[Sequence[Callable[[Any], Any]], ...] = ()
    """The steps of each `derive` since the blocks were read or kept."""

    def derive(self, *steps: Callable[[T], U]) -> "ClusterBlocks[U]":
        return ClusterBlocks(self.link, self.groups, (*self.stages, steps))

    @contextmanager
    def kept(self) -> Iterator["ClusterBlocks[T]"]:
        graph = self._on_each_group("keep", tasks.keep_blocks)
        groups = self.link.start(graph, list(graph))
        try:
            yield ClusterBlocks(self.link, groups)
        finally:
            for group in groups:
                group.release()

    def map(self, work: Callable[[T], R]) -> Iterator[R]:
        graph = self._on_each_group("map", partial(tasks.map_blocks, work))
        for futures in _batches(self.link.start(graph, list(graph)), FAN_IN):
            for results in self.link.results(futures):
                yield from results

    def fold(self, work: Callable[[T], R], combine: Callable[[R, R], R]) -> R:
        graph = self._on_each_group("fold", partial(tasks.fold_blocks, work, combine))
        keys = list(graph)
        pickled = dumps(combine)
        while len(keys) > 1:
            batches = [[TaskRef(key) for key in batch] for batch in _batches(keys, FAN_IN)]
            level = _tasks("merge", tasks.merge, pickled, batches)
            graph |= level
            keys = list(level)
        total: R = self.link.results(self.link.start(graph, keys))[0]
        return total

    def in_one_place(self, work: Callable[[Sequence[Callable[[], T]]], R]) -> R:
        graph = _tasks("sequence", tasks.run, self._plan(work), [self.groups])
        result: R = self.link.results(self.link.start(graph, list(graph)))[0]
        return result

    def side_by_side(self, tasks: Sequence[Callable[[], R]]) -> list[R]:
        # Each thread only waits for its passes, so that one fit's pauses are filled by another.
        threads = ThreadPoolExecutor(FITS_AT_ONCE, thread_name_prefix="fit")
        try:
            return list(threads.map(lambda task: task(), tasks))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _on_each_group(self, name: str, work: Callable[..., Any]) -> dict[Key, Task]:
        return _tasks(name, tasks.run, self._plan(work), [[group] for group in self.groups])

    def _plan(self, work: Callable[..., Any]) -> bytes:
        # Pickled once here, so that the scheduler passes it on unopened.
        plan: bytes = dumps((self.stages, work))
        return plan


@contextmanager
def cluster_blocks(
    address: str, loaders: Sequence[Callable[[], T]], *, patience: float, one_worker: bool
) -> Iterator[Blocks[T]]:
    """Groups depend on the block count alone, so the cluster's size changes no digit of a sum."""
    size = len(loaders) if one_worker else min(math.isqrt(len(loaders)), MAX_GROUP_BLOCKS)
    groups = [dumps(group) for group in _batches(loaders, size)]
    with connect(address, patience) as link:
        yield ClusterBlocks(link, groups)


def _tasks(
    name: str, function: Callable[..., Any], shared: bytes, inputs: Sequence[Sequence[Any]]
) -> dict[Key, Task]:
    label = f"{name}-{uuid4().hex}"
    return {(label, i): Task((label, i), function, shared, *own) for i, own in enumerate(inputs)}


def _batches(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
