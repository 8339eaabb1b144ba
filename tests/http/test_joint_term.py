"""A joint term through the service: explanations, effects, the report, exports and imports."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from tests.exports.engines import score_onnx
from tests.support.server import body, problem

pytestmark = pytest.mark.slow


def shifts(count, seed):
    random = np.random.default_rng(seed)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 9_000, count), "h")
    load, line = random.uniform(-1, 1, count).round(3), random.choice(["<a>", "b", "c"], count)
    signs = np.where(times.hour < 12, 1, -1) * np.where(line == "<a>", 1, -0.5)
    grade = np.digitize(3 * load * signs + random.normal(0, 0.4, count), [-0.7, 0.7])
    load[::25] = np.nan
    at, grade = times.strftime("%Y-%m-%d %H:%M"), np.array(["low", "mid", "top"])[grade]
    return pd.DataFrame({"at": at, "load": load, "line": line, "grade": grade})


@pytest.fixture(scope="module")
def model(server):
    files = {"file": ("shifts.csv", shifts(2_000, 0).to_csv(index=False))}
    reply = server.client.post("/models/upload?wait=60", files=files, data={"target": "grade"})
    return server.wait(reply.json()["id"])


@pytest.fixture(scope="module")
def rows():
    return json.loads(shifts(60, 1).drop(columns="grade").to_json(orient="records"))


def test_an_explanation_has_one_more_line_and_adds_up(server, model, rows):
    for row in server.predict(model, rows, explain=True)["explanations"]:
        for own in (row, *row["other_classes"]):
            assert list(own["contributions"]) == ["at", "load", "line", "(joint)"]
            total = own["baseline"] + sum(own["contributions"].values())
            assert total == pytest.approx(own["score"], abs=1e-9)
    reply = server.client.post(
        f"/models/{model['id']}/predict?explain=true",
        content=pd.DataFrame(rows).to_csv(index=False),
        headers={"Content-Type": "text/csv", "Accept": "text/csv"},
    )
    scored = pd.read_csv(io.StringIO(reply.text))
    assert scored["contribution_(joint)"].std() > 0.5
    total = scored.baseline + scored.filter(like="contribution_").sum(axis=1)
    np.testing.assert_allclose(total, scored.score, atol=1e-9)


def test_the_effects_and_the_report_describe_it(server, model):
    effects = body(server.client.get(f"/models/{model['id']}/effects"))["effects"]
    joint = effects[0]["joint"]
    assert set(joint["leans_on"]) == {"at", "load", "line"}
    assert joint["loss"] < 0.7 * joint["loss_without"]
    page = server.client.get(f"/models/{model['id']}/report").text
    assert "The joint term" in page
    assert f"{joint['share']:.0%} of the score" in page
    assert "<a>" not in page


def test_onnx_and_an_import_agree_and_sql_refuses(server, model, rows):
    def export(format):
        return server.client.get(f"/models/{model['id']}/export", params={"format": format})

    served = server.probability(model, rows)["probabilities"]
    exported = score_onnx(export("onnx").content, rows)[1]
    np.testing.assert_allclose(exported, served, atol=1e-9)
    assert "joint" in problem(export("sql"))["detail"]

    document = body(export("json"))
    imported = body(server.client.post("/models/import", json=document), 201)
    assert server.probability(imported, rows)["probabilities"] == served
    document["predictor"]["joint"]["intercepts"].pop()
    refused = problem(server.client.post("/models/import", json=document))
    assert (refused["code"], "joint" in refused["detail"]) == ("invalid_model", True)
