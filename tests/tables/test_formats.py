"""Each format gives the same table, and its own faults are named."""

import datetime
import gzip
import io
import json
import random
import zipfile
from decimal import Decimal

import pyarrow as pa
import pytest

from app.errors import Refusal
from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.store.ingest import ingest_arrays, ingest_rows
from models_core.errors import DataError
from tests.tables.helpers import (
    FORMATS,
    Stored,
    as_bytes,
    columns_of,
    objects_of,
    parquet_of,
    predictor_of,
    refused,
    score_file,
    xlsx_of,
)

ROWS = [
    ["plan", "paid", "seats", "price"],
    ["basic", True, 3, 0.1],
    ["NA", False, None, 1e-7],
    [None, True, 12, 1234.125],
]
VALUES = dict(zip(ROWS[0], map(list, zip(*ROWS[1:], strict=True)), strict=True))


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("named", [True, False])
def test_every_format_gives_the_same_table_whatever_its_name(store, form, named):
    stored = store(FORMATS[form](ROWS), f"data.{form.upper()}" if named else "blob")
    assert stored.columns() == VALUES
    assert list(stored.types.values()) == ["text", "boolean", "number", "number"]
    assert stored.profile.warnings == []


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_can_be_scored(form):
    model = predictor_of("seats", "price", plan=["NA", "basic"])
    columns = columns_of(score_file(FORMATS[form](ROWS), model).table)
    assert columns == {name: VALUES[name] for name in model.features}


def test_rows_and_arrays_in_a_request_give_that_table_too(tmp_path):
    rows, arrays = tmp_path / "rows", tmp_path / "arrays"
    profile = ingest_rows(objects_of(ROWS), rows, Settings())
    assert Stored(str(rows), profile).columns() == VALUES
    profile = ingest_arrays([row[:-1] for row in ROWS[1:]], VALUES["price"], arrays, Settings())
    expected = dict(zip(["x1", "x2", "x3", "y"], VALUES.values(), strict=True))
    assert Stored(str(arrays), profile).columns() == expected


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[1], [2]], [1], ["ragged_rows", "2 rows", "has 1"]),
        ([[1], [2, 3]], [1, 2], ["ragged_rows", "row 2"]),
        ([1, 2], [1, 2], ["invalid_rows", "row 1"]),
        ([], [], ["no_rows"]),
        ([[None], [float("nan")]], [1, 2], ["not_finite", "row 2", "'x1'"]),
        ([[1], [2]], [1, float("inf")], ["not_finite", "row 2", "'y'"]),
        ([["a"], ["\ud83d"]], [1, 2], ["invalid_text", "row 2", "'x1'"]),
    ],
)
def test_faulty_arrays_are_refused(tmp_path, X, y, message):
    with refused(*message):
        ingest_arrays(X, y, tmp_path / "data", Settings())


@pytest.mark.parametrize(
    "document",
    [
        {"rows": objects_of(ROWS), "count": 3},
        VALUES,
        {name: dict(enumerate(values)) for name, values in VALUES.items()},
        dict(enumerate(objects_of(ROWS))),
        dict(zip("abc", objects_of(ROWS), strict=True)),
        {name: dict(zip("abc", values, strict=True)) for name, values in VALUES.items()},
        {"columns": ROWS[0], "index": [0, 1, 2], "data": ROWS[1:]},
    ],
)
def test_json_layouts_of_one_object(store, document):
    assert store(json.dumps(document), "data.json").columns() == VALUES


@pytest.mark.parametrize(("outer", "inner"), [("xy", "abc"), ("01", "012")])
def test_a_json_grid_that_reads_either_way_round_is_refused(store, outer, inner):
    grid = {key: dict.fromkeys(inner, 1.5) for key in outer}
    with refused("ambiguous_layout", f"'{outer[0]}'", "records"):
        store(json.dumps(grid), "data.json")


def test_json_keys_may_be_absent_or_differ_in_case(store):
    stored = store('{"a": 1, "y": 1}\n{"y": 2, " A": 2}\n{"b": "x", "y": NaN}\n', "data.jsonl")
    assert stored.columns(target="y") == {
        "a": [1, 2, None], "b": [None, None, "x"], "y": [1, 2, None],
    }  # fmt: skip


def test_a_decimal_comma_changes_no_json_number(store):
    stored = store('[{"y": 1.234}, {"y": "2,5"}, {"y": "NA"}, {"y": 7}]', "data.json")
    assert stored.columns()["y"] == [1.234, 2.5, None, 7]


@pytest.mark.parametrize(
    ("content", "message", "status"),
    [
        ('[{"y": 1},\n{"y": 2,}]', ["unreadable_file", "line 2"], 400),
        ('[{"y": 1}', ["unreadable_file", "the end"], 400),
        ('[{"y": 1}] []', ["unreadable_file", "more follows"], 400),
        ('[{"y": 1' + "0" * 5000 + "}]", ["unreadable_file", "too many digits"], 400),
        ('[{"y": 1, "y": 2}]', ["duplicate_column", "'y'"], 422),
        ("[[1, 2]]", ["invalid_rows", "row 1"], 422),
        ("[]", ["no_rows"], 422),
        ("[{}]", ["no_rows"], 422),
        ('[{"y": "\\ud83d"}]', ["invalid_text", "row 1", "'y'"], 422),
        ('[{"\\u0000": 1}]', ["invalid_text", "row 1"], 422),
        (b'{"y": 1}\n{"y": "caf\xe9"}', ["wrong_encoding", "line 2", "read.encoding"], 422),
        ('[{"y": 1}, {"y": true}, {"y": 2}]', ["not_a_number", "'true' in row 2"], 422),
        ('[{"y": 1}, {"y": 1e999}]', ["not_a_number", "row 2"], 422),
        ('[{"y": 1}, {"y": 1' + "0" * 400 + "}]", ["not_a_number", "row 2"], 422),
        ('[{"y": "a"}, {"y": [1, 2]}]', ["nested_value", "'[1, 2]' in row 2"], 422),
        ('[{"y": ' + "[" * 40 + "]" * 40 + "}]", ["json_too_deep", "32"], 413),
        ("[" * 100_000, ["json_too_deep"], 413),
    ],
    ids=lambda value: str(value)[:30],
)
def test_faulty_json_is_refused(store, content, message, status):
    with refused(*message, status=status):
        store(content, "data.json").columns()


