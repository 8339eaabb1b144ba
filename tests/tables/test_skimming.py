"""Measurements are read straight as doubles, and codes as codes, with the careful results."""

import random
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from app.errors import Refusal
from app.tables.column_types import parsing
from app.tables.column_types.conversion import Converter
from app.tables.readers import delimited, parquet_files, text
from app.tables.readers.cells import Cells
from app.tables.store import ingest
from models_core.columns.parsing import PADDING
from models_core.errors import DataError
from tests.tables.helpers import parquet_of

ODD_CELLS = [
    *["", "NA", "n/a", "NAN", "nUll", "?", "-", "-999", "-999.00", "inf", "1e999", "0x1F", "1_0"],
    *[" 1.5 ", "\xa02.5", '"3.5"', '"1,5"', '"1,234"', "1.234", "007", "+.5", "5.", "1e3", "-0.0"],
    *["$5", "5%", "5 kg", "#DIV/0!", "true", "9007199254740993", '"two\nlines"', '"open'],
    *["-0", "+5", "01", "1.0", '"7"', " 7", "1234567890123456", "0.1234567890123456789", 'a"b'],
    *["é\u3000", "\udcff", "\udced\udca0\udc80", "\udcc0\udcaf", "\ufeffp", "long " * 2_500],
]
ODD_LINES = ["", ",,,,", "NA,NA,,,", "a,b,n,g,y", "1.5,2.5", "1.5,2.5,3,a,1,extra"]


@pytest.fixture(autouse=True)
def short_stretches(monkeypatch):
    """The first stretch still has the 1,000 different values that make a measurement."""
    monkeypatch.setattr(text, "PIECE_LENGTH", 32_000)
    monkeypatch.setattr(delimited, "CACHED_BYTES", 5_000)
    monkeypatch.setattr(delimited, "FIELD_BYTES", 1)


def table(chance):
    rows = [
        [
            *[f"{chance.gauss(0, 9):.4f}", f"{chance.random() * 99:.3f}"],
            *[str(chance.randint(-9, 9999)), chance.choice(["p", '"q"']), chance.choice("017")],
        ]
        for _ in range(6000)
    ]
    for _ in range(chance.choice([0, 1, 3, 9])):
        rows[chance.randrange(1500, 6000)][chance.choice([0, 1, 2, 3, 4])] = chance.choice(
            ODD_CELLS
        )
    if chance.random() < 0.2:
        # So many that the column's type or its decimal mark is in question.
        spell = chance.choice(['"{},5"'.format, "ticket {}".format])
        column = chance.choice([0, 2, 4])
        for at in range(chance.choice([3000, 4400, 5900]), 6000):
            rows[at][column] = spell(at)
    lines = ["a,b,n,g,y", *map(",".join, rows)]
    if chance.random() < 0.3:
        lines.insert(chance.randrange(1500, 6000), chance.choice(ODD_LINES))
    content = "\n".join([*lines, chance.choice(["", "", "", "NA,1.50,,Total,6000\n"])])
    return content.replace("\n", chance.choice(["\n", "\r\n"])).encode(errors="surrogateescape")


def outcome(store, content, read):
    try:
        stored = store(content, **read)
    except (DataError, Refusal) as error:
        return error.code, error.detail
    return stored.profile, Path(stored.url).read_bytes()


@pytest.mark.parametrize("seed", range(24))
def test_skimming_changes_no_byte_of_a_dataset_and_no_message(store, monkeypatch, seed):
    chance = random.Random(seed)
    content, read = table(chance), chance.choice([{}, {"missing_values": ["-", -999]}])
    skimmed = outcome(store, content, read)
    monkeypatch.setattr(ingest, "_ingest", partial(ingest._ingest, skim=False))
    assert skimmed == outcome(store, content, read)


