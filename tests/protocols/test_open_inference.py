import json
from functools import partial

import numpy as np
import pytest

from tests.scoring.models import numbers, trained
from tests.support.server import body

LENGTH = "Inference-Header-Content-Length"
X = np.array([[2, -1, 0], [-1, 2, 1]])
TENSOR = {"name": "input-0", "datatype": "FP64", "shape": [2, 3], "data": X.ravel().tolist()}
PROBABILITIES = [{"name": "predict_proba"}]


def infer(server, kind, *inputs, binary=b"", **fields):
    head = json.dumps({"inputs": inputs, **fields}).encode()
    headers = {LENGTH: str(len(head))} if binary else {}
    path = f"/v2/models/{trained(server, kind)['id']}/infer"
    return server.client.post(path, content=head + binary, headers=headers)


def sized(size, **changes):
    return TENSOR | {"data": None, "parameters": {"binary_data_size": size}} | changes


def column(name, datatype, *data):
    return {"name": name, "datatype": datatype, "shape": [len(data), 1], "data": data}


def test_health_and_metadata(server):
    assert body(server.client.get("/v2/health/live")) == {"live": True}
    assert body(server.client.get("/v2/health/ready")) == {"live": True, "ready": True}
    for path in ("/v2", "/v2/"):
        assert body(server.client.get(path))["extensions"] == ["binary_tensor_data"]
    metadata = body(server.client.get(f"/v2/models/{trained(server, 'binary')['id']}"))
    tensors = [tuple(tensor.values()) for tensor in metadata["inputs"] + metadata["outputs"]]
    assert tensors == [
        ("plan", "BYTES", [-1]),
        ("months", "FP64", [-1]),
        ("spend", "FP64", [-1]),
        ("predict", "BYTES", [-1]),
        ("predict_proba", "FP64", [-1, 2]),
    ]


def test_the_version_that_metadata_lists_can_be_requested_and_no_other(server):
    model_id, other_id = (trained(server, kind)["id"] for kind in ("numeric", "boolean"))
    body(server.client.put("/aliases/versioned", json={"model_id": model_id}))
    name = "/v2/models/versioned"
    assert body(server.client.get(name))["versions"] == [model_id]
    for method, end in (("GET", ""), ("GET", "/ready"), ("POST", "/infer")):
        call = partial(server.client.request, method, json={"inputs": [TENSOR]})
        assert body(call(f"{name}/versions/{model_id}{end}")) == body(call(f"{name}{end}"))
        assert model_id in body(call(f"{name}/versions/{other_id}{end}"), 404)["error"]


def test_the_default_output_is_predict_alone(server):
    model_id = trained(server, "numeric")["id"]
    assert body(infer(server, "numeric", TENSOR, id="r-1", unknown_key=1)) == {
        "model_name": model_id,
        "model_version": model_id,
        "id": "r-1",
        "outputs": [{"name": "predict", "datatype": "INT64", "shape": [2], "data": [1, 0]}],
    }


@pytest.mark.parametrize(
    ("inputs", "binary"),
    [
        ([TENSOR], b""),
        ([TENSOR | {"data": X.tolist()}], b""),
        ([column(f"x{n + 1}", "INT32", *X[:, n].tolist()) for n in (2, 0, 1)], b""),
        ([sized(48)], X.astype("<f8").tobytes()),
        ([sized(12, datatype="FP16")], X.astype("<f2").tobytes()),
        ([sized(6, datatype="INT8")], X.astype("i1").tobytes()),
        (
            [sized(8, name=f"x{n}", datatype="FP32", shape=[2]) for n in (1, 2, 3)],
            X.T.astype("<f4").tobytes(),
        ),
    ],
)
def test_every_form_of_tensor_gets_the_native_answer(server, inputs, binary):
    (output,) = body(infer(server, "numeric", *inputs, binary=binary, outputs=PROBABILITIES))[
        "outputs"
    ]
    native = server.probability(trained(server, "numeric"), X.tolist())["probabilities"]
    assert (output["shape"], output["data"]) == ([2, 2], np.ravel(native).tolist())


