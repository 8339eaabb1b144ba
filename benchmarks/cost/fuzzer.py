"""Sends seeded requests to a real server, each under a cap that grows with its unpacked size."""

import json
import random
from collections import Counter

import httpx

from app.http.examples import SCORING_ROWS, TRAINING, TRAINING_CSV, TRAINING_ROWS
from benchmarks.cost.documents import extreme_model, inflated
from benchmarks.cost.files import extreme_file
from benchmarks.cost.texts import Choices
from tests.support.caps import MEGABYTE, CapExceeded, Meter, capped
from tests.support.server import Server, body

# The fixed parts allow for starting a helper process, and for drawing a report.
CPU_SECONDS, CPU_SECONDS_PER_MB = 5, 5
MEMORY_MB, MEMORY_MB_PER_MB = 200, 60

_SPEC = {
    "name": "churn",
    "features": ["plan", "months", "support_calls"],
    "categorical": ["plan"],
    "options": {"l2": 1, "class_weight": {"yes": 2, "no": 1}},
    "transform": {"degree": 2},
}
_READ = {"skip_rows": [3], "missing_values": ["-"], "encoding": "utf-8"}
_SCORING = {"rows": SCORING_ROWS, "keep": ["plan"], "explain": True}
_TENSORS = [
    {"name": "plan", "datatype": "BYTES", "shape": [1], "data": ["pro"]},
    {"name": "months", "datatype": "FP64", "shape": [1], "data": [3]},
    {"name": "support_calls", "datatype": "FP64", "shape": [1], "data": [1]},
]
_ARRAYS = [["pro", 3, 1]]
WORKING_BODIES = {
    "scoring": ("/models/{model}/probability", _SCORING),
    "scoring arrays": ("/models/{model}/predict", {"rows": _ARRAYS}),
    "evaluation": ("/models/{model}/evaluate", {"rows": TRAINING_ROWS[:2]}),
    "Open Inference": ("/v2/models/{model}/infer", {"inputs": _TENSORS, "parameters": {}}),
    "MLflow records": ("/models/{model}/invocations", {"dataframe_records": SCORING_ROWS}),
    "MLflow split": (
        "/models/{model}/invocations",
        {"dataframe_split": {"columns": _SPEC["features"], "data": _ARRAYS}, "params": {}},
    ),
    "training": ("/models", TRAINING | _SPEC | {"rows": TRAINING_ROWS[3:6]}),
    "training arrays": ("/models", {"algorithm": "linear", "X": [[1], [2]], "y": [1, 2]}),
}
USES_OF_A_MODEL = ["", "/schema", "/export?format=sql", "/export?format=onnx", "/report"]


class CostFuzzer:
    """A case depends only on the seed, its number and the size, so it can be run again alone."""

    def __init__(self, server, model, seed, size):
        self.statuses = Counter()
        self.findings = []
        self._server, self._model, self._seed, self._size = server, model, seed, size
        self._export = body(server.client.get(f"/models/{model}/export"))

    def run(self, case):
        self._case, self._choices = case, Choices(random.Random(f"{self._seed} {case}"))
        kinds = [self._json_body, self._file, self._import, self._json_body, self._file, self._form]
        kinds[case % len(kinds)]()

    def _json_body(self):
        path, document = self._choices.one_of("body", WORKING_BODIES)
        self._send_json(path, inflated(document, self._choices, self._size))

    def _form(self):
        spec = json.dumps(inflated(_SPEC | {"read": _READ}, self._choices, self._size))
        form = {"algorithm": "logistic", "target": "churn", "spec": spec}
        self._send("POST", "/models/upload", len(spec), data=form, files={"file": TRAINING_CSV})

    def _file(self):
        content, size = extreme_file(self._choices, self._size)
        self._send("POST", "/datasets", size, files={"file": content})
        path = self._choices.random.choice(["/models/{model}/predict", "/models/{model}/evaluate"])
        self._send("POST", path, size, content=content, headers={"Content-Type": "text/csv"})

    def _import(self):
        """A model that is accepted must also be cheap to use."""
        if self._choices.random.random() < 0.5:
            export = inflated(self._export, self._choices, self._size)
        else:
            export = extreme_model(self._choices, self._size)
        reply = self._send_json("/models/import", export)
        if reply is None or reply.is_error:
            return
        path, size = f"/models/{reply.json()['id']}", len(reply.request.content)
        for use in USES_OF_A_MODEL:
            self._send("GET", path + use, size)
        row = [None] * len(export["predictor"]["array_columns"])
        self._send("POST", f"{path}/predict", size, json={"rows": [row], "explain": True})

    def _send_json(self, path, document):
        content = json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode()
        headers = {"Content-Type": "application/json"}
        return self._send("POST", path, len(content), content=content, headers=headers)

    def _send(self, method, path, size, **arguments):
        """Returns the reply, or None if there was none."""
        megabytes, reply, fault = size / MEGABYTE, None, None
        held_mb = Meter(self._server.process.pid).usage.memory_mb
        try:
            with capped(
                self._server,
                cpu_seconds=CPU_SECONDS + CPU_SECONDS_PER_MB * megabytes,
                memory_mb=held_mb + MEMORY_MB + MEMORY_MB_PER_MB * megabytes,
            ):
                url = path.replace("{model}", self._model)
                reply = self._server.client.request(method, url, **arguments)
        except (CapExceeded, httpx.TransportError) as error:
            fault = f"{type(error).__name__}: {error}"
        else:
            self.statuses[reply.status_code] += 1
            if reply.is_server_error:
                fault = f"{reply.status_code}: {reply.text[:200]}"
        if fault:
            request = f"{method} {path}, {megabytes:.2f} MB; {'; '.join(self._choices.notes)}"
            self.findings.append(f"Case {self._case}: {request}\n{fault}")
            print(self.findings[-1], end="\n\n", flush=True)
        return reply


def fuzz(folder, cases, seed, size):
    """Jobs are queued but never run, as a fit may rightly cost far more than its table's size."""
    with Server(folder) as server:
        model = server.train(**TRAINING)["id"]
    # The server's own limit on time goes by the clock, so on a busy machine it would act first.
    with Server(folder, flags=["--trainers", 0], max_queue=10**6, max_helper_seconds=600) as server:
        server.client.timeout = 600
        fuzzer = CostFuzzer(server, model, seed, size)
        for case in cases:
            fuzzer.run(case)
    return fuzzer
