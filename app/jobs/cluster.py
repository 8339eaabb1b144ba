"""Row blocks on a Dask cluster. Each pass is a small graph, and Dask decides where it runs."""

import asyncio
import math
import pickle
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial, reduce
from importlib.metadata import version
from operator import attrgetter
from typing import Any, TypeVar
from uuid import uuid4

from dask.task_spec import DataNode, GraphNode, List, Task, TaskRef
from dask.typing import Key
from distributed import Client, Future, KilledWorker, get_worker
from distributed.client import ClosedClientError
from distributed.protocol.pickle import dumps

from app.jobs.messages import ClusterUnavailable
from models_core.blocks import Blocks, MemoryBudget, R, T, U, apply

KEPT_SHARE = 0.35
"""The share of a worker's memory for kept blocks. From 0.6 Dask spills to disk, which is slower."""

Loaders = Sequence[Callable[[], Any]]

NO_SCHEDULER = "The Dask scheduler cannot be reached. Check it and LINSERVE_DASK_SCHEDULER."
LOST_SCHEDULER = "The connection to the Dask scheduler was lost during training."
NO_WORKERS = "The Dask cluster has no workers."
WORKERS_DIE = "Dask workers keep dying on this job. Give them more memory or fewer threads."
OTHER_SOFTWARE = "The Dask scheduler and workers need the trainer's version of linserve[cluster]."

FAN_IN = 16
"""How many tasks' results are combined or fetched at once."""
INLINE_BYTES = 32_000
"""A longer pickle goes to each worker once, instead of with each task."""

MAX_GROUP_BLOCKS = 16
FITS_AT_ONCE = 8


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
    """On a worker: combines the results of other tasks."""
    return reduce(pickle.loads(combine), parts)


def map_blocks(work: Callable[[Any], Any], loaders: Loaders) -> list[Any]:
    """On a worker: the result for each block of a group."""
    return [work(load()) for load in loaders]


def fold_blocks(
    work: Callable[[Any], Any], combine: Callable[[Any, Any], Any], loaders: Loaders
) -> Any:
    """On a worker: one result for a whole group of blocks."""
    return reduce(combine, (work(load()) for load in loaders))


def keep_blocks(loaders: Loaders) -> KeptBlocks:
    """On a worker: loads as many of a group's blocks as its memory allows."""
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


