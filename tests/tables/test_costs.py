"""Small files that stand for vast tables are refused quickly, or read in bounded memory."""

import gzip
import io
import json
import random
import re
import zipfile

import numpy as np
import pyarrow as pa
import pytest

from app.settings import Settings
from tests.support.caps import run_capped
from tests.tables.helpers import FORMATS, parquet_of, predictor_of, refused, score_file, xlsx_of

SHEET = "xl/worksheets/sheet1.xml"
SHARED_TYPE = (
    b'<Override PartName="/xl/sharedStrings.xml" ContentType="application/vnd.openxmlformats-'
    b'officedocument.spreadsheetml.sharedStrings+xml"/></Types>'
)
LONG = "long text " * 10_000


def repeated(text, rows):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [text])


def one_list(items):
    return pa.ListArray.from_arrays([0, items], pa.array(np.zeros(items, np.int8)))


def with_rows(xml, shared=b"", listed=1):
    """A workbook with these rows below a small table. `shared` is its one shared text."""
    file = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(xlsx_of(data=[["x", "y"], [1, 2], [2, 3]]))) as source,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=6) as book,
    ):
        parts = {name: source.read(name) for name in source.namelist()}
        parts[SHEET] = parts[SHEET].replace(b"</sheetData>", xml + b"</sheetData>")
        parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace(
            b"</Types>", SHARED_TYPE
        )
        parts["xl/sharedStrings.xml"] = (
            b'<sst xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">'
            b"<si><t>%s</t></si></sst>" % shared
        )
        entry = re.search(rb"<sheet [^>]*>", parts["xl/workbook.xml"])[0]
        parts["xl/workbook.xml"] = parts["xl/workbook.xml"].replace(entry, entry * listed)
        for name, part in parts.items():
            book.writestr(name, part)
    return file.getvalue()


COSTLY = {
    "a list of 30M items": (
        lambda: parquet_of({"x": one_list(30_000_000), "y": [1]}),
        "line_too_long",
    ),
    "a long text in 3,000 rows": (
        lambda: parquet_of({"x": repeated(LONG, 3000), "y": np.ones(3000)}, store_schema=False),
        "upload_too_large",
    ),
    "a long category in 3,000 rows": (
        lambda: parquet_of({"x": repeated(LONG, 3000), "y": np.ones(3000)}),
        "upload_too_large",
    ),
    "a short text in 900,000 rows": (
        lambda: parquet_of({"x": repeated("word " * 20, 900_000)}, max_rows_per_page=1 << 20),
        "upload_too_large",
    ),
    "a long prefix in 1,000 rows": (
        lambda: parquet_of(
            {"x": [LONG] * 1000}, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"
        ),
        "upload_too_large",
    ),
    "wide cells that are all null": (
        lambda: parquet_of({"x": pa.nulls(1000, pa.binary(100_000))}),
        "upload_too_large",
    ),
    "20M blank rows": (
        lambda: parquet_of({"x": pa.nulls(20_000_000)}, max_rows_per_page=1 << 20),
        "upload_too_large",
    ),
    "a million blank rows with a cell at XFD": (
        lambda: with_rows(b'<row><c r="XFD1"/></row>' * 1_000_000),
        "upload_too_large",
    ),
    "20,000 numbered rows with a cell at XFD": (
        lambda: with_rows(
            b"".join(b'<row r="%d"><c r="XFD%d"/></row>' % (n, n) for n in range(4, 20_000))
        ),
        "upload_too_large",
    ),
    "16,000 sheets that are one part": (lambda: with_rows(b"", listed=16_000), "upload_too_large"),
    "a long shared text in 3,000 rows": (
        lambda: with_rows(b'<row><c t="s"><v>0</v></c></row>' * 3000, LONG.encode()),
        "upload_too_large",
    ),
}


@pytest.mark.parametrize("case", COSTLY)
def test_a_tiny_file_of_a_vast_table_is_refused_quickly(store, case):
    make, code = COSTLY[case]
    content = run_capped(make, cpu_seconds=20, memory_mb=1000)
    with refused(code, status=413):
        run_capped(lambda: store(content), cpu_seconds=4, memory_mb=250)
    with refused(code, status=413):
        run_capped(lambda: score_file(content, predictor_of(x=["a"])), cpu_seconds=4, memory_mb=250)


def test_a_column_of_a_wide_table_costs_little(store):
    rows = [[f"{stem}{n}" for n in range(1000)] for stem in ("name ", "ab-", "5 kg ")]
    stored = run_capped(lambda: store(FORMATS["csv"](rows)), cpu_seconds=5, memory_mb=100)
    assert len(stored.types) == 1000


def test_a_large_nested_column_is_passed_over(store):
    lists = pa.ListArray.from_arrays(np.arange(101) * 100_000, np.zeros(10_000_000, np.int8))
    content = parquet_of({"vector": lists, "x": range(100), "y": range(100)})
    stored = run_capped(lambda: store(content), cpu_seconds=1, memory_mb=50)
    assert [warning.code for warning in stored.profile.warnings] == ["nested_value"]
    assert stored.columns(features=["x"])["x"] == list(range(100))


@pytest.mark.slow
@pytest.mark.parametrize("form", ["parquet", "csv.gz"])
def test_memory_does_not_grow_with_a_file_of_long_texts(store, form):
    texts = [random.Random(n).randbytes(50_000).hex() for n in range(4)]
    if form == "parquet":
        codes = np.arange(3000, dtype=np.int32) % 4
        content = parquet_of({"x": pa.DictionaryArray.from_arrays(codes, texts), "y": codes})
    else:
        rows = "".join(f"{text},{n}\n" for n, text in enumerate(texts)).encode()
        content = gzip.compress(b"x,y\n") + gzip.compress(rows, 1) * 750
    stored = run_capped(lambda: store(content), cpu_seconds=20, memory_mb=280)
    blocks = stored.blocks()
    assert [len(block) for block in blocks] == [336] * 8 + [312]
    assert [block.start for block in blocks] == list(range(0, 3000, 336))
    assert sorted(blocks[-1].coded["x"].levels) == sorted(texts)


@pytest.mark.slow
@pytest.mark.parametrize("ends", [(b"", b"\n", b""), (b"[", b",", b"]")])
def test_memory_does_not_grow_with_a_file_of_json(store, ends):
    opening, between, closing = ends
    row = json.dumps({"x": 1.5, "note": "word " * 40, "y": 2}).encode()
    content = gzip.compress(opening) + gzip.compress((row + between) * 10_000, 1) * 200
    content += gzip.compress(row + closing)
    stored = run_capped(lambda: store(content), cpu_seconds=30, memory_mb=280)
    assert stored.profile.rows == 2_000_001


@pytest.mark.parametrize("form", FORMATS)
def test_a_long_column_name_is_refused(store, form):
    content = FORMATS[form]([["n" * 1001, "y"], ["a", 1]])
    with refused("name_too_long", "LINSERVE_MAX_NAME_LENGTH", status=413):
        store(content)
    assert store(content, settings=Settings(max_name_length=1001)).profile.rows == 1


def test_blank_rows_that_a_spreadsheet_has_formatted_are_passed_over(store):
    rows = b"".join(b'<row r="%d"><c r="H%d"/></row>' % (n, n) for n in range(4, 5000))
    assert store(with_rows(rows)).columns() == {"x": [1, 2], "y": [2, 3]}
    with refused("upload_too_large", "LINSERVE_MAX_SHEET_CELLS", status=413):
        store(with_rows(rows), settings=Settings(max_sheet_cells=30_000))