@pytest.mark.parametrize("seed", range(24))
def test_shortcuts_for_plain_numbers_change_nothing_either(store, monkeypatch, seed):
    chance = random.Random(100 + seed)
    content, read = table(chance), chance.choice([{}, {"missing_values": ["7", -999]}])
    monkeypatch.setattr(parsing, "_REPEATS_PROBE", 64)
    # The shortcut also has repeated numbers stored as codes, which would change the bytes.
    monkeypatch.setattr(Converter, "has_few_values", property(lambda own: bool(own.levels)))
    quick = outcome(store, content, read)
    monkeypatch.setattr(parsing, "_mostly_repeats", lambda cells: False)
    monkeypatch.setattr(parsing, "bytes_of", lambda cells: np.frombuffer(b".z", np.uint8))
    monkeypatch.setattr(delimited, "trim", partial(pc.utf8_trim, characters=PADDING))
    numbers = parsing._parse_numbers
    monkeypatch.setattr(parsing, "_parse_numbers", lambda cells: replace(numbers(cells), span=None))
    assert quick == outcome(store, content, read)


@pytest.mark.parametrize("seed", range(8))
def test_the_codes_of_parquet_give_the_dataset_that_their_texts_do(store, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(parquet_files, "batch_rows", lambda columns: 700)

    def drawn(*choices):
        return [chance.choice(choices) for _ in range(3000)]

    columns = {
        "words": drawn("b", " b", "a\xa0", "", None, "NA"),
        "codes": drawn("007", "7", "1.50", None),
        "late": [*drawn("p", "q")[:2000], *(f"text {n}" for n in range(1000))],
        "unused": pa.DictionaryArray.from_arrays(drawn(2, 1, None), ["never", "y", "x"]),
        "inner": [{"level": level} for level in drawn("u", "v", None)],
        "small": pa.array(drawn(-128, 0, 5, 127), pa.int8()),
        "count": drawn(*range(-3, 400)),
    }
    content = parquet_of(columns, row_group_size=chance.choice([1000, 1500, 3000]))
    made, make = [], parquet_files.cells_of_array
    monkeypatch.setattr(
        parquet_files,
        "cells_of_array",
        lambda own: made.append(own.type) or make(own),
    )
    quick = outcome(store, content, {})
    assert any(map(pa.types.is_dictionary, made))
    monkeypatch.setattr(parquet_files, "_MOST_CODED_BYTES", 0)
    monkeypatch.setattr(parsing, "_different_integers", lambda *given: None)
    stored = store(content)
    assert quick[0].columns == stored.profile.columns
    assert quick[0].layout.columns == stored.profile.layout.columns
    assert quick[0].warnings == stored.profile.warnings
    assert (
        pq.read_table(pa.BufferReader(quick[1]))
        .to_pandas()
        .equals(pq.read_table(stored.url).to_pandas())
    )


def test_repeated_numbers_are_really_read_once():
    cells = Cells(pa.array(["no", *["7", "", "2.50", "NA"] * 2_000, "no"]).slice(1, 8_000))
    parsed = parsing.parse(cells)
    assert parsed.different.cells.values.to_pylist() == ["7", "", "2.50", "NA"]
    np.testing.assert_array_equal(parsed.point, [7, np.nan, 2.5, np.nan] * 2_000)


def test_clean_measurements_are_really_skimmed(store, monkeypatch):
    read, asked = delimited.ArrowReader.read, []

    def recorded(reader, *arguments):
        arrays = read(reader, *arguments)
        asked.append({at for at, array in enumerate(arrays) if array.type == "double"})
        return arrays

    monkeypatch.setattr(delimited.ArrowReader, "read", recorded)
    store("x,n\n" + "".join(f"{n / 7:.5f},{n}\n" for n in range(10_000)))
    assert sorted(asked, key=len) == [set(), set(), {0}, {0}, {0}]


@pytest.mark.parametrize("padding", PADDING.replace("\n", "").replace("\r", ""))
def test_each_kind_of_padding_is_trimmed_from_a_regular_stretch(padding):
    _, labels = delimited.ArrowReader(",", 2, []).read(f"1,a\n2,b{padding}\n".encode(), {0})
    assert labels.to_pylist() == ["a", "b"]


@pytest.mark.parametrize(
    "cell", [b"\xff", b"\xc3", b"\xed\xa0\x80", b"\xc0\xaf", b"\xf4\x90\x80\x80"]
)
def test_a_stretch_that_is_not_utf8_is_left_to_the_careful_path(cell):
    reader = delimited.ArrowReader(",", 2, [])
    assert reader.read(b"1,a\n2," + cell + b"\n", {0}) is None
    assert reader.read(b"1,a\n" + cell + b",b\n", {0}) is None
