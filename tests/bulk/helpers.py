"""Short ways to store a dataset, score it as a job, and score the same file in a request."""

import io
import json

import numpy as np
import pyarrow.parquet as pq

from tests.support.server import FINAL_STATES, body


def store(server, content, name="new.csv", **read):
    form = {"read": json.dumps(read)}
    reply = server.client.post("/datasets", data=form, files={"file": (name, content)})
    return body(reply, 201)["id"]


def post(server, model, dataset, headers=None, **options):
    request = {"model_id": model, "dataset_id": dataset, **options}
    return server.client.post("/scorings", json=request, headers=headers)


def wait(server, scoring_id):
    while True:
        scoring = body(server.client.get(f"/scorings/{scoring_id}?wait=30"))
        if scoring["status"] in FINAL_STATES:
            return scoring


def score(server, model, dataset, **options):
    """The scoring, once it has ended in any way."""
    return wait(server, body(post(server, model, dataset, **options), 202)["id"])


def result(server, scoring, format="csv"):
    reply = server.client.get(f"/scorings/{scoring['id']}/result", params={"format": format})
    assert reply.status_code == 200, reply.text
    return reply.content if format == "csv" else pq.read_table(io.BytesIO(reply.content))


def in_one_request(server, model, content, route="probability", **query):
    """The CSV reply of the scoring route, and its warnings."""
    headers = {"Content-Type": "text/csv", "Accept": "text/csv"}
    path = f"/models/{model}/{route}"
    reply = server.client.post(path, content=content, headers=headers, params=query)
    assert reply.status_code == 200, reply.text
    return reply.content, json.loads(reply.headers.get("X-Warnings", "[]"))


def customers(rows):
    """A file for the churn example's model, with an ID for each row."""
    random = np.random.default_rng(0)
    plans = random.choice(["basic", "pro"], rows).tolist()
    months, calls = random.uniform(1, 40, rows).tolist(), random.integers(0, 5, rows).tolist()
    lines = map("{:08},{},{:.2f},{}\n".format, range(rows), plans, months, calls)
    return "id,plan,months,support_calls\n" + "".join(lines)


def stored_files(server):
    return {path.name for path in server.data_dir.glob("datasets/*.*")}
