"""The image's health check, caches and stop time suit the ways that people run it."""

import json
import re
import subprocess

import yaml

from app.processes.lifecycle import STOP_SECONDS
from tests.packaging import image
from tests.support.processes import ROOT, environment, free_port, installed


def test_the_image_is_slim_and_not_root():
    assert image.instructions("FROM")[-1].endswith("-slim")
    assert image.instructions("USER") == ["linserve"]


def test_the_health_check_goes_round_a_proxy(server):
    program, *arguments = (part.replace("8000", str(server.port)) for part in image.health_check())
    proxy = {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
    subprocess.run([installed(program), *arguments], env=environment() | proxy, check=True)


def test_caches_go_to_the_volume_when_all_else_is_read_only(start_server, tmp_path):
    (volume,) = image.instructions("VOLUME")
    env = {
        name: value.replace(volume, str(tmp_path))
        for name, value in image.variables().items()
        if value.startswith(volume)
    }
    # Not even root can make a folder inside a device.
    unwritable = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"], "/dev/null")
    server = start_server(env=env | unwritable)

    model = server.upload(ROOT / "examples/churn.csv", "perceptron", "churn")
    assert "<svg" in server.client.get(f"/models/{model['id']}/report").text
    assert list(tmp_path.rglob("fontlist*.json"))
    assert list(tmp_path.rglob("*.nbi"))
    assert "MPLCONFIGDIR" not in server.process.output


def test_the_build_compiles_the_scoring_kernel_into_the_volume(tmp_path):
    program, *arguments = json.loads(image.instructions("RUN")[-1])
    env = environment() | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([installed(program), *arguments], env=env, check=True)
    assert list(tmp_path.rglob("kernel.*.nbi"))
    # Docker may drop what a build writes to a folder that is already a volume.
    assert image.DOCKERFILE.rindex("\nRUN ") < image.DOCKERFILE.index("\nVOLUME ")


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
