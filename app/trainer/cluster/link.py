"""One job's connection to a Dask scheduler. No wait on it outlasts the cluster."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any
from uuid import uuid4

from dask.task_spec import GraphNode, Task
from dask.typing import Key
from distributed import Client, Future, KilledWorker
from distributed.client import ClosedClientError

from app.trainer.errors import ClusterUnavailable

NO_SCHEDULER = "The Dask scheduler cannot be reached. Check it and LINSERVE_DASK_SCHEDULER."
LOST_SCHEDULER = "The connection to the Dask scheduler was lost during training."
NO_WORKERS = "The Dask cluster has no workers."
WORKERS_DIE = "Dask workers keep dying on this job. Give them more memory or fewer threads."
OTHER_SOFTWARE = "The Dask scheduler and workers need the trainer's version of linserve[cluster]."


class Link:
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
def connect(address: str, patience: float) -> Iterator[Link]:
    try:
        client = Client(address, timeout=patience, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterUnavailable(NO_SCHEDULER) from error
    try:
        link = Link(client, patience)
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
