"""Environments for other projects' packages, whose pins conflict with ours."""

import fcntl
import os
import subprocess
import sys
from contextlib import contextmanager

from tests.support.processes import ROOT

PEERS = ROOT / ".peers"
QUIET_NPM = {f"npm_config_{check}": "false" for check in ("audit", "fund", "update_notifier")}


def peer_python(name, *requirements):
    """The Python of an environment with these requirements, installed on first use."""
    python = PEERS / name / "bin" / "python"
    with _installing(name, requirements) as folder:
        if folder:
            uv("venv", "--clear", "--python", sys.executable, folder)
            uv("pip", "install", "--python", python, *requirements)
    return python


def peer_node_modules(name, *packages):
    """The `node_modules` of a folder with these packages from npm, installed on first use."""
    with _installing(name, packages) as folder:
        if folder:
            command = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", folder]
            subprocess.run([*command, *packages], env=os.environ | QUIET_NPM, check=True)
    return PEERS / name / "node_modules"


@contextmanager
def _installing(name, requirements):
    """Gives the folder to install into, under a lock, or None if it is up to date."""
    stamp, wanted = PEERS / name / "requirements.txt", "\n".join(requirements)
    stamp.parent.mkdir(parents=True, exist_ok=True)
    with (PEERS / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        is_current = stamp.exists() and stamp.read_text() == wanted
        yield None if is_current else stamp.parent.resolve()
        stamp.write_text(wanted)


def uv(*arguments):
    """Runs uv, the installer, with the machine's own certificates."""
    subprocess.run(
        [sys.executable, "-m", "uv", "--quiet", "--system-certs", *arguments], check=True
    )
