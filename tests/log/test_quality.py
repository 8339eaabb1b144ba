"""Live quality and segments against scikit-learn, and the comparison on logged rows."""

import numpy as np
import pytest
from sklearn import metrics

from tests.http.helpers import add_dataset, imported
from tests.log.support import Alias, orders, trained
from tests.log.test_decisions import CSV, as_csv
from tests.support.server import body, problem, warning_codes


def assert_measured(found, rows, predictions, chances):
    actual = [row["returned"] for row in rows]
    later = np.array(chances)[:, 1]
    expected = {
        "rows": len(rows),
        "accuracy": metrics.accuracy_score(actual, predictions),
        "log_loss": metrics.log_loss(actual, later),
        "auc": metrics.roc_auc_score(actual, later),
    }
    assert {name: found["metrics"][name] for name in expected} == pytest.approx(expected)
    low, high = found["uncertainty"]["auc"]
    assert low < expected["auc"] < high


def assert_segments(segments, rows, predictions, chances):
    assert {own["level"] for own in segments} == {"web", "app", "store"}
    for segment in segments:
        own = [at for at, row in enumerate(rows) if row["shop"] == segment["level"]]
        given = np.take(predictions, own)
        assert_measured(segment, np.take(rows, own), given, np.take(chances, own, axis=0))
        assert segment["predicted_shares"]["yes"] == pytest.approx(np.mean(given == "yes"))


@pytest.mark.parametrize("source", ["rows", "file", "dataset"])
def test_an_evaluation_has_segments(server, returns, source):
    rows = orders(300)
    request = {"json": {"rows": rows, "by": "Shop"}}
    if source == "file":
        request = {"content": as_csv(rows), "headers": CSV, "params": {"by": "shop"}}
    elif source == "dataset":
        request = {"json": {"dataset_id": add_dataset(server, as_csv(rows))["id"], "by": "shop"}}
    found = body(server.client.post(f"/models/{returns}/evaluate", **request))
    answer = server.probability(returns, rows)
    assert_segments(found["segments"], rows, answer["predictions"], answer["probabilities"])


def test_a_column_that_cannot_give_segments_is_refused(server, returns):
    for by, code in ("price", "too_many_segments"), ("shpo", "unknown_column"):
        request = {"rows": orders(500), "by": by}
        assert (
            problem(server.client.post(f"/models/{returns}/evaluate", json=request))["code"] == code
        )


def test_quality_is_that_of_the_answers_given_across_a_switch(server, returns):
    alias, rows = Alias(server, returns), orders(400)
    assert alias.performance()["metrics"] is None
    # Its classes come in the other order.
    other = trained(server, orders(100, 5_000), features=["price"], positive="no")
    first = alias.serve(rows[:250], threshold=0.8)
    body(alias.point(other))
    second = alias.serve(rows[250:])
    body(alias.ask(orders(7, 900)))
    body(alias.point(returns))

    found = alias.performance(by="Shop")
    given = first["predictions"] + second["predictions"]
    chances = first["probabilities"] + [own[::-1] for own in second["probabilities"]]
    assert (found["answers"], found["rows"], second["classes"]) == (407, 400, ["yes", "no"])
    assert_measured(found, rows, given, chances)
    assert_segments(found["segments"], rows, given, chances)
    assert [own["model_id"] for own in found["models"]] == [returns, other]
    assert_measured(found["models"][1], rows[250:], given[250:], chances[250:])
    assert sum(own["metrics"]["rows"] for own in found["periods"]) == 400
    assert alias.performance(days=1e-8)["rows"] == 0

    body(alias.point(imported(server)))
    assert warning_codes(alias.performance()) == ["other_answers"]


def test_answers_for_one_id_are_not_independent_evidence(server):
    alias = Alias(server, imported(server))
    errors = np.random.default_rng(0).normal(size=40).tolist()
    rows = [{"order_id": at, "rooms": 2, "price": 25 + own} for at, own in enumerate(errors)]
    widths = []
    for copies in 1, 9:
        server.predict(alias.name, rows * copies)
        body(alias.tell(rows))
        found = alias.performance()
        assert found["metrics"]["mae"] == pytest.approx(np.abs(errors).mean())
        widths.append(np.ptp(found["uncertainty"]["mae"]))
    assert widths[1] == pytest.approx(widths[0], rel=0.25)


