"""Files with no header, with descriptions below it, or with spaces and long texts for fields."""

import pytest

from app.tables.options import ReadOptions
from models_core.errors import DataError
from tests.tables.helpers import FORMATS, advised, csv_of, refused

ROWS = [[5.1, 3, "a"], [4.9, None, "b"], [6.2, 4, "a"]]
COLUMNS = [[5.1, 4.9, 6.2], [3, None, 4], ["a", "b", "a"]]
SHEETS_AND_TEXT = ["csv", "tsv", "csv.gz", "xlsx"]
CARS = (
    '18.0   8   307.0   3504.\t"hudson, big"\n'
    '25.0   4   ?       2046.\t"ford pinto"\n'
    '31.5   4   71.00   1990.\t"mini"\n'
)


@pytest.mark.parametrize("form", SHEETS_AND_TEXT)
def test_a_file_with_no_header_is_refused_and_the_advice_reads_it(store, form):
    content = FORMATS[form](ROWS)
    with refused("missing_header", "line 1", "read.names") as caught:
        store(content)
    stored = store(content, **advised(caught.value.detail))
    assert stored.columns() == dict(zip(["x1", "x2", "x3"], COLUMNS, strict=True))
    assert stored.profile.warnings == []


@pytest.mark.parametrize("form", SHEETS_AND_TEXT)
@pytest.mark.parametrize("header", [{}, {"header": False}])
def test_names_name_the_columns_of_a_file_with_no_header(store, form, header):
    stored = store(FORMATS[form](ROWS), names=["size", " n", "kind"], **header)
    assert stored.columns() == dict(zip(["size", "n", "kind"], COLUMNS, strict=True))


def test_names_can_replace_a_header_and_leave_a_column_out(store):
    stored = store(csv_of([["a", "a", "a"], *ROWS]), header=True, names=["size", "", "kind"])
    assert stored.columns() == {"size": COLUMNS[0], "kind": COLUMNS[2]}


@pytest.mark.parametrize(
    ("names", "code"),
    [(["a", "b"], "ragged_rows"), (list("abcd"), "ragged_rows"), (list("aab"), "duplicate_column")],
)
def test_names_that_do_not_fit_are_refused(store, names, code):
    with refused(code, "read.names"):
        store(csv_of(ROWS), names=names)


@pytest.mark.parametrize("form", ["csv", "xlsx"])
def test_a_first_row_with_blanks_is_no_title_where_there_is_no_header(store, form):
    columns = store(FORMATS[form]([[1, None, None], *ROWS]), header=False).columns()
    assert (columns["x1"], columns["x3"]) == ([1, *COLUMNS[0]], [None, *COLUMNS[2]])


def test_a_title_above_rows_with_no_header(store):
    content = "Measurements\n" + csv_of(ROWS)
    with refused("ragged_rows", "line 1") as caught:
        store(content, header=False)
    assert store(content, header=False, **advised(caught.value.detail)).profile.rows == 3
    assert store(content, skip_rows=1).warnings() == ["missing_header"]


@pytest.mark.parametrize("form", ["json", "parquet"])
def test_formats_that_name_their_columns_refuse_these_options(store, form):
    with refused("option_not_applicable", "read.header"):
        store(FORMATS[form]([["a", "b", "c"], *ROWS]), header=False)


@pytest.mark.parametrize(
    "rows",
    [
        [["red", "big", "yes"], ["blue", "big", "no"], ["red", "small", "yes"]],
        [["ham", "see you soon"], ["spam", "win a prize"], ["ham", "on my way"]],
        [["2024-01-01", "a"], ["2024-01-02", "b"], ["2024-01-03", "c"]],
        [["NA", "a"], ["5", "b"], ["6", "a"]],
        [[0, 1, "yes"], [1, 1, "no"], [1, 0, "yes"]],
    ],
)
def test_names_that_recur_as_values_give_a_warning(store, rows):
    stored = store(csv_of(rows))
    assert stored.warnings() == ["missing_header"]
    assert store(csv_of(rows), **advised(stored.profile.warnings[0].message)).profile.rows == 3
    assert store(csv_of(rows), header=True).warnings() == []


def test_a_name_that_recurs_beside_a_sure_name_gives_no_warning(store):
    assert store("smoker,cost\nsmoker,5\nnon-smoker,3\n").warnings() == []


def test_a_first_row_that_repeats_a_word_names_the_option(store):
    content = "high,high,bad\nlow,high,good\n"
    with refused("duplicate_column") as caught:
        store(content)
    assert store(content, **advised(caught.value.detail)).columns()["x1"] == ["high", "low"]


