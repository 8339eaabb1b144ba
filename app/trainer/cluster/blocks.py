"""Row blocks on a Dask cluster. Each pass is a small graph, and Dask decides where it runs."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from dask.typing import Key
from distributed.protocol.pickle import dumps

from app.trainer.cluster.graphs import FAN_IN, Graph, Group, batches
from app.trainer.cluster.link import Link, connect
from app.trainer.cluster.tasks import fold_blocks, keep_blocks, map_blocks
from models_core.data.blocks import Blocks, R, T, U

MAX_GROUP_BLOCKS = 16
FITS_AT_ONCE = 8


@dataclass(frozen=True)
class ClusterBlocks(Blocks[T]):
    link: Link
    groups: Sequence[Group]

    def derive(self, *steps: Callable[[T], U]) -> "ClusterBlocks[U]":
        stage = dumps(steps)
        groups = [Group(group.source, (*group.stages, stage)) for group in self.groups]
        return ClusterBlocks(self.link, groups)

    @contextmanager
    def kept(self) -> Iterator["ClusterBlocks[T]"]:
        graph, keys = self._on_each_group("keep", dumps(keep_blocks))
        questions = [graph.ask(attrgetter("nbytes"), key) for key in keys]
        futures = self.link.start(graph.nodes, [*keys, *questions])
        try:
            sizes = self.link.results(futures[len(keys) :])
            # A group that found no room stays as it was, tied to no worker.
            groups = [
                Group(futures[at]) if sizes[at] else group for at, group in enumerate(self.groups)
            ]
            yield ClusterBlocks(self.link, groups)
        finally:
            for future in futures:
                future.release()

    def map(self, work: Callable[[T], R]) -> Iterator[R]:
        graph, keys = self._on_each_group("map", dumps(partial(map_blocks, work)))
        for futures in batches(self.link.start(graph.nodes, keys), FAN_IN):
            for results in self.link.results(futures):
                yield from results

    def aggregate(self, work: Callable[[T], R], combine: Callable[[R, R], R]) -> R:
        graph, keys = self._on_each_group("fold", dumps(partial(fold_blocks, work, combine)))
        total: R = self.link.compute(graph.nodes, graph.merge(dumps(combine), keys))
        return total

    def in_one_place(self, work: Callable[[Sequence[Callable[[], T]]], R]) -> R:
        graph = Graph()
        result: R = self.link.compute(graph.nodes, graph.run("sequence", dumps(work), self.groups))
        return result

    def side_by_side(self, tasks: Sequence[Callable[[], R]]) -> list[R]:
        # Each thread only waits for its passes, so that one fit's pauses are filled by another.
        threads = ThreadPoolExecutor(FITS_AT_ONCE, thread_name_prefix="fit")
        try:
            return list(threads.map(lambda task: task(), tasks))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _on_each_group(self, name: str, work: bytes) -> tuple[Graph, list[Key]]:
        graph = Graph()
        return graph, [graph.run(name, work, [group]) for group in self.groups]


@contextmanager
def cluster_blocks(
    address: str, loaders: Sequence[Callable[[], T]], *, patience: float, one_worker: bool
) -> Iterator[Blocks[T]]:
    """Groups depend on the block count alone, so the cluster's size changes no digit of a sum."""
    size = len(loaders) if one_worker else min(math.isqrt(len(loaders)), MAX_GROUP_BLOCKS)
    groups = [Group(dumps(group)) for group in batches(loaders, size)]
    with connect(address, patience) as link:
        yield ClusterBlocks(link, groups)
