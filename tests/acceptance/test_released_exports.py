"""Models that a release exported as JSON still import, and give that release's answers."""

import json

import numpy as np
import pytest
from pytest import approx

from models_core import Model, Table
from tests.support.processes import ROOT
from tests.support.server import body

FIXTURES = ROOT / "tests" / "fixtures"
FORMAT_VERSIONS = {"1.0.0": 1, "1.1.0": 2}
RECORDED = {
    release: json.loads((FIXTURES / release / "exports" / "answers.json").read_text())
    for release in FORMAT_VERSIONS
}
EXPORTS = [(release, name) for release in RECORDED for name in RECORDED[release]["models"]]


def without_nulls(figures):
    """A figure that a release did not have is null."""
    if not isinstance(figures, dict):
        return figures
    return {name: without_nulls(value) for name, value in figures.items() if value is not None}


@pytest.mark.parametrize(("release", "name"), EXPORTS)
def test_a_released_export_scores_as_it_did(server, release, name):
    export = (FIXTURES / release / "exports" / f"{name}.json").read_bytes()
    columns, answers = RECORDED[release]["columns"], RECORDED[release]["models"][name]
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    document = json.loads(export)
    assert document["version"] == FORMAT_VERSIONS[release]
    headers = {"Content-Type": "application/json"}
    model = body(server.client.post("/models/import", content=export, headers=headers), 201)
    assert without_nulls(model["metrics"]) == without_nulls(document["metrics"])
    # An export of 1.0.0 has neither of these.
    assert model["uncertainty"] == document.get("uncertainty")
    assert model["tags"] == document.get("tags", {})
    assert body(server.client.get(f"/models/{model['id']}/summary"))["terms"]

    expected = answers["predictions"]
    if "intervals" in answers:
        expected = approx(expected, rel=1e-9)
        reply, figures = server.predict(model, rows, interval=0.8), "intervals"
    else:
        reply, figures = server.probability(model, rows), "probabilities"
        assert reply["classes"] == answers["classes"]
    assert np.array(reply[figures]) == approx(np.array(answers[figures]), rel=1e-9)
    assert server.predict(model, rows)["predictions"] == expected

    exported_again = Model.from_json(Model.from_json(export).to_json())
    predictions = exported_again.scorer().predict(Table.from_columns(columns))
    assert predictions == expected
