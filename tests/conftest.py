import json
import shutil
import signal
from contextlib import ExitStack

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support", "tests.tables.helpers")

from app.processes.lifecycle import loading  # noqa: E402
from tests.support.needs import need  # noqa: E402
from tests.support.postgres import Postgres, find_programs  # noqa: E402
from tests.support.processes import ROOT  # noqa: E402
from tests.support.server import Server  # noqa: E402

pytest_plugins = ["tests.support.timeouts"]

DATABASES = ["sqlite", "postgresql"]
NO_POSTGRES = "PostgreSQL's programs (initdb, postgres) are not installed."

SLOW_PATHS = [
    "acceptance/test_boundaries_and_selection.py",
    "http/test_costs.py",
    "http/test_fuzz.py",
    "client/test_commands.py",
    "cluster",
    "console",
    "jobs/test_backup.py",
    "jobs/test_outages.py",
    "jobs/test_supervisor.py",
    "jobs/test_trainer.py",
    "packaging/test_client_alone.py",
    "packaging/test_compose.py",
    "packaging/test_image.py",
    "packaging/test_install.py",
    "packaging/test_versions.py",
    "training/test_odd_tables.py",
    "protocols/test_clients.py",
    "tables/test_costs.py",
]
SLOW_FIXTURES = {"browser", "postgres", "shared_postgres", "start_server"}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with loading():
        return (yield)


def pytest_configure():
    # A shell's `&` ignores SIGINT, and so would every process that a test means to interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    if _is_slow(item):
        item.add_marker(pytest.mark.slow)


def _is_slow(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else []
    return (
        any(item.path.is_relative_to(ROOT / "tests" / path) for path in SLOW_PATHS)
        or not SLOW_FIXTURES.isdisjoint(item.fixturenames)
        # A fixture with a case for each database asks for PostgreSQL only as it runs.
        or any(isinstance(value, str) and value == "postgresql" for value in parameters)
    )


@pytest.fixture(scope="session")
def reference():
    """The folder of public data with known answers. It is not ours to distribute."""
    folder = ROOT.parent / "shared" / "reference"
    need(folder.is_dir(), "The reference data is not in ../shared/reference.")
    return folder


@pytest.fixture(scope="session")
def expected(reference):
    return json.loads((reference / "expected.json").read_text())


@pytest.fixture(scope="session")
def shared_postgres():
    """For tests that need only a `new_database()`."""
    need(find_programs(), NO_POSTGRES)
    with Postgres() as postgres:
        yield postgres


@pytest.fixture
def postgres():
    """A PostgreSQL of the test's own, to stop and start."""
    need(find_programs(), NO_POSTGRES)
    with Postgres() as postgres:
        yield postgres


@pytest.fixture(params=DATABASES)
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'linserve.db'}"
    return request.getfixturevalue("shared_postgres").new_database()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server with default settings. Other tests' models are in it too."""
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(scope="session")
def postgresql_server(tmp_path_factory, shared_postgres):
    folder = tmp_path_factory.mktemp("postgresql-server")
    with Server(folder, database_url=shared_postgres.new_database()) as server:
        yield server


@pytest.fixture(params=DATABASES)
def each_server(request):
    """The shared server on each database."""
    return request.getfixturevalue("server" if request.param == "sqlite" else "postgresql_server")


@pytest.fixture
def start_server(tmp_path_factory):
    """Starts a `Server` of the test's own. That takes seconds, and makes the test a slow one."""
    with ExitStack() as servers:
        yield lambda **options: servers.enter_context(
            Server(tmp_path_factory.mktemp("server"), **options)
        )


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    path = need(found, "Chromium is not on the PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=quiet)
        yield browser
        browser.close()
