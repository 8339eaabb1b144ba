"""Models trained over HTTP, and their exports against the server's own answers."""

import csv
import json
import subprocess
import sys

import pytest

from tests.exports.data import FEATURES, customers, new_customers
from tests.exports.engines import assert_agree, score_onnx
from tests.support.server import body, problem

RBF = {"kernel": {"type": "rbf", "components": 15}}
CUBIC = {"kernel": {"type": "polynomial", "components": 15}}
PENALTY = {"l2": 1}
REQUESTS = {
    "linear": ("linear", "spend", {}),
    "polynomial": ("linear", "spend", {"transform": {"degree": 2}}),
    "lasso": ("linear", "spend", {"options": {"l1": 300}}),
    "polynomial kernel": ("linear", "spend", {"transform": CUBIC, "options": PENALTY}),
    "threshold": ("logistic", "leaves", {"options": {"threshold": 0.3}}),
    "pca": ("logistic", "leaves", {"transform": {"pca": 3}}),
    "rbf kernel": ("logistic", "tier", {"transform": RBF, "options": PENALTY}),
    "multinomial": ("logistic", "tier", {}),
    "one against the rest": ("logistic", "tier", {"options": {"multiclass": "ovr"}}),
    "lda": ("lda", "tier", {}),
    "perceptron": ("perceptron", "tier", {}),
    "calibrated perceptron": ("perceptron", "leaves", {"options": {"calibrate": True}}),
}


def export(server, model, **params):
    return server.client.get(f"/models/{model['id']}/export", params=params)


def answers(server, model, rows):
    reply = server.client.post(f"/models/{model['id']}/probability", json={"rows": rows})
    probabilities = reply.json()["probabilities"] if reply.is_success else None
    return server.predict(model, rows)["predictions"], probabilities


@pytest.fixture(scope="module")
def models(server):
    common = {"rows": customers(), "features": FEATURES, "categorical": ["floor"]}
    return {
        name: server.train(algorithm=algorithm, target=target, **common, **rest)
        for name, (algorithm, target, rest) in REQUESTS.items()
    }


@pytest.mark.parametrize("name", REQUESTS)
def test_sql_agrees_with_the_server(server, models, database, name):
    sql, rows = export(server, models[name], format="sql", table="new rows").text, new_customers()
    assert sql.startswith("SELECT")
    found = database.score(sql, rows, table="new rows")
    assert_agree(found, answers(server, models[name], rows), 1e-9)


@pytest.mark.parametrize("name", REQUESTS)
def test_onnx_agrees_with_the_server(server, models, name):
    content, rows = export(server, models[name], format="onnx").content, new_customers()
    assert_agree(score_onnx(content, rows), answers(server, models[name], rows), 1e-9)


@pytest.mark.parametrize(
    ("file", "target"), [("penguins.csv", "species"), ("telco_churn.csv", "Churn")]
)
def test_sql_scores_a_reference_file_loaded_as_plain_text(
    server, reference, database, file, target
):
    model = server.upload(reference / file, "logistic", target)
    with (reference / file).open(newline="") as text:
        rows = [row | {"row": n} for n, row in enumerate(csv.DictReader(text))][:1_000]
    sql = export(server, model, format="sql", keep="row").text
    found = database.score(f'SELECT * FROM ({sql}) AS scored ORDER BY "row"', rows)
    assert_agree(found, answers(server, model, rows), 1e-9)


def test_sql_returns_the_columns_to_keep(server, models, database):
    sql = export(server, models["threshold"], format="sql", keep=["plan", "age"]).text
    columns = database.select(sql, new_customers())
    assert list(columns) == ["plan", "age", "prediction", "probability_no", "probability_yes"]
    assert columns["age"] == [row["age"] for row in new_customers()]


def test_json_scores_in_the_library_alone(server, models):
    script = """
import json, sys
from models_core import Model, Table
document, rows = json.load(sys.stdin)
table = Table.from_columns({name: [row[name] for row in rows] for name in rows[0]})
scorer = Model.from_json(document).scorer()
assert not [name for name in sys.modules if name.split(".")[0] in ("app", "fastapi", "sqlalchemy")]
print(json.dumps([scorer.predict(table), scorer.probability(table).tolist()]))
"""
    model, rows = models["rbf kernel"], new_customers()
    given = json.dumps([export(server, model).text, rows])
    printed = subprocess.check_output([sys.executable, "-c", script], input=given, text=True)
    assert_agree(json.loads(printed), answers(server, model, rows), 1e-12)


def test_json_imports_into_another_server_unchanged(server, models, start_server):
    other, rows = start_server(flags=["--trainers", "0"]), new_customers()
    for model in models.values():
        document = export(server, model, format="json").json()
        assert "diagnostics" not in document
        imported = body(other.client.post("/models/import", json=document), 201)
        assert imported["parameters"] == model["parameters"]
        assert answers(other, imported, rows) == answers(server, model, rows)
        assert export(other, imported).json() == document


def test_without_the_onnx_package_the_refusal_names_the_extra(server, models):
    script = """
import sys
sys.modules["onnx"] = None
from app.export.formats import export
export(sys.stdin.read(), "onnx", "data", [])
"""
    document = export(server, models["linear"]).text
    run = subprocess.run(
        [sys.executable, "-c", script], input=document, text=True, capture_output=True
    )
    assert "DataError: This server lacks" in run.stderr
    assert "linserve[onnx]" in run.stderr


@pytest.mark.parametrize(
    ("params", "code"),
    [
        ({"format": "pmml"}, "invalid_request"),
        ({"format": "sql", "table": ""}, "invalid_request"),
        ({"format": "sql", "table": "a\0"}, "not_exportable"),
        ({"format": "sql", "keep": "prediction"}, "invalid_keep"),
        ({"format": "onnx", "keep": "id"}, "option_not_applicable"),
    ],
)
def test_bad_options_are_refused(server, models, params, code):
    assert problem(export(server, models["linear"], **params))["code"] == code


def test_only_a_ready_model_exports(server):
    assert problem(export(server, {"id": "nothing"}), 404)["code"] == "model_not_found"
    request = {"algorithm": "linear", "target": "spend", "rows": customers()}
    request["options"] = {"solver": "gd", "learning_rate": 1e6}
    failed = server.wait(body(server.client.post("/models", json=request), 202)["id"])
    assert problem(export(server, failed), 409)["code"] == "model_failed"
