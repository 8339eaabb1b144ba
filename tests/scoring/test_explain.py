import math
from itertools import permutations

import numpy as np
import pytest

from tests.scoring.models import customers, trained

FEATURES = ["plan", "months", "spend"]
AVERAGE = {"plan": "a level never seen", "months": None, "spend": None}


def test_a_contribution_is_the_coefficient_times_the_distance_from_the_mean(server):
    model = trained(server, "regression")
    row = {"plan": "pro", "months": 12, "spend": 61.5}
    (explanation,) = server.predict(model, [row], explain=True)["explanations"]
    slopes = model["parameters"][0]["coefficients"]

    def effects(row):
        plan = slopes.get(f"plan={row['plan']}", 0)
        return np.array([plan, slopes["months"] * row["months"], slopes["spend"] * row["spend"]])

    expected = effects(row) - np.mean([effects(each) for each in customers()], axis=0)
    assert explanation["contributions"] == pytest.approx(dict(zip(FEATURES, expected, strict=True)))


def test_interactions_are_shared_as_shapley_values(server):
    """The oracle moves the columns from their averages one at a time, in every order."""
    model, row = trained(server, "cubic"), {"plan": "team", "months": 50, "spend": 35.0}
    expected = dict.fromkeys(FEATURES, 0.0)
    for order in permutations(FEATURES):
        path = [AVERAGE | {name: row[name] for name in order[:moved]} for moved in range(4)]
        scores = server.predict(model, path)["predictions"]
        for name, step in zip(order, np.diff(scores), strict=True):
            expected[name] += step / math.factorial(3)
    (explanation,) = server.predict(model, [row], explain=True)["explanations"]
    assert explanation["contributions"] == pytest.approx(expected, rel=1e-9)
    assert explanation["baseline"] == pytest.approx(scores[0], rel=1e-12)


@pytest.mark.parametrize("kind", ["regression", "cubic", "binary", "perceptron", "pca"])
def test_contributions_add_up_to_the_score(server, kind):
    rows = [*customers(20, seed=1), AVERAGE]
    explanations = server.predict(trained(server, kind), rows, explain=True)["explanations"]
    for explanation in explanations:
        for part in (explanation, *explanation.get("other_classes", [])):
            assert list(part["contributions"]) == FEATURES
            total = part["baseline"] + sum(part["contributions"].values())
            assert total == pytest.approx(part["score"], abs=1e-11)
    assert set(explanations[-1]["contributions"].values()) == {0}


def test_a_binary_score_is_the_log_odds_of_the_later_class(server):
    answer = server.probability(trained(server, "binary"), customers(20, seed=1), explain=True)
    for explanation, (no, yes) in zip(answer["explanations"], answer["probabilities"], strict=True):
        assert explanation["class"] == "yes"
        assert explanation["score"] == pytest.approx(math.log(yes / no))


@pytest.mark.parametrize("kind", ["three_classes", "pca"])
def test_with_several_classes_the_predicted_one_comes_first(server, kind):
    answer = server.probability(trained(server, kind), customers(20, seed=1), explain=True)
    assert [explanation["class"] for explanation in answer["explanations"]] == answer["predictions"]
    for explanation, probabilities in zip(
        answer["explanations"], answer["probabilities"], strict=True
    ):
        scores = {p["class"]: p["score"] for p in (explanation, *explanation["other_classes"])}
        odds = np.exp([scores[label] for label in answer["classes"]])
        assert odds / odds.sum() == pytest.approx(probabilities)
