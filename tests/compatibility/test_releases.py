"""Whatever a release offered is still there, and its own client still understands the replies."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.compatibility.surface import surface
from tests.support.processes import ROOT, environment
from tests.support.server import body

RELEASES = ["1.0.0"]


@pytest.mark.parametrize("release", RELEASES)
def test_every_route_field_flag_setting_and_name_remains(server, release):
    pinned = (ROOT / "tests" / "fixtures" / release / "surface.txt").read_text().splitlines()
    assert "POST /predict request application/json .rows" in pinned
    assert sorted(set(pinned) - set(surface(body(server.client.get("/openapi.json"))))) == []


@pytest.mark.parametrize("release", RELEASES)
def test_the_released_client_parses_every_reply(server, release, tmp_path):
    archive = ROOT / "tests" / "fixtures" / release / "client.zip"
    script = Path(__file__).with_name("use_released_client.py")
    files = [ROOT / "examples" / name for name in ("churn.csv", "new_customers.csv")]
    run = subprocess.run(
        [sys.executable, script, server.url, *files],
        env=environment() | {"PYTHONPATH": str(archive), "NO_PROXY": "127.0.0.1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert run.returncode == 0, run.stderr
    found = json.loads(run.stdout)
    assert found.pop("source").startswith(str(archive))
    both = {"tested": 60, "predictions": 2, "warnings": ["missing_values", "unseen_category"]}
    assert found == {
        "logistic": both,
        "perceptron": both,
        "lda": both | {"warnings": ["missing_values"]},
        "linear": both,
        "classes": ["no", "yes"],
        "file": "prediction,probability_no,probability_yes",
        "export": "linserve-model",
        "has_report": True,
        "slope": pytest.approx(2),
        "deleted": 404,
    }
