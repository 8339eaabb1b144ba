"""Scores the job on stdin, and prints what the client made of the replies."""

import json
import sys

import numpy as np
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

job = json.load(sys.stdin)
client = triton.InferenceServerClient(job["url"].removeprefix("http://"))


def tensor(name, array, **options):
    made = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return made.set_data_from_numpy(array, **options)


matrix = [tensor("input", np.array(job["matrix"], np.float32))]
columns = [
    tensor(name, np.array(values, object if name == "plan" else None))
    for name, values in job["columns"].items()
]
outputs = [triton.InferRequestedOutput(name) for name in ("predict", "predict_proba")]
by_name = client.infer(job["mixed"], columns, outputs=outputs)
labels = client.infer(job["numeric"], matrix).as_numpy("predict").tolist()

for packing in ("gzip", "deflate"):
    packed = client.infer(job["numeric"], matrix, request_compression_algorithm=packing)
    assert packed.as_numpy("predict").tolist() == labels
as_json = [tensor("input", np.array(job["matrix"]), binary_data=False)]
assert client.infer(job["numeric"], as_json).as_numpy("predict").tolist() == labels
assert client.is_server_live()
assert client.is_server_ready()
assert client.is_model_ready(job["mixed"])
assert not client.is_model_ready("nowhere")
(version,) = client.get_model_metadata(job["numeric"])["versions"]
assert client.get_model_metadata(job["numeric"], version)["versions"] == [version]
assert client.is_model_ready(job["numeric"], version)
assert not client.is_model_ready(job["numeric"], "1")
assert client.infer(job["numeric"], matrix, version).as_numpy("predict").tolist() == labels
assert client.get_server_metadata()["name"] == "linserve"
assert [t["name"] for t in client.get_model_metadata(job["mixed"])["inputs"]] == list(
    job["columns"]
)

try:
    client.infer("nowhere", matrix)
except InferenceServerException as error:
    answers = {
        "labels": labels,
        "texts": [label.decode() for label in by_name.as_numpy("predict")],
        "probabilities": by_name.as_numpy("predict_proba").tolist(),
        "error": error.message(),
    }
    json.dump(answers, sys.stdout)
