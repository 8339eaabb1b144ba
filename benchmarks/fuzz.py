"""schemathesis over the whole OpenAPI schema: no 500, no reply outside it, and no crashed job.

Generated requests alone would nearly all end at a 404 or a 422, so most are given the IDs of real
models, and half have their generated fields laid over the operation's working example.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter

import hypothesis
import requests
import schemathesis
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.errors import FailureGroup
from schemathesis.specs.openapi import checks

from app.api.examples import TRAINING, TRAINING_CSV
from benchmarks.measure import print_table
from tests.support.server import Server, body

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
KINDS_OF_MODEL = [
    {},
    {"algorithm": "perceptron"},
    {"algorithm": "linear", "target": "months", "transform": {"degree": 2}},
    {"algorithm": "lda", "target": "support_calls"},
    {"transform": {"kernel": {"type": "rbf", "components": 5}}},
]
DATA_FIELDS = ("rows", "X", "y", "dataset_id")


class Fuzzer:
    def __init__(self, server, seed):
        self.statuses = Counter()
        self.faults = {}
        self._server, self._seed, self._random = server, seed, random.Random(seed)
        self._models = [server.train(**TRAINING | kind)["id"] for kind in KINDS_OF_MODEL]
        self._session = requests.Session()
        self._session.trust_env = False
        self._document = body(server.client.get("/openapi.json"))
        self._dataset = self._new_dataset()

    def run(self, count):
        """Sends at least this many requests."""
        schema = schemathesis.openapi.from_dict(self._document)
        operations = [result.ok() for result in schema.get_all_operations()]
        # Most of the ways to go wrong are in bodies.
        shares = [6 if operation.body else 1 for operation in operations]
        with self._session:
            while (missing := count - self.statuses.total()) > 0:
                self._seed += 1
                for operation, share in zip(operations, shares, strict=True):
                    for mode in GenerationMode:
                        self._explore(operation, mode, 1 + missing * share // (2 * sum(shares)))
        self._check_jobs()

    def _explore(self, operation, mode, count):
        @hypothesis.seed(self._seed)
        @hypothesis.settings(
            max_examples=count,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
            deadline=None,
            database=None,
        )
        @hypothesis.given(operation.as_strategy(generation_mode=mode))
        def explore(case):
            self._send(case)

        try:
            explore()
        except hypothesis.errors.Unsatisfiable:
            # An operation with no input, or none that can be wrong, has no negative cases.
            if mode is GenerationMode.POSITIVE:
                raise

    def _send(self, case):
        if self._random.random() < 0.9:
            self._use_real_names(case)
        if self._random.random() < 0.5:
            self._lay_over_example(case)
        reply = case.call(base_url=self._server.url, session=self._session, timeout=120)
        self.statuses[reply.status_code] += 1
        try:
            case.validate_response(reply, checks=CHECKS)
        except FailureGroup as group:
            for failure in group.exceptions:
                told = f"{failure.message[:600]}\n{case.as_curl_command()[:1500]}"
                self.faults.setdefault(f"{case.operation.label}: {failure.title}", told)

    def _use_real_names(self, case):
        model, deleting = self._random.choice(self._models), case.method == "DELETE"
        names = case.path_parameters
        if "model" in names:
            spare = deleting or case.path.endswith("/cancel")
            names["model"] = self._new("/models", json=TRAINING) if spare else model
        if "id" in names:
            names["id"] = self._new_dataset() if deleting else self._dataset
        if "name" in names:
            names["name"] = self._random.choice("abc")
        if isinstance(case.body, dict):
            real = {"model_id": model, "dataset_id": self._dataset}
            case.body |= {field: real[field] for field in real if case.body.get(field)}

    def _lay_over_example(self, case):
        if not isinstance(case.body, dict):
            return
        if case.media_type == "multipart/form-data":
            case.body["file"] = TRAINING_CSV.encode()
            if "target" in case.body:
                case.body |= {"target": "churn", "spec": "{}"}
            return
        operation = self._document["paths"][case.path][case.method.lower()]
        example = operation["requestBody"]["content"].get(case.media_type, {}).get("example", {})
        fields = [field for field in case.body if field not in (*DATA_FIELDS, "target")]
        kept = self._random.sample(fields, min(len(fields), 2))
        identity = {"model_id": case.body.get("model_id")} if "model_id" in example else {}
        case.body = example | identity | {field: case.body[field] for field in kept}

    def _new_dataset(self):
        return self._new("/datasets", files={"file": ("churn.csv", TRAINING_CSV)})

    def _new(self, path, **request):
        return self._server.client.post(path, **request).raise_for_status().json()["id"]

    def _check_jobs(self):
        client = self._server.client
        for model in body(client.get("/models?limit=1000"))["items"]:
            error = self._server.wait(model["id"])["error"]
            if error and error["code"] == "job_crashed":
                spec = body(client.get(f"/models/{model['id']}"))["spec"]
                self.faults[f"Job {model['id']} crashed"] = str(spec)


def fuzz(folder, count, seed):
    # A generated request may ask for ten million iterations.
    with Server(folder, max_job_seconds=10) as server:
        fuzzer = Fuzzer(server, seed)
        fuzzer.run(count)
        fuzzer.log = server.process.output
    return fuzzer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        fuzzer = fuzz(folder, arguments.requests, arguments.seed)
    print_table(["Status", "Replies"], sorted(fuzzer.statuses.items()))
    for fault, told in fuzzer.faults.items():
        print(f"{fault}\n{told}\n")
    print(*(line for line in fuzzer.log.splitlines() if '"traceback"' in line), sep="\n")
    print(f"{fuzzer.statuses.total():,} requests, {len(fuzzer.faults)} faults.")
    return bool(fuzzer.faults)


if __name__ == "__main__":
    sys.exit(main())
