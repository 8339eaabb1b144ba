"""The caps and the timeouts stop what they should, as other tests pass only by their silence."""

import subprocess
import sys
import time

import pytest

from tests.support.caps import CapExceeded, capped, run_capped
from tests.support.processes import ROOT, environment


def spin():
    while True:
        pass


def test_a_capped_call_gives_its_result_or_its_exception():
    assert run_capped(lambda: len(b"x" * 20_000_000), memory_mb=50) == 20_000_000
    with pytest.raises(ZeroDivisionError):
        run_capped(lambda: 1 / 0)


def test_a_call_is_stopped_at_its_cpu_cap_but_may_wait():
    run_capped(lambda: time.sleep(0.3), cpu_seconds=0.2)
    with pytest.raises(CapExceeded):
        run_capped(spin, cpu_seconds=0.2)


def test_a_brief_peak_of_memory_counts():
    with pytest.raises(CapExceeded):
        run_capped(lambda: len(b"x" * 40_000_000), memory_mb=20)


def test_a_server_over_its_cap_fails_the_test_and_serves_again(start_server):
    server = start_server(flags=["--trainers", 0])
    with capped(server) as meter:
        assert server.is_ready()
    assert 20 < meter.usage.memory_mb < 500

    def keep_busy():
        while server.is_ready():
            pass

    with pytest.raises(CapExceeded), capped(server, cpu_seconds=0.2):
        keep_busy()
    assert server.is_ready()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hang", "ending"),
    [
        ("with subprocess.Popen(['sleep', '600']): time.sleep(600)", "1 failed, 1 passed"),
        ("sum(range(10**15))", "line 3 in test_hangs"),
    ],
    ids=["waiting for a child", "in compiled code"],
)
def test_no_test_outlives_its_timeout(tmp_path, hang, ending):
    tests = f"import subprocess, time\ndef test_hangs():\n    {hang}\ndef test_next(): pass\n"
    (tmp_path / "test_hang.py").write_text(tests)
    plugins = ["-p", "pytest_timeout", "-p", "tests.support.timeouts", "--disable-plugin-autoload"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *plugins, "--timeout=1"],
        cwd=tmp_path,
        env=environment() | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert run.returncode == 1
    assert ending in run.stdout + run.stderr
