"""Which type a column gets, and the values that it gives."""

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.tables.column_types.parsing import parse
from app.tables.readers.cells import cells_of
from models_core.columns.parsing import is_number, read_number
from tests.tables.helpers import FORMATS, csv_of, refused


def one_column(cells):
    """As the column `x`, beside a target."""
    return csv_of([["x", "y"], *([cell, at % 2] for at, cell in enumerate(cells))])


def typed(values):
    return [(type(value), value) for value in values]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1,234,567.25", 1234567.25),
        ("12,34,567", 1234567),
        ("(5.5)", -5.5),
        ("5.5-", -5.5),
        ("-$1,200.50", -1200.5),
        ("$-3", -3),
        ("$ (3.50)", -3.5),
        ("R$ 7", 7),
        ("7.5 €", 7.5),
        ("0.07%", 0.0007),
        ("5.", 5),
    ],
)
def test_written_numbers(text, value):
    assert read_number(text).point == value


@pytest.mark.parametrize(
    "text",
    [
        "1,23,4",
        "1.2.3",
        "1 2",
        "--1",
        "(-1)",
        "(1",
        "1e999",
        "inf",
        "1_000",
        "10²",
        "½",
        "$5%",
        "-",
    ],
)
def test_texts_that_are_no_number(text):
    assert not is_number(text)


@pytest.mark.parametrize("words", [0, 101, 501])
@settings(max_examples=40)
@given(st.lists(st.text("0123456789.,-+e $%(", max_size=9).map(str.strip), min_size=1, max_size=4))
def test_a_column_is_parsed_as_its_cells_are_one_by_one(words, texts):
    # With this many different words, Arrow picks out the cells that may be numbers.
    parsed = parse(cells_of([*texts, *(f"a-{n}" for n in range(words))]))
    texts = [*texts, *["a"] * words]
    readings = [read_number(text) for text in texts]
    assert parsed.point.tolist() == pytest.approx([r.point for r in readings], 0, 0, nan_ok=True)
    assert parsed.comma.tolist() == pytest.approx([r.comma for r in readings], 0, 0, nan_ok=True)


@given(st.lists(st.tuples(st.integers(), st.integers(0, 10**25), st.integers(-99, 99)), min_size=1))
def test_numbers_are_correctly_rounded_under_either_mark(parts):
    texts = [f"{whole}.{fraction}e{power}" for whole, fraction, power in parts]
    exact = [float(Fraction(text)) for text in texts]
    assert parse(cells_of(texts)).point.tolist() == exact
    assert parse(cells_of([text.replace(".", ",") for text in texts])).comma.tolist() == exact


def test_words_for_missing_count_only_in_a_numeric_column(store):
    words = ["NA", "N/A", "NaN", "null", "?", "n/a", "Null"]
    numeric, text = store(one_column([*words, "", "5"])), store(one_column([*words, "", "EU"]))
    assert numeric.columns()["x"] == [None] * 8 + [5]
    assert text.columns()["x"] == [*words, None, "EU"]
    assert [stored.profile.columns[0].missing for stored in (numeric, text)] == [8, 1]


@pytest.mark.parametrize(
    "stray",
    ["about 5", "#DIV/0!", "#N/A", "inf", "1e999", "5 kg", "12%", "TRUE", "-", "2024-01-05"],
)
@pytest.mark.parametrize("rows", [3, 200])
def test_a_stray_cell_is_named_and_blocks_only_a_training_that_uses_it(store, stray, rows):
    stored = store(csv_of([["a", "x", "y"], *([n, n % 7, 1] for n in range(rows)), [0, stray, 1]]))
    assert stored.types["x"] == "number"
    assert [(w.code, w.rows) for w in stored.profile.warnings] == [("not_a_number", [rows + 1])]
    with refused("not_a_number", f"{stray!r} in row {rows + 1} (line {rows + 2})", "'x'"):
        stored.columns()
    assert list(stored.columns(features=["a"])) == ["a", "y"]
    assert stored.warnings(features=["a"]) == []
    assert stored.columns(categorical=["x"])["x"][-2:] == [str((rows - 1) % 7), stray]


@pytest.mark.parametrize(
    "cells",
    [
        [f"{n}.5 kg" for n in range(10)],
        [*range(30), *["unknown"] * 60],
        [1, 2, *["#DIV/0!"] * 20],
        ["$5", "$6", "€7"],
        ["5%", "6%", "7"],
    ],
)
def test_numbers_with_many_strays_do_not_become_categories(store, cells):
    with refused("not_a_number", "'x'"):
        store(one_column(cells)).columns()


