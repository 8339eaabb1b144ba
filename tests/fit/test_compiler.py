"""The cache of compiled loops, in a copy of the package."""

import shutil
import subprocess
import sys

import pytest

from tests.support.processes import ROOT, environment

pytestmark = pytest.mark.slow

CALLEE = """
from models_core.compiler import compiled

@compiled(inline=True)
def step(x):
    return x + {}
"""
CALLER = """
from models_core.callee import step
from models_core.compiler import compiled

@compiled()
def loop(x):
    return step(x)
"""
RUN = "from models_core.caller import loop; print(loop(1), sum(loop.stats.cache_hits.values()))"


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "models_core"
    folder.mkdir()
    shutil.copy(ROOT / "models_core" / "compiler.py", folder)
    (folder / "__init__.py").touch()
    (folder / "caller.py").write_text(CALLER)
    (folder / "callee.py").write_text(CALLEE.format(1))
    return folder


def run(package, before=""):
    """Gives the loop's result, and whether it came from the cache."""
    env = environment() | {"NUMBA_CACHE_DIR": str(package.parent / "volume")}
    command = [sys.executable, "-B", "-c", before + RUN]
    return subprocess.check_output(command, cwd=package.parent, env=env, text=True).split()


def test_an_upgrade_of_what_a_loop_calls_is_compiled_again(package):
    assert run(package) == ["2", "0"]
    assert run(package) == ["2", "1"]
    (package / "callee.py").write_text(CALLEE.format(2))
    assert run(package) == ["3", "0"]


def test_a_loop_runs_though_its_cache_cannot_be_saved(package):
    no_room = (
        "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN);"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10));"
    )
    assert run(package, no_room) == ["2", "0"]
    assert run(package) == ["2", "0"]
