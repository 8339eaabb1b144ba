"""docs/reference/codes.md lists exactly the codes that the source can give."""

import re

import pytest

from tests.packaging.source_codes import codes_in, source_nodes
from tests.support.processes import ROOT

ROWS = [
    [cell.strip() for cell in line.strip("|").split("|")]
    for line in (ROOT / "docs" / "reference" / "codes.md").read_text().splitlines()
    if line.startswith("| `")
]
LISTED = {code for codes, *_ in ROWS for code in re.findall(r"`(\w+)`", codes)}


@pytest.fixture(scope="module")
def in_source():
    return codes_in(source_nodes())


def test_every_code_in_the_source_is_listed(in_source):
    assert sorted(in_source - LISTED) == []


def test_every_listed_code_is_in_the_source(in_source):
    assert sorted(LISTED - in_source) == []


def test_every_row_has_a_meaning_and_a_remedy():
    for codes, *_, meaning, remedy in ROWS:
        assert meaning.endswith("."), codes
        assert remedy.endswith("."), codes
