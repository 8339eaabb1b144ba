"""A request's rows become the model's columns, and CSV replies are safe to open."""

import csv
import io
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.tables.csv_output import write_csv
from app.tables.scoring_input.rows import from_columns, from_rows
from models_core.spec import Spec
from tests.tables.helpers import columns_of, predictor_of, refused, score_file

MODEL = predictor_of("size", "age", plan=["", "NA", "pro"])
VALUES = {"size": [1.5, 2], "age": [3, None], "plan": ["pro", "NA"]}


@pytest.mark.parametrize(
    "rows",
    [
        [[1.5, 3, "pro"], [2, None, "NA"]],
        [{"size": 1.5, "age": 3, "plan": "pro"}, {"plan": "NA", "size": 2}],
        [{"SIZE": 1.5, " Age": 3, "plan": "pro"}, {"size": 2, "Plan": "NA", "extra": [{}]}],
        [["1.5", " 3 ", " pro "], ["2e0", "N/A", "NA"]],
        [["1,5", "$3", "pro"], [2, " ", "NA"]],
    ],
)
def test_rows_in_any_form_give_the_models_columns(rows):
    assert columns_of(from_rows(rows, MODEL).table) == VALUES


def test_columns_may_be_arrays_with_nan_for_missing():
    columns = {"Plan": np.array(["pro", "NA"]), "age": np.array([3, np.nan]), "size": [1.5, 2]}
    assert columns_of(from_columns(columns, MODEL).table) == VALUES
    with refused("ragged_rows", "'size'"):
        from_columns(columns | {"size": [1]}, MODEL)
    with refused("not_finite", "row 2", "'age'"):
        from_columns(columns | {"age": np.array([1, np.inf])}, MODEL)
    with refused("not_a_number", "row 1", "'age'"):
        from_columns(columns | {"age": np.array([True, False])}, MODEL)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"size": 1, "plan": "pro"}], ["missing_feature", "'age'"]),
        ([[1, 2, "pro"], [1, 2]], ["ragged_rows", "row 2", "'size', 'age', 'plan'"]),
        ([[1, 2, "pro"], {"size": 1}], ["invalid_rows", "row 2"]),
        ([5], ["invalid_rows", "row 1"]),
        ([[1, True, "pro"]], ["not_a_number", "row 1", "'age'"]),
        ([[1, "5 kg", "pro"]], ["not_a_number", "'5 kg'"]),
        ([[1, "inf", "pro"]], ["not_a_number", "'inf'"]),
        ([[1, "1,234", "pro"]], ["ambiguous_number", "1234 or 1.234"]),
        ([[1, float("nan"), "pro"]], ["not_finite", "'age'"]),
        ([[1, 10**400, "pro"]], ["not_finite", "'age'"]),
        ([[1, 2, float("inf")]], ["not_finite", "'plan'"]),
        ([[1, [2], "pro"]], ["nested_value", "'age'"]),
        ([[1, 2, {}]], ["nested_value", "'plan'"]),
        ([{"Size": 1, "SIZE": 2, "age": 1, "plan": ""}], ["duplicate_column", "row 1"]),
    ],
)
def test_faulty_rows_are_refused(rows, message):
    with refused(*message):
        from_rows(rows, MODEL)


@given(
    st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False),
            st.integers(-(2**70), 2**70),
            st.none() | st.booleans() | st.integers(0, 1) | st.sampled_from(["", " pro", "NA"]),
        ).map(list),
        max_size=4,
    )
)
def test_the_quick_way_agrees_with_the_general_one(rows):
    quick, general = from_rows(rows, MODEL), from_rows(rows, MODEL, keep=["age"])
    assert repr(columns_of(quick.table)) == repr(columns_of(general.table))


def test_one_feature_never_stands_in_for_another():
    with refused("missing_feature", "'X'"):
        from_rows([{"x": 1}], predictor_of("x", "X"))


def test_na_is_a_blank_where_the_levels_are_numbers():
    model = predictor_of(rank=["", "1", "2"])
    assert columns_of(from_rows([["NA"], [2]], model).table)["rank"] == [None, 2]
    assert columns_of(score_file("rank\nNA\n2\n", model).table)["rank"] == [None, "2"]


