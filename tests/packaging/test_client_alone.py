"""The client, installed without the server and used from a service whose package is `app`."""

import json
import shutil
import subprocess
import tomllib

import pytest

from tests.packaging.environments import ISOLATED, new_environment
from tests.support.needs import need
from tests.support.peers import uv
from tests.support.processes import ROOT, environment

SERVICE = """
import importlib.util, json, sys
from linserve import Client

rows = [{"x": x, "y": 2 * x + 1} for x in range(20)]
new = [{"x": 3}]
if importlib.util.find_spec("pandas"):
    import pandas
    rows, new = pandas.DataFrame(rows), pandas.DataFrame(new)
with Client(sys.argv[1]) as client:
    model = client.fit(rows, target="y", algorithm="linear", progress=True)
    scored = client.score(model.id, new)
print(json.dumps({
    "scored": scored if isinstance(scored, list) else scored.to_dict("records"),
    "found": [name for name in ("models_core", "pyarrow") if importlib.util.find_spec(name)],
}))
"""


def assert_a_service_can_use_it(programs, server, folder):
    (folder / "app").mkdir()
    (folder / "app" / "__init__.py").touch()
    (folder / "app" / "main.py").write_text(SERVICE)
    command = [programs / "python", "-m", "app.main", server.url]
    output = subprocess.check_output(command, cwd=folder, env=environment() | ISOLATED)
    assert json.loads(output) == {"scored": [{"prediction": pytest.approx(7)}], "found": []}


def test_it_installs_by_path_in_under_30_mb(server, tmp_path):
    pins = ["-c", ROOT / "constraints.txt", "--compile-bytecode"]
    programs = new_environment(tmp_path / "env", *pins, ROOT / "client")
    files = [path for path in (tmp_path / "env" / "lib").rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 30e6
    assert_a_service_can_use_it(programs, server, tmp_path)


def test_its_wheel_works_with_its_lowest_versions_and_pandas_without_pyarrow(server, tmp_path):
    uv("build", ROOT / "client", "--out-dir", tmp_path / "dist")
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    lowest = ["--resolution", "lowest-direct", "-r", ROOT / "client" / "pyproject.toml"]
    programs = new_environment(
        tmp_path / "env", *lowest, "--only-binary", ":all:", "pandas>=2.2.3", wheel
    )
    assert_a_service_can_use_it(programs, server, tmp_path)


def test_it_installs_from_a_git_url(server, tmp_path):
    need(shutil.which("git"), "git is not installed.")
    if not (ROOT / ".git").exists():
        pytest.skip("This is not a git checkout.")
    url = f"git+{ROOT.as_uri()}#subdirectory=client"
    programs = new_environment(tmp_path / "env", "-c", ROOT / "constraints.txt", url)
    assert_a_service_can_use_it(programs, server, tmp_path)


def test_the_server_has_the_clients_dependencies_and_neither_names_the_other():
    def read(folder):
        project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        return project["version"], {each.partition(">")[0] for each in project["dependencies"]}

    (client_version, clients), (server_version, servers) = read(ROOT / "client"), read(ROOT)
    assert client_version == server_version
    assert clients <= servers
    assert not any("linserve" in name for name in servers)
