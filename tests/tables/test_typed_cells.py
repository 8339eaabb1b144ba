"""Parquet's encodings and logical types, and a workbook's durations and escapes."""

import datetime
import io
import json
import uuid

import duckdb
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.tables.helpers import parquet_of, refused, xlsx_of

WORDS = [f"word {n % 700}" if n % 9 else None for n in range(3000)]


def duckdb_parquet(tmp_path, query, options=""):
    path = tmp_path / "duck.parquet"
    duckdb.connect().execute(f"COPY ({query}) TO '{path}' (FORMAT parquet{options})")
    return path.read_bytes()


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY", "PLAIN"])
@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.binary()])
def test_text_in_each_encoding(store, encoding, kind):
    table = {"x": pa.array(WORDS).cast(kind), "y": range(3000)}
    options = {"use_dictionary": False, "column_encoding": {"x": encoding}, "row_group_size": 1100}
    assert store(parquet_of(table, **options)).columns()["x"] == WORDS


def test_duckdbs_second_version(store, tmp_path):
    query = "SELECT 'id ' || n AS x, n / 4 AS z, n AS y FROM range(3000) AS t(n)"
    columns = store(duckdb_parquet(tmp_path, query, ", parquet_version v2")).columns()
    assert [values[-1] for values in columns.values()] == ["id 2999", 749.75, 2999]


def test_a_uuid_is_its_text_and_an_interval_is_seconds(store, tmp_path):
    key, span = uuid.UUID(int=2**127 + 1), "INTERVAL '1 month 2 days 3.5 seconds'"
    query = f"SELECT * FROM (VALUES ('{key}'::UUID, {span}, 1), (NULL, NULL, 2)) AS t(id, span, y)"
    (seconds,) = duckdb.connect().execute(f"SELECT epoch({span})").fetchone()
    columns = store(duckdb_parquet(tmp_path, query)).columns()
    assert (columns["id"], columns["span"]) == ([str(key), None], [seconds, None])


@pytest.mark.parametrize(
    "frequency",
    ["Y", "Y-JUN", "Q", "Q-FEB", "M", "2M", "W", "W-MON", "W-SAT", "D", "h", "min", "s"],
)
def test_a_period_is_the_date_on_which_it_starts(store, frequency):
    pandas = pytest.importorskip("pandas")
    periods = pandas.PeriodIndex(["2024-05-17 10:30", "1965-01-02", None], freq=frequency)
    file = io.BytesIO()
    pandas.DataFrame({"x": periods, "y": 1}).to_parquet(file)
    stored = store(file.getvalue())
    *starts, blank = stored.columns()["x"]
    assert (stored.types["x"], blank) == ("date", None)
    assert list(map(pandas.Timestamp, starts)) == list(periods[:2].start_time)


def test_a_period_is_known_where_pandas_is_not_loaded(server):
    metadata = {
        "ARROW:extension:name": "pandas.period",
        "ARROW:extension:metadata": json.dumps({"freq": "M"}),
    }
    table = pa.table({"x": [648]}, pa.schema([pa.field("x", pa.int64(), metadata=metadata)]))
    (column,) = server.client.post("/datasets", files={"file": parquet_of(table)}).json()["columns"]
    assert (column["type"], column["top_levels"][0]["level"]) == ("date", "2024-01-01")


def test_categories_and_nested_columns_span_row_groups(store):
    table = {
        "place": [{"a": 1, "b": ["x"]}, None, None, None],
        "level": pa.array(["a", "b", None, "c"]).dictionary_encode(),
        "y": [1, 2, 3, 4],
    }
    stored = store(parquet_of(table, row_group_size=3))
    assert stored.columns(features=["level"]) == {"level": ["a", "b", None, "c"], "y": [1, 2, 3, 4]}
    assert [(w.code, w.columns, w.rows) for w in stored.profile.warnings] == [
        ("nested_value", ["place.b"], [1])
    ]


def test_a_categorical_of_integers_is_levels(store):
    file = io.BytesIO()
    pd.DataFrame({"shop": pd.Categorical([7, -1, None, 7]), "y": range(4)}).to_parquet(file)
    (block,) = store(file.getvalue()).blocks()
    assert sorted(block.coded["shop"].levels) == [-1, 7]


def test_an_integer_of_128_bits_is_refused_by_name(store):
    file = io.BytesIO()
    pl.DataFrame({"big": pl.Series([1, -2], dtype=pl.Int128), "y": [1, 2]}).write_parquet(file)
    with refused("unreadable_file", "128-bit 'big'", "Int64", status=400):
        store(file.getvalue())


@pytest.mark.parametrize("style", ["[h]:mm", "[h]:mm:ss", "[mm]:ss"])
def test_a_sheets_duration_is_seconds_as_in_parquet(store, style):
    spans = [datetime.timedelta(hours=26, minutes=30), datetime.timedelta(seconds=90.5)]
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["y"])
    for line, span in enumerate(spans, 2):
        book.active.cell(line, 1, span / datetime.timedelta(days=1)).number_format = style
    book.save(file)
    expected = {"y": [95_400, 90.5]}
    assert store(file.getvalue()).columns() == store(parquet_of({"y": spans})).columns() == expected


def test_a_sheets_escapes_are_decoded(store):
    rows = [["x_x000D_", "y"], ["a_x000D_\nb", 1], ["c_x000D_", 2], ["_xD83D__xDE00_ max_x", 3]]
    assert store(xlsx_of(data=rows)).columns()["x"] == ["a\nb", "c", "😀 max_x"]
