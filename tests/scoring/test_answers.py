import numpy as np
import pytest
from jsonschema_rs import Draft202012Validator, meta
from sklearn.linear_model import LogisticRegression

from tests.scoring.models import REQUESTS, customers, numbers, trained
from tests.support.server import body, problem, warning_codes

ROW = {"plan": "pro", "months": 12, "spend": 48.5}


def post(server, kind, route="predict", **request):
    return server.client.post(f"/models/{trained(server, kind)['id']}/{route}", json=request)


def test_probabilities_match_scikit_learn(server):
    model, (fresh, _) = trained(server, "numeric"), numbers(50, seed=1)
    oracle = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(*numbers())
    answer = server.probability(model, fresh.tolist())
    np.testing.assert_allclose(answer.pop("probabilities"), oracle.predict_proba(fresh), rtol=1e-6)
    assert answer == {
        "model_id": model["id"],
        "predictions": oracle.predict(fresh).tolist(),
        "classes": [0, 1],
        "warnings": [],
    }


@pytest.mark.parametrize("kind", ["binary", "three_classes", "calibrated"])
def test_a_row_gets_the_same_digits_alone_in_a_batch_and_in_any_form(server, kind):
    model, rows = trained(server, kind), customers(30, seed=1)
    batch = server.probability(model, rows)["probabilities"]
    arrays = [[row[name] for name in model["features"]] for row in rows]
    shouted = [{name.upper(): value for name, value in reversed(row.items())} for row in rows]
    assert [server.probability(model, [row])["probabilities"][0] for row in rows] == batch
    assert server.probability(model, arrays)["probabilities"] == batch
    assert body(post(server, kind, "probability", rows=shouted))["probabilities"] == batch


def test_labels_keep_their_type(server):
    predictions = server.predict(trained(server, "boolean"), [[2, -2, 0], [-2, 2, 0]])[
        "predictions"
    ]
    assert [repr(label) for label in predictions] == ["True", "False"]


def test_the_label_turns_exactly_at_the_threshold(server):
    model = trained(server, "binary")
    ((_, probability),) = server.probability(model, [ROW])["probabilities"]
    just_over = float(np.nextafter(probability, 1))
    for score in (server.predict, server.probability):
        assert score(model, [ROW], threshold=probability)["predictions"] == ["yes"]
        assert score(model, [ROW], threshold=just_over)["predictions"] == ["no"]


@pytest.mark.parametrize(
    ("kind", "route", "fields", "code", "named"),
    [
        ("regression", "probability", {}, "no_probabilities", "/predict"),
        ("perceptron", "probability", {}, "no_probabilities", "calibrate"),
        ("three_classes", "predict", {"threshold": 0.3}, "option_not_applicable", "threshold"),
        ("kernel", "predict", {"explain": True}, "not_explainable", "kernel"),
        ("regression", "predict", {"interval": 0.9999}, "too_few_rows", "9999"),
        ("binary", "predict", {"treshold": 0.3}, "invalid_request", "`threshold`"),
        ("binary", "predict", {"model_id": "another"}, "invalid_request", "another"),
        ("binary", "predict", {"keep": ["id"]}, "unknown_column", "'id'"),
        ("binary", "predict", {"rows": []}, "invalid_request", "rows"),
        ("binary", "predict", {"rows": [{"plan": "pro", "spend": 1}]}, "missing_feature", "months"),
        ("binary", "predict", {"rows": [ROW, ROW | {"spend": True}]}, "not_a_number", "Row 2"),
        ("numeric", "predict", {"rows": [[1, 2, 3], [1, 2]]}, "ragged_rows", "Row 2"),
        ("numeric", "predict", {"rows": [1, 2, 3]}, "invalid_rows", "Row 1"),
        ("cubic", "predict", {"rows": [ROW, ROW | {"spend": 1e200}]}, "not_finite", "Row 2"),
    ],
)
def test_refusals_name_their_cause(server, kind, route, fields, code, named):
    refusal = problem(post(server, kind, route, **{"rows": [ROW]} | fields))
    assert refusal["code"] == code
    assert named in refusal["detail"]


