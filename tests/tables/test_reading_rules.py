"""A model reads cells as its training did, and scoring gives an answer for every row."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from app.serving.model import ServedModel
from app.serving.pipeline import Scoring, ScoringOptions
from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.scoring_input.datasets import evaluation_loaders, validation_loaders
from app.tables.scoring_input.rows import from_columns, from_rows
from models_core.scoring.input_checker import InputChecker
from models_core.table import Table
from tests.tables.helpers import (
    FORMATS,
    columns_of,
    parquet_of,
    predictor_of,
    refused,
    score_file,
)

CODED = "x,y\n100,10\n300,30\n500,50\n700,70\n900,90\n-200,50\n"
"""y = x / 10, and the mean of x is 500."""
GERMAN = "area;y\n1.200;12\n950;9,5\n2.500;25\n800;8\n"
"""y = area / 100."""


def answers(model, table):
    """The predictions, and the codes of the scorer's warnings."""
    scorer = model.scorer()
    _, findings = InputChecker(scorer.encoder).examine(table)
    return np.round(scorer.predict(table), 9).tolist(), list(findings)


def on_file(model, content, **read):
    return answers(model, score_file(content, model.predictor, read).table)


def on_rows(model, rows, **read):
    """As a request's cells and as a typed table, which must agree."""
    options = ReadOptions(**read) if read else None
    scoring = Scoring(ServedModel("m", model.predictor), ScoringOptions(), False, Settings(), True)
    scored = scoring.of_rows(rows, options)
    typed = from_rows(rows, model.predictor, read=options)
    predictions, codes = answers(model, typed.table)
    codes = [notice.code for notice in typed.notices] + codes
    assert np.round(scored.predictions, 9).tolist() == predictions
    assert [warning.code for warning in scored.warnings] == codes
    return predictions, codes


def on_dataset(model, stored):
    (load,) = evaluation_loaders(stored.url, stored.profile, model)
    return columns_of(load())


@pytest.fixture(scope="module")
def coded(store):
    return store(CODED, missing_values=[-200, "-", -999.9]).train()


@pytest.fixture(scope="module")
def german(store):
    return store(GERMAN, decimal=",").train()


@pytest.mark.parametrize("code", [-200, -200.0, "-200", "-200.00", "-", -999.9])
def test_a_code_for_a_blank_is_a_blank_on_every_path(coded, code):
    expected = ([50, 10], ["missing_values"])
    assert on_rows(coded, [[code], [100]]) == expected
    assert on_file(coded, f"x\n{code}\n100\n") == expected
    assert answers(coded, Table.from_columns({"x": [code, 100]})) == expected


def test_a_code_in_a_single_precision_tensor_is_a_blank(coded):
    table = from_columns({"x": np.array([-999.9], np.float32)}, coded.predictor).table
    assert answers(coded, table) == ([50], ["missing_values"])


def test_a_request_may_add_codes(coded):
    expected = ([50, 50, 50], ["missing_values"])
    assert on_rows(coded, [[-1], ["none"], [-200]], missing_values=["-1", "none"]) == expected
    assert on_file(coded, "x\n-1\nnone\n-200\n", missing_values=["-1", "none"]) == expected


def test_codes_apply_to_the_target_and_to_stored_datasets(store, coded):
    content, expected = "x,y\n-200,1\n-,2\n3,-200\n4,5\n", {"x": [None, None, 3, 4]}
    expected["y"] = [1, 2, None, 5]
    assert on_dataset(coded, store(content)) == expected
    assert columns_of(score_file(content, coded.predictor, spec=coded.spec).table) == expected
    rows = [[-200, 1], ["-", 2], [3, -200], [4, 5]]
    assert columns_of(from_rows(rows, coded.predictor, spec=coded.spec).table) == expected
    with refused("not_a_number", "row 5", "'oops'"):
        on_dataset(coded, store(content + "oops,6\n"))


def test_a_test_set_is_read_as_its_training_set_was(store):
    training = store("id;x;g;y\na;1.200;a;1\nb;9,5;7;2\nc;-;b;4\n", missing_values=["-"])
    test = store("y,g,x\n1,7,2.501\n2,-,-\n3,7,4.101\n")
    (load,) = validation_loaders(test.url, test.profile, training.profile, training.spec())
    assert columns_of(load()) == {"x": [2501, None, 4101], "g": ["7", None, "7"], "y": [1, 2, 3]}


