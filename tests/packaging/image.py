"""The Dockerfile and the compose file, and the image as buildah builds and runs it with no engine.

No registry is asked for the base image. A root of this machine's Debian stands in for it.
"""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from tests.support.needs import need
from tests.support.processes import ROOT, environment

DOCKERFILE = (ROOT / "Dockerfile").read_text()


def instructions(keyword):
    return re.findall(rf"^{keyword} (.*)", DOCKERFILE.replace("\\\n", ""), re.MULTILINE)


def copy_sources(folder):
    """Copies only what the image is built from."""
    allowed = (ROOT / ".dockerignore").read_text().split()
    for line in instructions("COPY"):
        if "--from" not in line:
            for name in line.split()[:-1]:
                assert f"!{name}" in allowed
                copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
                copy(ROOT / name, folder / name)


def read_services(dot_env=None, **variables):
    """Reads a copy of the file, so that a developer's own .env plays no part."""
    compose = need(shutil.which("docker-compose"), "docker-compose is not on the PATH.")
    command = [compose, "--project-name", "linserve", "--profile", "cluster", "config"]
    with TemporaryDirectory() as folder:
        shutil.copy(ROOT / "docker-compose.yml", folder)
        if dot_env:
            Path(folder, ".env").write_text("".join(f"{k}={v}\n" for k, v in dot_env.items()))
        text = subprocess.check_output(command, cwd=folder, env=environment(**variables))
    return yaml.safe_load(text)["services"]


class Container:
    """A container of a newly built image, all in `folder`. It has this machine's network.

    The commands that run in it share its volume, as Compose's services do.
    """

    def __init__(self, folder, wheel):
        storage = ["--root", folder / "storage", "--runroot", folder / "run"]
        self._buildah = ["buildah", *storage, "--storage-driver", "vfs"]
        root, wheels = folder / "root", folder / "wheels"
        with ThreadPoolExecutor() as threads:
            steps = threads.submit(_make_root, root), threads.submit(_download, wheel, wheels)
            for step in steps:
                step.result()
        self._commit_base(root)
        options = ["--isolation=chroot", "--pull-never", "--format=docker"]
        self._run("bud", *options, f"--volume={wheels}:/wheels:ro", "--tag=linserve", ROOT)
        self.config = json.loads(self._run("inspect", "linserve"))["Docker"]["config"]
        self._name = self._run("from", "--pull-never", "linserve")

    def command(self, arguments, variables=None):
        """What runs the arguments inside, as the image's user and with none of our variables."""
        given = [f"--env={name}={value}" for name, value in (variables or {}).items()]
        return [*self._buildah, "run", "--isolation=chroot", *given, self._name, "--", *arguments]

    def output(self, *arguments, **variables):
        return _output(*self.command(arguments, variables))

    def _commit_base(self, root):
        base = self._run("from", "scratch")
        self._run("add", "--quiet", base, root, "/")
        path = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        offline = ["--env=PIP_NO_INDEX=1", "--env=PIP_FIND_LINKS=/wheels"]
        self._run("config", f"--env={path}", *offline, base)
        self._run("commit", "--quiet", "--rm", base, instructions("FROM")[-1])

    def _run(self, *arguments):
        return _output(*self._buildah, *arguments)


def _make_root(root):
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    lines = ["Origin: Debian", f"Codename: {release}"]
    mirrors = _output("apt-get", "indextargets", "--format=$(REPO_URI)", *lines).split()
    need(mirrors, "apt knows no mirror of Debian. Run `apt-get update`.")
    packages = "--include=libstdc++6,passwd,python-is-python3,python3-venv"
    _output("mmdebstrap", "--quiet", "--variant=essential", packages, release, root, mirrors[0])


def _download(wheel, folder):
    """The wheels that the build installs, for the Python that Debian has."""
    package = _output("apt-cache", "show", "--no-all-versions", "python3")
    version = re.search(r"^Version: (3\.\d+)", package, re.MULTILINE)[1]
    extras = instructions("ARG")[0].partition("=")[2].strip('"')
    options = ["--python-version", version, "--only-binary=:all:", "-c", ROOT / "constraints.txt"]
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder]
    _output(*download, *options, "hatchling", f"{wheel}{extras}")


def _output(*command):
    done = subprocess.run(list(map(os.fspath, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout.strip()
