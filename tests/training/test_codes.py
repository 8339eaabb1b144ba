"""Whole numbers that are named or behave like codes are levels. Measurements stay numbers."""

import numpy as np
import pytest

from models_core import Table, train
from models_core.columns.names import is_named_like_code
from tests.training.support import assert_same_model, fitted, in_blocks, predict, spec_of, warned


def coded(name, values, rows_each=15, seed=0):
    random = np.random.default_rng(seed)
    levels = random.permutation(np.arange(len(values)).repeat(rows_each))
    x = random.normal(size=len(levels))
    y = random.normal(0, 10, len(values))[levels] + x + random.normal(0, 0.5, len(levels))
    return {name: np.array(values, dtype=float)[levels], "x": x, "y": y}


def kinds(model):
    return {column.name: column.kind for column in model.predictor.inputs}


ZIPS = np.random.default_rng(1).choice(np.arange(10_000, 99_999), 80, replace=False)


@pytest.mark.parametrize("auto", [False, True])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("zip_code", ZIPS),
        ("merchant_id", range(1, 41)),
        ("StoreID", [1, 2, 3]),
        ("area", ZIPS),
        ("area", ZIPS[:8]),
        ("store", range(1, 61)),
    ],
)
def test_codes_are_levels(name, values, auto):
    columns = coded(name, values)
    model = fitted(columns, "linear", transform={"auto": auto})
    assert kinds(model)[name] == "category"
    assert model.metrics.test.r2 > 0.97
    answers = predict(model, **{name: columns[name], "x": columns["x"]})
    assert np.std(answers - columns["y"]) < 0.6


def test_a_code_is_found_from_classes_too():
    columns = coded("area", ZIPS)
    columns["y"] = columns["y"] + np.random.default_rng(2).normal(0, 4, 1_200) > 0
    assert kinds(fitted(columns, "lda"))["area"] == "category"


def test_the_request_can_keep_a_code_a_number():
    model = fitted(coded("zip", ZIPS), "linear", columns={"zip": {"kind": "number"}})
    assert kinds(model)["zip"] == "number"


def test_codes_do_not_depend_on_the_blocks():
    columns = coded("area", ZIPS[:10]) | {"shop_id": np.arange(150) % 4}
    assert_same_model(train(in_blocks(columns, 41), spec_of("linear")), fitted(columns, "linear"))


def test_a_serial_number_is_an_id_only_where_each_row_has_its_own():
    assert warned(fitted(coded("Member no", ZIPS, 1), "linear"))["id_column"] == ["Member no"]
    assert kinds(fitted(coded("order_number", np.arange(24)), "linear"))["order_number"] == "number"


def test_a_code_with_a_value_for_each_row_is_an_id():
    assert warned(fitted(coded("zip", ZIPS, 1), "linear"))["id_column"] == ["zip"]


@pytest.mark.parametrize("values", [ZIPS, ZIPS[:6], np.arange(24), np.arange(1990, 2025)])
@pytest.mark.parametrize(
    "shape",
    [lambda u: u, lambda u: 0 * u, lambda u: np.sin(12 * u), lambda u: u > 0.5, lambda u: u**8],
    ids=["line", "none", "wave", "step", "tail"],
)
def test_a_measurement_stays_a_number(values, shape):
    if len(values) < 10:
        values = np.linspace(10_001, 98_763, 30).round()
    columns = coded("m", values)
    u = (columns["m"] - values.min()) / np.ptp(values)
    columns["y"] = shape(u) + np.random.default_rng(3).normal(0, 0.1, len(u))
    assert kinds(fitted(columns, "linear"))["m"] == "number"


@pytest.mark.parametrize(
    "values", [np.arange(150, 200), np.arange(1960, 2020), np.geomspace(1, 300, 90).round()]
)
def test_a_measurement_of_a_group_stays_a_number_though_it_carries_the_groups_effect(values):
    assert kinds(fitted(coded("m", values), "linear"))["m"] == "number"


@pytest.mark.parametrize(
    "values",
    [[1299, 1499, 2199, 2499, 3999, 4250, 5999], (23_114 * 1.031 ** np.arange(12)).round()],
    ids=["list prices", "pay scale"],
)
def test_values_from_a_list_stay_numbers(values):
    assert kinds(fitted(coded("m", values), "linear"))["m"] == "number"


def test_a_figure_joined_by_year_stays_a_number():
    columns = coded("m", ZIPS[:16])
    columns["t"] = 2000.0 + np.unique(columns["m"] % 997, return_inverse=True)[1]
    assert kinds(fitted(columns, "linear"))["m"] == "number"


def test_a_code_beside_nothing_but_a_class_is_found():
    random = np.random.default_rng(0)
    at = random.integers(30, size=3_000)
    columns = {"m": 1.0 * ZIPS[at], "y": random.random(3_000) < random.uniform(0.1, 0.9, 30)[at]}
    assert kinds(fitted(columns, "logistic"))["m"] == "category"


@pytest.mark.parametrize("copies", [8, 40])
def test_copies_of_noise_make_no_code(copies):
    random = np.random.default_rng(4)
    columns = {
        "m": random.integers(0, 40, 150).repeat(copies),
        "y": random.normal(size=150).repeat(copies),
    }
    assert kinds(train(Table.from_columns(columns), spec_of("linear")))["m"] == "number"


def test_names_of_codes():
    for name in ["zip", "Postal Code", "customerID", "id_shop", "store_nbr", "productid", "SKU"]:
        assert is_named_like_code(name), name
    for name in ["lines_of_code", "zip_income", "paid", "education_num", "index", "orders_per_id"]:
        assert not is_named_like_code(name), name