def test_a_code_in_a_category_is_its_blank_level(store):
    model = store("g,y\na,1\nb,2\n-,7\n-9,7\n" * 2, missing_values=["-", -9]).train()
    cells = ["-", -9, "-9.0", None]
    assert on_rows(model, [[cell] for cell in cells]) == ([7] * 4, [])
    assert answers(model, Table.from_columns({"g": cells})) == ([7] * 4, [])


def test_the_decimal_mark_of_training_settles_text_but_no_number(store, german):
    assert on_file(german, "area\n1.200\n") == on_rows(german, [["1.200"]]) == ([12], [])
    assert answers(german, Table.from_columns({"area": ["1.200"]})) == ([12], [])
    assert on_dataset(german, store("area,y\n1.200,1\n2.345,2\n"))["area"] == [1200, 2345]
    assert on_rows(german, [[1.234], ["1,234"], ["1.5"]])[0] == [0.01234, 0.01234, 0.015]
    assert on_file(german, parquet_of({"area": [1.234]}))[0] == [0.01234]


def test_an_explicit_mark_overrides_that_of_training(store, german):
    assert on_file(german, "area\n1.200\n", decimal=".")[0] == [0.012]
    assert on_rows(german, [["1.200"]], decimal=".")[0] == [0.012]
    assert on_dataset(german, store("area,y\n1.200,1\n", decimal="."))["area"] == [1.2]


def test_a_file_that_shows_the_other_mark_gets_a_warning_and_the_same_values(german):
    scored = score_file("area,other\n1.200,0.5\n", german.predictor)
    assert columns_of(scored.table) == {"area": [1200]}
    assert [notice.code for notice in scored.notices] == ["mixed_decimal_marks"]


@pytest.mark.parametrize(
    ("content", "value"),
    [('x\n"1,200"\n2.5\n', 1.2), ("x;z\n1.200;9,5\n", 1200), ("x;z\n1.200;9\n", 1200)],
)
def test_other_cells_never_settle_a_mark_that_training_did_not_show(coded, content, value):
    with refused("ambiguous_number", "row 1", "read.decimal"):
        on_file(coded, content)
    assert on_file(coded, content, decimal=",")[0] == [value / 10, 0.25][: content.count("\n") - 1]


def test_a_model_from_before_reading_rules_still_lets_the_file_show_its_mark():
    assert columns_of(score_file("x;z\n1.200;9,5\n", predictor_of("x")).table) == {"x": [1200]}


@pytest.mark.parametrize("cell", ["¥100", "100 EUR", "100%"])
def test_another_unit_than_that_of_training_is_refused(store, cell):
    model = store("x,y\n$10,1\n$30,3\n$200,20\n").train()
    assert on_rows(model, [["$100"], ["100 USD"], ["100"], [100]]) == ([10] * 4, [])
    for score in (
        lambda: on_rows(model, [[cell]]),
        lambda: on_file(model, f"x\n$1\n{cell}\n"),
        lambda: on_dataset(model, store(f"x,y\n{cell},1\n")),
        lambda: model.scorer().predict(Table.from_columns({"x": [cell]})),
    ):
        with refused("not_a_number", "'x'", "trained on values in $"):
            score()


def test_flags_that_were_trained_as_a_number_are_scored_as_one(store):
    model = store("x,y\ntrue,3\nfalse,1\nTRUE,3\n").train(columns={"x": {"kind": "number"}})
    assert on_rows(model, [[True], ["False"], [1]]) == ([3, 1, 3], [])
    assert on_file(model, "x\nTRUE\nfalse\n1\n") == ([3, 1, 3], [])


@pytest.mark.parametrize("form", ["csv", "tsv", "json", "parquet", "xlsx"])
@pytest.mark.parametrize("blank", [0, 1])
def test_a_blank_row_keeps_its_place(form, blank):
    rows = [[1, 2], [4, 5]]
    rows.insert(blank, [None, None])
    table = score_file(FORMATS[form]([["a", "b"], *rows]), predictor_of("a", "b")).table
    assert [list(row) for row in zip(*columns_of(table).values(), strict=True)] == rows


