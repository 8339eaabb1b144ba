"""linserve as shipped: its requests, and the work that may run beside them."""

import json
import statistics
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from benchmarks.measure import seconds
from benchmarks.serving.load import Request
from benchmarks.serving.peers import json_tensor, predictions
from tests.jobs.harness import events
from tests.support.processes import wait_until
from tests.support.server import Api, body

LENGTH_HEADER = "Inference-Header-Content-Length"
ENDLESS_FIT = {"solver": "gd", "learning_rate": 1e-6, "tolerance": 0, "max_iterations": 10**7}


def sample(rows, features, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features))
    return X, (X @ np.linspace(-1, 1, features) + random.logistic(size=rows) > 0).astype(int)


def wait_until_idle(server):
    """After a start, the trainer loads and compiles for a while."""
    server.process.wait_until(lambda: events(server.process, "fitter_warm"))


class Linserve:
    def __init__(self, server, X, y):
        self.server = server
        self.model = server.train(algorithm="logistic", X=X.tolist(), y=y.tolist())
        self._infer = f"{server.url}/v2/models/{self.model['id']}/infer"

    def arrays(self, rows):
        return self._native("predict", rows.tolist(), predictions)

    def records(self, rows):
        records = [dict(zip(self.model["features"], row, strict=True)) for row in rows.tolist()]
        return self._native("predict", records, predictions)

    def probabilities(self, rows):
        return self._native("probability", rows.tolist(), lambda reply: reply["probabilities"])

    def json_tensor(self, rows):
        return json_tensor(self._infer, rows)

    def binary_tensor(self, rows):
        tensor = {"name": "x", "shape": rows.shape, "datatype": "FP64"}
        tensor["parameters"] = {"binary_data_size": rows.nbytes}
        head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()

        def labels(reply):
            return np.frombuffer(reply.content[int(reply.headers[LENGTH_HEADER]) :], "<i8")

        return Request(self._infer, head + rows.tobytes(), labels, {LENGTH_HEADER: str(len(head))})

    def _native(self, route, rows, pick):
        document = {"model_id": self.model["id"], "rows": rows}
        return Request.of_json(f"{self.server.url}/{route}", document, pick)

    def seconds_to_ready(self, X, y):
        """The median time from sending a training request to holding the ready model."""
        names = [*self.model["features"], "y"]
        rows = [
            dict(zip(names, [*x, label], strict=True))
            for x, label in zip(X.tolist(), y.tolist(), strict=True)
        ]
        request = json.dumps({"algorithm": "logistic", "target": "y", "rows": rows}).encode()

        def train():
            headers = {"Content-Type": "application/json"}
            reply = self.server.client.post("/models?wait=30", content=request, headers=headers)
            assert body(reply, 202)["status"] == "ready"

        return statistics.median(seconds(train) for _ in range(9))


class Background:
    """A large fit, and one upload after another of the same large file."""

    def __init__(self, server, rows):
        self._api = Api(server.url)
        self._file = server.folder / "large.csv"
        X, y = sample(rows, 20, seed=2)
        header = ",".join([*(f"x{n}" for n in range(20)), "y"])
        np.savetxt(self._file, np.column_stack([X, y]), "%.6g", ",", header=header, comments="")
        self._dataset_id = self._upload()

    @contextmanager
    def running(self):
        fit = {"algorithm": "logistic", "target": "y", "dataset_id": self._dataset_id}
        client, done = self._api.client, threading.Event()
        model_id = body(client.post("/models", json=fit | {"options": ENDLESS_FIT}), 202)["id"]

        def is_fitting():
            return body(client.get(f"/models/{model_id}"))["status"] == "running"

        wait_until(is_fitting)
        with ThreadPoolExecutor(1) as thread:
            uploads = thread.submit(self._upload_until, done)
            try:
                yield
                assert is_fitting(), "The fit ended before the measurement did."
            finally:
                client.post(f"/models/{model_id}/cancel")
                done.set()
            uploads.result()
        self._api.wait(model_id)

    def _upload_until(self, done):
        while not done.is_set():
            self._api.client.delete(f"/datasets/{self._upload()}").raise_for_status()

    def _upload(self):
        with self._file.open("rb") as file:
            return body(self._api.client.post("/datasets", files={"file": file}), 201)["id"]
