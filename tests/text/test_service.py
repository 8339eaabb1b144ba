"""A model with text, through every route of a real server."""

import csv
import io
import json

import numpy as np
import pytest
from pytest import approx

from tests.support.server import body, problem, warning_codes
from tests.text.data import AS_TEXT, TOPICS, as_csv, as_rows, tickets

TRAINING = tickets(300, noise=0.1) | {"plan": ["free", "pro"] * 150, "age": list(range(300))}
TRAINING["text"][:3] = ["", 'my parcel\r\nis late,\n"very" late', "password <b>reset</b> " * 500]
NEW = [
    {"text": "Hello, I was CHARGED twice: refund please", "plan": "pro", "age": 3},
    {"text": "where is the parcel?\nthe courier left", "plan": "free", "age": 30},
]


@pytest.fixture(scope="module")
def model(server):
    return server.upload(as_csv(as_rows(TRAINING)), "logistic", "topic", columns=AS_TEXT)


def get(server, model, route, **query):
    return server.client.get(f"/models/{model['id']}/{route}", params=query)


def post_csv(server, model, rows, **query):
    return server.client.post(
        f"/models/{model['id']}/probability",
        content=as_csv(rows),
        params=query,
        headers={"content-type": "text/csv", "accept": "text/csv"},
    )


def test_the_reply_summarises_the_text(model):
    assert model["metrics"]["test"]["accuracy"] > 0.8
    assert "overfitting" not in warning_codes(model)
    assert [text["column"] for text in model["texts"]] == ["text"]
    assert model["texts"][0]["terms"] > 1_000
    assert set(model["parameters"][0]["coefficients"]) == {"age", "plan=pro"}
    assert len(json.dumps(model)) < 10_000


def test_every_way_of_scoring_agrees(server, model):
    alone = [server.probability(model, [row])["probabilities"][0] for row in NEW]
    assert server.predict(model, NEW)["predictions"] == ["billing", "delivery"]
    assert server.probability(model, NEW, strict=True)["probabilities"] == alone
    # So much text is scored in a helper, which on the second request already has the model.
    for _ in range(2):
        assert server.probability(model, NEW * 300)["probabilities"] == alone * 300
    from_csv = csv.DictReader(io.StringIO(post_csv(server, model, NEW).text))
    assert [[float(row[f"probability_{c}"]) for c in TOPICS] for row in from_csv] == alone


def test_cells_that_are_not_sentences_are_read_alike_from_json_and_csv(server, model):
    rows = [NEW[0] | {"text": cell} for cell in (None, "", "NA", "007", 12, "true")]
    expected = np.array(server.probability(model, rows)["probabilities"])[:, 0]
    from_csv = csv.DictReader(io.StringIO(post_csv(server, model, rows).text))
    assert [float(row["probability_billing"]) for row in from_csv] == expected.tolist()
    assert expected[0] == expected[1] == expected[2]


def test_a_text_with_no_known_word_gets_a_warning(server, model):
    rows = [NEW[0] | {"text": text} for text in ("refund", "", "где моя посылка")]
    (warning,) = server.predict(model, rows)["warnings"]
    assert (warning["code"], warning["rows"]) == ("unknown_words", [3])


def test_explain_names_the_words(server, model):
    first, second = server.predict(model, NEW, explain=True)["explanations"]
    assert set(list(first["words"]["text"])[:2]) == {"charged", "refund"}
    assert set(list(second["words"]["text"])[:2]) == {"parcel", "courier"}
    for row in (first, second):
        assert row["baseline"] + sum(row["contributions"].values()) == approx(row["score"])
        assert sum(row["words"]["text"].values()) == approx(row["contributions"]["text"])
    from_csv = csv.DictReader(io.StringIO(post_csv(server, model, NEW, explain=True).text))
    assert json.loads(next(from_csv)["words_text"]) == first["words"]["text"]


def test_the_summary_pages_every_term_once(server, model):
    first = body(get(server, model, "summary"))
    assert len(first["terms"]) == 1_000
    assert first["total"] == 9 + model["texts"][0]["coefficients"]
    pages = [
        body(get(server, model, "summary", limit=997, offset=offset))["terms"]
        for offset in range(0, first["total"], 997)
    ]
    terms = [term for page in pages for term in page]
    assert terms[:1_000] == first["terms"]
    assert len({(term["class"], term["term"]) for term in terms}) == len(terms) == first["total"]
    assert terms[9]["term"].removeprefix("text:") in TOPICS["billing"]


def test_the_report_shows_words_and_nothing_holds_a_whole_text(server, model):
    report = get(server, model, "report").text
    assert all(f"<bdi>{word}</bdi>" in report for words in TOPICS.values() for word in words)
    assert "could not be drawn" not in report
    everything = report + get(server, model, "export").text + json.dumps(model)
    assert not any(text in everything for text in TRAINING["text"][1:])


def test_the_json_export_round_trips(server, model):
    document = get(server, model, "export").content
    headers = {"content-type": "application/json"}
    imported = body(server.client.post("/models/import", content=document, headers=headers), 201)
    assert get(server, imported, "export").content == document
    scored = [server.probability(m, NEW)["probabilities"] for m in (model, imported)]
    assert scored[0] == scored[1]
    assert "<bdi>refund</bdi>" in get(server, imported, "report").text


@pytest.mark.parametrize("format", ["sql", "onnx"])
def test_sql_and_onnx_are_refused(server, model, format):
    refusal = problem(get(server, model, "export", format=format))
    assert refusal["code"] == "not_exportable"
    assert "format=json" in refusal["detail"]


def test_evaluate_reads_text(server, model):
    rows = as_rows(tickets(30, seed=1) | {"plan": ["pro"] * 30, "age": [5] * 30})
    reply = body(server.client.post(f"/models/{model['id']}/evaluate", json={"rows": rows}))
    assert reply["metrics"]["accuracy"] == 1


def test_a_regression_on_text_alone_has_a_report_with_plots(server):
    columns = tickets(120)
    columns["topic"] = [10.0 * len(topic) for topic in columns["topic"]]
    model = server.upload(as_csv(as_rows(columns)), "linear", "topic", transform={"auto": True})
    new = [[text] for text in tickets(3, seed=1)["text"]]
    assert server.predict(model, new)["predictions"] == approx([70, 80, 50], abs=5)
    report = get(server, model, "report").text
    assert "Residuals" in report
    assert "<bdi>password</bdi>" in report


def test_too_many_classes_are_refused(server):
    rows = [{"text": f"ticket about {n}", "topic": f"t{n % 2_100}"} for n in range(4_200)]
    queued = body(server.post_upload(as_csv(rows), "logistic", "topic", columns=AS_TEXT), 202)
    error = server.wait(queued["id"])["error"]
    assert error["code"] == "too_many_classes"
    assert "1000" in error["detail"].replace(",", "")


def test_the_schema_and_the_other_protocols_take_text(server, model):
    example = body(get(server, model, "schema"))["examples"][0]
    assert (
        body(server.client.post(f"/models/{model['id']}/predict", json=example))["warnings"] == []
    )
    inputs = [
        {"name": name, "shape": [2], "datatype": datatype, "data": [row[name] for row in NEW]}
        for name, datatype in {"text": "BYTES", "plan": "BYTES", "age": "FP64"}.items()
    ]
    reply = body(server.client.post(f"/v2/models/{model['id']}/infer", json={"inputs": inputs}))
    assert reply["outputs"][0]["data"] == ["billing", "delivery"]
