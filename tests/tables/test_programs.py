"""Files as R, pandas, databases and spreadsheet libraries write them."""

from types import SimpleNamespace

import pyarrow as pa
import pytest

from app.tables.scoring_input.datasets import evaluation_loaders
from app.tables.scoring_input.rows import from_rows
from tests.tables.helpers import (
    columns_of,
    csv_of,
    parquet_of,
    predictor_of,
    refused,
    score_file,
)

VALUES = {"g": ["a", "b", "a"], "x": [1.5, None, 3], "y": [2, 4, 7]}
CLEAN = "g,x,y\na,1.5,2\nb,NA,4\na,3,7\n"
R_TABLE = '"g" "x" "y"\n"1" "a" 1.5 2\n"2" "b" NA 4\n"3" "a" 3 7\n'
COUNTS = "g,x,y\n" + "".join(f"{'ab'[n % 2]},{n},{n * n}\n" for n in range(1, 10))


def one_column(cells, delimiter=","):
    return csv_of([["x", "y"], *([c, at % 2] for at, c in enumerate(cells))], delimiter=delimiter)


@pytest.mark.parametrize(
    ("content", "warnings"),
    [
        (R_TABLE, ["unnamed_column"]),
        (R_TABLE.replace(" ", "\t"), ["unnamed_column"]),
        (CLEAN.replace("\n", "\t\n"), []),
        (CLEAN.replace(",", ",\t"), []),
        (CLEAN.replace("NA", "\\N"), []),
        (CLEAN.replace("NA", "<NA>"), []),
        (CLEAN.replace("1.5", "CHF 1.50").replace("3", "3 CHF"), []),
        (CLEAN.replace("b,", "g,x,y\nb,"), ["repeated_header"]),
        ("Rows,3,1\nVersion,2,0\n\n" + CLEAN, []),
    ],
)
def test_an_export_gives_the_clean_files_values(store, content, warnings):
    stored = store(content)
    assert (stored.columns(), stored.warnings()) == (VALUES, warnings)
    assert columns_of(score_file(content, predictor_of("x", "y", g=["a", "b"])).table) == VALUES


def test_a_header_that_lacks_its_last_name_is_not_shifted(store):
    with refused("ragged_rows"):
        store('"id","x"\n"1","5","7"\n"2","6","8"\n')


def test_one_column_with_three_decimals_is_not_in_doubt():
    assert columns_of(score_file("x\n1.234\n2.345\n", predictor_of("x")).table)["x"][0] == 1.234


def test_a_last_zero_beside_a_whole_number_may_be_thousands(store):
    content = one_column(["950", "12.500"], "\t")
    with refused("ambiguous_number", "'12.500' in row 2"):
        store(content)
    assert store(content, decimal=",").columns()["x"] == [950, 12500]
    assert store(one_column(["9.500", "12.500"], "\t")).columns()["x"] == [9.5, 12.5]


@pytest.mark.parametrize("header", ["1,2,3,g", "400,410,420,g", "2022,2021,2019,g", "a,b,2020,g"])
def test_a_series_of_numbers_names_columns(store, header):
    assert list(store(f"{header}\n5,6,7,a\n8,9,1,b\n").types) == header.split(",")


@pytest.mark.parametrize("content", ["1,2,3\n4,5,6\n", "1,2,3,a\n4,5,6,a\n", "FR,2020\nDE,2021\n"])
def test_a_series_of_numbers_can_be_data(store, content):
    with refused("missing_header"):
        store(content)


@pytest.mark.parametrize(
    "last", ["All,45,285", "Total (9 rows),45,285", ",,285", "Total,45,285\nAverage,5,31.67"]
)
def test_other_forms_of_totals_are_refused(store, last):
    with refused("totals_row", "line 11"):
        store(f"{COUNTS}{last}\n")


def test_a_full_row_that_adds_up_is_data(store):
    assert store("g,y\n" + "a,1\nb,2\n" * 5 + "a,15\n").warnings() == []
    stored = store(COUNTS + "a,45,285\n")
    assert (stored.profile.rows, stored.warnings()) == (10, ["totals_row"])
    with refused("totals_row"):
        store("a,b,c\n" + "1,2,3\n" * 9 + "9,18,27\n")


@pytest.mark.parametrize(
    "cells",
    [
        [*[n % 5 for n in range(30)], "about 5", "ten", "unknown"],
        [1, 2, 3, 4, 5, 6, "-", "-", "-"],
        [*(f"{n}.5" for n in range(100)), *(f"about {n}" for n in range(25))],
    ],
)
def test_strays_do_not_turn_measurements_into_categories(store, cells):
    with refused("not_a_number", "'x'"):
        store(one_column(cells)).columns()


@pytest.mark.parametrize(
    "date",
    [
        "31JAN2024",
        "1. März 2024",
        "5 de enero de 2024",
        "1. MÄRZ 2024",
        "3 Okt 2018",
        "3 juil. 2018",
    ],
)
def test_dates_of_other_programs_and_languages(store, date):
    assert store(one_column([date, date])).types["x"] == "date"


@pytest.mark.parametrize(
    ("cell", "kind"),
    [
        ("31st Jan 2024", "date"),
        ("31.1.24", "date"),
        ("1998 Q1", "date"),
        ("5 apples 2020", "text"),
        ("2024-13-45", "text"),
    ],
)
def test_a_column_holds_dates_if_the_reader_of_dates_says_so(store, cell, kind):
    assert store(one_column([cell, cell])).types["x"] == kind


def test_a_number_is_one_category_however_it_is_written(store):
    stored = store(one_column(["10", "10,0", "2,5", "NA"], ";"))
    assert stored.columns(categorical=["x"])["x"] == ["10", "10", "2.5", None]
    model = predictor_of(x=["2.5", "10"])
    assert columns_of(score_file("x;y\n2,5;1\n", model).table) == {"x": ["2.5"]}
    assert columns_of(from_rows([{"x": "2,5"}], model).table) == {"x": ["2.5"]}


@pytest.mark.parametrize(("levels", "value"), [(["EU", "NA"], "NA"), (["1", "2"], None)])
def test_a_column_of_only_na_is_evaluated_as_the_model_reads_it(store, levels, value):
    stored = store("x,y\nNA,1\nNA,2\n")
    model = SimpleNamespace(predictor=predictor_of(x=levels), spec=stored.spec())
    (load,) = evaluation_loaders(stored.url, stored.profile, model)
    assert columns_of(load())["x"] == [value, value]


@pytest.mark.parametrize(("unit", "ticks"), [("ms", 1500), ("ns", 1_500_000_000)])
def test_a_duration_is_in_seconds_whatever_its_unit(store, unit, ticks):
    stored = store(parquet_of({"y": pa.array([ticks, None], pa.duration(unit))}))
    assert stored.columns() == {"y": [1.5, None]}
