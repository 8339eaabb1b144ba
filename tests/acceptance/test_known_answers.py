"""Small tables whose right answers can be worked out on paper, through the HTTP API."""

import math

import pytest
from pytest import approx

from tests.support.server import body, problem, warning_codes

CORNERS = [[0, 0], [0, 1], [1, 0], [1, 1]]
SEPARATED = {"X": [[0], [0], [0], [1], [1], [1]], "y": [0, 0, 0, 1, 1, 1]}


def regress(server, names, *rows):
    records = [dict(zip(names.split(), row, strict=True)) for row in rows]
    return server.train(algorithm="linear", target="y", rows=records)


def line_of(model):
    (parameters,) = model["parameters"]
    return [parameters["intercept"], *parameters["coefficients"].values()]


def test_the_perceptron_rule_exactly(each_server):
    model = each_server.train(
        algorithm="perceptron",
        X=CORNERS,
        y=[0, 0, 0, 1],
        options={"learning_rate": 0.25, "shuffle": False},
        transform={"standardize": False},
    )
    assert line_of(model) == [-0.75, 0.5, 0.25]
    assert (model["convergence"]["converged"], model["convergence"]["iterations"]) == (True, 6)


@pytest.mark.parametrize("seed", range(5))
def test_the_perceptron_does_not_stop_early(each_server, seed):
    X = [[x] for x in range(1, 7)]
    model = each_server.train(algorithm="perceptron", X=X, y=[0, 0, 0, 0, 0, 1], seed=seed)
    assert model["metrics"]["train"]["accuracy"] == 1


def test_xor_needs_degree_two(each_server):
    xor = {"algorithm": "perceptron", "X": CORNERS, "y": [0, 1, 1, 0]}
    straight = each_server.train(**xor)
    curved = each_server.train(**xor, transform={"degree": 2})

    assert straight["convergence"]["converged"] is False
    assert any("degree" in warning["message"] for warning in straight["warnings"])
    assert each_server.predict(curved, CORNERS)["predictions"] == [0, 1, 1, 0]


def test_columns_in_another_order(each_server):
    model = regress(each_server, "a b y", (0, 0, 1), (1, 0, 3), (0, 1, 11), (2, 3, 35))
    assert each_server.predict(model, [{"b": 1, "a": 4}])["predictions"] == approx([19])


def test_an_unseen_category_gets_the_average(each_server):
    rows = [("amber", 9), ("amber", 11), ("blue", 19), ("blue", 20), ("blue", 21), ("green", 40)]
    answer = each_server.predict(regress(each_server, "colour y", *rows), [{"colour": "violet"}])

    assert answer["predictions"] == approx([20])
    assert warning_codes(answer) == ["unseen_category"]


def test_whole_numbers_then_a_fraction_or_a_blank(each_server):
    model = regress(each_server, "rooms y", (1, 15), (2, 25), (3, 35), (6, 65))
    answer = each_server.predict(model, [{"rooms": 2}, {"rooms": 2.5}, {"rooms": None}])

    assert answer["predictions"] == approx([25, 30, 35])
    assert warning_codes(answer) == ["missing_values"]


@pytest.mark.parametrize("number", ["NaN", "Infinity", "-Infinity", "1e999"])
def test_non_finite_input_is_refused(each_server, number):
    model = each_server.train(algorithm="linear", X=[[1], [2], [3]], y=[2, 4, 6])
    requests = {
        "/models": f'{{"algorithm": "linear", "X": [[1], [{number}], [3]], "y": [2, 4, 6]}}',
        "/predict": f'{{"model_id": "{model["id"]}", "rows": [[{number}]]}}',
    }
    for path, text in requests.items():
        headers = {"Content-Type": "application/json"}
        reply = each_server.client.post(path, content=text, headers=headers)
        assert problem(reply, reply.status_code)["status"] in (400, 422)


def test_a_constant_target_has_no_r2(each_server):
    model = each_server.train(algorithm="linear", X=[[1], [2], [3]], y=[7, 7, 7])
    assert model["metrics"]["train"]["r2"] is None


def test_an_overflowing_prediction_names_its_row(each_server):
    model = each_server.train(algorithm="linear", X=[[1], [2], [3]], y=[2, 4, 6])
    reply = each_server.client.post(f"/models/{model['id']}/predict", json={"rows": [[1], [1e308]]})
    assert "row 2" in problem(reply)["detail"].lower()


def test_separation(each_server):
    def fit(**more):
        return each_server.train(algorithm="logistic", **SEPARATED, **more)

    unpenalised = fit(options={"l2": 0})
    ridge = fit(options={"l2": 1}, transform={"standardize": False})

    assert "separation" in warning_codes(fit())
    assert line_of(fit()) == approx(line_of(fit(options={"l2": 1})))
    assert "separation" in warning_codes(unpenalised)
    assert unpenalised["convergence"]["converged"] is False
    assert line_of(ridge) == approx([-0.549107, 1.098215], abs=1e-6)
    assert line_of(fit(options={"firth": True})) == approx([math.log(1 / 7), math.log(49)])


def test_collinear_columns(each_server):
    model = regress(each_server, "day night y", (1, 0, 4), (1, 0, 6), (0, 1, 9), (0, 1, 11))
    rows = [{"day": 1, "night": 0}, {"day": 0, "night": 1}]

    assert each_server.predict(model, rows)["predictions"] == approx([5, 10])
    assert any("night" in warning["columns"] for warning in model["warnings"])


def test_one_class_only(each_server):
    rows = [{"x": x, "state": "ok"} for x in range(3)]
    request = {"algorithm": "logistic", "target": "state", "rows": rows}
    detail = problem(each_server.client.post("/models", json=request))["detail"]

    assert "state" in detail
    assert "ok" in detail


def test_a_class_with_one_row(each_server):
    X = [[x] for x in (1, 2, 3, 5, 4, 6, 7, 8, 9)]
    model = each_server.train(algorithm="logistic", X=X, y=list("aaaabbbbc"))
    (probabilities,) = each_server.probability(model, [[5]])["probabilities"]

    assert len(probabilities) == 3
    assert sum(probabilities) == approx(1)
    assert any("'c'" in w["message"] and "test" in w["message"] for w in model["warnings"])


def test_levels_spelled_like_missing_values(each_server):
    text = "zone,y\nEU,9\nEU,11\nNA,19\nNA,21\nNone,29\nNone,31\n"
    model = each_server.upload(text, "linear", "y")
    answer = each_server.predict(model, [["EU"], ["NA"], ["None"]])

    assert answer["predictions"] == approx([10, 20, 30])
    assert answer["warnings"] == []


def test_very_different_scales(each_server):
    rows = [(1e7, 0.1, 25), (2e7, 0.4, 65), (3e7, 0.2, 55), (4e7, 0.5, 95), (5e7, 0.1, 65)]
    assert line_of(regress(each_server, "revenue rate y", *rows)) == approx([5, 1e-6, 100], 1e-9)


def test_a_model_reads_the_same_every_time(each_server):
    model = each_server.train(algorithm="logistic", **SEPARATED)
    assert body(each_server.client.get(f"/models/{model['id']}")) == model
