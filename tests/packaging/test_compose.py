"""docker-compose.yml as Compose reads it, and its services run as local processes."""

import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import yaml

from app.settings import Settings
from tests.packaging import image
from tests.support.needs import need
from tests.support.processes import ROOT, Process, environment, free_port, installed
from tests.support.server import Api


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


def test_every_setting_comes_from_dot_env_but_the_volumes_path():
    given = {f"LINSERVE_{name.upper()}": f"my-{name}" for name in Settings.model_fields}
    services = read_services(given)
    for name in ("migrate", "api", "trainer"):
        assert (
            services[name]["environment"].items()
            >= (given | {"LINSERVE_DATA_DIR": "/data"}).items()
        )
    for name in ("database", "scheduler", "worker"):
        assert not given.keys() & services[name]["environment"].keys()


def test_only_the_api_is_published_and_only_on_loopback():
    services = read_services()
    published = {name: str(s["ports"]) for name, s in services.items() if "ports" in s}

    assert set(services) == {"database", "migrate", "api", "trainer", "scheduler", "worker"}
    assert list(published) == ["api"]
    assert len(services["api"]["ports"]) == 1
    assert "127.0.0.1" in published["api"]


def test_the_services_wait_for_the_migration_and_share_a_volume():
    services = read_services()
    for name in ("api", "trainer"):
        wait = services[name]["depends_on"]["migrate"]["condition"]
        assert wait == "service_completed_successfully"
        assert services[name]["volumes"] == services["worker"]["volumes"]
    assert services["migrate"]["depends_on"]["database"]["condition"] == "service_healthy"


class LocalStack:
    """Runs the services with containers' addresses and folders replaced by this machine's."""

    def __init__(self, services, postgres, folder):
        self.services = services
        self.folder = folder
        self.api = Api(f"http://127.0.0.1:{(port := free_port())}")
        self.replacements = {
            "postgresql://linserve@database:5432/linserve": postgres.new_database(),
            "5432": postgres.port,
            "8000": port,
            "8786": free_port(),
            "0.0.0.0": "127.0.0.1",
            "//scheduler": "//127.0.0.1",
            "/data": folder / "data",
        }

    def local(self, text):
        pattern = "|".join(map(re.escape, self.replacements))
        return re.sub(pattern, lambda found: str(self.replacements[found[0]]), str(text))

    def start(self, name, *flags, **settings):
        service = self.services[name]
        program, *arguments = map(self.local, service["command"])
        env = environment(**settings) | {
            k: self.local(v) for k, v in service["environment"].items()
        }
        command = [installed(program), *arguments, *flags]
        return Process(command, self.folder / f"{name}.log", env=env, cwd=self.folder)

    def passes(self, program, *arguments):
        return subprocess.run([program, *map(self.local, arguments)]).returncode == 0


@pytest.mark.parametrize("profile", ["default", "cluster"])
def test_the_services_train_and_score(shared_postgres, tmp_path, profile):
    scheduler = "tcp://scheduler:8786" if profile == "cluster" else None
    stack = LocalStack(read_services(dask_scheduler=scheduler), shared_postgres, tmp_path)
    _, pg_isready, *database_check = stack.services["database"]["healthcheck"]["test"]
    python, *api_check = image.health_check()

    assert stack.passes(shared_postgres.programs / pg_isready, *database_check)
    assert stack.start("migrate").popen.wait() == 0
    assert not stack.passes(installed(python), *api_check)
    with ExitStack() as running, stack.api.client:
        if scheduler:
            loopback = ["--dashboard-address", "127.0.0.1:0"]
            running.enter_context(stack.start("scheduler", *loopback))
            running.enter_context(stack.start("worker", "--host", "127.0.0.1", *loopback))
        running.enter_context(stack.start("trainer", cluster_min_rows=0))
        running.enter_context(stack.start("api")).wait_until(stack.api.is_ready)
        assert stack.passes(installed(python), *api_check)

        model = stack.api.upload(ROOT / "examples/churn.csv", "logistic", "churn")
        assert stack.api.predict(model, [["basic", 1, 8]])["predictions"] == ["yes"]
