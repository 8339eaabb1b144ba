import json

import pytest

from app.http.examples import SCORING_ROWS, TRAINING
from tests.http.helpers import export
from tests.support.processes import ROOT
from tests.support.server import body, problem, warning_codes

RELEASED = [p for p in ROOT.glob("tests/fixtures/*/exports/*.json") if p.stem != "answers"]
EDITS = {
    "coefficient": lambda d: d["predictor"]["coefficients"][0].__setitem__(0, 7.5),
    "intercept": lambda d: d["predictor"].update(intercepts=[7.5]),
    "estimate": lambda d: d["summary"]["terms"][1].update(estimate=7.5),
    "term's name": lambda d: d["summary"]["terms"][1].update(term="other"),
    "class": lambda d: d["summary"]["terms"][1].update({"class": "no"}),
    "missing row": lambda d: d["summary"]["terms"].pop(),
    "repeated row": lambda d: d["summary"]["terms"].append(d["summary"]["terms"][0]),
    "interval": lambda d: d["summary"]["terms"][1].update(lower=70, upper=80),
    "odds ratio": lambda d: d["summary"]["terms"][1].update(odds_ratio=75),
    "baseline": lambda d: d["summary"].update(baselines={"plan": "pro"}),
}


def import_with_summary(server, document):
    model = body(server.client.post("/models/import", json=document), 201)
    return model, body(server.client.get(f"/models/{model['id']}/summary"))


def test_an_export_imports_as_a_new_model_with_the_same_answers(each_server):
    original = each_server.train(**TRAINING)
    text = each_server.client.get(f"/models/{original['id']}/export?format=json").content
    reply = each_server.client.post("/models/import?name=copy", content=text)
    copy = body(reply, 201)
    assert (copy["status"], copy["name"]) == ("ready", "copy")
    assert reply.headers["location"] == f"/models/{copy['id']}" != f"/models/{original['id']}"
    answers = [each_server.probability(m, SCORING_ROWS)["probabilities"] for m in (original, copy)]
    assert answers[0] == answers[1]


def test_an_import_whose_parts_do_not_fit_is_refused(server):
    document = export()
    document["predictor"]["coefficients"] = [[1, 2]]
    refusal = problem(server.client.post("/models/import", json=document))
    assert (refusal["code"], "coefficients" in refusal["detail"]) == ("invalid_model", True)


@pytest.mark.parametrize("edit", EDITS)
def test_a_summary_that_contradicts_its_predictor_is_made_again(server, model, edit):
    document = body(server.client.get(f"/models/{model['id']}/export"))
    EDITS[edit](document)
    copy, summary = import_with_summary(server, document)
    predictor = document["predictor"]
    expected = [*predictor["intercepts"], *predictor["coefficients"][0]]
    assert [row["estimate"] for row in summary["terms"]] == expected
    assert {row["std_error"] for row in summary["terms"]} == {None}
    assert summary["baselines"] == {"plan": "basic"}
    assert "summary_replaced" in warning_codes(copy)
    assert server.client.get(f"/models/{copy['id']}/report").status_code == 200


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"options": {"intercept": False}},
        {"options": {"calibrate": True}, "algorithm": "perceptron"},
        {"target": "support_calls"},
        {"target": "support_calls", "algorithm": "poisson"},
        {"transform": {"degree": 2, "pca": 2}},
        {"transform": {"kernel": {"type": "rbf"}}},
        {"transform": {"auto": True}},
    ],
    ids=json.dumps,
)
def test_a_true_summary_is_kept(server, more):
    path = f"/models/{server.train(**TRAINING | more)['id']}"
    _, summary = import_with_summary(server, body(server.client.get(f"{path}/export")))
    assert summary == body(server.client.get(f"{path}/summary"))


def test_the_summaries_of_released_exports_are_kept(server):
    assert RELEASED
    for file in RELEASED:
        model = body(server.client.post("/models/import", content=file.read_bytes()), 201)
        assert "summary_replaced" not in warning_codes(model), file
