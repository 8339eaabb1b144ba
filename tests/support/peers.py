"""Environments for other projects' packages, whose pins conflict with ours."""

import fcntl
import subprocess
import sys

from tests.support.processes import ROOT

PEERS = ROOT / ".peers"


def peer_python(name, *requirements):
    """The Python of an environment with these requirements, installed on first use."""
    folder = PEERS / name
    python, stamp = folder / "bin" / "python", folder / "requirements.txt"
    wanted = "\n".join(requirements)
    PEERS.mkdir(exist_ok=True)
    with (PEERS / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != wanted:
            uv("venv", "--clear", "--python", sys.executable, folder)
            uv("pip", "install", "--python", python, *requirements)
            stamp.write_text(wanted)
    return python


def uv(*arguments):
    """Runs uv, the installer, with the machine's own certificates."""
    subprocess.run(
        [sys.executable, "-m", "uv", "--quiet", "--system-certs", *arguments], check=True
    )
