"""A throwaway PostgreSQL server."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.support.processes import Process, free_port


def find_programs():
    """The folder with PostgreSQL's programs. Debian keeps them off the PATH."""
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].parent if found else None


class Postgres:
    def __init__(self):
        self.programs = find_programs()
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="linserve-postgres-"))
        # PostgreSQL refuses to run as root.
        self._as_user = {"cwd": self.folder} | ({"user": "nobody"} if os.geteuid() == 0 else {})
        if "user" in self._as_user:
            shutil.chown(self.folder, "nobody")
        options = ["--username=linserve", "--auth=trust", "--encoding=UTF8", "--no-locale"]
        initdb = [self.programs / "initdb", *options, "--no-sync", "data"]
        subprocess.run(initdb, check=True, capture_output=True, **self._as_user)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        command = [self.programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", self.port]
        self._process = Process([*command, "-k", ""], self.folder / "log", **self._as_user)
        self._process.wait_until(self._accepts_connections)

    def stop(self):
        """An immediate shutdown, which drops every connection as a crash would."""
        if self._process.is_running:
            self._process.stop(signal.SIGQUIT)

    def url(self, database="postgres"):
        return f"postgresql://linserve@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _accepts_connections(self):
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True