@pytest.mark.parametrize(
    ("cells", "warnings"),
    [
        (["0", "1", "2", "3+"] * 10, ["mixed_values"]),
        ([*map(str, range(1000, 1070)), *(f"PC {n}" for n in range(30))], ["mixed_values"]),
        ([f"{n % 6} kg" for n in range(60)], ["mixed_values"]),
        (["36 months", "60 months"] * 10, []),
        (["1st", "2nd", "3rd"], []),
        (["4a", "4b", "5a", "5b"], []),
        ([f"{n:04}-VHVEG" for n in range(2000)], []),
        (["#FF0000", "#AB12CD", "#NoFilter"], []),
        (["pro", "basic", "pro."], ["similar_levels"]),
    ],
)
def test_codes_with_digits_are_categories(store, cells, warnings):
    stored = store(one_column(cells))
    assert stored.columns()["x"] == cells
    assert stored.warnings() == warnings


def test_percentages_are_fractions_with_a_warning(store):
    stored = store(one_column(["12%", "0", "7.5 %"]))
    assert stored.columns()["x"] == [0.12, 0, 0.075]
    assert stored.warnings() == ["percent_values"]


def test_leading_zeros_survive_as_categories(store):
    stored = store(one_column(["01234", "90210", "NA"]))
    assert stored.columns()["x"] == ["01234", "90210", None]
    assert stored.columns(categorical=["x"])["x"] == ["01234", "90210", None]
    assert stored.warnings(categorical=["x"]) == []


def test_a_decimal_comma_beside_decimal_points_gives_a_warning(store):
    assert store('x,y\n"1,2",0.5\n3,1.5\n').warnings() == ["mixed_decimal_marks"]


@pytest.mark.parametrize("form", ["csv", "json", "parquet"])
def test_huge_integers_stay_apart_as_categories(store, form):
    huge = [2**53, 2**53 + 1, 2**62 + 1]
    stored = store(FORMATS[form]([["x", "y"], *([n, 1] for n in huge)]), f"data.{form}")
    assert stored.columns(categorical=["x"])["x"] == huge
    assert stored.columns()["x"] == [float(n) for n in huge]


@pytest.mark.parametrize(
    "date",
    [
        "2024-01-31",
        "2024-01-31T10:15:00Z",
        "2024/01/31 10:15",
        "31/01/2024",
        "1/31/24 3:05 PM",
        "31.01.2024",
        "31 Jan 2024",
        "31-Jan-24",
        "January 31, 2024",
        "2024-01",
    ],
)
def test_dates_have_their_own_type(store, date):
    assert store(one_column([date, date, "", "NA"])).types["x"] == "date"
    many = [*[date] * 300, *(f"a-{n}" for n in range(500))]
    assert parse(cells_of(many)).dates == 300


def test_booleans_in_any_case_are_the_same_levels(store):
    stored = store(one_column(["TRUE", "False", "true", "", "NA"]))
    assert stored.types["x"] == "boolean"
    assert typed(stored.columns()["x"]) == typed([True, False, True, None, "NA"])


def test_accents_are_composed_in_levels_and_left_alone_in_labels(store):
    stored = store("x,y\ncafe\u0301,cafe\u0301\n")
    assert stored.columns(algorithm="logistic") == {"x": ["caf\xe9"], "y": ["cafe\u0301"]}


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["0", "-1", "12", "NA"], [0, -1, 12, None]),
        (["0.0", "1.0"], ["0.0", "1.0"]),
        (["01", "2"], ["01", "2"]),
        (["+1", "-1"], ["+1", "-1"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1e2", "5"], ["1e2", "5"]),
        (["True", "False"], ["True", "False"]),
        (["NA", "EU", ""], ["NA", "EU", None]),
        (["1", "X", "2"], ["1", "X", "2"]),
    ],
)
def test_labels_of_a_text_file_are_plain_integers_or_keep_their_text(store, cells, labels):
    columns = store(one_column(cells)).columns(algorithm="logistic", target="x")
    assert typed(columns["x"]) == typed(labels)


@pytest.mark.parametrize("form", ["json", "parquet", "xlsx"])
@pytest.mark.parametrize("labels", [[0, 1], [0.5, 1.5], [True, False], ["0", "1"], ["01", "true"]])
def test_typed_labels_keep_their_type(store, form, labels):
    rows = [["x", "y"], [1, labels[0]], [2, labels[1]], [4, None]]
    columns = store(FORMATS[form](rows), f"data.{form}").columns(algorithm="logistic")
    assert typed(columns["y"]) == typed([*labels, None])


def test_a_rare_word_among_numeric_labels_is_not_a_class(store):
    with refused("not_a_number", "'#REF!' in row 41"):
        store(one_column([0, 1] * 20 + ["#REF!"])).columns(algorithm="logistic", target="x")


def test_the_profile_gives_type_missing_and_range_or_levels(store):
    size, plan = store("size,plan\n2,b\nNA,a\n-1.5,b\n2,\n").profile.columns
    assert (size.type, size.missing, size.distinct) == ("number", 1, 2)
    assert (size.minimum, size.maximum) == (-1.5, 2)
    assert (plan.type, plan.missing, plan.distinct) == ("text", 1, 2)
    assert [(top.level, top.count) for top in plan.top_levels] == [("b", 2), ("a", 1)]
