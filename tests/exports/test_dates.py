"""Each engine reads a date to the same last digit as the service, or says that it cannot."""

import math
import random

import numpy as np
import pytest
from onnx import TensorProto

from app.export import onnx_reading, sql_reading
from app.export.onnx_reading import Graph
from app.export.sql_query import Query
from models_core import DataError
from models_core.columns.date_parsing import DAY_FIRST, ISO, MONTH_FIRST, YEAR_FIRST
from tests.exports.engines import onnx_session
from tests.training.test_date_reading import moments
from tests.training.toys.elapsed import ElapsedInput

ANY_ORDER = [
    *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f%z", "%Y-%m-%dT%H:%M%z", "%Y%m%d"),
    *("%Y/%m/%d %H:%M", "%Y-%m", "%m/%Y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y, %I:%M %p", "%B %Y"),
    *("%b-%y", "%Y-%m-%d %H:%M:%S UTC"),
]
SPELLINGS = {
    ISO: ANY_ORDER,
    DAY_FIRST: [*ANY_ORDER, "%d/%m/%Y", "%d.%m.%y", "%-d-%-m-%Y %-H:%M", "%d.%m.%Y %H:%M:%S.%f"],
    MONTH_FIRST: [*ANY_ORDER, "%-m/%-d/%Y %-I:%M:%S %p", "%m/%d/%y %I:%M%p"],
    YEAR_FIRST: ["%y/%m/%d", "%Y-%m-%d"],
    "%d%m%Y": ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S%z"],
}
EDGES = [
    "2000-02-29",
    "1900-03-01",
    "0001-01-01",
    "9999-12-31 23:59:59",
    " 1969-12-31T23:00-05:30 ",
]
BLANKS = ["", None, "NA", " null "]
ODD = [
    *("1900-02-29", "2023-02-29", "2024-04-31", "2024-13-01", "0000-01-01", "2024-01-00", "é", "5"),
    *(
        "2024-01-31 24:00",
        "2024-01-31 13:00 pm",
        "2024-01-31 10:00 EST",
        "2024-01-31T10",
        "01022024",
    ),
    *("31 Oct 2024T10:00", "Mon, 1 Jan 2024", "Jan 24 10:00", "2024-01 10:00", "20240131T101500"),
    *("2024-01-31 10:00:00 GMT+01", "2024-01-31 10:00 pm +01:00", "1 foo 2024", "9" * 30),
    *("3 APRİL 2018", "1998 Q1", "1991-W06", "202312", "13 01 2018 00:00", "3. März 2018"),
    *("3 mars 2018", "3 março 2018", "3 juil. 2018", "3 DÉC 2018"),
]


def column_of(pattern):
    return ElapsedInput(name="when", format=pattern, minimum=0, maximum=1, mean=1)


def with_typos(cells):
    """Each cell with one character replaced, added or dropped."""
    draw = random.Random(0)
    for cell in cells:
        at = draw.randrange(len(cell))
        yield cell[:at] + draw.choice(["", *"0139-/.:, +tz"]) + cell[at + draw.randrange(2) :]


def assert_reads_like_the_service(read, pattern):
    column = column_of(pattern)
    usual = [moment.strftime(form) for form in SPELLINGS[pattern] for moment in moments(16)] + EDGES
    odd = [*ODD, *with_typos(usual * 2)]
    days, is_blank = read(column, [*usual, *BLANKS, *odd])
    assert days[: len(usual)] == [column.reader.read(cell) for cell in usual]
    assert [at - len(usual) for at in np.flatnonzero(is_blank)] == list(range(len(BLANKS)))
    read_odd = {
        cell: day for cell, day in zip(odd, days[-len(odd) :], strict=True) if day is not None
    }
    assert read_odd == {cell: column.reader.read(cell) for cell in read_odd}


def read_in_sql(database, column, cells, **options):
    query = Query("data", ["id"])
    days, is_blank = sql_reading.read_date(query, column)
    sql = query.finish({"days": days, "is_blank": is_blank}) + "ORDER BY 1"
    rows = [{"id": at, "when": cell} for at, cell in enumerate(cells)]
    found = database.select(sql, rows, **options)
    return found["days"], found["is_blank"]


def read_in_onnx(column, cells):
    graph = Graph(reserved=["when", "days", "is_unread"])
    days, is_unread = onnx_reading.read_date(graph, "when", column)
    graph.output("days", days, TensorProto.DOUBLE)
    graph.output("is_unread", is_unread, TensorProto.BOOL)
    feed = {"when": np.array([cell or "" for cell in cells], dtype=object).reshape(-1, 1)}
    days, is_unread = onnx_session(graph.serialise({})).run(None, feed)
    return [None if math.isnan(day) else day for day in days], np.isnan(days) & ~is_unread


@pytest.mark.parametrize("pattern", SPELLINGS)
def test_sql_reads_a_date_as_the_service_does_or_gives_null(database, pattern):
    assert_reads_like_the_service(lambda *args: read_in_sql(database, *args), pattern)


@pytest.mark.parametrize("pattern", SPELLINGS)
def test_onnx_reads_a_date_as_the_service_does_or_marks_it(pattern):
    assert_reads_like_the_service(read_in_onnx, pattern)


@pytest.mark.parametrize(
    ("sql_type", "cell", "days"),
    [
        ("DATE", "1970-02-01", 31),
        ("TIMESTAMP", "1970-02-01 06:00:00.25", 31.25),
        ("TIMESTAMPTZ", "1970-02-01 11:30:00+05:30", 31.25),
        ("INTEGER", 19700201, 31),
    ],
)
def test_sql_reads_native_columns(database, sql_type, cell, days):
    found = read_in_sql(database, column_of(DAY_FIRST), [cell, None], types={"when": sql_type})
    assert found == ([days, None], [0, 1])


@pytest.mark.parametrize("cells", [[], [""], ["1970-01-02"]])
def test_onnx_reads_few_rows(cells):
    assert read_in_onnx(column_of(ISO), cells)[0] == [1 if cell else None for cell in cells]


def test_a_format_that_gives_iso_text_another_meaning_is_not_exported():
    with pytest.raises(DataError, match="%Y-%d-%m"):
        sql_reading.read_date(Query("data", []), column_of("%Y-%d-%m"))