@pytest.mark.usefixtures("small_pieces")
def test_only_empty_lines_and_bare_separators_at_the_end_are_not_rows():
    content = "a,b\n1,2\n\n \n" + ",\n" * 3000 + '4,5\n"",""\n' + ",\n" * 3000
    columns = columns_of(score_file(content, predictor_of("a", "b")).table)
    assert columns["a"] == [1, *[None] * 3000, 4, None]


def test_blank_rows_cannot_make_a_vast_table():
    names = [f"x{n}" for n in range(300)]
    content = ",".join(names) + "\n" + ",\n" * 100_000 + "1," * 300
    with refused("table_too_sparse", status=413):
        score_file(content, predictor_of(*names))


def test_a_row_that_looks_like_totals_is_scored_and_in_an_evaluation_named(store):
    model = store("g,x,y\nShell,1,2\nTotal,2,5\nTotal,3,7\nShell,4,8\nTotal,9,19\n").train()
    content = "g,x,y\nShell,5,1\nShell,10,1\nShell,20,1\nTotal,35,\n"
    scored = score_file(content, model.predictor)
    assert (answers(model, scored.table)[0], scored.notices) == ([10, 20, 40, 71], [])
    labelled = score_file(content, model.predictor, spec=model.spec)
    assert (len(labelled.table), [n.code for n in labelled.notices]) == (4, ["totals_row"])


def test_a_long_category_is_not_matched_through_a_float(store):
    known, near = 2234567890123456789, 2234567890123456700
    model = store("id,y\n" + f"{known},1\n7,3\n" * 2).train(categorical=["id"])
    expected = ([1, 2], ["unseen_category"])
    assert on_rows(model, [[known], [near]]) == expected
    assert on_file(model, parquet_of({"id": [known, near]})) == expected
    assert answers(model, Table.from_columns({"id": np.array([known, near])})) == expected


def test_one_and_zero_are_true_and_false(store):
    model = store("flag,y\n" + "True,3\nFalse,1\n" * 2).train()
    assert on_rows(model, [[1], [0]]) == on_file(model, "flag\n1\n0\n") == ([3, 1], [])


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_a_timestamp_is_one_level_in_any_spelling(store, unit):
    moments = [datetime.datetime(2024, 1, 2), datetime.datetime(2024, 1, 2, 10, 30)]
    content = parquet_of({"at": pa.array(moments * 2, pa.timestamp("ms")), "y": [1, 3] * 2})
    model = store(content).train(categorical=["at"])
    cells = ["2024-01-02", "2024-01-02T10:30", "2024-01-02T11:30:00.000+01:00"]
    assert on_rows(model, [[cell] for cell in cells]) == ([1, 3, 3], [])
    assert on_file(model, parquet_of({"at": pa.array(moments, pa.timestamp(unit))})) == ([1, 3], [])
    library = Table.from_columns({"at": np.array(moments, f"datetime64[{unit}]")})
    assert answers(model, library) == ([1, 3], [])
    assert on_rows(model, [["2024-01-02 10:30:00.5"]]) == ([2], ["unseen_category"])


def test_the_library_takes_decimals_and_the_blanks_of_pandas():
    pandas = pytest.importorskip("pandas")
    columns = {
        "money": [Decimal("1.10"), Decimal("NaN"), Decimal(3)],
        "word": pandas.array(["a", pandas.NA, "b"], dtype="string"),
        "count": pandas.array([1, pandas.NA, 3], dtype="Int64"),
        "day": pandas.to_datetime(["2024-01-02 00:00", None, "2024-01-03 10:30"]),
    }
    assert columns_of(Table.from_columns(columns)) == {
        "money": [1.1, None, 3],
        "word": ["a", None, "b"],
        "count": [1, None, 3],
        "day": ["2024-01-02", None, "2024-01-03 10:30:00"],
    }


def test_a_file_with_no_header_is_scored_by_position_or_by_the_names_given():
    model, values = predictor_of("a", "b"), {"a": [1, 4], "b": [2, 5]}
    with refused("missing_header", "read.header"):
        score_file("1,2\n4,5\n", model)
    assert columns_of(score_file("1,2\n4,5\n", model, {"header": False}).table) == values
    assert columns_of(score_file("2,1\n5,4\n", model, {"names": ["b", "a"]}).table) == values


def test_a_near_name_is_suggested():
    with refused("missing_feature", "Did you mean 'Total_Charges'?"):
        from_rows([{"Total_Charges": 1, "tenure": 2}], predictor_of("TotalCharges", "tenure"))
