"""Objects of numbers that are read in bulk, against a JSON parser and against the schema's path."""

import json
from collections import Counter
from random import Random

import orjson
import pytest

from app.http.protocols import numeric
from tests.scoring.models import trained
from tests.scoring.test_fast_path import ODD_FIELDS, ODD_VALUES, outcome, sometimes

pytestmark = pytest.mark.skipif(numeric.simdjson is None, reason="pysimdjson has no build here.")

NAMES = ["a", "b", "long name", "é", 'q"', "c,", '","', "d:", "e}", "[f", "rows", ""]
STYLES = [{}, {"separators": (",", ":")}, {"indent": 1}, {"ensure_ascii": False}]


def mutated(random, body):
    """Deletes, inserts, swaps or moves a few bytes, most often those of the structure."""
    text = bytearray(body)
    for _ in range(random.choice([0, 1, 1, 2, 3])):
        marks = [at for at, byte in enumerate(text) if byte in b'{}[],:"']
        at, other = random.choice(marks), random.choice(marks)
        match random.randrange(5):
            case 0:
                del text[at : at + random.choice([1, 1, 4])]
            case 1:
                text.insert(at + random.randrange(2), random.choice(b'{}[],:" 1a\xff'))
            case 2:
                text[at] = random.choice(b'{}[],:" 1')
            case 3:
                text[at], text[other] = text[other], text[at]
            case 4:
                piece = text[at : at + random.randint(1, 6)]
                del text[at : at + len(piece)]
                place = max(at + random.randint(-6, 6), 0)
                text[place:place] = piece
    return bytes(text)


def test_whatever_is_accepted_is_what_a_json_parser_finds(monkeypatch):
    monkeypatch.setattr(numeric, "FEWEST_BYTES", 0)
    monkeypatch.setattr(numeric, "FEWEST_RECORD_BYTES", 0)
    monkeypatch.setattr(numeric, "FEWEST_RECORDS", 1)
    random, accepted = Random(0), Counter()
    for _ in range(10_000):
        names = random.sample(NAMES[: random.choice([3, 7, 12])], random.randint(1, 3))
        rows = [{name: random.choice([1, -2.5, 30]) for name in names} for _ in range(3)]
        fields = random.sample([("model_id", "m"), ("rows", rows)], 2)
        body = mutated(random, json.dumps(dict(fields), **random.choice(STYLES)).encode())
        found = numeric.numeric_rows(body, 32)
        accepted[found is not None] += 1
        if found:
            read = [dict(zip(found.names, row, strict=True)) for row in found.matrix.tolist()]
            assert found.fields | {"rows": read} == orjson.loads(body), body
    assert min(accepted.values()) > 500


@pytest.mark.parametrize(
    "rows",
    [
        '[{"a":1,"b":2},{1"a":,"b":2},{"a":1,"b":2}]',
        '[{"a":1,"b":2},{"a":1,2},"b":{"a":1,"b":2}]',
        '[{"a":1,"b":2},{"a":1,"b":2]}',
        '[{"a":1,"b":2},{"b":1,"a":2},{"a":1,"b":2}]',
        '[{"a":1,"b":2},{"a":1,"b":2},[1,2]]',
        '[{"a":1},{"a":},{"a":1,2}]',
    ],
)
def test_keys_out_of_place_are_not_overlooked(monkeypatch, rows):
    monkeypatch.setattr(numeric, "FEWEST_RECORDS", 1)
    assert numeric.numeric_rows(f'{{"rows":{rows}}}'.ljust(20_000).encode(), 32) is None


@pytest.mark.parametrize("kind", ["numeric", "boolean", "regression"])
def test_many_objects_are_accepted_refused_and_answered_as_the_schema_does(server, kind):
    model, random, statuses = trained(server, kind), Random(kind), Counter()
    for _ in range(80):
        names = [*model["features"], *sometimes(random, ["id", "X1"], 0.3)]
        names = random.sample(names, len(names) - (random.random() < 0.1))
        rows = [[repr(random.uniform(-3, 3)) for _ in names] for _ in range(20)]
        for value in sometimes(random, ODD_VALUES, 0.5):
            random.choice(rows)[random.randrange(len(names))] = value
        objects = (",".join(map('"{}":{}'.format, names, row)) for row in rows)
        fields = [f'"rows":[{{{"},{".join(objects)}}}]', *sometimes(random, ODD_FIELDS, 0.3)]
        text = (
            ("{" + ",".join(fields) + "}")
            .replace("ID", model["id"])
            .ljust(numeric.FEWEST_RECORD_BYTES)
        )
        path = f"/models/{model['id']}/{random.choice(['predict', 'predict', 'probability'])}"
        fast = outcome(server, path, text)
        assert fast == outcome(server, f"{path}?strict=false", text), text
        statuses[fast[0]] += 1
    assert min(statuses[200], statuses[422]) > 8
