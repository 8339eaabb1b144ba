"""The fast path against the schema's path, on seeded requests that are valid or nearly so.

A query string sends a request down the schema's path. JSON is built as text, since no encoder
would write much of it.
"""

import json
import math
from collections import Counter
from random import Random

import pytest

from app.http.protocols import numeric
from tests.scoring.models import PLANS, REQUESTS, trained

DEEP = "[" * 40 + "]" * 40
ODD_VALUES = [
    *("true", "false", "null", '"1"', '""', '"NA"', '"["', '" PRO "', '"\\ud800"'),
    *("[]", "[1]", "[1,2]", "[[1]]", "{}", '{"a":1}', DEEP),
    *("NaN", "Infinity", "-Infinity", "1e999", "1e308", "1e-999", "5e-324", "1000", "-1000"),
    *("-0", "-0.0", "01", "1.", "+1", "1E0", "0." + "3" * 400, "1" + "0" * 400),
    *(str(n) for n in (2**53 + 1, 2**63, 2**64 - 1, 2**64, -(2**63) - 1)),
]
ODD_FIELDS = [
    *('"rows":[[1,2,3]]', '"\\u0072ows":[[0,1,0]]', '"rows":null', '"rows\\u0000":1'),
    *('"model_id":"nowhere"', '"model_id":7', '"model_id":""', '"model_id":"ID\\u0000"'),
    *('"model_id":"ID"', '"model_id":["ID"]', '"model_id":null', '"other":[[]]'),
    *('"threshold":0.2', '"threshold":true', '"threshold":2', '"threshold":{}'),
    *('"strict":true', '"strict":1', '"explain":true', '"keep":["x1"]', '"interval":0.5'),
]
ODD_TENSOR_FIELDS = [
    *('"data":[1,2,3]', '"shape":[3]', '"datatype":"BF16"', '"datatype":"BYTES"', '"name":"x1"'),
    *('"parameters":{"binary_data_size":0}', '"parameters":{"content_type":"pd_json"}'),
    *('"parameters":{"shared_memory_region":"a"}', '"a":"\\u005b"', f'"a":{DEEP}'),
]
ODD_WRAPPERS = ["\ufeff%s", " %s", "%s,", "%s{}", "[%s]"]
PATHS = ["/predict", "/probability", "/models/ID/predict", "/models/ID/probability"]
PADDING = " " * numeric.FEWEST_BYTES


def sometimes(random, choices, chance=0.15):
    return [random.choice(choices)] if random.random() < chance else []


def cell(random, name):
    if name == "plan":
        return json.dumps(random.choice(PLANS))
    low, high = (-3, 3) if name.startswith("x") else (20, 80)
    return repr(random.choice([random.uniform, random.randint])(low, high))


def rows_text(random, names):
    rows = [
        [(name, cell(random, name)) for name in names] for _ in range(random.choice([1, 2, 11]))
    ]
    as_objects = [random.random() < 0.4] * len(rows)
    row, column = random.randrange(len(rows)), random.randrange(len(names))
    for value in sometimes(random, ODD_VALUES, 0.35):
        rows[row][column] = names[column], value
    for name in sometimes(random, [names[column], names[column].upper(), "extra"]):
        rows[row].append((name, random.choice([cell(random, name), random.choice(ODD_VALUES)])))
    for other in sometimes(random, rows, 0.1):
        # Ragged, but with as many values in all as a rectangle has.
        other.append(rows[row].pop(column))
    as_objects[row] ^= random.random() < 0.05
    return "[" + ",".join(map(row_text, rows, as_objects)) + "]"


def row_text(cells, as_object):
    if as_object:
        return "{" + ",".join(f'"{name}":{value}' for name, value in cells) + "}"
    return "[" + ",".join(value for _, value in cells) + "]"


