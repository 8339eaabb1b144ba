"""Each option that a reader's message names gives the right result when it is followed.

The remedies for a file's layout are followed in test_forms.py and test_headers.py.
"""

import pytest

from tests.tables.helpers import csv_of, refused, xlsx_of

SCALE = ["0", "1", "2", "n.a."] * 10
DAYS = [20240131, 20240201, 20240202]


def with_column(cells, **dialect):
    """As the column `x`, beside a clean feature and a target."""
    return csv_of([["x", "z", "y"], *([c, at + 0.5, 1] for at, c in enumerate(cells))], **dialect)


@pytest.mark.parametrize(
    ("cells", "code", "option", "value", "expected"),
    [
        ([1, 2, "oops"], "not_a_number", "read.missing_values", ["oops"], [1, 2, None]),
        ([1, 2, 3, "oops"], "not_a_number", "read.skip_rows", [5], [1, 2, 3]),
        (SCALE, "mixed_values", "read.missing_values", ["n.a."], [0, 1, 2, None] * 10),
        (
            ["10,200", "1,345", "7,8"],
            "mixed_decimal_marks",
            "categorical",
            ["x"],
            ["10,200", "1,345", "7.8"],
        ),
        (DAYS, "date_as_number", "exclude", ["x"], None),
        (["a", "Subtotal", *"bcab"], "totals_row", "read.skip_rows", [3], list("abcab")),
    ],
)
def test_a_warning_goes_once_its_advice_is_followed(store, cells, code, option, value, expected):
    content = with_column(cells)
    (notice,) = store(content).profile.warnings
    assert (notice.code, f"`{option}`" in notice.message) == (code, True)
    place, _, name = option.rpartition(".")
    read, spec = ({name: value}, {}) if place == "read" else ({}, {name: value})
    mended = store(content, **read)
    assert (mended.columns(**spec).get("x"), mended.warnings(**spec)) == (expected, [])


@pytest.mark.parametrize(
    ("option", "expected"), [("exclude", None), ("categorical", ["1", "2", "oops"])]
)
def test_a_column_with_an_invalid_cell_can_be_left_out_or_made_a_category(store, option, expected):
    stored = store(with_column([1, 2, "oops"]))
    with refused("not_a_number", f"`{option}`"):
        stored.columns()
    assert stored.columns(**{option: ["x"]}).get("x") == expected
    assert stored.warnings(**{option: ["x"]}) == []


def test_a_row_that_is_taken_for_units_can_be_declared_blank(store):
    content = "x,y\nnone,none\n1,2\n3,4\n"
    with refused("units_row", "`read.missing_values`"):
        store(content)
    assert store(content, missing_values=["none"]).columns()["x"] == [None, 1, 3]


def test_a_title_that_is_taken_for_the_header_can_be_skipped(store):
    content = xlsx_of(data=[["Sales", "Sales"], ["x", "y"], [1, 2]])
    with refused("duplicate_column", "`read.skip_rows`"):
        store(content)
    assert store(content, skip_rows=1).columns() == {"x": [1], "y": [2]}


def test_a_long_first_row_can_be_declared_data(store):
    content = csv_of([["word " * 300, "spam"], ["hello", "ham"]])
    with refused("name_too_long", "`read.header` to false", status=413):
        store(content)
    assert store(content, header=False).columns()["x2"] == ["spam", "ham"]


def test_codes_that_would_swell_a_model_are_refused(store):
    codes = [f"{n:0999}" for n in range(1000)]
    with refused("too_many_codes", "fewer codes"):
        store(with_column([1, 2, 4]), missing_values=[f"#{code}" for code in codes]).train()
