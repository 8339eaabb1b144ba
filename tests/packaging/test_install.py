"""The distribution, installed as users install it and run far from the checkout."""

import shutil
import subprocess
import sys

import pytest

from tests.packaging import image
from tests.packaging.environments import ISOLATED, new_environment
from tests.support.needs import need
from tests.support.peers import uv
from tests.support.processes import ROOT, Process, environment, free_port
from tests.support.server import Api, problem

PINS = ["-c", ROOT / "constraints.txt"]


def test_the_wheel_serves_with_no_extras(wheel, tmp_path):
    programs = new_environment(tmp_path / "env", *PINS, wheel)
    port = free_port()
    api = Api(f"http://127.0.0.1:{port}")
    command, env = [programs / "linserve", "serve", "--port", port], environment() | ISOLATED

    with Process(command, tmp_path / "log", cwd=tmp_path, env=env) as process, api.client:
        process.wait_until(api.is_ready)
        model = api.upload(ROOT / "examples/churn.csv", "perceptron", "churn")
        assert api.predict(model, [["basic", 1, 8], ["pro", 60, 0]])["predictions"] == ["yes", "no"]
        assert "<svg" in api.client.get(f"/models/{model['id']}/report").text
        assert "swagger-ui" in api.client.get("/docs").text
        onnx = api.client.get(f"/models/{model['id']}/export?format=onnx")
        assert "onnx" in problem(onnx, onnx.status_code)["detail"]
    assert (tmp_path / "linserve-data").is_dir()


@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize(
    "platform",
    [
        "x86_64-apple-darwin",
        "aarch64-apple-darwin",
        "x86_64-manylinux_2_28",
        "aarch64-manylinux_2_28",
    ],
)
def test_the_pins_have_wheels(platform, python, monkeypatch):
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "14.0")
    target = ["--python-platform", platform, "--python-version", python, "--only-binary", ":all:"]
    uv("pip", "compile", ROOT / "pyproject.toml", *PINS, *target)


def test_make_resolves_where_a_pin_has_no_wheel(tmp_path):
    image.copy_sources(tmp_path)
    shutil.copy(ROOT / "Makefile", tmp_path)
    (tmp_path / "constraints.txt").write_text("numba==9999\n")
    env = environment() | ISOLATED | {"MAKEFLAGS": ""}
    dry_run = "PIP_INSTALL=.venv/bin/python -m pip install --quiet --dry-run"
    command = ["make", "--silent", f"PYTHON={sys.executable}", dry_run, ".venv/.service"]
    run = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "Trying others" in run.stdout


def test_a_git_url_installs_and_migrates(tmp_path):
    need(shutil.which("git"), "git is not installed.")
    if not (ROOT / ".git").exists():
        pytest.skip("This is not a git checkout.")
    packages = tmp_path / "packages"
    options = ["--python", sys.executable, "--no-deps", "--target", packages]
    uv("pip", "install", *options, f"linserve @ git+{ROOT.as_uri()}")

    top = {path.name for path in packages.iterdir() if path.is_dir() and not path.suffix}
    assert top == {"app", "bin", "linserve", "models_core"}
    env = environment() | {"PYTHONPATH": str(packages)}
    subprocess.run([packages / "bin" / "linserve", "migrate"], check=True, cwd=tmp_path, env=env)
    assert list((tmp_path / "linserve-data").glob("*.db"))
