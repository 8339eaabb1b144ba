"""New virtual environments, which see nothing of the checkout."""

import subprocess
import sys

from tests.support.needs import need
from tests.support.peers import uv

ISOLATED = {"PYTHONPATH": ""}


def new_environment(folder, *install_arguments, python=sys.executable):
    """Returns the folder of its programs."""
    uv("venv", "--python", python, folder)
    uv("pip", "install", "--python", folder / "bin" / "python", *install_arguments)
    return folder / "bin"


def find_python(version):
    command = ["uv", "python", "find", "--system", "--no-project", "--no-python-downloads", version]
    found = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
    return need(found.stdout.strip(), f"Python {version} is not on the PATH.")
