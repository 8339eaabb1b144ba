"""What a child process may use: its cores, its threads' memory, and its time."""

import asyncio
import os
import time

import pytest

from app.processes.child import Allowance, ChannelClosed, ConnectedChild, Watchdog
from app.processes.cores import WORKING_BYTES, core_count, job_threads, kept_bytes
from app.processes.pool import HelperTask, ProcessPool
from app.settings import GIB, Settings

V1 = "4:memory:/pod\n3:cpu,cpuacct:/pod/box\n0::/\n"
V2 = "0::/pod/box\n"


def v1_quota(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        (V2, {"pod/box/cpu.max": "200000 100000\n"}, 2),
        (V2, {"pod/box/cpu.max": "250000 100000\n"}, 3),
        (V2, {"pod/box/cpu.max": "10000 100000\n"}, 1),
        (V2, {"pod/box/cpu.max": "max 100000\n"}, 64),
        (V2, {"pod/box/cpu.max": "9900000 100000\n"}, 64),
        (V2, {"pod/box/cpu.max": "800000 100000\n", "pod/cpu.max": "200000 50000\n"}, 4),
        ("0::/\n", {"cpu.max": "300000 100000\n"}, 3),
        (V1, v1_quota("cpu/pod/box", 200000), 2),
        (V1, v1_quota("cpu/pod/box", -1), 64),
        (V1, v1_quota("cpu", 500000), 5),
        (None, {}, 64),
    ],
)
def test_a_cgroups_quota_bounds_the_cores(tmp_path, monkeypatch, memberships, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    if memberships:
        files["proc/self/cgroup"] = memberships
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert core_count(tmp_path) == expected


@pytest.mark.parametrize("cores", [1, 2, 32, 64, 256])
def test_blocks_are_kept_however_many_cores_there_are(cores):
    settings = Settings(threads=cores)
    threads = job_threads(settings)
    assert threads == min(cores, 32)
    assert GIB <= kept_bytes(settings, threads) <= 4 * GIB - threads * WORKING_BYTES


def test_the_setting_reaches_a_helpers_blocks_and_arrow(monkeypatch):
    monkeypatch.setenv("LINSERVE_THREADS", "3")
    counts = (
        "__import__('pyarrow').cpu_count(),"
        "__import__('importlib').import_module('models_core.blocks').core_count()"
    )

    async def ask():
        pool = ProcessPool(Settings())
        try:
            return await pool.run(eval, counts)
        finally:
            pool.close()

    assert asyncio.run(ask()) == (3, 3)


@pytest.mark.slow
def test_busy_seconds_count_computing_but_not_waiting():
    child, allowance = ConnectedChild("helper"), Allowance(200, 10**9, busy_seconds=0.3)

    def run(function, *arguments):
        child.channel.send(HelperTask(function, arguments))
        return child.channel.receive()

    try:
        run(abs, 1)  # Starting up is computing too.
        with Watchdog(child, allowance) as waiting:
            run(time.sleep, 0.6)
        with pytest.raises(ChannelClosed), Watchdog(child, allowance) as computing:
            run(sum, range(10**12))
    finally:
        child.close()
    assert (waiting.exceeded, computing.exceeded) == (None, "time")