def test_an_output_may_opt_out_of_a_binary_reply(server):
    outputs = [{"name": "predict_proba", "parameters": {"binary_data": False}}, {"name": "predict"}]
    reply = infer(
        server, "boolean", TENSOR, outputs=outputs, parameters={"binary_data_output": True}
    )
    length = int(reply.headers[LENGTH])
    as_json, as_bytes = json.loads(reply.content[:length])["outputs"]
    assert len(as_json["data"]) == 4
    assert (as_bytes["datatype"], as_bytes["parameters"]) == ("BOOL", {"binary_data_size": 2})
    assert reply.content[length:] == b"\x01\x00"


def test_a_large_binary_tensor_is_scored_whole(server):
    rows, _ = numbers(50_000, seed=1)
    reply = infer(server, "numeric", sized(rows.nbytes, shape=rows.shape), binary=rows.tobytes())
    predictions = body(reply)["outputs"][0]["data"]
    assert len(predictions) == len(rows)
    assert (
        predictions[-99:]
        == server.predict(trained(server, "numeric"), rows[-99:].tolist())["predictions"]
    )


def test_nan_is_a_missing_value_and_options_travel_as_parameters(server):
    holed = np.where(X == 0, np.nan, X).tobytes()
    answer = body(infer(server, "numeric", sized(48), binary=holed, parameters={"threshold": 0}))
    assert answer["outputs"][0]["data"] == [1, 1]
    (warning,) = json.loads(answer["parameters"]["warnings"])
    assert (warning["code"], warning["rows"], warning["columns"]) == ("missing_values", [1], ["x3"])
    refused = infer(server, "numeric", sized(48), binary=holed, parameters={"strict": True})
    assert "row 1" in body(refused, 422)["error"]


SHARED = {"parameters": {"shared_memory_region": "region"}}


@pytest.mark.parametrize(
    ("inputs", "fields", "status", "named"),
    [
        ([TENSOR | SHARED], {}, 422, "shared memory"),
        ([TENSOR], {"outputs": [{"name": "predict"} | SHARED]}, 422, "shared memory"),
        (
            [TENSOR],
            {"outputs": [{"name": "predict", "parameters": {"classification": 2}}]},
            422,
            "classification",
        ),
        ([TENSOR | {"datatype": "BF16"}], {}, 422, "BF16"),
        ([TENSOR], {"outputs": [{"name": "logits"}]}, 422, "logits"),
        ([TENSOR | {"shape": [3, 2]}], {}, 422, "[rows, 3]"),
        ([TENSOR | {"shape": [2**40, 3]}], {}, 422, "6 values"),
        ([TENSOR | {"data": [[1, 2], [3, 4, 5, 6]]}], {}, 422, "row 1"),
        ([TENSOR | {"data": [1, 2, 3, 4, 5, True]}], {}, 422, "Row 2"),
        ([TENSOR | {"data": None}], {}, 422, "`data`"),
        ([TENSOR, TENSOR], {}, 422, "one column"),
        ([column("x1", "FP64", 1, 2)], {}, 422, "x2"),
        (
            [column("x1", "FP64", 1, 2), column("x2", "FP64", 1), column("x3", "FP64", 1)],
            {},
            422,
            "x2",
        ),
        ([sized(48)], {"binary": bytes(40)}, 400, "ends inside"),
        ([sized(48)], {"binary": bytes(50)}, 400, "no tensor"),
        ([sized(40)], {"binary": bytes(40)}, 422, "40 bytes"),
        ([sized(48)], {"binary": np.full(6, np.inf).tobytes()}, 422, "Row 1"),
        ([sized(5, datatype="BYTES")], {"binary": b"\xff\xff\xff\x7fa"}, 422, "4-byte length"),
        ([sized(5, datatype="BYTES")], {"binary": b"\x01\0\0\0\xff"}, 422, "UTF-8"),
    ],
)
def test_refusals_have_the_protocols_shape_and_name_the_cause(
    server, inputs, fields, status, named
):
    reply = infer(server, "numeric", *inputs, **fields)
    assert reply.headers["content-type"] == "application/json"
    assert list(body(reply, status)) == ["error"]
    assert named in reply.json()["error"]


@pytest.mark.parametrize("length", ["-1", "many", "9" * 5000, "100"], ids=lambda text: text[:4])
def test_a_wrong_length_header_is_refused(server, length):
    path = f"/v2/models/{trained(server, 'numeric')['id']}/infer"
    assert (
        LENGTH
        in body(server.client.post(path, content="{}", headers={LENGTH: length}), 400)["error"]
    )