def test_warnings_give_rows_and_columns(server):
    rows = [ROW, ROW | {"months": None}, ROW | {"plan": "gold"}, ROW | {"spend": 4850}, {}]
    warnings = body(post(server, "binary", rows=rows))["warnings"]
    assert {w["code"]: (w["rows"], w["columns"]) for w in warnings} == {
        "missing_values": ([2, 5], ["months", "spend"]),
        "unseen_category": ([3, 5], ["plan"]),
        "out_of_range": ([4], ["spend"]),
    }


def test_a_value_just_past_the_training_range_gets_no_warning(server):
    assert warning_codes(body(post(server, "binary", rows=[ROW | {"months": 75}]))) == []


def test_warnings_stay_short_however_many_rows_they_concern(server):
    (warning,) = body(post(server, "binary", rows=[ROW | {"plan": "g" * 500}] * 500))["warnings"]
    assert warning["rows"] == list(range(1, 21))
    assert "500 rows" in warning["message"]
    assert len(warning["message"]) < 300


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"months": None}, "missing_values"),
        ({"plan": "gold"}, "unseen_category"),
        ({"spend": -1e4}, "out_of_range"),
    ],
)
def test_strict_turns_each_warning_into_a_refusal(server, change, code):
    assert body(post(server, "binary", rows=[ROW], strict=True))["warnings"] == []
    refusal = problem(post(server, "binary", rows=[ROW, ROW | change], strict=True))
    assert refusal["code"] == code
    assert "row 2" in refusal["detail"]


def test_kept_columns_come_back_untouched(server):
    ids = ["007", 89014103211118510720, None, 1.5, {"a": [1]}]
    answer = body(post(server, "binary", rows=[ROW | {"id": i} for i in ids], keep=["id", "plan"]))
    assert answer["kept"] == [{"id": i, "plan": "pro"} for i in ids]


def test_intervals_cover_fresh_rows(server):
    model = server.train(**REQUESTS["regression"] | {"rows": customers(3000)})
    fresh = customers(2000, seed=1)
    intervals = server.predict(model, fresh, interval=0.9)["intervals"]
    covered = [
        low <= row["value"] <= high for row, (low, high) in zip(fresh, intervals, strict=True)
    ]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.035)


def test_class_sets_cover_fresh_rows(server):
    model = server.train(**REQUESTS["three_classes"] | {"rows": customers(3000)})
    fresh = customers(2000, seed=1)
    sets = server.predict(model, fresh, interval=0.9)["sets"]
    covered = [row["tier"] in classes for row, classes in zip(fresh, sets, strict=True)]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.035)


def test_a_body_too_large_for_the_event_loop_gets_the_same_answers(server):
    model, (X, _) = trained(server, "numeric"), numbers(30_000, seed=2)
    large = server.probability(model, X.tolist())
    assert len(large["probabilities"]) == len(X)
    assert (
        large["probabilities"][-20:] == server.probability(model, X[-20:].tolist())["probabilities"]
    )
    rows = [*X.tolist(), [1, 2]]
    assert "Row 30001" in problem(post(server, "numeric", rows=rows))["detail"]


@pytest.mark.parametrize("kind", ["binary", "numeric", "kernel"])
def test_the_input_schema_has_an_example_that_works(server, kind):
    model = trained(server, kind)
    schema = body(server.client.get(f"/models/{model['id']}/schema"))
    meta.validate(schema)
    (example,) = schema["examples"]
    Draft202012Validator(schema).validate(example)
    assert not Draft202012Validator(schema).is_valid({"rows": [[1]]})
    for path in ("/predict", f"/models/{model['id']}/predict"):
        assert body(server.client.post(path, json=example))["warnings"] == []


def test_a_reply_with_every_option_fits_the_documented_schema(server):
    components = body(server.client.get("/openapi.json"))["components"]
    components["schemas"]["Probabilities"]["additionalProperties"] = False
    schema = {"$ref": "#/components/schemas/Probabilities", "components": components}
    options = {"interval": 0.8, "explain": True, "keep": ["plan"]}
    answer = body(post(server, "three_classes", "probability", rows=[ROW, {}], **options))
    Draft202012Validator(schema).validate(answer)
    assert {"sets", "explanations", "kept"} < answer.keys()
