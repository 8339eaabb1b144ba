"""Files of many batches and blocks, and the limits on them."""

import gzip
import json
import pickle

import fsspec
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from app.settings import Settings
from app.tables.profile import DatasetProfile
from app.tables.store.dataset import block_loaders
from app.tables.store.ingest import ingest_rows
from tests.tables.helpers import (
    FORMATS,
    columns_of,
    csv_of,
    parquet_of,
    predictor_of,
    refused,
    score_file,
)

ROWS = 1500


def ending_in(first, last):
    return csv_of([["x", "y"], *([first, n % 5] for n in range(ROWS)), [last, 1]], delimiter=";")


@pytest.mark.usefixtures("small_pieces")
class TestTheWholeFileDecides:
    @pytest.mark.parametrize(
        ("first", "last", "values"),
        [
            ("1", "2.5", [1, 2.5]),
            ("1,234", "2,5", [1.234, 2.5]),
            ("1,234", "2.5", [1234, 2.5]),
            ("1.234", "2,5", [1234, 2.5]),
            ("", "word", [None, "word"]),
            ("NA", "EU", ["NA", "EU"]),
            ("NA", "5", [None, 5]),
        ],
    )
    def test_the_last_row_settles_a_column(self, store, first, last, values):
        assert store(ending_in(first, last)).columns()["x"] == [values[0]] * ROWS + values[1:]

    def test_at_scoring_too(self):
        table = score_file(ending_in("1.234", "2,5"), predictor_of("x")).table
        assert columns_of(table)["x"] == [1234] * ROWS + [2.5]

    def test_a_late_spelling_keeps_the_text_of_every_label(self, store):
        columns = store(ending_in("1", "02")).columns(algorithm="logistic", target="x")
        assert columns["x"] == ["1"] * ROWS + ["02"]

    def test_a_late_fault_has_its_own_row_and_line(self, store):
        with refused("not_a_number", f"row {ROWS + 1} (line {ROWS + 3})"):
            store("\n" + ending_in("1", "oops")).columns()
        with refused("ragged_rows", f"row {ROWS + 2} (line {ROWS + 3})"):
            store(ending_in("1", "2") + "3\n")

    @pytest.mark.parametrize("end", ["\r\n", "\r"])
    @pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
    def test_a_piece_may_end_inside_a_line_end_or_a_character(self, store, end, encoding):
        # Rows of 7 or 6 bytes in UTF-8, so that the cuts fall in many places.
        content = end.join(["x,y", *["€,1"] * 3000, ""])
        assert store(content.encode(encoding), encoding=encoding).columns()["x"] == ["€"] * 3000
        with refused("ragged_rows", "line 3002"):
            store((content + "1").encode(encoding), encoding=encoding)

    def test_skipped_lines_may_span_pieces(self, store):
        assert store("notes\n" * ROWS + "x,y\n1,2\n", skip_rows=ROWS).columns()["y"] == [2]

    @pytest.mark.parametrize("form", ["json", "jsonl"])
    def test_json_is_read_across_pieces(self, store, form):
        rows = [["x", "y"], *([f"é\\{n}" * (n % 9 + 1), n * 1e-7] for n in range(ROWS))]
        columns = store(FORMATS[form](rows), f"data.{form}").columns()
        assert [list(row) for row in zip(*columns.values(), strict=True)] == rows[1:]

    @settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
    @given(
        st.lists(st.text('ab ,;"\n', max_size=12), min_size=1, max_size=8), st.sampled_from(",;\t")
    )
    def test_what_the_csv_module_writes_is_read_back(self, store, texts, delimiter):
        cells = ["plain"] * 100 + [f"a{text}b" for text in texts] * 100
        content = csv_of([["x", "y"], *([cell, 0] for cell in cells)], delimiter=delimiter)
        assert store(content).columns()["x"] == cells


def test_a_json_key_may_first_come_in_a_late_batch(store):
    early = json.dumps({"y": 1, "note": "n" * 5000}) + "\n"
    stored = store(early * 1000 + '{"late": 5, "y": 2}\n', "data.jsonl")
    columns = stored.columns(target="y", features=["late"])
    assert columns == {"late": [None] * 1000 + [5], "y": [1] * 1000 + [2]}


@pytest.fixture(scope="module")
def tall(store):
    rows = np.arange(150_000)
    return store(parquet_of({"y": rows % 3, "a": rows / 7, "b": -rows}, row_group_size=11_000))


def test_blocks_cover_the_rows_in_order(tall):
    blocks = tall.blocks(target="y")
    assert [(block.start, len(block)) for block in blocks] == [
        (0, 65_536), (65_536, 65_536), (131_072, 18_928),
    ]  # fmt: skip
    stacked = np.vstack([block.numbers for block in blocks])
    assert np.array_equal(stacked[:, 0], np.arange(150_000) / 7)
    assert blocks[0].names == ("a", "b", "y")


def test_a_wide_table_has_shorter_blocks(store):
    stored = store(parquet_of({f"c{n}": np.arange(6000.0) for n in range(256)}))
    assert [len(block) for block in stored.blocks(features=["c0"])] == [4096, 1904]


def test_loaders_travel_and_read_any_fsspec_url(tall):
    files = fsspec.filesystem("memory")
    files.put(tall.url, "/datasets/tall.parquet")
    spec = tall.spec(algorithm="logistic", target="y", features=["b"])
    profile = DatasetProfile.model_validate_json(tall.profile.model_dump_json())
    last = pickle.dumps(block_loaders("memory:///datasets/tall.parquet", profile, spec)[-1])
    columns = columns_of(pickle.loads(last)())
    files.rm("/datasets/tall.parquet")
    assert {name: values[-1] for name, values in columns.items()} == {"b": -149_999, "y": 2}


@pytest.mark.parametrize("form", FORMATS)
def test_too_many_columns_are_refused(store, form):
    content = FORMATS[form]([["a", "b", "c"], [1, 2, 3]])
    with refused("too_many_columns", "LINSERVE_MAX_COLUMNS", status=413):
        store(content, settings=Settings(max_columns=2))
    assert store(content, settings=Settings(max_columns=3)).profile.rows == 1


@pytest.mark.parametrize("form", ["csv.gz", "jsonl.gz", "parquet", "xlsx"])
def test_the_size_limit_counts_unpacked_bytes(store, form):
    content = FORMATS[form]([["x", "y"], *[["word" * 100, 1]] * 1000])
    assert len(content) < 40_000
    with refused("upload_too_large", "40000 bytes", status=413):
        store(content, settings=Settings(max_upload_bytes=40_000))


def test_a_packed_scoring_file_has_the_limit_of_a_body():
    with refused("upload_too_large", "LINSERVE_MAX_BODY_BYTES", status=413):
        content = gzip.compress(b"x\n" + b"1\n" * 5000)
        score_file(content, predictor_of("x"), settings=Settings(max_body_bytes=5000))


def test_an_endless_line_is_refused(store):
    with refused("line_too_long", "line 2", status=413):
        store(b"x,y\n" + b"1" * 22_000_000)


def test_rows_that_share_no_keys_are_refused(tmp_path):
    with refused("table_too_sparse", status=413):
        ingest_rows([{f"k{n % 4000}": 1} for n in range(8000)], tmp_path / "data", Settings())
