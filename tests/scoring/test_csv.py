import csv
import io
import json

import pytest

from linserve import Client
from tests.scoring.models import trained
from tests.support.server import body, problem
from tests.tables.helpers import xlsx_of

ROWS = [
    {"plan": "pro", "months": 12, "spend": 48.5},
    {"plan": "basic", "months": 3, "spend": 61.25},
]
TEXT = "id,plan,months,spend\n007,pro,12,48.5\n=1+1,basic,3,61.25\n"
BOOK = xlsx_of(old=[["a", "b"], [1, 2]], new=csv.reader(TEXT.replace("=", "").splitlines()))
CSV_IN, CSV_OUT = {"Content-Type": "text/csv"}, {"Accept": "text/csv"}


def post(server, kind, text, headers, route="predict", **query):
    path = f"/models/{trained(server, kind)['id']}/{route}"
    return server.client.post(path, content=text, headers=headers, params=query)


def table(reply):
    assert reply.status_code == 200, reply.text
    assert reply.headers["content-type"] == "text/csv; charset=utf-8"
    return list(csv.DictReader(io.StringIO(reply.text)))


@pytest.mark.parametrize(
    ("content", "content_type", "query"),
    [
        (TEXT, "text/csv", {}),
        (TEXT.replace(",", "\t"), "text/tab-separated-values", {}),
        (TEXT.replace(",", ";").replace(".", ","), "text/csv", {"delimiter": ";", "decimal": ","}),
        (TEXT.encode("utf-16"), "Text/CSV; charset=utf-16", {}),
        (TEXT.replace("007", "é").encode("cp1252"), "text/csv", {"encoding": "cp1252"}),
        ("a,b,c,d\n" + TEXT, "text/csv", {"skip_rows": 1}),
        (TEXT + "x,x,x,x\ny,y,y,y\n", "text/csv", {"skip_rows": [4, 5]}),
        (TEXT + "x,x,x,x\n", "text/csv", {"skip_rows": "[4]"}),
        (TEXT, "text/csv", {"skip_rows": "[]"}),
        pytest.param(BOOK, "text/csv", {"sheet": "new"}, id="sheet"),
    ],
)
def test_csv_gets_the_answers_of_json(server, content, content_type, query):
    reply = post(server, "binary", content, {"Content-Type": content_type}, "probability", **query)
    assert body(reply) == server.probability(trained(server, "binary"), ROWS)


def test_mlflow_and_the_client_can_leave_out_one_line(server, tmp_path):
    model, file = trained(server, "binary"), tmp_path / "new.csv"
    file.write_text(TEXT + "x,x,x,x\n")
    reply = post(server, "binary", file.read_text(), CSV_IN, "invocations", skip_rows="[4]")
    expected = body(post(server, "binary", TEXT, CSV_IN))["predictions"]
    assert body(reply)["predictions"] == expected
    with Client(server.url) as client:
        scored = client.predict_file(model["id"], file, skip_rows=[4])
    assert scored.csv.split() == ["prediction", *expected]


def test_a_csv_reply_has_kept_columns_that_cannot_run_as_formulas(server):
    model = trained(server, "binary")
    reply = post(server, "binary", TEXT, CSV_IN | CSV_OUT, "probability", keep="id", threshold=0)
    probabilities = server.probability(model, ROWS)["probabilities"]
    assert table(reply) == [
        {"id": kept, "prediction": "yes", "probability_no": repr(no), "probability_yes": repr(yes)}
        for kept, (no, yes) in zip(["007", "'=1+1"], probabilities, strict=True)
    ]
    assert reply.headers["x-model-id"] == model["id"]
    assert "x-warnings" not in reply.headers


def test_intervals_and_explanations_become_columns(server):
    options = {"interval": 0.8, "quantiles": [0.25, 0.9], "explain": True}
    answer = server.predict(trained(server, "regression"), ROWS, **options)
    first = table(post(server, "regression", json.dumps({"rows": ROWS}), CSV_OUT, **options))[0]
    explanation = answer["explanations"][0]
    assert {name: float(cell) for name, cell in first.items()} == {
        "prediction": answer["predictions"][0],
        "low": answer["intervals"][0][0],
        "high": answer["intervals"][0][1],
        "quantile_0.25": answer["quantiles"][0][0],
        "quantile_0.9": answer["quantiles"][0][1],
        "score": explanation["score"],
        "baseline": explanation["baseline"],
        **{f"contribution_{name}": part for name, part in explanation["contributions"].items()},
    }


def test_class_sets_are_json_in_one_column(server):
    rows = table(post(server, "three_classes", TEXT, CSV_IN | CSV_OUT, interval=0.9))
    expected = server.predict(trained(server, "three_classes"), ROWS, interval=0.9)["sets"]
    assert [json.loads(row["set"]) for row in rows] == expected


def test_a_kept_column_called_prediction_is_not_overwritten(server):
    text = TEXT.replace("id", "prediction")
    first = table(post(server, "binary", text, CSV_IN | CSV_OUT, keep="prediction", threshold=0))[0]
    assert first == {"prediction": "007", "prediction_": "yes"}


def test_a_csv_reply_carries_its_warnings_in_a_header(server):
    reply = post(server, "binary", TEXT.replace("basic", "bäsiç\x7f"), CSV_IN | CSV_OUT)
    (warning,) = json.loads(reply.headers["x-warnings"])
    assert (warning["code"], warning["rows"], warning["columns"]) == (
        "unseen_category",
        [2],
        ["plan"],
    )


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("*/*", "application/json"),
        ("text/csv, */*", "text/csv"),
        ("application/json, text/csv", "application/json"),
        ("application/json;q=0.5, text/csv", "text/csv"),
        ("text/csv;q=0", "application/json"),
        ("text/csv;q=high", "application/json"),
    ],
)
def test_accept_chooses_the_reply(server, accept, expected):
    reply = post(server, "binary", json.dumps({"rows": ROWS}), {"Accept": accept})
    assert reply.headers["content-type"].startswith(expected)


@pytest.mark.parametrize(
    "query", [{"treshold": 0.3}, {"threshold": "nan"}, {"encoding": "klingon"}]
)
def test_a_bad_query_is_refused_by_name(server, query):
    assert next(iter(query)) in problem(post(server, "binary", TEXT, CSV_IN, **query))["detail"]


def test_csv_with_no_model_is_sent_to_the_other_route(server):
    refusal = problem(server.client.post("/predict", content=TEXT, headers=CSV_IN), 415)
    assert "/models/{model}/predict" in refusal["detail"]


def test_a_file_sent_without_its_type_is_told_how(server):
    assert "Content-Type: text/csv" in problem(post(server, "binary", TEXT, {}), 400)["detail"]
