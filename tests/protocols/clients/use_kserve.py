"""Scores the job on stdin, and prints what the client made of the replies."""

import asyncio
import json
import sys

import httpx
import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput
from kserve.utils.numpy_codec import from_np_dtype


def tensor(name, array):
    made = InferInput(name, list(array.shape), from_np_dtype(array.dtype))
    made.set_data_from_numpy(array)
    return made


async def use(job):
    client, url = InferenceRESTClient(RESTConfig(protocol="v2")), job["url"]

    async def infer(model, inputs, **options):
        reply = await client.infer(url, InferRequest(model, inputs, **options), model_name=model)
        return [output.as_numpy().tolist() for output in reply.outputs]

    assert await client.is_server_live(url)
    assert await client.is_server_ready(url)
    assert await client.is_model_ready(url, job["mixed"])
    assert not await client.is_model_ready(url, "nowhere")

    matrix = [tensor("input-0", np.array(job["matrix"]))]
    (labels,) = await infer(job["numeric"], matrix)
    assert await infer(job["numeric"], matrix, parameters={"binary_data_output": True}) == [labels]
    columns = [
        tensor(name, np.array(values, object if name == "plan" else None))
        for name, values in job["columns"].items()
    ]
    outputs = [RequestedOutput("predict"), RequestedOutput("predict_proba")]
    texts, probabilities = await infer(job["mixed"], columns, request_outputs=outputs)
    try:
        await infer("nowhere", matrix)
    except httpx.HTTPStatusError as error:
        return {
            "labels": labels,
            "texts": texts,
            "probabilities": probabilities,
            "error": str(error),
        }


json.dump(asyncio.run(use(json.load(sys.stdin))), sys.stdout)