def test_parquet_types(store):
    day = datetime.datetime(2024, 1, 31, 10, 15)
    columns = {
        "single": pa.array([39.1, None], pa.float32()),
        "money": pa.array([Decimal("1.10"), Decimal("-2.35")]),
        "small": pa.array([1, 255], pa.uint8()),
        "level": pa.array([" a", None]).dictionary_encode(),
        "coded": pa.array([5, 7]).dictionary_encode(),
        "raw": pa.array([b"x", b"y"]),
        "none": pa.nulls(2),
        "day": pa.array([day.date(), None]),
        "moment": pa.array([day, day], pa.timestamp("ns", "Europe/Paris")),
        "tags": pa.array([None, ["a"]]),
        "place": pa.array([{"lat": 1.5}, None]),
        "__index_level_0__": [7, 9],
        "y": [1.5, float("nan")],
    }
    stored = store(parquet_of(columns))
    assert stored.columns(features=list(columns)[:7]) == {
        "single": [39.1, None],
        "money": [1.1, -2.35],
        "small": [1, 255],
        "level": ["a", None],
        "coded": [5, 7],
        "raw": ["x", "y"],
        "none": [None, None],
        "y": [1.5, None],
        # A date is loaded although it is no feature, as the rows may be tested by it.
        "day": ["2024-01-31", None],
        "moment": ["2024-01-31 11:15:00.000000000+0100"] * 2,
    }
    assert stored.types["day"] == stored.types["moment"] == "date"
    assert "__index_level_0__" not in stored.types
    with refused("nested_value", "'tags'", "row 2", "`exclude`"):
        stored.columns()


def test_a_sheet_is_read_like_a_text_table(store):
    day = datetime.date(2024, 1, 31)
    rows = [
        [None, "Sales"],
        [],
        [None, "day", " x ", "y"],
        [None, day, "1,5", 2.0],
        [],
        [None, day, 2.125, 3],
    ]
    stored = store(xlsx_of(sales=rows))
    assert stored.types["day"] == "date"
    assert stored.columns() == {"day": [str(day)] * 2, "x": [1.5, 2.125], "y": [2, 3]}


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ([3, "#DIV/0!"], ["not_a_number", "'#DIV/0!' in row 4 (line 5)"]),
        (["Total", 15], ["totals_row", "line 5"]),
        ([3, 4, "a note"], ["ragged_rows", "line 5", "'a note'"]),
    ],
)
def test_a_sheets_faults_are_named_by_its_row_numbers(store, last, message):
    content = xlsx_of(data=[["x", "y"], [1, 4], [2, 5], [3, 6], last])
    with refused(*message):
        store(content).columns()
    assert store(content, skip_rows=[5]).columns() == {"x": [1, 2, 3], "y": [4, 5, 6]}


def test_the_first_table_is_read_unless_a_sheet_is_chosen(store):
    content = xlsx_of(Cover=[["Report"]], Old=[["x", "y"], [1, 2]], New=[["x", "y"], [3, 4]])
    assert store(content).columns()["x"] == [1]
    assert store(content).warnings() == ["other_sheets"]
    assert (
        store(content, sheet="new").columns()["x"] == store(content, sheet=2).columns()["x"] == [3]
    )
    with refused("unknown_sheet", "'Cover', 'Old', 'New'"):
        store(content, sheet="Newer")


def zipped(name, content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (gzip.compress(b"x,y\n1,2\n")[:-6], "gzip"),
        (FORMATS["parquet"](ROWS)[:-9], "Parquet"),
        (FORMATS["xlsx"](ROWS)[:-30], "xlsx"),
        (zipped("data.csv", "x,y\n1,2\n"), "unpack"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", ".xls"),
        (b"%PDF-1.7", "PDF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_foreign_file_is_named(store, content, phrase):
    with refused("unreadable_file", phrase, status=400):
        store(content)


@pytest.mark.parametrize("form", FORMATS)
def test_a_file_with_random_damage_is_read_or_refused(store, form):
    chance, refusals = random.Random(0), 0
    whole = as_bytes(FORMATS[form](ROWS))
    for _ in range(60):
        content = bytearray(whole)
        for _ in range(chance.randint(1, 4)):
            content[chance.randrange(len(content))] = chance.choice(b'\0\n",;.[}\xff\x01e9')
        try:
            store(bytes(content)).columns()
        except (DataError, Refusal):
            refusals += 1
    assert refusals


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "klingon"},
        {"encoding": "zip"},
        {"encoding": "idna"},
        {"delimiter": '"'},
        {"skip_rows": [0]},
    ],
)
def test_options_that_cannot_work_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ReadOptions(**options)