def test_percentages_are_fractions_with_a_warning():
    model = predictor_of("rate")
    for scored in (from_rows([["12%"]], model), score_file("rate\n12%\n", model)):
        assert columns_of(scored.table) == {"rate": [0.12]}
        assert [notice.code for notice in scored.notices] == ["percent_values"]


def test_kept_columns_come_back_as_they_were_sent():
    rows = [{"ID": "007", "x": 1}, {"x": 2.50}]
    assert from_rows(rows, predictor_of("x"), keep=["id"]).kept == {"id": ["007", None]}
    scored = score_file("ID,x\n007,2.50\n", predictor_of("x"), keep=["id", "x"])
    assert scored.kept == {"id": ["007"], "x": ["2.50"]}
    with refused("unknown_column", "'name'"):
        from_rows(rows, predictor_of("x"), keep=["name"])


def test_labelled_rows_bring_their_target_and_any_weight():
    model = predictor_of("x", classes=[0, 1])
    spec = Spec(algorithm="perceptron", target="y", weight="w")
    weighted = from_rows([{"x": 5, "Y": 1, "w": 2}], model, spec=spec)
    assert columns_of(weighted.table) == {"x": [5], "w": [2], "y": [1]}
    assert columns_of(from_rows([[5, 1]], model, spec=spec).table) == {"x": [5], "y": [1]}
    from_file = score_file("y,x\n1,5\nNA,6\n", model, spec=spec)
    assert columns_of(from_file.table) == {"x": [5, 6], "y": ["1", None]}


def test_labelled_rows_bring_their_group_as_labels():
    model = predictor_of("x")
    spec = Spec(algorithm="linear", target="y", validation={"group": "person"})
    expected = {"x": [5], "y": [1], "person": ["007"]}
    rows = [{"x": 5, "y": 1, "Person": "007"}]
    assert columns_of(from_rows(rows, model, spec=spec).table) == expected
    assert columns_of(score_file("x,y,person\n5,1,007\n", model, spec=spec).table) == expected
    assert columns_of(score_file("x,y\n5,1\n", model, spec=spec).table) == {"x": [5], "y": [1]}


def test_faults_in_columns_that_the_model_ignores_do_not_matter():
    content = 'x,cost,note\n1,"1,234",5\n2,7,#REF!\n'
    assert columns_of(score_file(content, predictor_of("x")).table) == {"x": [1, 2]}


def test_a_files_blank_lines_in_one_column_give_a_warning():
    model = predictor_of("x")
    quoted, bare = score_file('x\n1\n""\n3\n\n', model), score_file("x\n1\n\n3\n", model)
    assert (columns_of(quoted.table)["x"], quoted.notices) == ([1, None, 3], [])
    assert columns_of(bare.table)["x"] == [1, 3]
    assert [notice.code for notice in bare.notices] == ["blank_lines"]


def test_one_column_of_decimal_commas_is_not_split():
    scored = score_file("x\n1,5\n-\n2,5\n", predictor_of("x"), {"missing_values": ["-"]})
    assert columns_of(scored.table) == {"x": [1.5, None, 2.5]}


def test_json_rows_and_dataset_checks_load_no_pyarrow():
    program = (
        "import sys, app.tables.scoring_input.rows, app.tables.csv_output;"
        "import app.tables.store.dataset;"
        "print('pyarrow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def written(*cells):
    text = write_csv(["=name"], [cells]).decode()
    return [cell for (cell,) in csv.reader(io.StringIO(text, newline=""))]


@pytest.mark.parametrize(
    "text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "  =1", "＝1", "-1e5+cmd|' /C'!A0"]
)
def test_text_cannot_act_as_a_formula(text):
    assert written(text) == ["'=name", f"'{text}"]


def test_other_values_are_written_as_they_are():
    cells = [-1.5, "-1.5", "-3,25", 0.1 + 0.2, None, True, 'a,"b"\nc', ["x"]]
    assert written(*cells)[1:] == [
        "-1.5", "-1.5", "-3,25", "0.30000000000000004", "", "true", 'a,"b"\nc', '["x"]',
    ]  # fmt: skip
