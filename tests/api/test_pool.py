import asyncio
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from app.errors import Refusal
from app.processes.pool import ProcessPool
from tests.support.processes import Process, wait_until


def with_pool(scenario):
    async def main():
        pool = ProcessPool()
        try:
            return await scenario(pool)
        finally:
            pool.close()

    return asyncio.run(main())


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_helper_is_reused_and_survives_an_error():
    async def scenario(pool):
        worker = await pool.run(os.getpid)
        with pytest.raises(ValueError, match="invalid literal"):
            await pool.run(int, "x")
        assert await pool.run(os.getpid) == worker != os.getpid()
        assert await pool.run(os.nice, 0) > os.nice(0) or os.nice(0) == 19

    with_pool(scenario)


def test_a_call_runs_while_all_of_the_loops_threads_are_stuck():
    async def scenario(pool):
        loop, release = asyncio.get_running_loop(), threading.Event()
        loop.set_default_executor(ThreadPoolExecutor(1))
        loop.run_in_executor(None, release.wait)
        try:
            assert await asyncio.wait_for(pool.run(abs, -1), 60) == 1
        finally:
            release.set()

    with_pool(scenario)


def test_a_killed_helper_is_replaced():
    async def scenario(pool):
        worker = await pool.run(os.getpid)
        os.kill(worker, signal.SIGKILL)
        assert await pool.run(os.getpid) != worker

    with_pool(scenario)


def test_a_call_that_kills_every_helper_is_refused_alone():
    async def scenario(pool):
        fatal, other = await asyncio.gather(
            pool.run(os._exit, 1), pool.run(time.sleep, 0.3), return_exceptions=True
        )
        assert isinstance(fatal, Refusal)
        assert (fatal.status, fatal.code, other) == (503, "worker_lost", None)

    with_pool(scenario)


@pytest.mark.parametrize(
    ("content", "apart"),
    [(b"a,b\n", False), (b"\x1f\x8b", True), (b"a,b\n" * 300_000, True)],
    ids=["small", "compressed", "large"],
)
def test_only_a_small_plain_file_is_read_in_this_process(tmp_path, content, apart):
    (tmp_path / "file").write_bytes(content)
    reader = with_pool(lambda pool: pool.read(tmp_path / "file", os.getpid))
    assert (reader != os.getpid()) == apart


def test_a_busy_helper_ends_when_its_parent_is_killed(tmp_path):
    script = (
        "import asyncio; from app.processes.pool import ProcessPool;"
        "work = 'import time; print(\"working\", flush=True); time.sleep(600)';"
        "asyncio.run(ProcessPool().run(exec, work))"
    )
    with Process([sys.executable, "-c", script], tmp_path / "log") as parent:
        parent.wait_until(lambda: "working" in parent.output)
        children = parent.descendants()
        parent.stop(signal.SIGKILL)
        assert children
        wait_until(lambda: all(map(has_ended, children)))
