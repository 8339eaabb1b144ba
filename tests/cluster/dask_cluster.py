"""A real `dask scheduler` and `dask worker` processes, with every port on loopback."""

from contextlib import ExitStack
from pathlib import Path

from distributed import Client

from tests.support.processes import ROOT, Process, environment, free_port, installed

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    """Workers have one thread each and no nanny, so a killed one stays dead."""

    def __init__(self, folder, workers=2, *, memory_limit="1GB", env=None, dask=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.address = f"tcp://127.0.0.1:{self.port}"
        self.workers = []
        self._size = workers
        self._memory_limit = memory_limit
        self._dask = dask or installed("dask")
        self._env = environment() | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
        self._env |= env or {}
        self._processes = ExitStack()

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.callback(self._processes.close)
            self.start_scheduler()
            self.add_workers(self._size)
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self._processes.close()

    def start_scheduler(self):
        """Also starts it again, on the same port, after `scheduler.kill()`."""
        log = self.folder / "scheduler.log"
        log.unlink(missing_ok=True)
        self.scheduler = self._start(log, "scheduler", "--port", self.port)
        self.scheduler.wait_until(lambda: "Scheduler at" in self.scheduler.output)

    def add_workers(self, count):
        flags = ["--nthreads", 1, "--no-nanny", "--memory-limit", self._memory_limit]
        flags += ["--local-directory", self.folder]
        names = range(len(self.workers), len(self.workers) + count)
        for name in names:
            log = self.folder / f"worker-{name}.log"
            self.workers.append(self._start(log, "worker", self.address, "--name", name, *flags))
        for worker in self.workers[names.start :]:
            worker.wait_until(lambda worker=worker: "Registered to" in worker.output)

    def on_workers(self, function):
        """What `function(dask_worker)` gives on each worker, in the order of their addresses."""
        with Client(self.address, set_as_default=False) as client:
            return [value for _, value in sorted(client.run(function).items())]

    def tasks_done(self):
        return self.on_workers(lambda dask_worker: dask_worker.state.executed_count)

    def tasks_held(self):
        """Those that are waiting, running or in memory."""
        return sum(self.on_workers(lambda dask_worker: len(dask_worker.state.tasks)))

    def _start(self, log, *arguments):
        command = [self._dask, *arguments, *LOOPBACK]
        return self._processes.enter_context(Process(command, log, env=self._env, cwd=self.folder))
