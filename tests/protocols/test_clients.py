"""The real clients, on their defaults. Their pins conflict, so each has its own environment."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.scoring.models import customers, trained
from tests.support.peers import peer_python

CLIENTS = {
    "triton": "tritonclient[http]==2.75.0",
    "kserve": "kserve==0.21.0",
    "mlserver": "mlserver==1.7.1",
}
MATRIX = [[2, -1, 0.5], [-1, 2, 0.25], [0.5, -2, 1]]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_real_client_gets_the_native_answers(server, client):
    numeric, mixed, rows = (
        trained(server, "numeric"),
        trained(server, "binary"),
        customers(5, seed=1),
    )
    columns = {name: [row[name] for row in rows] for name in mixed["features"]}
    job = {"url": server.url, "numeric": numeric["id"], "mixed": mixed["id"]}
    script = Path(__file__).with_name("clients") / f"use_{client}.py"
    run = subprocess.run(
        [peer_python(f"client-{client}", CLIENTS[client]), script],
        input=json.dumps(job | {"matrix": MATRIX, "columns": columns}),
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    answers, native = json.loads(run.stdout), server.probability(mixed, rows)
    assert "No model has the ID or alias 'nowhere'" in answers.pop("error")
    assert answers == {
        "labels": server.predict(numeric, MATRIX)["predictions"],
        "texts": native["predictions"],
        "probabilities": native["probabilities"],
    }
