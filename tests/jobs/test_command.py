"""What the command says when it cannot start, and what it logs."""

import json
import socket
import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from app.cli import cli
from tests.jobs.harness import linserve
from tests.support.processes import environment, free_port


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **settings):
        env = {f"LINSERVE_{name.upper()}": value for name, value in settings.items()}
        result = CliRunner().invoke(cli, arguments, env=env, catch_exceptions=False)
        assert result.exit_code == 1
        [line] = result.stderr.splitlines()
        return line

    return run


def test_version(tmp_path):
    assert linserve("--version", cwd=tmp_path).stdout == f"linserve {version('linserve')}\n"


def test_bad_settings_are_named(refusal):
    line = refusal("serve", max_queue="many", lease_seconds="-1")
    assert "LINSERVE_MAX_QUEUE: Input should be a valid integer" in line
    assert "LINSERVE_LEASE_SECONDS: Input should be greater than 0" in line


def test_a_port_in_use(refusal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"port {port}: Address already in use" in refusal("serve", "--port", port)


def test_a_public_address_needs_keys_or_the_flag(refusal):
    # The port is never opened: the refusal comes first.
    line = refusal("serve", "--host", "0.0.0.0", "--port", "0")
    assert "Set LINSERVE_API_KEYS, or pass --allow-no-keys" in line


@pytest.mark.parametrize("command", [["migrate"], ["trainer"], ["serve", "--port", "0"]])
def test_an_unreachable_database_is_named_without_its_password(refusal, command):
    place = f"127.0.0.1:{free_port()}/db"
    line = refusal(*command, database_url=f"postgres://me:hunter2@{place}?password=hunter2")
    assert f"Cannot use the database postgresql://me:***@{place}: connection failed" in line
    assert "hunter2" not in line


@pytest.mark.parametrize(
    "url",
    ["hunter2", "mysql://me:hunter2@127.0.0.1/db", "postgresql://me:a@hunter2@127.0.0.1/db",
     "postgresql://me:hunter2/db", "sqlite://"],
)  # fmt: skip
def test_a_malformed_database_url_is_not_repeated(refusal, url):
    line = refusal("migrate", database_url=url)
    assert "LINSERVE_DATABASE_URL" in line
    assert "hunter2" not in line


def test_a_dataset_store_of_an_unknown_kind(refusal):
    line = refusal("trainer", dataset_url="s4://me:hunter2@bucket")
    assert line == "linserve: LINSERVE_DATASET_URL: Protocol not known: s4"


def test_a_data_folder_that_cannot_be_made(refusal, tmp_path):
    (tmp_path / "file").touch()
    assert "file/data: Not a directory" in refusal("migrate", data_dir="file/data")


def test_a_file_that_is_no_database(refusal, tmp_path):
    (tmp_path / "linserve.db").write_text("Some notes. " * 100)
    assert "file is not a database" in refusal("migrate", data_dir=".")


def test_every_line_is_json_and_holds_no_secret():
    script = r"""
import logging, warnings
from app.logs import log
from app.settings import Settings
log.configure(Settings(), "api")
log.debug("hidden")
log.info("request", path="/models/full-key/scoring-key", name="two\nlines \ud800")
log.error("failed", ValueError("postgresql://me:hunter2@127.0.0.1/db"))
logging.getLogger("other").warning("s3://id:hunter2@bucket with full-key")
warnings.warn("careful")
"""
    env = environment(api_keys="full-key", predict_keys="scoring-key")
    result = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    request, failure, library, warning = map(json.loads, result.stderr.splitlines())

    assert request.pop("time").endswith("+00:00")
    assert request == {
        "level": "info",
        "process": "api",
        "event": "request",
        "path": "/models/***/***",
        "name": "two\nlines \ud800",
    }
    assert "ValueError: postgresql://me:***@127.0.0.1/db" in failure["traceback"]
    assert library["message"] == "s3://id:***@bucket with ***"
    assert "careful" in warning["message"]
