"""Scores the job on stdin, and prints what the client made of the replies."""

import json
import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import numpy as np
import pandas as pd
from mlserver.codecs import NumpyCodec, NumpyRequestCodec, PandasCodec, StringRequestCodec
from mlserver.types import InferenceErrorResponse, InferenceResponse, RequestOutput

job = json.load(sys.stdin)


def infer(model, request):
    url, body = f"{job['url']}/v2/models/{model}/infer", request.model_dump_json().encode()
    with urlopen(Request(url, body, {"Content-Type": "application/json"})) as reply:
        return InferenceResponse.model_validate_json(reply.read())


matrix = NumpyRequestCodec.encode_request(np.array(job["matrix"]))
labels = NumpyRequestCodec.decode_response(infer(job["numeric"], matrix)).tolist()
assert PandasCodec.decode_response(infer(job["numeric"], matrix))["predict"].tolist() == labels

# The codec knows text only as `object`, and writes each cell of a column of objects as JSON.
frame = pd.DataFrame(job["columns"]).astype({"plan": object, "months": object})
columns = PandasCodec.encode_request(frame)
texts = StringRequestCodec.decode_response(infer(job["mixed"], columns))
columns.outputs = [RequestOutput(name="predict_proba")]
probabilities = NumpyCodec.decode_output(infer(job["mixed"], columns).outputs[0]).tolist()

try:
    infer("nowhere", matrix)
except HTTPError as reply:
    error = InferenceErrorResponse.model_validate_json(reply.read()).error
    answers = {"labels": labels, "texts": texts, "probabilities": probabilities, "error": error}
    json.dump(answers, sys.stdout)
