"""The stored dataset: its formats keep opening, it says how it was read, and damage is named."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from app.tables.profile import DatasetProfile, NumberReading
from app.tables.store import dataset
from models_core.errors import DataError
from tests.tables.helpers import Stored, refused

FIXTURES = Path(__file__).parent / "fixtures"
TABLE = "n,code,word,bad,y\n1,07,a,1,2.5\nNA,8,,oops,4\n3,8,b,2,6\n"
"""What each fixture was made from."""
USED = {"features": ["n", "code", "word"], "categorical": ["code"]}
VALUES = {"n": [1, None, 3], "code": ["07", "8", "8"], "word": ["a", None, "b"], "y": [2.5, 4, 6]}


def fixture_copy(version, folder):
    path = shutil.copy(FIXTURES / f"version_{version}.parquet", folder)
    profile = (FIXTURES / f"version_{version}.json").read_text()
    return Stored(str(path), DatasetProfile.model_validate_json(profile))


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_opens(version, tmp_path):
    stored = fixture_copy(version, tmp_path)
    assert stored.profile.layout.version == version
    assert stored.columns(**USED) == VALUES
    with refused("not_a_number", "'oops' in row 2"):
        stored.columns()


def test_the_format_is_as_documented(store):
    url = store(TABLE).url
    assert pq.read_metadata(url).metadata[b"linserve.dataset.version"] == b"2"
    fields = pq.read_table(url, page_checksum_verification=True).to_pydict()
    assert list(fields)[:4] == ["number0", "number1", "text1", "text2"]
    assert np.isnan(fields["number0"][1])
    assert (fields["text1"], fields["text2"]) == (["07", "8", "8"], ["a", "", "b"])


@pytest.mark.parametrize(
    ("content", "read", "reading"),
    [
        ("x;y\n1.200;9,5\n950;8\n", {}, {"decimal": ",", "decimal_is_known": True}),
        ("x;y\n1.200;9\n950;8\n", {"decimal": ","}, {"decimal": ",", "decimal_is_known": True}),
        ("x;y\n12;9,5\n950;8\n", {}, {"decimal": ",", "decimal_is_known": True}),
        ("x,y\n$1.5,9\n$2,8\n", {}, {"decimal_is_known": True, "unit": "$"}),
        ("x,y\n12%,9\n5%,8\n", {}, {"unit": "%"}),
        ("x,y\n1.234,9\n950,8\n", {}, {"ambiguous": "'1.234' in row 1 (line 2)"}),
        ('[{"x": 1.5, "y": 2}]', {}, {}),
    ],
)
def test_the_profile_says_how_each_number_was_read(store, content, read, reading):
    profile = DatasetProfile.model_validate_json(store(content, **read).profile.model_dump_json())
    assert profile.layout.columns[0].reading == NumberReading(**reading)


def test_the_profile_keeps_the_codes_for_a_blank(store):
    assert store(TABLE, missing_values=["oops", -200]).profile.missing_values == ["oops", -200]


def flipped(stored, bit, folder):
    content = bytearray(Path(stored.url).read_bytes())
    content[bit // 8] ^= 1 << bit % 8
    (path := folder / str(bit)).write_bytes(content)
    return Stored(str(path), stored.profile)


def test_a_flipped_bit_anywhere_in_a_small_file_is_named(store, tmp_path):
    stored = store("word,y\na,2.5\nb,4\n")
    for bit in range(0, 8 * stored.profile.layout.seal.file_bytes, 7):
        with refused("dataset_damaged"):
            flipped(stored, bit, tmp_path).columns()


def test_no_flipped_bit_in_the_pages_of_a_large_file_changes_a_value(store, tmp_path, monkeypatch):
    """Those that are not named are in a page's header, and change nothing that is read."""
    monkeypatch.setattr(dataset, "LEAST_SEALED_BYTES", 0)
    stored = store("word,y\na,2.5\nb,4\n")
    seal, named = stored.profile.layout.seal, set()
    for bit in range(8 * (seal.file_bytes - seal.tail_bytes)):
        try:
            assert flipped(stored, bit, tmp_path).columns() == {"word": ["a", "b"], "y": [2.5, 4]}
        except DataError:
            named.add(bit)
    numbers = Path(stored.url).read_bytes().index(np.array([2.5, 4]).tobytes())
    assert named >= set(range(8 * numbers, 8 * (numbers + 16)))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("kept", [0, 100, -1])
def test_a_cut_file_is_named_even_after_it_was_read_whole(version, kept, tmp_path):
    stored = fixture_copy(version, tmp_path)
    stored.columns(**USED)
    path = Path(stored.url)
    path.write_bytes(path.read_bytes()[:kept])
    with refused("dataset_damaged", "upload the data again"):
        stored.columns(**USED)


def test_another_datasets_file_is_named(store):
    first, second = store("x,y\n1,2\n"), store("x,y\n1,3\n")
    with refused("dataset_damaged"):
        Stored(second.url, first.profile).columns()


def test_a_deleted_file_is_an_outage_that_the_caller_may_retry(tmp_path):
    stored = fixture_copy(2, tmp_path)
    Path(stored.url).unlink()
    with pytest.raises(FileNotFoundError):
        stored.columns(**USED)