def test_header_true_takes_numbers_for_names(store):
    assert store("10,20\n1,2\n", header=True).columns() == {"10": [1], "20": [2]}


def test_options_that_are_not_given_leave_an_idempotency_key_as_it_was():
    released = ["delimiter", "decimal", "encoding", "skip_rows", "sheet", "missing_values"]
    assert list(ReadOptions().model_dump()) == released


@pytest.mark.parametrize("header", ["", "x1 x2 x3 x4\tx5\n", "x1 x2 x3 x4 x5\n"])
@pytest.mark.parametrize("read", [{}, {"delimiter": " "}])
def test_runs_of_spaces_and_a_tab_before_a_quoted_name(store, header, read):
    assert store(header + CARS, header=bool(header), **read).columns() == {
        "x1": [18, 25, 31.5],
        "x2": [8, 4, 4],
        "x3": [307, None, 71],
        "x4": [3504, 2046, 1990],
        "x5": ["hudson, big", "ford pinto", "mini"],
    }


def test_spaced_rows_with_no_header_or_a_short_row_are_not_read_as_text(store):
    with refused("missing_header"):
        store(CARS)
    with refused("ragged_rows", "line 17"):
        store("a b c d e\n" + CARS * 5 + "1 2\n")


def test_spaces_inside_the_fields_of_a_tab_separated_file_stay(store):
    content = "net sales\tgross sales\n1 200\t1 500\n2 300\t2 900\n"
    assert store(content).columns() == {"net sales": [1200, 2300], "gross sales": [1500, 2900]}


@pytest.mark.parametrize("form", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("described", "lines"),
    [
        ([["Size of the flat", "Rent"], ["m2", "EUR"]], [2, 3]),
        ([["Size in 2020", "Rent in 2020"], ["", "EUR"], ["{id}", "{id}"]], [2, 3, 4]),
    ],
)
def test_all_rows_of_descriptions_are_advised_at_once(store, form, described, lines):
    content = FORMATS[form]([["x", "y"], *described, *([n, n % 3] for n in range(9))])
    with refused("units_row") as caught:
        store(content)
    assert advised(caught.value.detail) == {"skip_rows": lines}
    assert store(content, skip_rows=lines).columns()["x"] == list(range(9))


@pytest.mark.parametrize("read", [{}, {"skip_rows": 3}])
def test_each_advice_keeps_what_the_earlier_ones_left_out(store, read):
    table = [["g", "x", "y"], ["Your\ngroup", "Size", "Rent"], ["a", 1, 2], ["b", 2, 2], ["?"]]
    table += [["a", 4, 5], ["Total", 7, 9], ["Average", 2.33, 3], ["Source: us", "", ""]]
    content = "By,Ann,Lee\nFrom,the,ledger\n\n" + csv_of(table)
    for code in ("ragged_rows", "units_row", "totals_row"):
        with refused(code) as caught:
            store(content, **read)
        read = {"skip_rows": advised(caught.value.detail)["skip_rows"]}
    assert store(content, **read).columns() == {"g": list("aba"), "x": [1, 2, 4], "y": [2, 2, 5]}


def test_totals_can_be_kept_while_other_lines_are_skipped(store):
    content = "g,x\nname,kg\na,1\nb,2\nc,4\nTotal,7\n"
    with refused("totals_row") as caught:
        store(content, skip_rows=[2])
    assert advised(caught.value.detail) == {"skip_rows": [2, 6], "keep_totals": True}
    assert store(content, skip_rows=[2], keep_totals=True).columns()["x"] == [1, 2, 4, 7]


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("header", [[["text", "y"]], []])
def test_long_texts_with_line_breaks_are_read(store, delimiter, header):
    texts = ['Well, "fine"; or not,\n' * lines + "end" for lines in (10_000, 3, 40)]
    content = csv_of([*header, *([text, 1] for text in texts)], delimiter=delimiter)
    read = {} if header else {"names": ["text", "y"]}
    assert store(content, **read).columns() == {"text": texts, "y": [1, 1, 1]}


def test_names_that_contradict_the_order_of_the_files_own_are_refused(store):
    content, names = csv_of([["kind", "a", "size"], *ROWS]), ["size", "", "kind"]
    with pytest.raises(DataError, match="calls column 1 'size'"):
        store(content, header=True, names=names)
    stored = store(content, header=False, skip_rows=1, names=names)
    assert [column.name for column in stored.profile.columns] == ["size", "kind"]
