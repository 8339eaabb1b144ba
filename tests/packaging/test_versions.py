"""The lowest declared libraries and each supported Python do a little of everything."""

import subprocess
import tomllib

import onnxruntime
import openpyxl
import pytest

from tests.cluster.dask_cluster import Cluster
from tests.cluster.data import assert_same_model, columns, request, upload
from tests.packaging.environments import ISOLATED, find_python, new_environment
from tests.support.processes import ROOT, environment
from tests.support.server import Server, body, problem

CHURN = ROOT / "examples/churn.csv"
CUSTOMERS = [["basic", 1, 8], ["pro", 60, 0]]
NOTES = [
    {
        "x": n % 50,
        "day": f"2024-{n % 12 + 1:02}-{n % 28 + 1:02}",
        "note": f"the parcel came {'late' if n % 2 else 'early'} for order {n}",
        "y": n % 50 // 10 + n % 2,
    }
    for n in range(200)
]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OLDEST_PYTHON, *LATER_PYTHONS = [
    classifier.rpartition(" ")[2]
    for classifier in PROJECT["classifiers"]
    if classifier.startswith("Programming Language :: Python :: 3.")
]


def test_the_lowest_declared_versions_work(wheel, server, shared_postgres, tmp_path):
    assert PROJECT["requires-python"] == f">={OLDEST_PYTHON}"
    # Only requirements that are named directly resolve to their lowest version.
    requirements = ["-r", ROOT / "pyproject.toml", "--extra", "cluster", "--extra", "onnx"]
    lowest = ["--resolution", "lowest-direct", "--only-binary", ":all:"]
    programs = new_environment(
        tmp_path / "env", *lowest, *requirements, wheel, python=find_python(OLDEST_PYTHON)
    )
    options = {"program": programs / "linserve", "env": ISOLATED}

    with (
        Cluster(tmp_path / "cluster", 1, dask=programs / "dask", env=ISOLATED) as cluster,
        Server(
            tmp_path / "server",
            database_url=shared_postgres.new_database(),
            dask_scheduler=cluster.address,
            cluster_wait_seconds=60,
            **options,
        ) as oldest,
    ):
        use_everything(oldest, programs, tmp_path)
        assert "Receive client connection" not in cluster.scheduler.output
        table = columns(140_000)
        on_cluster, on_one_machine = (
            each.train(dataset_id=upload(each, table), **request()) for each in (oldest, server)
        )
        assert "Receive client connection" in cluster.scheduler.output
        assert_same_model(on_cluster, on_one_machine)


@pytest.mark.parametrize("version", LATER_PYTHONS)
def test_the_pinned_versions_work_on_each_later_python(wheel, tmp_path, version):
    pins = ["--only-binary", ":all:", "-c", ROOT / "constraints.txt"]
    programs = new_environment(
        tmp_path / "env", *pins, f"{wheel}[onnx]", python=find_python(version)
    )
    with Server(tmp_path / "server", program=programs / "linserve", env=ISOLATED) as server:
        use_everything(server, programs, tmp_path)


def use_everything(server, programs, folder):
    """Reaches each library that the service depends on."""
    model = server.upload(CHURN, "logistic", "churn")
    path = f"/models/{model['id']}"
    assert server.predict(model, CUSTOMERS)["predictions"] == ["yes", "no"]
    assert server.predict(model, CUSTOMERS * 500, explain=True)["predictions"][-1] == "no"
    assert server.upload(CHURN, "perceptron", "churn")["metrics"]["train"]["accuracy"] > 0.6
    automatic = server.train(rows=NOTES, target="y", algorithm="linear", transform={"auto": True})
    assert automatic["features"] == ["x", "day", "note"]
    assert server.predict(automatic, NOTES[-1:])["predictions"][0] > 3
    problem(server.client.post("/models", json={"algorithm": "unknown"}))

    line = server.upload(write_workbook(folder / "line.xlsx"), "linear", "y")
    many = server.predict(line, [[x] for x in range(2000)])
    assert many["predictions"][-1] == pytest.approx(2 * 1999 + 1)
    graph = onnxruntime.InferenceSession(
        get(server, f"/models/{line['id']}/export?format=onnx").content
    )
    assert len(graph.get_inputs()) == 1

    assert "SELECT" in get(server, f"{path}/export?format=sql").text
    body(server.client.post("/models/import", json=get(server, f"{path}/export").json()), 201)
    assert "<svg" in get(server, f"{path}/report").text
    assert "Try a row" in get(server, f"/ui{path}").text
    assert body(server.client.post(f"{path}/drift", json={"rows": CUSTOMERS}))["rows"] == 2
    assert "/predict" in get(server, "/openapi.json").json()["paths"]
    assert "swagger-ui" in get(server, "/docs").text
    assert "linserve_" in get(server, "/metrics").text

    def run(*arguments):
        command, env = [programs / "linserve", *arguments], environment(url=server.url) | ISOLATED
        return subprocess.check_output(command, env=env, cwd=folder, text=True)

    assert "serve" in run("--help")
    assert "is ready" in run("train", CHURN, "--target=churn", "--algorithm=lda")
    assert run("predict", model["id"], CHURN).startswith("prediction")


def get(server, path):
    reply = server.client.get(path)
    assert reply.status_code == 200, reply.text + server.process.output[-4000:]
    return reply


def write_workbook(path):
    book = openpyxl.Workbook()
    for row in [("x", "y"), *((x, 2 * x + 1) for x in range(20))]:
        book.active.append(row)
    book.save(path)
    return path
