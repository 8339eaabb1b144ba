"""The image, built once: what it holds, its own command, and the compose file's services."""

import io
import os
import re
import shutil
import subprocess
from contextlib import ExitStack

import psycopg
import pyarrow.csv
import pyarrow.parquet
import pytest

from tests.exports.data import CHURN
from tests.packaging.image import DOCKERFILE, Container, read_services
from tests.support.needs import need
from tests.support.processes import ROOT, Process, free_port
from tests.support.server import Api

pytestmark = pytest.mark.timeout(600)

MOST_MEGABYTES = 850
PASSWORD = "p@ss:w/rd%20"
LOAD_EVERYTHING = """
import importlib, pkgutil
import app, models_core, s3fs, botocore.session
import opentelemetry.exporter.otlp.proto.http.trace_exporter

for package in app, models_core:
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
for service in "s3", "sts", "sso", "sso-oidc":
    botocore.session.get_session().get_service_model(service)
"""


@pytest.fixture(scope="module")
def container(tmp_path_factory, wheel):
    for program in ("buildah", "mmdebstrap"):
        need(shutil.which(program), f"{program} is not on the PATH.")
    if os.geteuid():
        pytest.skip("Only root can build the image with no engine.")
    folder = tmp_path_factory.mktemp("image")
    try:
        yield Container(folder, wheel)
    finally:
        # It holds gigabytes, and pytest would keep it.
        shutil.rmtree(folder)


class Stack(ExitStack):
    """Runs commands in the container, with other containers' addresses replaced by loopback."""

    def __init__(self, container, folder, database_port=5432):
        super().__init__()
        self._container, self._folder, self.port = container, folder, free_port()
        self._replacements = {
            "@database:": "@127.0.0.1:",
            "//scheduler:": "//127.0.0.1:",
            "0.0.0.0": "127.0.0.1",
            "5432": database_port,
            "8000": self.port,
            "8786": free_port(),
        }

    def local(self, text):
        pattern = "|".join(map(re.escape, self._replacements))
        return re.sub(pattern, lambda found: str(self._replacements[found[0]]), str(text))

    def start(self, name, service, *flags):
        # As under `--read-only`, there is no home to write to.
        variables = {k: self.local(v) for k, v in service["environment"].items()}
        arguments = [*map(self.local, service["command"]), *flags]
        command = self._container.command(arguments, variables | {"HOME": "/dev/null"})
        return self.enter_context(Process(command, self._folder / f"{name}.log"))

    def api(self, key=None):
        api = Api(f"http://127.0.0.1:{self.port}", key)
        self.enter_context(api.client)
        return api

    def is_healthy(self):
        """By the image's own check, which must go round a proxy."""
        _, *check = map(self.local, self._container.config["Healthcheck"]["Test"])
        proxy = {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
        command = self._container.command(check, proxy)
        return subprocess.run(command, capture_output=True).returncode == 0


def test_the_image_is_small_and_whole_and_not_root(container):
    assert container.output("id", "-u") == "10001"
    assert int(container.output("du", "-sm", "/opt/linserve").split()[0]) < MOST_MEGABYTES
    assert container.output("find", "/data", "-name", "kernel.*.nbi")
    # Docker may drop what a build writes to a folder that is already a volume.
    assert DOCKERFILE.rindex("\nRUN ") < DOCKERFILE.index("\nVOLUME ")
    container.output("python", "-c", LOAD_EVERYTHING)


def test_its_own_command_trains_reports_and_exports_on_sqlite(container, tmp_path):
    service = {"command": container.config["Cmd"], "environment": {"LINSERVE_API_KEYS": "secret"}}
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(CHURN), file)
    with Stack(container, tmp_path) as stack:
        api, server = stack.api("secret"), stack.start("serve", service, f"--port={stack.port}")
        server.wait_until(api.is_ready)
        model = api.upload(file.getvalue(), "logistic", "churn")
        assert api.predict(model, [["basic", 1, 8]])["predictions"] == ["yes"]
        path = f"/models/{model['id']}"
        assert "<svg" in api.client.get(f"{path}/report").text
        assert api.client.get(f"{path}/export?format=onnx").status_code == 200
        assert "MPLCONFIGDIR" not in server.output
    assert container.output("find", "/data", "-name", "fontlist*.json")


def require_password(postgres, environment):
    """Sets the server up as the image `postgres` does from these variables."""
    user, password = environment["POSTGRES_USER"], environment["POSTGRES_PASSWORD"]
    (postgres.folder / "data/pg_hba.conf").write_text("host all all 127.0.0.1/32 scram-sha-256\n")
    with psycopg.connect(postgres.url(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {environment['POSTGRES_DB']}")
        connection.execute(f"ALTER ROLE {user} PASSWORD '{password}'")
        connection.execute("SELECT pg_reload_conf()")


def test_composes_services_train_and_score(container, postgres, tmp_path):
    settings = {"LINSERVE_DASK_SCHEDULER": "tcp://scheduler:8786", "LINSERVE_CLUSTER_MIN_ROWS": 500}
    services = read_services(settings | {"POSTGRES_PASSWORD": PASSWORD})
    require_password(postgres, services["database"]["environment"])
    with Stack(container, tmp_path, postgres.port) as stack:
        _, program, *check = map(stack.local, services["database"]["healthcheck"]["test"])
        subprocess.run([postgres.programs / program, *check], check=True)
        refused = stack.start("default-password", read_services()["migrate"])
        assert refused.popen.wait() == 1
        assert "password" in refused.output
        migration = stack.start("migrate", services["migrate"])
        assert migration.popen.wait() == 0, migration.output
        assert not stack.is_healthy()

        loopback = ["--dashboard-address", "127.0.0.1:0"]
        scheduler = stack.start("scheduler", services["scheduler"], *loopback)
        stack.start("worker", services["worker"], "--host", "127.0.0.1", *loopback)
        stack.start("trainer", services["trainer"])
        api = stack.api()
        stack.start("api", services["api"]).wait_until(api.is_ready)
        assert stack.is_healthy()

        model = api.upload(CHURN, "logistic", "churn")
        assert api.predict(model, [["basic", 1, 8]])["predictions"] == ["yes"]
        assert "Receive client connection" not in scheduler.output
        large = api.upload(ROOT / "examples/bike_hires.csv", "linear", "hires")
        assert large["metrics"]["train"]["rows"] == 731
        assert "Receive client connection" in scheduler.output
