"""Models that release 1.0.0 exported as JSON still import, and give that release's answers."""

import json

import numpy as np
import pytest
from pytest import approx

from models_core import Model, Table
from tests.support.processes import ROOT
from tests.support.server import body

FOLDER = ROOT / "tests" / "fixtures" / "1.0.0" / "exports"
RECORDED = json.loads((FOLDER / "answers.json").read_text())
COLUMNS = RECORDED["columns"]
ROWS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]


@pytest.mark.parametrize("name", RECORDED["models"])
def test_a_version_1_export_scores_as_it_did(server, name):
    export, answers = (FOLDER / f"{name}.json").read_bytes(), RECORDED["models"][name]
    assert json.loads(export)["version"] == 1
    headers = {"Content-Type": "application/json"}
    model = body(server.client.post("/models/import", content=export, headers=headers), 201)
    assert (model["metrics"], model["uncertainty"]) == (json.loads(export)["metrics"], None)
    assert body(server.client.get(f"/models/{model['id']}/summary"))["terms"]

    expected = answers["predictions"]
    if "intervals" in answers:
        expected = approx(expected, rel=1e-9)
        reply, figures = server.predict(model, ROWS, interval=0.8), "intervals"
    else:
        reply, figures = server.probability(model, ROWS), "probabilities"
        assert reply["classes"] == answers["classes"]
    assert np.array(reply[figures]) == approx(np.array(answers[figures]), rel=1e-9)
    assert server.predict(model, ROWS)["predictions"] == expected

    exported_again = Model.from_json(Model.from_json(export).to_json())
    predictions = exported_again.scorer().predict(Table.from_columns(COLUMNS))
    assert predictions == expected
