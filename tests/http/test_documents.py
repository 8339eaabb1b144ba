import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.documents import parse_json, validated
from app.errors import Refusal
from app.services.requests import TrainingRequest

TRICKY_TEXT = st.text('[]{}"\\\nu', max_size=6)
JSON = st.recursive(
    st.none() | st.integers(0, 9) | TRICKY_TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TRICKY_TEXT, inner, max_size=3),
)
REQUEST = {"algorithm": "linear", "target": "y", "rows": [{"x": 1, "y": 2}]}


def depth(value):
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(depth, value), default=0) if isinstance(value, list) else 0


@given(JSON, st.sampled_from([0, 1, 400]), st.booleans())
def test_depth_is_exact_whatever_the_strings_and_the_other_rows_hold(value, rows, is_named):
    document = [value, *[{}] * rows]
    document = {"rows": document, "more": [[]]} if is_named else document
    text = json.dumps(document).encode()
    assert parse_json(text, depth(document)) == document
    with pytest.raises(Refusal, match="nested"):
        parse_json(text, depth(document) - 1)


@pytest.mark.parametrize(
    "text", [b"[" * 10**5, b"[" * 2000 + b"]" * 2000, b"[" * 40 + b"NaN"], ids=len
)
def test_nesting_that_the_parser_gives_up_on_is_refused_as_such(text):
    with pytest.raises(Refusal, match="nested"):
        parse_json(text, 32, allow_nan=True)


def test_a_byte_order_mark_is_ignored():
    assert parse_json('{"a": 1}'.encode("utf-8-sig"), 32) == {"a": 1}


def test_numbers_that_are_not_finite_can_be_allowed():
    nan, *rest = parse_json(json.dumps([math.nan, -math.inf, 0.1]).encode(), 32, allow_nan=True)
    assert math.isnan(nan)
    assert rest == [-math.inf, 0.1]
    for text, place in ((b"[1 2]", "line 1, column 4"), (b"[NaN 2]", "line 1 column 6")):
        with pytest.raises(Refusal, match=place):
            parse_json(text, 32, allow_nan=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b"", "is empty"),
        (b'{"a": 1,\n "b" 2}', "line 2, column 6"),
        (b"[NaN]", "not finite"),
        (b"[-Infinity]", "not finite"),
        (b"[1e999]", "not finite"),
        (b'["\\ud800"]', "surrogate"),
        ('["é"]'.encode("cp1252"), "UTF-8"),
    ],
)
def test_unreadable_json_is_explained(text, expected):
    with pytest.raises(Refusal, match=expected) as refusal:
        parse_json(text, 32)
    assert (refusal.value.status, refusal.value.code) == (400, "invalid_json")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"algoritm": 1}, "`algoritm` is not a known field. Did you mean `algorithm`?"),
        ({"l2": 1}, "`l2` is not a known field. Did you mean `options.l2`?"),
        ({"float": 1}, "`float` is not a known field."),
        ({"seed": "1"}, "`seed` should be an integer, not '1'."),
        ({"seed": True}, "`seed` should be an integer, not true."),
        ({"options": []}, "`options` should be a JSON object, not a list."),
        (
            {"options": {"l2": -1}},
            "`options.l2` should be greater than or equal to 0 or 'auto', not -1.",
        ),
        (
            {"options": {"class_weight": {"a": 0}}},
            "`options.class_weight.a` should be greater than or equal to 1e-50, not 0.",
        ),
        ({"rows": [{}, [1], [2]]}, "`rows[1]` should be a JSON object, not a list."),
        ({"selection": {}}, "`selection.method` is required."),
        ({"target": None}, "`target` is required: the name of the column to predict."),
    ],
)
def test_invalid_fields_are_told_in_plain_words(change, expected):
    with pytest.raises(Refusal) as refusal:
        validated(TrainingRequest, REQUEST | change)
    assert refusal.value.detail == expected


def test_a_refusal_stays_short():
    huge = "x" * 100_000
    request = REQUEST | {"algorithm": huge} | {f"{huge}{n}": 1 for n in range(20)}
    with pytest.raises(Refusal) as refusal:
        validated(TrainingRequest, request)
    assert len(refusal.value.detail) < 500
