"""Whatever a release offered is still there, and its own client still understands the replies."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.compatibility.surface import surface
from tests.support.processes import ROOT, environment
from tests.support.server import body

RELEASES = ["1.0.0", "1.1.0"]
CHURN = ROOT / "examples" / "churn.csv"


@pytest.mark.parametrize("release", RELEASES)
def test_every_route_field_flag_setting_and_name_remains(server, release):
    pinned = (ROOT / "tests" / "fixtures" / release / "surface.txt").read_text().splitlines()
    assert "POST /predict request application/json .rows" in pinned
    assert sorted(set(pinned) - set(surface(body(server.client.get("/openapi.json"))))) == []


def run_with_client(release, script, arguments, folder):
    """Gives what the script found, having checked that it used only the release's own code."""
    archive = ROOT / "tests" / "fixtures" / release / "client.zip"
    run = subprocess.run(
        [sys.executable, Path(__file__).with_name(script), *arguments],
        env=environment() | {"PYTHONPATH": str(archive), "NO_PROXY": "127.0.0.1"},
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert run.returncode == 0, run.stderr
    found = json.loads(run.stdout)
    sources = found.pop("sources")
    assert sources
    assert [source for source in sources if not Path(source).is_relative_to(archive)] == []
    return found


@pytest.mark.parametrize("release", RELEASES)
def test_the_released_client_parses_every_reply(server, release, tmp_path):
    arguments = [server.url, CHURN, ROOT / "examples" / "new_customers.csv"]
    found = run_with_client(release, "use_released_client.py", arguments, tmp_path)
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


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES[1:])
def test_the_methods_added_in_1_1_0_parse_their_replies(server, release, tmp_path):
    assert run_with_client(release, "use_client_of_1_1_0.py", [server.url, CHURN], tmp_path) == {
        "healthy": True,
        "dataset": [300, True],
        "tagged": True,
        "has_terms": True,
        "schema": True,
        "imported": "ready",
        "history": ["rollback", "set", "set"],
        "alias": True,
        "scored": ["prediction", "probability_no", "probability_yes"],
        "evaluated": 300,
        "compared": "log_loss",
        "drifted": False,
        "monitor": [1, 1],
        "job_matches_file": True,
        "table": 300,
        "scorings": ["ready"],
    }
