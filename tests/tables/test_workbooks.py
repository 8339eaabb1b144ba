"""A sheet's XML beside openpyxl's reading of it, and merged cells and formulas."""

import datetime
import io
import random
import re
import zipfile

import openpyxl
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont

from app.settings import Settings
from app.tables.readers import sheets
from tests.tables.helpers import columns_of, predictor_of, refused, score_file

SHEET = "xl/worksheets/sheet1.xml"
VALUES = [
    *[None, 0, -7, 2.5, 1e-7, 1e22, True, False, "a", "é & <b>", "<c r=", "two\nlines", "#DIV/0!"],
    *[datetime.datetime(2024, 1, 31, 8, 30), datetime.time(8, 30), "</row>"],
    CellRichText("plain ", TextBlock(InlineFont(b=True), "bold")),
]
REWRITINGS = {
    "as written": lambda xml: xml,
    "with a prefix": lambda xml: re.sub(rb"<(/?)(?=\w)", rb"<\1x:", xml).replace(
        b"xmlns=", b"xmlns:x="
    ),
    "indented": lambda xml: re.sub(rb"(<row|<c |<v>|</row)", rb"\n  \1", xml),
    "the address last": lambda xml: re.sub(rb'<c( r="\w+")([^>/]*)', rb"<c\2\1", xml),
    "single quotes": lambda xml: xml.replace(b'"', b"'"),
    "no addresses": lambda xml: re.sub(rb' r="\w+"', b"", xml),
}


def workbook(rows, merged=(), rewrite=REWRITINGS["as written"], number_format=None):
    book, file, rewritten = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    for cell in book.active["A"] if number_format else ():
        cell.number_format = number_format
    book.save(file)
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(rewritten, "w") as archive:
        for name in source.namelist():
            archive.writestr(
                name, rewrite(source.read(name)) if name == SHEET else source.read(name)
            )
    return rewritten.getvalue()


def without_blank_end(values):
    values = list(values)
    while values and values[-1] is None:
        values.pop()
    return values


@pytest.mark.parametrize("form", REWRITINGS)
def test_cells_are_read_as_openpyxl_reads_them(monkeypatch, form):
    monkeypatch.setattr(sheets, "PIECE_BYTES", 333)
    chance = random.Random(form)
    rows = [chance.choices(VALUES, k=chance.randrange(7)) for _ in range(80)]
    content = workbook(rows, rewrite=REWRITINGS[form])
    book = sheets.Workbook(io.BytesIO(content), len(content), Settings())
    ours = {row.line: without_blank_end(row.values) for row in book.rows(book.sheets[0])}
    theirs = enumerate(openpyxl.load_workbook(io.BytesIO(content)).active.values, 1)
    assert ours == {line: cells for line, row in theirs if (cells := without_blank_end(row))}


def test_cells_merged_down_have_their_value_in_each_row(store):
    rows = [["Sales"], [], ["g", "x", "y"], *([group, n, n] for n, group in enumerate("aaabbb"))]
    content = workbook(rows, ["A1:C2", "A4:A6", "A7:A9", "B8:C8"])
    expected = {"g": list("aaabbb"), "x": list(range(6)), "y": list(range(6))}
    assert (store(content).columns(), store(content).warnings()) == (expected, [])
    assert columns_of(score_file(content, predictor_of("x", "y", g=["a", "b"])).table) == expected


@pytest.mark.parametrize(
    ("header", "merged", "names"),
    [
        ([["id", "size", None, "y"]], ["B1:C1"], ["id", "size", "size_2", "y"]),
        ([["id", "y", "size"]], ["C1:D1"], ["id", "y", "size", "size_2"]),
        (
            [["id", "size", None, "y"], [None, "width", "height"]],
            ["A1:A2", "B1:C1", "D1:D2"],
            ["id", "width", "height", "y"],
        ),
        (
            [["Report"], [2023, None, 2024], ["in", "out", "in", "out"]],
            ["A1:D1", "A2:B2", "C2:D2"],
            ["2023.in", "2023.out", "2024.in", "2024.out"],
        ),
        (
            [[None, "sales"], ["id", 2023, 2024, "y"]],
            ["B1:C1"],
            ["id", "sales.2023", "sales.2024", "y"],
        ),
        ([["Report", None, None, "May"], list("abcd")], ["A1:C1"], list("abcd")),
    ],
)
def test_each_column_under_a_merged_heading_is_read(store, header, merged, names):
    content = workbook([*header, [1, 5, 9, 2], [2, 7, 4, 6]], merged)
    expected = dict(zip(names, [[1, 2], [5, 7], [9, 4], [2, 6]], strict=True))
    assert store(content).columns() == expected
    assert columns_of(score_file(content, predictor_of(*names)).table) == expected


def with_saved(*values):
    """Gives the formulas these values, as a library that does not calculate them would."""
    later = iter(values)
    return lambda xml: re.sub(rb"<v ?/>|<v></v>", lambda _: b"<v>%s</v>" % next(later), xml)


@pytest.mark.parametrize("saved", [b"", b"0"])
def test_a_formula_with_no_value_is_refused_where_its_column_is_used(store, saved):
    rows = [["x", "twice", "y"], [1, "=A2*2", 3], [0, "=A3*2", 5]]
    content = workbook(rows, rewrite=with_saved(saved, saved))
    with refused("unsaved_formulas", "'twice'", "'=A2*2' in row 1 (line 2)"):
        store(content).columns()
    with refused("unsaved_formulas", "'twice'"):
        score_file(content, predictor_of("twice"))
    assert store(content).columns(exclude=["twice"]) == {"x": [1, 0], "y": [3, 5]}


def test_a_saved_zero_stands_beside_other_saved_values(store):
    content = workbook([["x", "y"], [1, "=A2*2"], [0, "=A3*2"]], rewrite=with_saved(b"2", b"0"))
    assert store(content).columns()["y"] == [2, 0]


def test_a_postcode_has_the_zeros_that_its_format_shows(store):
    content = workbook([["zip", "y"], [1001, 1], [90210, 2]], number_format="00000")
    assert store(content).columns()["zip"] == ["01001", "90210"]
