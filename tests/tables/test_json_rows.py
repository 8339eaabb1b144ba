"""Nested JSON, and Arrow's reading of JSON beside Python's."""

import io
import json
import random
from pathlib import Path

import pyarrow as pa
import pytest

from app.errors import Refusal
from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.readers import json_files, json_rows, text
from app.tables.readers.text import Lines
from app.tables.store.ingest import ingest_batches, ingest_rows
from models_core.errors import DataError
from tests.tables.helpers import FORMATS, columns_of, refused, score_file

ODD_VALUES = [
    *["null", "1", "2.5", "1e2", "true", '"7"', '" a\\t"', '""', '"2024-01-31"', '"},{"', '"é"'],
    *["NaN", "-Infinity", "1e999", "9007199254740993", "9" * 30, "[1]", "{}", '{"p": 1, "q": 2}'],
    *[
        '"\\ud83d"',
        '"\\ud83d\\ude00"',
        '"\\u0000"',
        '"\udcff"',
        '"a\tb"',
        "01",
        "0.1234567890123456789",
    ],
]
ODD_ROWS = [
    *[
        "null",
        "[1]",
        "{}",
        '{"N": 4}',
        '{"n": 1, "N": 2}',
        '{"n": 1, "n": 2}',
        '{"new": 1}',
        '{"n": 1',
    ],
    *['{"in": null}', '{"in": 5}', '{"in.p": 5}', '{"n": 1}]}{"rows":[{"n": 2}', '{"n": 1},', "\0"],
]


@pytest.fixture
def short_stretches(monkeypatch):
    monkeypatch.setattr(text, "PIECE_LENGTH", 2000)
    monkeypatch.setattr(json_files, "PIECE_LENGTH", 2000)
    monkeypatch.setattr(json_files, "PROBE_BYTES", 1000)
    monkeypatch.setattr(json_rows, "LIST_BYTES", 700)


def rows_of(chance, odd=True):
    rows = []
    for _ in range(200):
        cells = [
            str(chance.randint(-9, 99)),
            repr(chance.gauss(0, 9)),
            chance.choice(['"a"', '"b"']),
        ]
        cells += [chance.choice(["true", "false", "null"]), "null", str(chance.randint(0, 3))]
        rows.append(cells)
    for _ in range(chance.choice([0, 1, 1, 4]) * odd):
        rows[chance.randrange(200)][chance.randrange(6)] = chance.choice(ODD_VALUES)
    form = '{{"n": {}, "x": {}, "g": {}, "flag": {}, "none": {}, "in": {{"p": {}}}}}'
    rows = [form.format(*cells) for cells in rows]
    if odd and chance.random() < 0.4:
        rows[chance.randrange(30, 200)] = chance.choice(ODD_ROWS)
    return rows


def outcome(store, content):
    try:
        stored = store(content.encode(errors="surrogateescape"), "data.json")
    except (DataError, Refusal) as error:
        return error.code, error.detail
    return stored.profile, Path(stored.url).read_bytes()


@pytest.mark.usefixtures("short_stretches")
@pytest.mark.parametrize("seed", range(60))
def test_arrow_changes_no_byte_of_a_dataset_and_no_message(store, monkeypatch, seed):
    chance = random.Random(seed)
    rows = rows_of(chance)
    content = chance.choice(
        ["\n".join(rows), f"[{','.join(rows)}]", "[\n" + " ,\n".join(rows) + "\n]"]
    )
    quick = outcome(store, content)
    monkeypatch.setattr(json_files, "read_regular", lambda schema, stretch: None)
    assert quick == outcome(store, content)


@pytest.mark.usefixtures("short_stretches")
@pytest.mark.parametrize("form", ["{}", "[{}]"])
def test_arrow_really_reads_regular_rows(store, monkeypatch, form):
    read, tables = json_files.read_regular, []
    monkeypatch.setattr(json_files, "read_regular", lambda *given: tables.append(read(*given)))
    store(form.format(("\n" if form == "{}" else ",").join(rows_of(random.Random(0), odd=False))))
    assert sum(len(table) for table in tables if table) > 170


def test_arrow_reads_a_whole_piece_of_a_list():
    rows = Lines(1, b'{"n": 1},' * (text.PIECE_LENGTH // 9))
    assert len(json_rows.read_regular(pa.schema({"n": pa.int64()}), rows)) == text.PIECE_LENGTH // 9


@pytest.mark.usefixtures("short_stretches")
@pytest.mark.parametrize("seed", range(30))
def test_a_request_is_split_only_if_that_changes_nothing(tmp_path, seed):
    rows = rows_of(random.Random(seed), odd=seed > 0)
    body = '{"name": "rows", "rows": [' + ",\r\n".join(rows) + '], "tags": {"a": "b"}}'
    parts = json_files.split_request(io.BytesIO(body.encode(errors="surrogateescape")), Settings())
    if parts is None:
        assert seed
        return
    whole = json.loads(body, parse_constant=pytest.fail)
    assert parts[0] == whole | {"rows": []}
    if "1e999" not in body:
        profile = ingest_batches(parts[1], tmp_path / "split", None, ReadOptions())
        assert profile.columns == ingest_rows(whole["rows"], tmp_path / "whole", Settings()).columns


@pytest.mark.parametrize("rows", ['[{"x": 1},]', '[{"x": NaN}]', '[{"x": 1}],', '[{"x": 1}]} {'])
def test_a_request_that_is_not_strict_json_is_left_to_be_refused(rows):
    assert json_files.split_request(io.BytesIO(b'{"rows": %s}' % rows.encode()), Settings()) is None


@pytest.mark.parametrize("form", ["json", "jsonl", "parquet"])
def test_the_members_of_an_inner_object_are_columns(store, form):
    rows = [[n, {"x": n, "y": 2 * n, "site": {"name": "ab"[n % 2]}}] for n in range(1, 7)]
    content = FORMATS[form]([["id", "properties"], *rows, [7, None]])
    stored = store(content)
    assert list(stored.types) == ["id", "properties.x", "properties.y", "properties.site.name"]
    predictor = stored.train(target="properties.y", features=["properties.x"]).predictor
    assert predictor.coefficients[0][0] == pytest.approx(2)
    assert columns_of(score_file(content, predictor).table) == {
        "properties.x": [*range(1, 7), None]
    }


def test_an_object_among_single_values_is_invalid(store):
    with refused("nested_value", "'x'", "row 2"):
        store('[{"x": 1, "y": 1}, {"x": {"value": 2}, "y": 2}]').columns()


def test_a_member_may_not_share_its_name_with_a_column(store):
    with refused("duplicate_column", "'a.b'"):
        store('[{"a.b": 1, "a": {"b": 2}}]')


def test_a_long_name_is_not_repeated_for_each_member(store):
    with refused("nested_value"):
        store(json.dumps([{"n" * 500: {"a": 1, "b": 2}, "y": 1}])).columns()
