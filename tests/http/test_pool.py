import asyncio
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from app.context import run_to_the_end
from app.errors import Refusal
from app.processes.pool import FEWEST_SLOTS, ProcessPool
from app.settings import Settings
from tests.support.processes import Process, wait_until


def with_pool(scenario, **settings):
    async def main():
        pool = ProcessPool(Settings(**settings))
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
        "from app.settings import Settings;"
        "work = 'import time; print(\"working\", flush=True); time.sleep(600)';"
        "asyncio.run(ProcessPool(Settings()).run(exec, work))"
    )
    with Process([sys.executable, "-c", script], tmp_path / "log") as parent:
        parent.wait_until(lambda: "working" in parent.output)
        children = parent.descendants()
        parent.stop(signal.SIGKILL)
        assert children
        wait_until(lambda: all(map(has_ended, children)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("work", "answers"),
    [
        # One call of compiled code that holds the GIL, so that the helper cannot stop itself.
        # On a machine that is busy enough, this too counts as waiting.
        ("sum(range(10**12))", [(413, "time_limit"), (503, "server_busy")]),
        ("import time; time.sleep(600)", [(503, "server_busy")]),
    ],
    ids=["computing", "waiting"],
)
def test_a_call_past_its_time_is_refused(work, answers):
    async def scenario(pool):
        with pytest.raises(Refusal, match="LINSERVE_MAX_HELPER_SECONDS") as refusal:
            await pool.run(exec, work)
        assert (refusal.value.status, refusal.value.code) in answers

    with_pool(scenario, max_helper_seconds=3)


@pytest.mark.slow
def test_a_call_past_its_memory_is_refused_unless_its_input_is_large():
    work = "import time; filler = b'x' * 200_000_000; time.sleep(1)"

    async def scenario(pool):
        with pytest.raises(Refusal, match="LINSERVE_MAX_HELPER_BYTES") as refusal:
            await pool.run(exec, work)
        assert (refusal.value.status, refusal.value.code) == (413, "memory_limit")
        await pool.scan(20_000_000, exec, work)

    with_pool(scenario, max_helper_bytes="100MB")


def test_cancelling_a_call_kills_its_helper():
    async def scenario(pool):
        helper = psutil.Process(await pool.run(os.getpid))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(pool.run(time.sleep, 600), 0.1)
        wait_until(lambda: has_ended(helper))

    with_pool(scenario)


@pytest.mark.slow
def test_slow_reading_starves_nothing_else_and_a_cancelled_read_never_starts(tmp_path):
    async def scenario(pool):
        slow = [asyncio.create_task(pool.scan(0, time.sleep, 600)) for _ in range(FEWEST_SLOTS)]
        queued = asyncio.create_task(pool.scan(0, (tmp_path / "ran").touch))
        assert await asyncio.wait_for(pool.run(abs, -1), 50) == 1
        for task in (queued, *slow):
            task.cancel()
        assert await asyncio.wait_for(pool.scan(0, abs, -2), 50) == 2
        assert not (tmp_path / "ran").exists()

    with_pool(scenario, threads=1)


def test_a_commit_that_has_begun_ends_before_its_caller_is_cancelled():
    async def scenario():
        release = threading.Event()
        caller = asyncio.create_task(run_to_the_end(release.wait))
        await asyncio.sleep(0)
        caller.cancel()
        await asyncio.wait([caller], timeout=0.05)
        was_waiting = not caller.done()
        release.set()
        await asyncio.wait([caller])
        assert was_waiting
        assert caller.cancelled()

    asyncio.run(scenario())
