"""The Dask graph of one pass: a task for each group of blocks, and a tree that combines them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from uuid import uuid4

from dask.task_spec import DataNode, GraphNode, List, Task, TaskRef
from dask.typing import Key
from distributed import Future

from app.trainer.cluster import tasks as cluster_tasks

FAN_IN = 16
"""How many tasks' results are combined or fetched at once."""
INLINE_BYTES = 32_000
"""A longer pickle goes to each worker once, instead of with each task."""

Item = TypeVar("Item")


@dataclass(frozen=True)
class Group:
    """Consecutive blocks, which one task works through."""

    source: Future[cluster_tasks.KeptBlocks] | bytes
    """Blocks that a worker holds, or the pickled loaders of blocks in the dataset store."""
    stages: tuple[bytes, ...] = ()
    """The pickled steps of each derivation from the source."""


class Graph:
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
        return self._add(task_name, cluster_tasks.run, self._share(work), *inputs)

    def merge(self, combine: bytes, keys: Sequence[Key]) -> Key:
        while len(keys) > 1:
            keys = [
                self._add("merge", cluster_tasks.merge, combine, *map(TaskRef, batch))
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
