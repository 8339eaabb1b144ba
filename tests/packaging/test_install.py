"""The distribution, installed as users install it and run far from the checkout."""

import shutil
import subprocess
import sys

import pytest

from tests.support.needs import need
from tests.support.processes import ROOT, Process, environment, free_port
from tests.support.server import Api, problem


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "-q", "--system-certs", *arguments], check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from only what the Dockerfile copies."""
    source = tmp_path_factory.mktemp("source")
    for line in (ROOT / "Dockerfile").read_text().splitlines():
        if line.startswith("COPY") and "--from" not in line:
            for name in line.split()[1:-1]:
                assert f"!{name}" in (ROOT / ".dockerignore").read_text().split()
                copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
                copy(ROOT / name, source / name)
    uv("build", "--wheel", source)
    (built,) = (source / "dist").glob("linserve-*.whl")
    return built


def test_the_wheel_serves_with_no_extras(wheel, tmp_path):
    programs = tmp_path / "env" / "bin"
    uv("venv", "--python", sys.executable, programs.parent)
    uv("pip", "install", "--python", programs / "python", "-c", ROOT / "constraints.txt", wheel)
    port = free_port()
    api = Api(f"http://127.0.0.1:{port}")
    command = [programs / "linserve", "serve", "--port", port]

    with Process(command, tmp_path / "log", cwd=tmp_path, env=environment()) as process, api.client:
        process.wait_until(api.is_ready)
        model = api.upload(ROOT / "examples/churn.csv", "perceptron", "churn")
        assert api.predict(model, [["basic", 1, 8], ["pro", 60, 0]])["predictions"] == ["yes", "no"]
        assert "<svg" in api.client.get(f"/models/{model['id']}/report").text
        assert "swagger-ui" in api.client.get("/docs").text
        onnx = api.client.get(f"/models/{model['id']}/export?format=onnx")
        assert "onnx" in problem(onnx, onnx.status_code)["detail"]
    assert (tmp_path / "linserve-data").is_dir()


def test_a_git_url_installs_and_migrates(tmp_path):
    need(shutil.which("git"), "git is not installed.")
    if not (ROOT / ".git").exists():
        pytest.skip("This is not a git checkout.")
    packages = tmp_path / "packages"
    options = ["--python", sys.executable, "--no-deps", "--target", packages]
    uv("pip", "install", *options, f"linserve @ git+{ROOT.as_uri()}")

    top = {path.name for path in packages.iterdir() if path.is_dir() and not path.suffix}
    assert top == {"app", "bin", "models_core"}
    env = environment() | {"PYTHONPATH": str(packages)}
    subprocess.run([packages / "bin" / "linserve", "migrate"], check=True, cwd=tmp_path, env=env)
    assert list((tmp_path / "linserve-data").glob("*.db"))
