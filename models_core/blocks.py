"""Row blocks. Every statistic is "per block, then combine", wherever the blocks live."""

import os
import sys
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, lru_cache, partial, reduce
from operator import add
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from models_core.arrays import Ints, Mask


class Block(Protocol):
    @property
    def nbytes(self) -> int: ...


T = TypeVar("T", bound=Block)
U = TypeVar("U", bound=Block)
R = TypeVar("R")


class Blocks(ABC, Generic[T]):
    """An ordered set of blocks.

    A function given to it may run in another thread or on another machine. It must be free of side
    effects, must not capture a `Blocks`, and should return something small.
    """

    @abstractmethod
    def derive(self, *steps: Callable[[T], U]) -> "Blocks[U]":
        """Gives new blocks that are computed on each pass: step(block), for each block and step."""

    @abstractmethod
    def kept(self) -> AbstractContextManager["Blocks[T]"]:
        """Gives the same blocks, kept in memory between passes as far as the budget allows."""

    @abstractmethod
    def map(self, work: Callable[[T], R]) -> Iterator[R]:
        """One parallel pass. Results come in block order, so sums do not depend on timing."""

    @abstractmethod
    def in_one_place(self, work: Callable[[Sequence[Callable[[], T]]], R]) -> R:
        """Run sequential work, which loads the blocks itself, in a single process."""

    def side_by_side(self, tasks: Sequence[Callable[[], R]]) -> list[R]:
        """Run independent fits. Where each pass already fills the machine, one after another."""
        return [task() for task in tasks]

    def aggregate(self, work: Callable[[T], R], combine: Callable[[R, R], R]) -> R:
        """One pass, combined in block order. `combine` must be associative."""
        return reduce(combine, self.map(work))

    def collect(self, work: Callable[[T], R]) -> list[R]:
        """One pass, which gives every block's result."""
        return self.aggregate(partial(_listed, work), add)

    def gather(self, work: Callable[[T], Sequence[NDArray[Any]]]) -> list[NDArray[Any]]:
        """One pass. `work` gives some arrays, and each is joined to its like from every block."""
        return [np.concatenate(parts) for parts in zip(*self.collect(work), strict=True)]


def _listed(work: Callable[[T], R], block: T) -> list[R]:
    return [work(block)]


class Sums:
    """A dataclass whose fields each add up over blocks."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add, vars(self).values(), vars(other).values()))


def add_each(first: Sequence[R], second: Sequence[R]) -> list[R]:
    """Adds two blocks' lists of sums, entry by entry."""
    return list(map(add, first, second))


class MemoryBudget:
    """The bytes that the kept blocks of one job may fill."""

    def __init__(self, limit: float = float("inf")) -> None:
        self._free = limit
        self._lock = threading.Lock()

    def reserve(self, size: int) -> bool:
        with self._lock:
            if size > self._free:
                return False
            self._free -= size
            return True

    def release(self, size: int) -> None:
        with self._lock:
            self._free += size


class LocalBlocks(Blocks[T]):
    """Blocks loaded in this process and worked on by its threads.

    Those past the budget are loaded again on each pass, which is all that out-of-core training is.
    """

    def __init__(
        self, loaders: Sequence[Callable[[], T]], budget: MemoryBudget | None = None
    ) -> None:
        self._loaders = loaders
        self._budget = budget or MemoryBudget()

    def derive(self, *steps: Callable[[T], U]) -> "LocalBlocks[U]":
        loaders = [partial(apply, step, load) for load in self._loaders for step in steps]
        return LocalBlocks(loaders, self._budget)

    @contextmanager
    def kept(self) -> Iterator["LocalBlocks[T]"]:
        in_memory: dict[int, T] = {}

        def load(index: int) -> T:
            if index in in_memory:
                return in_memory[index]
            block = self._loaders[index]()
            if self._budget.reserve(block.nbytes):
                in_memory[index] = block
            return block

        try:
            yield LocalBlocks([partial(load, i) for i in range(len(self._loaders))], self._budget)
        finally:
            self._budget.release(sum(block.nbytes for block in in_memory.values()))
            in_memory.clear()

    def map(self, work: Callable[[T], R]) -> Iterator[R]:
        if len(self._loaders) == 1:
            yield work(self._loaders[0]())
            return
        # Few blocks are in flight, since results may be terms × terms matrices.
        tasks = (partial(apply, work, load) for load in self._loaders)
        yield from run_ahead(tasks, 2 * core_count())

    def in_one_place(self, work: Callable[[Sequence[Callable[[], T]]], R]) -> R:
        return work(self._loaders)


def apply(work: Callable[[T], R], load: Callable[[], T]) -> R:
    """Loads a block and works on it."""
    return work(load())


def run_ahead(tasks: Iterable[Callable[[], R]], count: int) -> Iterator[R]:
    """Each task's result in turn, while the threads work on up to `count` further tasks."""
    window: deque[Future[R]] = deque()
    for task in tasks:
        window.append(_threads(os.getpid(), core_count()).submit(task))
        if len(window) > count:
            yield window.popleft().result()
    while window:
        yield window.popleft().result()


_chosen_cores: int | None = None


def use_cores(count: int | None) -> None:
    """Sets how many threads work on blocks. None means every core that the process may run on."""
    global _chosen_cores
    _chosen_cores = count


def core_count() -> int:
    """How many threads work on blocks."""
    if _chosen_cores is not None:
        return _chosen_cores
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _threads(process: int, count: int) -> ThreadPoolExecutor:
    """Each process has a pool of its own, as threads do not survive a fork."""
    return ThreadPoolExecutor(count, thread_name_prefix=f"blocks-{process}")


class _OneBlasThread:
    """Blocks already fill the cores, and BLAS's idle threads would spin against them.

    The limit is the whole process's, so it is lifted only when its last user leaves.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limit = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                blas = _native_libraries(len(sys.modules))
                self._limit.enter_context(blas.limit(limits=1, user_api="blas"))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


_ONE_BLAS_THREAD = _OneBlasThread()


def one_blas_thread() -> AbstractContextManager[None]:
    """Holds BLAS to one thread while it lasts. It may be nested, in any thread."""
    return _ONE_BLAS_THREAD


@lru_cache(maxsize=1)
def _native_libraries(modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, so it is done again only after an import."""
    return ThreadpoolController()


def draws(rows: Ints, seed: int) -> NDArray[np.uint64]:
    """A random 64-bit number for each row (SplitMix64), the same however the rows are blocked."""
    mixed = rows.astype(np.uint64)
    mixed *= np.uint64(0x9E3779B97F4A7C15)
    mixed += _stream(seed)
    shifted = np.empty_like(mixed)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= np.right_shift(mixed, np.uint64(shift), out=shifted)
        mixed *= np.uint64(factor)
    mixed ^= np.right_shift(mixed, np.uint64(31), out=shifted)
    return mixed


@lru_cache(maxsize=64)
def _stream(seed: int) -> np.uint64:
    return np.uint64(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])


def is_drawn(rows: Ints, share: float, seed: int = 0) -> Mask:
    """Marks about this share of the rows: those with the lowest `draws`."""
    if share >= 1:
        return np.full(len(rows), True)
    return draws(rows, seed) < int(share * 2.0**64)
