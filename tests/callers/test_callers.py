"""Callers in other languages train and score, each on its own defaults."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from pytest import approx

from app.http.examples import SCORING_ROWS, TRAINING, TRAINING_CSV
from tests.support.needs import need
from tests.support.peers import peer_node_modules, peer_python

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
ROWS = SCORING_ROWS * 15_000
"""Over a megabyte, so that the body comes in many reads and curl first asks to send it."""
NODE_PACKAGES = ("openapi-typescript@7", "openapi-fetch@0.17", "typescript@5", "@types/node@18")


def run(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def program(name):
    return need(shutil.which(name), f"{name} is not on the PATH.")


@pytest.fixture
def files(tmp_path):
    """A training request and a scoring request."""
    (tmp_path / "training.json").write_text(json.dumps(TRAINING))
    (tmp_path / "rows.json").write_text(json.dumps({"rows": ROWS}))
    return tmp_path / "training.json", tmp_path / "rows.json"


@pytest.fixture
def document(server, tmp_path):
    (tmp_path / "openapi.json").write_bytes(server.client.get("/openapi.json").content)
    return tmp_path / "openapi.json"


def check_replies(server, lines, scorings):
    """The model and the answers must be those that Python's client gets."""
    model, *replies = map(json.loads, lines)
    assert (model["status"], len(replies)) == ("ready", scorings)
    expected = server.probability(server.train(**TRAINING), ROWS)["probabilities"]
    for reply in replies:
        assert [row[1] for row in reply["probabilities"]] == approx([row[1] for row in expected])


def test_javas_http_client(server, files):
    output = run(program("java"), HERE / "Caller.java", server.url, *files)
    check_replies(server, output.splitlines(), scorings=3)


def test_curl_that_offers_http_2(server, files, tmp_path):
    curl = (program("curl"), "--disable", "--http2", "--noproxy", "*", "-sS", "--fail-with-body")
    (tmp_path / "churn.csv").write_text(TRAINING_CSV)
    form = ("-F", "file=@churn.csv", "-F", "algorithm=logistic", "-F", "target=churn")
    model = run(*curl, f"{server.url}/models/upload?wait=60", *form, cwd=tmp_path)
    route = f"{server.url}/models/{json.loads(model)['id']}/probability"
    output = run(*curl, route, "--json", f"@{files[1]}", "-w", "\n%{http_version}")
    reply, version = output.splitlines()
    assert version == "1.1"
    check_replies(server, [model, reply], scorings=1)


def test_a_generated_typescript_client(server, files, document, tmp_path):
    node, _ = program("node"), program("npm")
    modules = peer_node_modules("typescript", *NODE_PACKAGES)
    (tmp_path / "node_modules").symlink_to(modules)
    shutil.copy(HERE / "caller.mts", tmp_path)
    run(modules / ".bin/openapi-typescript", document, "--output", "api.ts", cwd=tmp_path)
    options = ("--strict", "--module", "nodenext", "--target", "es2022")
    run(modules / ".bin/tsc", *options, "caller.mts", cwd=tmp_path)
    output = run(node, "caller.mjs", server.url, *files, cwd=tmp_path)
    check_replies(server, output.splitlines(), scorings=2)


def test_the_openapi_document_is_valid(document):
    python = peer_python("openapi", "openapi-spec-validator")
    assert run(python, "-m", "openapi_spec_validator", document).strip().endswith("OK")