def request_of(random, model):
    path = random.choice(PATHS)
    fields = [f'"rows":{rows_text(random, model["features"])}', *sometimes(random, ODD_FIELDS)]
    fields += ['"model_id":"ID"'] * ("ID" not in path)
    random.shuffle(fields)
    text = "{" + ",".join(fields) + random.choice(["", PADDING]) + "}"
    for wrapper in sometimes(random, ODD_WRAPPERS, 0.05):
        text = wrapper % text
    return path.replace("ID", model["id"]), text.replace("ID", model["id"])


def outcome(server, path, text):
    reply = server.client.post(path, content=text)
    headers = [reply.headers.get(name) for name in ("content-type", "x-model-id")]
    return reply.status_code, reply.text, headers


@pytest.mark.parametrize(
    ("kind", "requests"),
    [("numeric", 800), ("binary", 300)]
    + [
        (kind, 100) for kind in ("three_classes", "regression", "perceptron", "calibrated", "cubic")
    ],
)
def test_the_fast_path_accepts_refuses_and_answers_as_the_schema_does(server, kind, requests):
    model, random, statuses = trained(server, kind), Random(kind), Counter()
    for _ in range(requests):
        path, text = request_of(random, model)
        fast = outcome(server, path, text)
        assert fast == outcome(server, f"{path}?strict=false", text), text
        statuses[fast[0]] += 1
    assert min(statuses[200], statuses[422]) > requests / 10
    assert max(statuses) < 500


@pytest.mark.parametrize("threshold", [0.5, 0.3])
def test_labels_agree_on_the_very_boundary(server, threshold):
    model = server.train(**REQUESTS["numeric"], options={"threshold": threshold})
    (parameters,), random, labels = model["parameters"], Random(0), set()
    w1, w2, w3 = parameters["coefficients"].values()
    rest = math.log(threshold / (1 - threshold)) - parameters["intercept"]
    for nudge in [0] * 60 + [-1e-6, 1e-6]:
        x2, x3 = random.uniform(-1, 1), random.uniform(-1, 1)
        rows = [[(rest - w2 * x2 - w3 * x3) / w1 + nudge, x2, x3]]
        (label,) = server.predict(model, rows)["predictions"]
        assert label == (server.probability(model, rows)["probabilities"][0][1] >= threshold)
        labels.add(label)
    assert labels == {0, 1}


def test_a_long_json_tensor_is_read_as_a_short_one_is(server):
    path = f"/v2/models/{trained(server, 'numeric')['id']}/infer"
    random, statuses = Random(0), set()
    for _ in range(300):
        values = [*sometimes(random, ODD_VALUES, 0.5), *(cell(random, "x") for _ in range(6))]
        fields = ['"name":"x","datatype":"FP64","shape":[2,3]', f'"data":[{",".join(values[:6])}]']
        tensor = ",".join(fields + sometimes(random, ODD_TENSOR_FIELDS, 0.3))
        text = '{"outputs":[{"name":"predict_proba"}],"inputs":[{' + tensor + "}]}"
        # Some padding here too, as a refusal may quote the end of the body.
        short = outcome(server, path, text + PADDING[:30])
        assert outcome(server, path, text + PADDING) == short, text
        statuses.add(short[0])
    assert statuses == {200, 400, 413, 422}


@pytest.mark.skipif(numeric.simdjson is None, reason="pysimdjson has no build for this Python.")
def test_the_usual_bodies_do_take_the_fast_decoder():
    text = '{"model_id":"m","rows":[[1,2.5],[3,4]]}' + PADDING
    fields, rows = numeric.split_rows(text.encode(), 32)
    assert (fields, rows.tolist()) == ({"model_id": "m"}, [[1, 2.5], [3, 4]])
    text = '{"inputs":[{"shape":[1,2],"data":[1,2.5]}]}' + PADDING
    request, values = numeric.split_tensor(text.encode(), 32)
    assert (request, values.tolist()) == ({"inputs": [{"shape": [1, 2], "data": []}]}, [1, 2.5])
