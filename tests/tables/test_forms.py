"""A file as people save it gives the clean file's values, or a message that says what to do."""

import csv

import pytest

from models_core.errors import DataError
from tests.tables.helpers import columns_of, csv_of, predictor_of, refused, score_file

ROWS = [
    ["plan", "seats", "price"],
    ["basic", "3", "1234.5"],
    ["café, pro", "1500", "20.25"],
    ["basic", "7", "-3.125"],
    ["team", "12", "0.5"],
]
CLEAN = csv_of(ROWS)
VALUES = {
    "plan": ["basic", "café, pro", "basic", "team"],
    "seats": [3, 1500, 7, 12],
    "price": [1234.5, 20.25, -3.125, 0.5],
}
MODEL = predictor_of("seats", "price", plan=["basic", "café, pro", "team"])
HEADER, BODY = CLEAN.split("\n", 1)


def with_numbers(seats, price, delimiter=","):
    rows = zip(VALUES["plan"], ["3", seats, "7", "12"], price.split("|"), strict=True)
    return csv_of([ROWS[0], *rows], delimiter=delimiter)


SAME = {
    "clean": CLEAN,
    "semicolons": csv_of(ROWS, delimiter=";"),
    "tabs": csv_of(ROWS, delimiter="\t"),
    "bars": csv_of(ROWS, delimiter="|"),
    "Excel's separator line": "sep=:\n" + csv_of(ROWS, delimiter=":"),
    "byte-order mark": "\ufeff" + csv_of(ROWS, quoting=csv.QUOTE_ALL),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "doubled CR": CLEAN.replace("\n", "\r\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "all quoted": csv_of(ROWS, quoting=csv.QUOTE_ALL),
    "spaces round values": csv_of([[f" {cell}\xa0" for cell in row] for row in ROWS]),
    "spaces round quotes": csv_of(ROWS, quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "NUL padding": CLEAN.replace("team", "team\0\0"),
    "blank rows": "\n\n" + CLEAN.replace("\n", "\n\n  \n"),
    "separators above and below": ",,\n" + CLEAN + ",,\n,\n\n,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separator in the header": HEADER + ",\n" + BODY,
    "trailing separators in the rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "empty first column": csv_of([["", *row] for row in ROWS]),
    "other column order": csv_of([row[::-1] for row in ROWS]),
    "names in capitals": HEADER.upper() + "\n" + BODY,
    "title": "Sales 2024\n\n" + CLEAN,
    "title padded by a spreadsheet": "Sales 2024,,\n,,\n" + CLEAN,
    "title and a margin": csv_of([["", "", "", "", *row] for row in [["Sales", "", ""], *ROWS]]),
    "end-of-file mark": CLEAN + "\x1a",
    "title with commas": "Sales, by plan\n" + csv_of(ROWS, delimiter=";"),
    "export details": "Exported,2024-05-01\nBy,Ann\nRows,4\n\n" + CLEAN,
    "details as wide as the table": "Exported,by,Ann\nFrom,the,ledger\n\n" + CLEAN,
    "comments": "# made by a script\n# version 2\n" + CLEAN,
    "group names above the header": "Customer,Order,\n" + CLEAN,
    "decimal commas": with_numbers("1500", "1234,5|20,25|-3,125|0,5", ";"),
    "quoted decimal commas": with_numbers("1500", "1234,5|20,25|-3,125|,5"),
    "thousands commas": with_numbers("1,500", "1,234.5|20.25|-3.125|0.5"),
    "thousands points": with_numbers("1.500", "1.234,5|20,25|-3,125|0,5", ";"),
    "quoted thousands points": with_numbers("1.500", "1.234,5|20,25|-3,125|0,5"),
    "thousands spaces": with_numbers("1\u202f500", "1\xa0234,5|20,25|-3,125|0,5", ";"),
    "thousands apostrophes": with_numbers("1'500", "1’234.5|20.25|-3.125|0.5"),
    "exponents": with_numbers("1.5E+03", "1.2345e3|2025e-2|-3.125e0|+.5"),
    "accountants' signs": with_numbers("$1,500", "$1,234.50|$20.25|($3.125)|$0.50"),
    "other minus signs": with_numbers("１５００", "1234.5|20.25|−3.125|0.5"),
}

SETTLED = {
    "Windows encoding": (
        CLEAN.encode("cp1252"),
        ["wrong_encoding", "row 2 (line 3)", "'plan'", "read.encoding"],
        {"encoding": "cp1252"},
    ),
    "UTF-16": (
        CLEAN.encode("utf-16"),
        ["wrong_encoding", "line 1", "read.encoding"],
        {"encoding": "utf-16"},
    ),
    "UTF-16 with no mark": (
        CLEAN.encode("utf-16-le"),
        ["wrong_encoding", "line 1", "read.encoding"],
        {"encoding": "utf-16-le"},
    ),
    "units row": (
        f"{HEADER}\n,count,EUR\n{BODY}",
        ["units_row", "row 1 (line 2)", "'seats'", "[2]", "read.skip_rows"],
        {"skip_rows": [2]},
    ),
    "short row": (
        CLEAN.replace("team", "basic,4\nteam"),
        ["ragged_rows", "row 4 (line 5)", "'price'", "read.skip_rows"],
        {"skip_rows": [5]},
    ),
    "long row": (
        CLEAN.replace("team", "basic,4,1,5\nteam"),
        ["ragged_rows", "row 4 (line 5)", "'price'", "read.delimiter"],
        {"skip_rows": [5]},
    ),
    "long row among trailing separators": (
        CLEAN.replace("\n", ",\n") + "basic,1,500,2.5\n",
        ["ragged_rows", "row 5 (line 6)"],
        {"skip_rows": [6]},
    ),
    "unclosed quote": (
        CLEAN + 'basic,1,"2\n',
        ["unclosed_quote", "line 6"],
        {"skip_rows": [6]},
    ),
    "stray quote that swallows rows": (
        f'{HEADER}\n"big,1,2\n{BODY}',
        ["unclosed_quote", "line 2"],
        {"skip_rows": [2]},
    ),
    "stray cell": (
        CLEAN + "basic,about 5,2\n",
        ["not_a_number", "'about 5' in row 5 (line 6)", "'seats'", "read.missing_values"],
        {"skip_rows": [6]},
    ),
    "rare separator": (
        csv_of(ROWS, delimiter="~", quoting=csv.QUOTE_NONE),
        ["ragged_rows", "read.delimiter"],
        {"delimiter": "~"},
    ),
}

TOTALS = {
    "totals row": (
        CLEAN + "Total,1522,1252.125\n",
        ["totals_row", "row 5 (line 6)", "'plan'", "[6]", "read.skip_rows"],
        {"skip_rows": [6]},
    ),
    "totals row with no label": (
        CLEAN + ",1522,1252.125\n",
        ["totals_row", "row 5 (line 6)", "'seats'"],
        {"skip_rows": [6]},
    ),
    "row of averages": (
        CLEAN + "Average,380.5,313.03\n",
        ["totals_row", "row 5 (line 6)"],
        {"skip_rows": [6]},
    ),
}


@pytest.fixture(params=["training", "scoring"])
def read(request, store):
    """The columns that a file gives, by the clean file's names."""

    def for_training(content, **options):
        columns = store(content, **options).columns(target="price")
        return {name.lower(): values for name, values in columns.items()}

    def for_scoring(content, **options):
        return columns_of(score_file(content, MODEL, options).table)

    return for_training if request.param == "training" else for_scoring


@pytest.mark.parametrize("form", SAME)
def test_a_form_gives_the_clean_files_values(read, form):
    assert read(SAME[form]) == VALUES


@pytest.mark.parametrize("form", SAME)
def test_a_form_adds_no_warning_to_the_model(store, form):
    assert store(SAME[form]).warnings(target="price") == []


@pytest.mark.parametrize("form", SETTLED)
def test_a_doubtful_form_is_refused_and_the_option_named_settles_it(read, form):
    content, message, options = SETTLED[form]
    with refused(*message):
        read(content)
    assert read(content, **options) == VALUES


@pytest.mark.parametrize("form", TOTALS)
def test_totals_are_refused_in_training_and_the_option_named_settles_it(store, form):
    content, message, options = TOTALS[form]
    with refused(*message):
        store(content)
    assert store(content, **options).columns() == VALUES


def test_training_leaves_out_rows_of_separators(store):
    assert store(CLEAN.replace("team", ",,\n,\nteam")).columns() == VALUES


@pytest.mark.parametrize(
    ("content", "as_point", "as_comma"),
    [
        ('plan,seats,price\na,1,"1,234"\nb,2,950\n', 1234, 1.234),
        ("plan;seats;price\na;1;1,234\nb;2;950\n", 1234, 1.234),
        ("plan;seats;price\na;1;1.234\nb;2;950\n", 1.234, 1234),
        ('plan,seats,price\na,"1,0",1.234\nb,2,950\n', None, 1234),
    ],
)
def test_an_ambiguous_number_is_never_guessed(read, content, as_point, as_comma):
    with refused("ambiguous_number", "'price'", "row 1 (line 2)", "read.decimal"):
        read(content)
    assert read(content, decimal=",")["price"] == [as_comma, 950]
    if as_point:
        assert read(content, decimal=".")["price"] == [as_point, 950]


def test_three_decimals_in_a_comma_separated_file_are_decimals(read):
    assert read("plan,seats,price\na,1,1.234\nb,2,950\n")["price"] == [1.234, 950]


def test_a_column_with_both_decimal_marks_names_the_odd_cell(store):
    with refused("not_a_number", "'2,5' in row 3", "read.decimal"):
        store("plan;seats;price\na;1;1.5\nb;2;3.25\nc;3;2,5\n").columns()


def test_a_title_as_wide_as_the_table_needs_skip_rows(read):
    content = "Sales,by,plan\n" + CLEAN
    with pytest.raises(DataError, match=r"read\.skip_rows"):
        read(content)
    assert read(content, skip_rows=1) == VALUES


def test_unquoted_decimal_commas_do_not_pass_for_a_title(read):
    with refused("ragged_rows", "row 1 (line 2)"):
        read("plan,seats,price\na,1,1,5\nb,2,3,25\nc,3,2,5\n")


@pytest.mark.parametrize("content", ["basic,3,1.5\npro,4,2.5\n", "Title\n5.1,3,1.5\n4.9,4,2.5\n"])
def test_data_is_never_taken_for_the_header(read, content):
    with refused("ragged_rows" if "Title" in content else "missing_header", "line 1"):
        read(content)


@pytest.mark.parametrize("content", ["", "\n\n", ",,\n", "plan,seats,price\n", "\ufeff"])
def test_a_file_with_no_rows_is_refused(read, content):
    with refused("no_rows"):
        read(content)


def test_a_name_given_twice_is_refused(read):
    with refused("duplicate_column", "'seats'", "line 1"):
        read("plan,seats,seats ,price\na,1,2,3\n")


def test_listed_missing_values_apply_to_every_column(read):
    content = "plan,seats,price\n-,-999.0,about 5\nb,2,3\n"
    columns = read(content, missing_values=["-", "about 5", -999])
    assert columns == {"plan": [None, "b"], "seats": [None, 2], "price": [None, 3]}


def test_line_breaks_and_quotes_inside_a_value_are_kept(read):
    content = 'plan,seats,price\n"two\r\n\r\nlines, ""quoted""",1,2\n5" pipe,3,4\n'
    assert read(content)["plan"] == ['two\n\nlines, "quoted"', '5" pipe']


@pytest.mark.parametrize(
    "rows",
    [
        "a,1,2\nb,2,4\na,3,6\n",
        "a,1,2\nb,1,2\na,2,4\nb,4,8\n",
        "a,0,0\n" * 9 + "a,1,1\nb,1,1\n",
        "Good,5,2\nPoor,1,\nGood,7,9\nAverage,4,\n",
        "Shell,1,7\nEsso,2,5\nTotal,4,6\n",
        "".join(f"a,{2**n},{3 * 2**n}\n" for n in range(30)),
    ],
)
def test_rows_that_only_resemble_totals_are_data(read, rows):
    assert len(read(f"{HEADER}\n{rows}")["price"]) == rows.count("\n")


def test_an_empty_list_of_lines_keeps_a_row_that_looks_like_totals(read):
    assert read(CLEAN + "Total,1522,1252.125\n", skip_rows=[])["seats"][-1] == 1522


def test_a_padded_note_below_the_table_gives_a_warning(store):
    content = CLEAN + ",,\nSource: sales system,,\n"
    (notice,) = store(content).profile.warnings
    assert (notice.code, notice.rows) == ("note_row", [5])
    assert "[7]" in notice.message
    assert store(content).warnings(target="plan", algorithm="lda") == ["note_row"]
    assert store(content, skip_rows=[7]).columns() == VALUES


@pytest.mark.parametrize("row", ["solo,,", '"café, pro",,', "new plan,2,"])
def test_a_last_row_with_blanks_is_no_note(store, row):
    assert store(f"{CLEAN}{row}\n").warnings() == []


@pytest.mark.parametrize(
    ("name", "cells", "is_date"),
    [
        ("opened", [20240131, 19991201, "", 20240229], True),
        ("OrderDate", [45322, 45323.5, 44000], True),
        ("start_date", [45322, 45323, 44000], True),
        ("revenue", [20240131, 19991201, 20241301], False),
        ("revenue", [20240131, 19991201, 20240101.5], False),
        ("salary", [45322, 45323, 44000], False),
        ("updates", [45322, 45323, 44000], False),
        ("sales_to_date", [45322, 45323, 44000], False),
        ("date", [1, 2, 31], False),
    ],
)
def test_dates_that_are_read_as_numbers_give_a_warning(store, name, cells, is_date):
    stored = store(csv_of([[name, "y"], *([cell, 1] for cell in cells)]))
    assert stored.columns()[name] == [cell or None for cell in cells]
    assert stored.warnings() == ["date_as_number"] * is_date
    assert stored.warnings(categorical=[name]) == []


def test_totals_between_the_rows_give_a_warning(store):
    stored = store(f"{HEADER}\na,1,2\na,2,3\nSubtotal,3,5\n{BODY}")
    assert stored.warnings() == ["totals_row"]


def test_columns_lined_up_with_spaces_are_read(store):
    stored = store("size   price\n  1.5   10\n 12     20\n")
    assert stored.columns() == {"size": [1.5, 12], "price": [10, 20]}


@pytest.mark.parametrize("header", ["0,1,2,label", "2019,2020,2021,label"])
def test_numbered_columns_are_a_header(store, header):
    assert list(store(f"{header}\n5,6,7,a\n8,9,1,b\n").types) == header.split(",")


def test_skip_rows_says_that_any_line_is_the_header(store):
    assert store("10,20\n1,2\n", skip_rows=0).columns() == {"10": [1], "20": [2]}


def test_an_unnamed_row_index_is_left_out_with_a_warning(store):
    stored = store(",x,y\n0,5,1\n1,6,2\n")
    assert stored.columns() == {"x": [5, 6], "y": [1, 2]}
    assert stored.warnings() == ["unnamed_column"]


def test_names_that_differ_in_case_are_two_columns(store):
    assert store("x,X,y\n1,2,3\n").columns() == {"x": [1], "X": [2], "y": [3]}


def test_the_profile_says_where_the_header_was_found(store):
    (notice,) = store(SAME["title"]).profile.warnings
    assert notice.code == "title_rows"
    assert "line 3" in notice.message