def test_a_comparison_leaves_out_rows_that_were_trained_on_elsewhere(server, returns):
    alias, rows = Alias(server, returns), orders(600, shifted=True)
    alias.serve(rows)
    new = trained(server, rows[:400])
    body(alias.patch(challenger={"model_id": new}))

    found = alias.performance()["comparison"]
    fresh = body(
        server.client.post("/compare", json={"models": [returns, new], "rows": rows[400:]})
    )
    # One row in 1,024 is taken for a training row.
    assert (found["better"], warning_codes(found)[0]) == (new, "training_rows_left_out")
    assert 198 <= found["rows"] <= 200
    assert found["losses"] == pytest.approx(fresh["losses"], rel=0.03)


def test_a_model_that_refuses_live_rows_is_not_better(server):
    rows = orders(300)
    alias = Alias(server, trained(server, orders(200, 5_000), features=["price"]))
    alias.serve([row | {"discount": "ask"} if row["order_id"] % 30 == 0 else row for row in rows])
    new = trained(server, orders(200, 6_000))
    body(alias.patch(challenger={"model_id": new}))

    found = alias.performance()["comparison"]
    assert (found["rows"], found["better"], warning_codes(found)[0]) == (290, new, "rows_refused")
    assert "refuses 3%" in problem(alias.point(new, require="better"), 409)["detail"]


def test_an_id_that_was_trained_on_is_not_new_when_it_is_scored_again(server, returns):
    alias, rows, fresh = Alias(server, returns), orders(60), orders(200, 500, shifted=True)
    # Some outcomes are older than the dataset, though their rows are not in it.
    body(alias.tell(fresh))
    alias.serve(orders(60, shifted=True))
    dataset = body(alias.client.post(f"{alias.path}/dataset"), 201)
    new = server.train(like=returns, dataset_id=dataset["id"])["id"]
    body(alias.ask([row | {"price": row["price"] + 1} for row in rows]))
    body(alias.ask([fresh[0] | {"shop": "kiosk-9"}, *fresh[1:]]))

    moved = alias.point(new, require="better")
    comparison = body(moved)["history"][0]["comparison"]
    assert (comparison["rows"], comparison["better"]) == (200, new)
    # An erasure would not reach the history.
    assert "unseen_category" in warning_codes(comparison)
    assert "kiosk-9" not in moved.text


def test_no_weight_that_a_caller_sends_stops_the_figures(server):
    rows = [row | {"units": 1 + row["order_id"] % 3} for row in orders(60)]
    model = trained(server, rows, algorithm="linear", target="price", weight="units")
    alias = Alias(server, model)

    def serve(own):
        answers = server.predict(alias.name, own)["predictions"]
        body(alias.tell(own))
        return np.abs(np.subtract(answers, [row["price"] for row in own]))

    serve([rows[0] | {"units": 0}])
    assert [alias.performance()[name] for name in ("rows", "metrics")] == [0, None]
    errors = serve([rows[1] | {"units": 1e308}, rows[2] | {"units": 3}])
    found = alias.performance()
    assert (found["answers"], found["rows"]) == (3, 2)
    assert found["metrics"]["mae"] == pytest.approx(np.average(errors, weights=[1, 3]))


def test_segments_find_their_column_however_each_caller_spells_it(server):
    alias = Alias(server, imported(server))
    extras = [{"box.size": "s"}, {"Box": {"SIZE": "s"}}, {" box.Size": "m"}, {}]
    extras.append({"a": {"b": 1}, "a.b": 2})
    rows = [{"order_id": at, "rooms": at, "price": at} | own for at, own in enumerate(extras)]
    server.predict(alias.name, rows)
    body(alias.tell(rows))
    for by in "box.size", "BOX.Size":
        segments = alias.performance(by=by)["segments"]
        assert {own["level"]: own["metrics"]["rows"] for own in segments} == {
            "s": 2,
            "m": 1,
            None: 2,
        }


def test_a_regression_is_not_compared_on_outcomes_that_were_classes(server, returns):
    alias, rows = Alias(server, returns), orders(40)
    body(alias.tell(rows[:10]))
    old, new = (imported(server, intercept) for intercept in (5, 6))
    body(alias.point(old))
    server.predict(alias.name, [row | {"rooms": row["order_id"]} for row in rows])
    body(alias.tell(rows[10:]))
    body(alias.patch(challenger={"model_id": new}))
    found = alias.performance()
    assert (found["rows"], found["comparison"]["rows"]) == (30, 30)
    assert warning_codes(found) == ["other_answers"]
    assert "rows_refused" not in warning_codes(found["comparison"])
