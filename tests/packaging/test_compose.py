"""docker-compose.yml as Compose reads it. test_image.py runs its services."""

import re

import yaml

from app.processes.lifecycle import STOP_SECONDS
from app.settings import Settings
from tests.packaging.image import read_services
from tests.support.processes import ROOT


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


def test_compose_waits_for_the_drain():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    for name in ("api", "trainer"):
        assert int(services[name]["stop_grace_period"].removesuffix("s")) > STOP_SECONDS


def test_the_documented_docker_run_waits_for_the_drain():
    text = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
    commands = re.findall(r"^docker run .*", text.replace("\\\n", ""), re.MULTILINE)
    assert commands
    for command in commands:
        allowed = re.search(r"--stop-timeout[ =](\d+)", command)
        assert allowed, command
        assert int(allowed[1]) > STOP_SECONDS