class SchedulerLink:
    """One job's connection to the scheduler."""

    def __init__(self, client: Client, patience: float) -> None:
        self._client = client
        self._patience = patience

    def start(self, graph: Mapping[Key, GraphNode], wanted: Sequence[Key]) -> list[Future[Any]]:
        with _cluster_faults():
            futures: list[Future[Any]] = self._client.get(graph, list(wanted), sync=False)
        return futures

    def results(self, futures: Sequence[Future[Any]]) -> list[Any]:
        results: list[Any] = self._ask(self._client.gather, futures)
        return results

    def compute(self, graph: Mapping[Key, GraphNode], wanted: Key) -> Any:
        return self.results(self.start(graph, [wanted]))[0]

    def check_software(self) -> None:
        key = f"version-{uuid4().hex}"
        try:
            versions = [self.compute({key: Task(key, version, "linserve")}, key)]
            versions.append(self._ask(self._client.run_on_scheduler, version, "linserve"))
        except ImportError as error:
            raise ClusterUnavailable(OTHER_SOFTWARE) from error
        if set(versions) != {version("linserve")}:
            raise ClusterUnavailable(OTHER_SOFTWARE)

    def _ask(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Calls the client, but gives up on a scheduler that hangs or has no workers."""

        async def watch() -> Any:
            # Called on the client's own event loop, its methods return coroutines.
            answer = asyncio.ensure_future(method(*arguments))
            try:
                while not (await asyncio.wait([answer], timeout=1))[0]:
                    await self._await_a_worker()
                return answer.result()
            finally:
                answer.cancel()

        with _cluster_faults():
            return self._client.sync(watch)

    async def _await_a_worker(self) -> None:
        fault = LOST_SCHEDULER
        try:
            async with asyncio.timeout(self._patience):
                while not await self._client.nthreads():
                    fault = NO_WORKERS
                    await asyncio.sleep(0.2)
        except TimeoutError:
            raise ClusterUnavailable(fault) from None


@contextmanager
def connect(address: str, patience: float) -> Iterator[SchedulerLink]:
    """Connects to the scheduler, and checks the workers' software."""
    try:
        client = Client(address, timeout=patience, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterUnavailable(NO_SCHEDULER) from error
    try:
        link = SchedulerLink(client, patience)
        link.check_software()
        yield link
    finally:
        with suppress(OSError):
            client.close(timeout=patience)


@contextmanager
def _cluster_faults() -> Iterator[None]:
    try:
        yield
    except KilledWorker as error:
        raise ClusterUnavailable(WORKERS_DIE) from error
    except (CancelledError, ClosedClientError, OSError) as error:
        raise ClusterUnavailable(LOST_SCHEDULER) from error


Item = TypeVar("Item")


@dataclass(frozen=True)
class Group:
    """Consecutive blocks, which one task works through."""

    source: Future[KeptBlocks] | bytes
    """Blocks that a worker holds, or the pickled loaders of blocks in the dataset store."""
    stages: tuple[bytes, ...] = ()
    """The pickled steps of each derivation from the source."""


class TaskGraph:
    """The tasks of one pass. Functions are pickled first, so the scheduler never loads them."""

    def __init__(self) -> None:
        self.nodes: dict[Key, GraphNode] = {}
        self._token = uuid4().hex
        self._shared: dict[bytes, TaskRef] = {}

    def run(self, name: str, work: bytes, groups: Sequence[Group]) -> Key:
        # Dask times tasks by name, and deals out those of a name with no inputs as workers fall
        # idle. So tasks that read the store even out the load around those that follow their data.
        reads_store = all(isinstance(group.source, bytes) for group in groups)
        inputs = [List(group.source, *map(self._share, group.stages)) for group in groups]
        task_name = f"{name}-read" if reads_store else name
        return self._add(task_name, run, self._share(work), *inputs)

    def merge(self, combine: bytes, keys: Sequence[Key]) -> Key:
        while len(keys) > 1:
            keys = [
                self._add("merge", merge, combine, *map(TaskRef, batch))
                for batch in batches(keys, FAN_IN)
            ]
        return keys[0]

    def ask(self, question: Callable[[Any], Any], key: Key) -> Key:
        return self._add("ask", question, TaskRef(key))

    def _add(self, name: str, function: Callable[..., Any], *arguments: Any) -> Key:
        key = self._new_key(name)
        self.nodes[key] = Task(key, function, *arguments)
        return key

    def _share(self, pickled: bytes) -> bytes | TaskRef:
        if len(pickled) <= INLINE_BYTES:
            return pickled
        if pickled not in self._shared:
            key = self._new_key("shared")
            self.nodes[key] = DataNode(key, pickled)
            self._shared[pickled] = TaskRef(key)
        return self._shared[pickled]

    def _new_key(self, name: str) -> Key:
        return f"{name}-{self._token}", len(self.nodes)


def batches(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


@dataclass(frozen=True)
class ClusterBlocks(Blocks[T]):
    """Blocks that live on a cluster's workers, in groups."""

    link: SchedulerLink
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
        graph = TaskGraph()
        result: R = self.link.compute(graph.nodes, graph.run("sequence", dumps(work), self.groups))
        return result

    def side_by_side(self, tasks: Sequence[Callable[[], R]]) -> list[R]:
        # Each thread only waits for its passes, so that one fit's pauses are filled by another.
        threads = ThreadPoolExecutor(FITS_AT_ONCE, thread_name_prefix="fit")
        try:
            return list(threads.map(lambda task: task(), tasks))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _on_each_group(self, name: str, work: bytes) -> tuple[TaskGraph, list[Key]]:
        graph = TaskGraph()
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
