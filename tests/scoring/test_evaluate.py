import pytest
from sklearn import metrics

from tests.scoring.models import customers, numbers, trained
from tests.support.server import body, problem, warning_codes

FRESH = customers(120, seed=3)
TEXT = "\n".join(",".join(map(str, cells)) for cells in [FRESH[0], *map(dict.values, FRESH)])


def evaluate(server, kind, **request):
    return server.client.post(f"/models/{trained(server, kind)['id']}/evaluate", **request)


@pytest.fixture(scope="module", params=["rows", "csv", "dataset"])
def fresh(request, server):
    if request.param == "dataset":
        dataset = body(server.client.post("/datasets", files={"file": ("new.csv", TEXT)}), 201)
        return {"json": {"dataset_id": dataset["id"]}}
    as_csv = {"content": TEXT, "headers": {"Content-Type": "text/csv"}}
    return as_csv if request.param == "csv" else {"json": {"rows": FRESH}}


def test_classification_metrics_match_scikit_learn(server, fresh):
    model, actual = trained(server, "three_classes"), [row["tier"] for row in FRESH]
    answer = server.probability(model, FRESH)
    evaluation = body(evaluate(server, "three_classes", **fresh))
    found = evaluation["metrics"]
    assert (evaluation["model_id"], evaluation["warnings"]) == (model["id"], [])
    assert (
        found["confusion_matrix"]
        == metrics.confusion_matrix(actual, answer["predictions"]).tolist()
    )
    assert found["log_loss"] == pytest.approx(metrics.log_loss(actual, answer["probabilities"]))


def test_a_threshold_in_the_query_or_the_body_moves_the_predictions(server, fresh):
    actual = [row["churn"] == "yes" for row in FRESH]
    chances = server.probability(trained(server, "binary"), FRESH)["probabilities"]
    expected = metrics.confusion_matrix(actual, [yes >= 0.2 for _, yes in chances]).tolist()
    requests = [fresh | {"params": {"threshold": 0.2}}]
    if "json" in fresh:
        requests.append({"json": fresh["json"] | {"threshold": 0.2}, "params": {"threshold": 0.9}})
    for request in requests:
        evaluation = body(evaluate(server, "binary", **request))
        assert evaluation["metrics"]["confusion_matrix"] == expected
        low, high = evaluation["uncertainty"]["accuracy"]
        assert low < evaluation["metrics"]["accuracy"] < high


def test_the_training_dataset_gets_a_warning(server):
    dataset = body(server.client.post("/datasets", files={"file": ("old.csv", TEXT)}), 201)
    model = server.train(algorithm="linear", target="value", dataset_id=dataset["id"])
    reply = server.client.post(
        f"/models/{model['id']}/evaluate", json={"dataset_id": dataset["id"]}
    )
    assert warning_codes(body(reply)) == ["training_data"]


def test_regression_metrics_match_scikit_learn(server, fresh):
    actual = [row["value"] for row in FRESH]
    predicted = server.predict(trained(server, "regression"), FRESH)["predictions"]
    found = body(evaluate(server, "regression", **fresh))["metrics"]
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(actual, predicted))
    assert found["r2"] == pytest.approx(metrics.r2_score(actual, predicted))


def test_x_and_y_give_the_training_metrics_back(server):
    X, y = numbers()
    found = body(evaluate(server, "numeric", json={"X": X.tolist(), "y": y.tolist()}))["metrics"]
    expected = trained(server, "numeric")["metrics"]["train"]
    assert (found["accuracy"], found["auc"]) == pytest.approx(
        (expected["accuracy"], expected["auc"])
    )


def test_rows_with_no_label_are_left_out_with_a_warning(server):
    evaluation = body(
        evaluate(server, "binary", json={"rows": [*FRESH, FRESH[0] | {"churn": None}]})
    )
    assert evaluation["metrics"]["rows"] == len(FRESH)
    assert warning_codes(evaluation) == ["missing_target"]


@pytest.mark.parametrize(
    ("request_body", "status", "named"),
    [
        ({}, 422, "exactly one"),
        ({"rows": FRESH, "dataset_id": "x"}, 422, "exactly one"),
        ({"X": [["pro", 1, 2]], "y": []}, 422, "`y`"),
        ({"rows": [{"plan": "pro", "months": 1, "spend": 2}]}, 422, "churn"),
        ({"rows": [FRESH[0] | {"churn": "maybe"}]}, 422, "maybe"),
        ({"dataset_id": "nowhere"}, 404, "nowhere"),
    ],
)
def test_refusals_name_their_cause(server, request_body, status, named):
    assert named in problem(evaluate(server, "binary", json=request_body), status)["detail"]


def test_the_target_may_be_named_as_in_training(server):
    plain = body(evaluate(server, "regression", json={"rows": FRESH}))
    assert body(evaluate(server, "regression", json={"rows": FRESH, "target": "Value"})) == plain
    other = evaluate(server, "regression", json={"rows": FRESH, "target": "spend"})
    assert "the model predicts 'value'" in problem(other)["detail"]
