import numpy as np
import pytest

from models_core import Table, train
from models_core.columns.names import is_named_like_id
from models_core.table import ColumnProfile
from models_core.training.scan import MAX_COUNTED_LEVELS
from tests.training.support import (
    assert_same_model,
    coefficients,
    customers,
    fitted,
    in_blocks,
    predict,
    refusal,
    spec_of,
    warned,
)


def noisy(rows=60):
    random = np.random.default_rng(1)
    x = random.normal(size=rows)
    return {"x": x, "y": x + random.normal(size=rows) / 2}


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([10, 2], [2, 10]),
        ([True, False], [False, True]),
        ([1.5, 1.0], [1.0, 1.5]),
        (["yes", "no"], ["no", "yes"]),
        (["02", "01"], ["01", "02"]),
        (["b", 3], [3, "b"]),
    ],
)
def test_labels_keep_their_type_and_are_sorted(labels, classes):
    columns = {"x": [0, 1, 2, 7, 8, 9], "y": [labels[0]] * 3 + [labels[1]] * 3}
    model = train(in_blocks(columns, 3), spec_of("lda"))
    assert repr(model.predictor.classes) == repr(classes)
    assert repr(predict(model, x=[0, 9])) == repr(labels)


def test_one_class_is_refused_by_name():
    error = refusal({"x": [1, 2, 3], "y": ["ok"] * 3}, "logistic")
    assert error.code == "one_class"
    assert "'y'" in error.detail
    assert "'ok'" in error.detail


def test_a_missing_target_drops_the_row():
    model = fitted({"x": [1, 2, 50, 3, 60], "y": [2, 4, None, 6, None]}, "linear")
    assert coefficients(model) == pytest.approx({"x": 2})
    assert "2 rows" in model.warnings[0].message
    assert warned(model) == {"missing_target": ["y"]}
    assert refusal({"x": [1, 2], "y": [None, None]}, "linear").code == "no_rows"


def test_a_missing_number_is_the_weighted_mean():
    columns = {"x": [1, 4, None, 6], "w": [2, 1, 1, 1], "y": [1, 4, 3, 6]}
    model = fitted(columns, "linear", weight="w")
    assert model.predictor.inputs[0].mean == 3
    assert warned(model) == {"missing_values": ["x"]}


def test_an_unseen_level_is_the_training_average():
    colours = ["amber"] * 2 + ["blue"] * 3 + ["green"]
    model = fitted({"colour": colours, "y": [9, 11, 19, 20, 21, 40]}, "linear")
    assert predict(model, colour=["violet", "amber"]) == pytest.approx([20, 10])
    assert not model.warnings


def test_numeric_levels_are_in_numeric_order():
    model = fitted({"n": [10, 2, 9] * 2, "y": [3, 1, 2] * 2}, "linear", categorical=["n"])
    assert coefficients(model) == pytest.approx({"n=9": 1, "n=10": 2})


@pytest.mark.parametrize(("algorithm", "classes"), [("linear", 0), ("logistic", 3)])
def test_weight_zero_is_the_same_as_no_row(algorithm, classes):
    columns = customers(300, classes=classes)
    ghost = int(np.argmin(columns["w"]))
    columns["plan"][ghost], columns["age"][ghost] = "ghost", 1e9
    columns["y"][ghost] = "ghost" if classes else 1e9
    kept = np.flatnonzero(columns["w"])
    without = {name: [column[at] for at in kept] for name, column in columns.items()}
    assert_same_model(*(fitted(c, algorithm, weight="w") for c in (columns, without)), 1e-12)


@pytest.mark.parametrize("weight", [-1, None, 1e308])
def test_a_bad_weight_is_refused_with_its_row(weight):
    error = refusal({"x": [1, 2, 3], "w": [1, 1, weight], "y": [1, 2, 4]}, "linear", weight="w")
    assert error.code == "invalid_weight"
    assert "row 3" in error.detail


@pytest.mark.parametrize(
    ("name", "values", "code"),
    [
        ("c", [7] * 60, "constant_column"),
        ("c", [7, None] * 30, "constant_column"),
        ("c", [None] * 60, "constant_column"),
        ("c", ["on", "ON"] * 30, "constant_column"),
        ("c", noisy()["x"], "duplicate_column"),
        ("code", [f"A-{at}" for at in range(60)], "id_column"),
        ("CustomerID", list(range(60)), "id_column"),
        ("note", [f"please call me back at {at % 40}" for at in range(60)], "free_text_column"),
    ],
)
def test_a_useless_column_is_left_out_by_name(name, values, code):
    model = train(in_blocks(noisy() | {name: values}, 7), spec_of("linear"))
    assert model.predictor.features == ["x"]
    assert warned(model) == {code: [name]}


def test_columns_that_agree_in_all_but_one_block_are_both_kept():
    first = ["a", "b"] * 30
    columns = noisy() | {"p": first, "q": [*first[:-2], "b", "a"], "r": first}
    model = train(in_blocks(columns, 10), spec_of("linear"))
    assert model.predictor.features == ["x", "p", "q"]


def test_a_unique_number_is_kept_unless_named_as_an_id_and_not_asked_for():
    columns = noisy() | {"paid": range(60), "shop_id": [1, 2, 3] * 20, "id": range(100, 160)}
    assert fitted(columns, "linear").predictor.features == ["x", "paid", "shop_id"]
    assert fitted(columns, "linear", features=["id", "x"]).predictor.features == ["id", "x"]


