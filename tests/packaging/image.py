"""What the Dockerfile says. No test has a Docker engine, so they act it out as local processes."""

import json
import re
import shutil

from tests.support.processes import ROOT

DOCKERFILE = (ROOT / "Dockerfile").read_text()


def instructions(keyword):
    return re.findall(rf"^{keyword} (.*)", DOCKERFILE.replace("\\\n", ""), re.MULTILINE)


def variables():
    return dict(pair.split("=") for line in instructions("ENV") for pair in line.split())


def health_check():
    (check,) = instructions("HEALTHCHECK")
    return json.loads(check.partition("CMD")[2])


def copy_sources(folder):
    """Copies only what the image is built from."""
    allowed = (ROOT / ".dockerignore").read_text().split()
    for line in instructions("COPY"):
        if "--from" not in line:
            for name in line.split()[:-1]:
                assert f"!{name}" in allowed
                copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
                copy(ROOT / name, folder / name)
