"""Once a dataset is deleted, nothing of a row is left in its models, their replies or the store."""

import re

import numpy as np
import pytest

from models_core import Model
from tests.support.server import Server, body
from tests.training.support import fitted, predict

RANDOM = np.random.default_rng(0)
SALARIES = {
    "cents": RANDOM.uniform(30_000, 120_000, 30).round(2),
    "whole": RANDOM.integers(30_000, 120_000, 30).astype(float),
    "evenly spaced": 31_250.0 + 1_237 * np.arange(30),
    "thousands": 1_000.0 * RANDOM.choice(np.arange(30, 120), 30, replace=False),
    "in thousands": RANDOM.uniform(30, 120, 30).round(1),
    "many": RANDOM.lognormal(11, 1, 3_000).round(2),
}


def numbers_in(text):
    return {float(number) for number in re.findall(r"\d+\.?\d*", text)}


@pytest.mark.parametrize("times", [1, 10])
@pytest.mark.parametrize("kind", SALARIES)
def test_no_knot_is_a_raw_value_and_the_curve_still_fits(kind, times):
    salary = SALARIES[kind].repeat(times)[:3_000]
    y = np.log(salary) + np.random.default_rng(1).normal(0, 0.01, len(salary))
    model = fitted({"salary": salary, "y": y}, "linear", columns={"salary": {"kind": "curve"}})
    [column] = model.predictor.inputs
    raw = {value for value in salary if kind != "in thousands" or value % 1}
    assert not raw & {*column.axes[0].knots, column.minimum, column.maximum}
    assert model.metrics.train.r2 > 0.99


@pytest.mark.parametrize("values", [[0, 1], [0.5, 1, 2.5, 10], range(24), [0, 1, 2, 3, 1000]])
def test_a_few_round_values_and_a_run_of_whole_ones_keep_a_knot_each(values):
    x = np.array([*values] * 20, dtype=float)
    y = np.cos(2 * x) + np.random.default_rng(1).normal(0, 0.01, len(x))
    fields = {"columns": {"x": {"kind": "curve"}}}
    assert {*values} <= {
        *fitted({"x": x, "y": y}, "linear", **fields).predictor.inputs[0].axes[0].knots
    }


def test_no_knot_is_one_of_some_scattered_dates():
    days = np.random.default_rng(2).choice(15_000, 30, replace=False)
    born = [str(np.datetime64(int(day), "D")) for day in days]
    model = fitted({"born": born, "y": days / 365}, "linear", columns={"born": {"kind": "date"}})
    [column] = model.predictor.inputs
    assert not {*days} & {*column.axes[0].knots, column.minimum, column.maximum}


def test_a_narrow_column_far_from_zero_keeps_its_knots_and_their_names():
    x = np.random.default_rng(3).uniform(0, 10, 500)
    model = fitted({"t": 1.7e12 + x, "y": np.sin(x)}, "linear", columns={"t": {"kind": "curve"}})
    assert predict(model, t=1.7e12 + x) == pytest.approx(np.sin(x), abs=0.05)
    assert not any("'" in name for name in model.predictor.coefficient_names())


@pytest.mark.parametrize("auto", [False, True])
def test_a_model_without_its_rows_answers_alike_and_holds_no_value(auto):
    salary = SALARIES["cents"]
    y = (salary / 7 + np.random.default_rng(4).normal(0, 100, 30)).round(3)
    y[3] = 987_654.0
    model = fitted({"salary": salary, "y": y}, "linear", transform={"auto": auto})
    assert {*salary, *y} <= numbers_in(model.model_dump_json())
    stored = model.without_rows().model_dump_json()
    assert not {*salary, *y} & numbers_in(stored)
    assert predict(Model.from_json(stored), salary=salary) == predict(model, salary=salary)


@pytest.mark.slow
def test_deleting_the_dataset_leaves_no_value_in_any_reply_or_file(tmp_path):
    salary = SALARIES["cents"]
    y = (salary / 7 + np.random.default_rng(4).normal(0, 100, 30)).round(3)
    file = "salary,y\n" + "".join(f"{a},{b}\n" for a, b in zip(salary, y, strict=True))
    with Server(tmp_path) as server:
        dataset = body(server.client.post("/datasets", files={"file": ("pay.csv", file)}), 201)
        request = {"algorithm": "linear", "target": "y", "transform": {"auto": True}}
        model = server.train(dataset_id=dataset["id"], **request)
        path, rows = f"/models/{model['id']}", [{"salary": 50_000}]
        assert "Predicted against actual" in server.client.get(f"{path}/report").text
        answer = server.predict(model, rows)

        assert server.client.delete(f"/datasets/{dataset['id']}").status_code == 204

        assert server.predict(model, rows) == answer
        report = server.client.get(f"{path}/report").text
        assert "Predicted against actual" not in report
        assert "Its dataset was deleted" in report
        routes = [
            "",
            "/summary",
            "/effects",
            "/monitor",
            "/export?format=json",
            "/export?format=sql",
        ]
        texts = [server.client.get(path + route).raise_for_status().text for route in routes]
        stored = [own for own in server.data_dir.rglob("*.db*") if own.is_file()]
        assert stored
        texts += [own.read_bytes().decode("latin-1") for own in stored]
    for text in texts:
        assert not {*salary, *y} & numbers_in(text)