def test_id_names():
    ids = [
        "id",
        "ID",
        "customerID",
        "PassengerId",
        "user_id",
        "Order Id",
        "Unnamed: 0",
        "RowNumber",
        "Member no",
        "InvoiceNo",
        "ordernumber",
    ]
    assert all(map(is_named_like_id, ids))
    assert not any(map(is_named_like_id, ["paid", "fluid", "PAID", "heat index", "width", "idle"]))


def test_a_tiny_table_keeps_its_categories():
    model = fitted({"zone": ["EU", "NA", "None"], "y": [10, 20, 30]}, "linear")
    assert predict(model, zone=["NA", "None"]) == pytest.approx([20, 30])


def test_no_usable_column_is_refused_with_the_reason():
    error = refusal({"c": [1, 1, 1], "y": [1, 2, 3]}, "linear")
    assert error.code == "no_features"
    assert "'c'" in error.detail


def test_a_column_of_ones_stands_in_for_the_intercept():
    columns = {"one": [1] * 3, "x": [1, 2, 4], "y": [7, 9, 13]}
    model = fitted(columns, "linear", options={"intercept": False})
    assert coefficients(model) == pytest.approx({"one": 5, "x": 2})


def test_spellings_of_a_level_or_label_are_merged():
    city = ["Caf\u00e9", "Caf\u00e9", "CAFE\u0301", "bar", "bar", "Bar"]
    model = fitted({"city": city, "y": ["yes", "Yes", "no", "no", "no", "yes"]}, "logistic")
    assert model.predictor.inputs[0].levels == ["Caf\u00e9", "bar"]
    assert model.predictor.classes == ["no", "yes"]
    assert warned(model) == {"merged_levels": ["y", "city"]}


def test_very_many_rare_levels_are_pooled():
    towns = ["big"] * 150 + ["mid"] * 150 + [f"t{at // 2}" for at in range(200)]
    columns = {"town": towns, "y": [1] * 150 + [2] * 150 + [5] * 200}
    model = fitted(columns, "linear")
    assert coefficients(model) == pytest.approx({"town=mid": 1, "town=(other)": 4})
    assert predict(model, town=["t3"]) == pytest.approx([5])
    assert warned(model) == {"pooled_levels": ["town"]}
    assert len(coefficients(fitted(columns, "linear", categorical=["town"]))) == 101


def test_levels_past_the_counting_cap_leave_the_column_out():
    rows = 2 * MAX_COUNTED_LEVELS + 2
    columns = noisy(rows) | {"token": [f"t{at // 2}" for at in range(rows)]}
    assert warned(fitted(columns, "linear")) == {"too_many_levels": ["token"]}


def test_dates_are_left_out_unless_called_categories():
    table = Table.from_columns(noisy() | {"day": ["2024-01-01", "2024-01-02"] * 30})
    profiles = [
        ColumnProfile(name=name, type=kind, missing=0)
        for name, kind in [("x", "number"), ("y", "number"), ("day", "date")]
    ]
    assert warned(train(table, spec_of("linear"), profiles=profiles)) == {
        "date_column": ["day"],
        "random_split_with_dates": ["day"],
    }
    model = train(table, spec_of("linear", categorical=["day"]), profiles=profiles)
    assert model.predictor.features == ["x", "day"]


def test_arrays_stay_as_wide_as_x():
    table = Table.from_columns({"x1": [5, 5, 5], "x2": [1, 2, 4], "y": [1, 2, 3]})
    assert train(table, spec_of("linear"), positional=True).predictor.array_columns == ["x1", "x2"]
    assert train(table, spec_of("linear")).predictor.array_columns == ["x2"]


@pytest.mark.parametrize(("size", "degree"), [(1e308, 1), (1e80, 2)])
def test_huge_values_are_refused_by_column(size, degree):
    error = refusal(
        {"x": [size, size / 2, 1], "y": [1, 2, 3]}, "linear", transform={"degree": degree}
    )
    assert error.code == "not_finite"
    assert "'x'" in error.detail


@pytest.mark.parametrize(
    ("sizes", "reference", "baseline"),
    [
        ({"a": 1, "b": 3, "c": 4}, None, "c"),
        ({"a": 3, "b": 100}, None, "b"),
        ({"a": 20, "b": 100, "c": 300}, None, "c"),
        ({"": 100, "b": 20, "c": 30}, None, "b"),
        ({"": 100, "a": 1, "b": 30}, None, "b"),
        ({"a": 30, "b": 500, "c": 100}, None, "a"),
        ({"a": 2, "b": 5, "c": 6}, None, "a"),
        ({"a": 3, "b": 100, "c": 100}, "a", "a"),
        ({"": 40, "b": 100, "c": 100}, "", ""),
    ],
)
def test_the_baseline_is_the_first_level_that_is_not_blank_unless_that_is_rare(
    sizes, reference, baseline
):
    levels = np.repeat([*sizes], [*sizes.values()]).tolist()
    columns = {"k": levels, "y": np.random.default_rng(0).normal(size=len(levels))}
    model = fitted(columns, "linear", columns={"k": {"reference": reference}})
    assert model.summary.baselines == {"k": baseline}


@pytest.mark.parametrize("words", [("No", "Yes"), ("f", "t")])
def test_a_boolean_finds_a_level_of_yes_or_no(words):
    model = fitted({"k": [*words] * 3, "y": [1, 5] * 3}, "linear")
    assert predict(model, k=[True, False]) == pytest.approx([5, 1])


def test_a_code_with_an_underscore_is_no_number():
    model = fitted({"k": ["1_10", "2_1", "30"] * 3, "y": [0, 3, 9] * 3}, "linear")
    assert model.predictor.inputs[0].levels == ["1_10", "2_1", "30"]
    assert predict(model, k=["11_0", "21", "3_0", "30.0"]) == pytest.approx([4, 4, 4, 9])
