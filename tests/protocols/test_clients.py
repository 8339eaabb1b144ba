"""The real clients, on their defaults. Their pins conflict, so each has its own environment."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from app.http.examples import SCORING_ROWS, TRAINING, TRAINING_CSV
from tests.scoring.models import customers, trained
from tests.support.peers import peer_python
from tests.support.server import body

CLIENTS = {
    "triton": "tritonclient[http]==2.75.0",
    "kserve": "kserve==0.21.0",
    "mlserver": "mlserver==1.7.1",
}
MATRIX = [[2, -1, 0.5], [-1, 2, 0.25], [0.5, -2, 1]]


pytestmark = pytest.mark.slow


def run_script(client, python, job, **options):
    """What the client's script prints, as JSON."""
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "NO_PROXY": "127.0.0.1"}
    # The generator calls the ruff that was installed beside it.
    path = {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    run = subprocess.run(
        [python, Path(__file__).with_name("clients") / f"use_{client}.py"],
        input=json.dumps(job),
        env=os.environ | quiet | path,
        capture_output=True,
        text=True,
        **options,
    )
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_real_client_gets_the_native_answers(server, client):
    numeric, mixed, rows = (
        trained(server, "numeric"),
        trained(server, "binary"),
        customers(5, seed=1),
    )
    columns = {name: [row[name] for row in rows] for name in mixed["features"]}
    job = {"url": server.url, "numeric": numeric["id"], "mixed": mixed["id"]}
    python = peer_python(f"client-{client}", CLIENTS[client])
    answers = run_script(client, python, job | {"matrix": MATRIX, "columns": columns})
    native = server.probability(mixed, rows)
    assert "No model has the ID or alias 'nowhere'" in answers.pop("error")
    assert answers == {
        "labels": server.predict(numeric, MATRIX)["predictions"],
        "texts": native["predictions"],
        "probabilities": native["probabilities"],
    }


def test_mlflows_own_clients_get_the_native_answers(server, tmp_path):
    numeric, mixed = trained(server, "numeric"), trained(server, "binary")
    rows = [{name: row[name] for name in mixed["features"]} for row in customers(5, seed=1)]
    rows[0]["spend"] = None
    job = {"port": server.port, "numeric": numeric["id"], "mixed": mixed["id"]}
    python = peer_python("client-mlflow", "mlflow-skinny==3.19.0", "pandas", "scipy")
    answers = run_script("mlflow", python, job | {"matrix": MATRIX, "rows": rows}, cwd=tmp_path)
    for error in answers.pop("errors"):
        assert "No model has the ID or alias 'nowhere'" in error
    texts = server.predict(mixed, rows)["predictions"]
    assert answers == {
        "deployment": texts,
        "frame": texts,
        "array": server.predict(numeric, MATRIX)["predictions"],
        "version": body(server.client.get("/v2"))["version"],
    }


def test_a_client_generated_from_the_schema_trains_scores_and_exports(server, tmp_path):
    (tmp_path / "openapi.json").write_bytes(server.client.get("/openapi.json").content)
    python = peer_python("client-generated", "openapi-python-client==0.29.1")
    job = {"url": server.url, "training": TRAINING, "csv": TRAINING_CSV, "rows": SCORING_ROWS}
    answers = run_script("generated", python, job, cwd=tmp_path)
    assert answers["predictions"] == [["yes", "no"]] * 3
    for format in ("json", "sql", "onnx"):
        direct = server.client.get(f"/models/{answers['id']}/export", params={"format": format})
        assert (tmp_path / f"model.{format}").read_bytes() == direct.raise_for_status().content
