"""An automatic model gives one answer: alone, in a batch, explained, and in every export."""

from functools import cache

import numpy as np
import pytest

from models_core import Model
from tests.additive.data import AUTO, labelled, records, shop
from tests.exports.conftest import database  # noqa: F401
from tests.exports.engines import assert_agree, score_onnx
from tests.support.server import body, problem, warning_codes

ALGORITHMS = {"number": "linear", "amount": "linear", "two": "logistic", "three": "logistic"}
CLEAN = records(shop(30, seed=9)[0])
ODD = [
    CLEAN[0] | change
    for change in (
        *({"town": "Nowhere"}, {"town": None}, {"price": None}, {"day": None}),
        *({"price": 1e9, "heat": -1e9}, {"day": "1990-02-28"}, {"day": "2024-02-29"}),
    )
]


@cache
def trained(server, kind):
    rows = records(labelled(*shop(1200), kind))
    validation = {"time": "day"}
    return server.train(
        algorithm=ALGORITHMS[kind], target="y", rows=rows, validation=validation, **AUTO
    )


def export(server, kind, **query):
    return server.client.get(f"/models/{trained(server, kind)['id']}/export", params=query)


def served(server, kind, rows, **options):
    score = server.predict if ALGORITHMS[kind] == "linear" else server.probability
    return score(trained(server, kind), rows, **options)


def answers(reply):
    return reply["predictions"], reply.get("probabilities")


@pytest.mark.parametrize("kind", ALGORITHMS)
@pytest.mark.slow
def test_one_row_gets_the_digits_of_a_batch(server, kind):
    model = Model.from_json(export(server, kind).text)
    assert model.predictor.pairs
    predictions, probabilities = answers(served(server, kind, CLEAN + ODD))
    alone = [answers(served(server, kind, [row])) for row in CLEAN + ODD]
    assert [found[0][0] for found in alone] == predictions
    assert [found[1] and found[1][0] for found in alone] == (probabilities or [None] * len(alone))


def test_only_blanks_that_training_never_saw_get_a_warning(server):
    assert warning_codes(served(server, "number", [CLEAN[0] | {"heat": None}])) == []
    found = warning_codes(served(server, "number", ODD))
    assert found == ["missing_values", "out_of_range", "unseen_category"]


@pytest.mark.parametrize("kind", ALGORITHMS)
def test_explanations_add_up(server, kind):
    reply = served(server, kind, CLEAN + ODD, explain=True)
    scores = [row["score"] for row in reply["explanations"]]
    totals = [row["baseline"] + sum(row["contributions"].values()) for row in reply["explanations"]]
    assert totals == pytest.approx(scores, abs=1e-12)
    if kind == "amount":
        assert np.exp(scores) == pytest.approx(reply["predictions"])


@pytest.mark.parametrize("kind", ["amount", "three"])
def test_sql_agrees(server, database, kind):  # noqa: F811
    sql = export(server, kind, format="sql").text
    assert_agree(database.score(sql, CLEAN + ODD), answers(served(server, kind, CLEAN + ODD)), 1e-9)
    unreadable = [CLEAN[0] | {"day": "soon"}, CLEAN[1]]
    assert database.score(sql, unreadable)[0][0] is None


@pytest.mark.parametrize("kind", ALGORITHMS)
def test_onnx_agrees(server, kind):
    found = score_onnx(export(server, kind, format="onnx").content, CLEAN + ODD)
    assert_agree(found, answers(served(server, kind, CLEAN + ODD)), 1e-9)


def test_the_json_export_imports_and_a_broken_pair_does_not(server):
    document = export(server, "two").json()
    imported = body(server.client.post("/models/import", json=document), 201)
    assert answers(server.probability(imported, ODD)) == answers(served(server, "two", ODD))
    document["predictor"]["pairs"][0]["columns"].reverse()
    document["predictor"]["pairs"][0]["columns"][0] = "absent"
    assert problem(server.client.post("/models/import", json=document))["code"] == "invalid_model"


def test_a_plain_request_leaves_a_date_out_and_names_auto(server):
    rows = [{"day": f"2024-01-{day:02}", "y": day} for day in range(1, 29)]
    queued = body(
        server.client.post("/models", json={"algorithm": "linear", "target": "y", "rows": rows}),
        202,
    )
    assert "transform.auto" in server.wait(queued["id"])["error"]["detail"]
    model = server.train(algorithm="linear", target="y", rows=rows, **AUTO)
    assert server.predict(model, [["2024-01-10"]])["predictions"] == pytest.approx([10], abs=0.1)
