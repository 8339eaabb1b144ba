"""schemathesis over the whole OpenAPI schema: no 500, no reply outside it, and no crashed job.

Generated requests alone would nearly all end at a 404 or a 422, so most are given the IDs of real
models, and parts of each generated body are also blended into the operation's working example.
Models that such requests make are used in turn.
"""

import argparse
import json
import random
import re
import sys
import tempfile
from collections import Counter
from copy import deepcopy

import hypothesis
import requests
import schemathesis
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.errors import FailureGroup
from schemathesis.specs.openapi import checks

from app.http.examples import DATASET_ID, MODEL_ID, TRAINING, TRAINING_CSV
from benchmarks.cost.documents import places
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
BLENDS = 4


class Fuzzer:
    def __init__(self, server, seed):
        self.statuses = Counter()
        self.faults = {}
        self._server, self._seed, self._random = server, seed, random.Random(seed)
        self._models = [server.train(**TRAINING | kind)["id"] for kind in KINDS_OF_MODEL]
        self._made = list(self._models)
        self._exports = [server.client.get(f"/models/{m}/export").text for m in self._models]
        self._session = requests.Session()
        self._session.trust_env = False
        self._document = body(server.client.get("/openapi.json"))
        self._dataset = self._new_dataset()

    def run(self, count):
        """Sends at least this many requests."""
        schema = schemathesis.openapi.from_dict(self._document)
        operations = [result.ok() for result in schema.get_all_operations()]
        # Most of the ways to go wrong are in bodies.
        shares = [2 if operation.body else 1 for operation in operations]
        cases = 2 * sum(2 * (1 + BLENDS) if operation.body else 1 for operation in operations)
        with self._session:
            while (missing := count - self.statuses.total()) > 0:
                self._seed += 1
                for operation, share in zip(operations, shares, strict=True):
                    for mode in GenerationMode:
                        self._explore(operation, mode, 1 + missing * share // cases)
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
            self._try(case)

        try:
            explore()
        except hypothesis.errors.Unsatisfiable:
            # An operation with no input, or none that can be wrong, has no negative cases.
            if mode is GenerationMode.POSITIVE:
                raise

    def _try(self, case):
        generated = case.body
        if self._random.random() < 0.9:
            self._use_real_names(case)
        self._send(case)
        if isinstance(generated, dict) and generated:
            case.query.clear()
            case.headers.clear()
            for _ in range(BLENDS):
                self._use_real_names(case)
                self._blend_with_example(case, generated)
                self._send(case)

    def _send(self, case):
        reply = case.call(base_url=self._server.url, session=self._session, timeout=120)
        self.statuses[reply.status_code] += 1
        if reply.status_code in (201, 202) and case.path.startswith("/models"):
            self._made.append(reply.json()["id"])
        try:
            case.validate_response(reply, checks=CHECKS)
        except FailureGroup as group:
            for failure in group.exceptions:
                told = f"{failure.message[:600]}\n{case.as_curl_command()[:1500]}"
                self.faults.setdefault(f"{case.operation.label}: {failure.title}", told)

    def _use_real_names(self, case):
        model = self._any_model()
        deleting = case.method == "DELETE"
        names = case.path_parameters
        if "model" in names:
            spare = deleting or case.path.endswith("/cancel")
            names["model"] = self._new("/models", json=TRAINING) if spare else model
        if "id" in names and case.path.startswith("/scorings"):
            scoring = {"model_id": self._models[0], "dataset_id": self._dataset}
            names["id"] = self._new("/scorings", json=scoring, params={"wait": 10})
        elif "id" in names:
            names["id"] = self._new_dataset() if deleting else self._dataset
        if "name" in names:
            names["name"] = self._random.choice("abc")

    def _blend_with_example(self, case, generated):
        """Changes one thing in a request that works."""
        choose = self._random.choice
        holder, key = choose(list(places(generated)))
        if case.media_type == "multipart/form-data":
            cells = re.split("(,|\n)", TRAINING_CSV)
            cells[self._random.randrange(len(cells))] = str(holder[key])
            form = {"algorithm": "logistic", "target": "churn"} if "upload" in case.path else {}
            case.body = form | {"file": "".join(cells).encode(errors="surrogatepass")}
            return
        case.media_type, case.body = "application/json", self._example(case)
        field = choose(list(generated))
        value = generated[field]
        if field in case.body or field in DATA_FIELDS:
            place, name = choose(list(places(case.body)))
            place[name] = holder[key]
        elif isinstance(value, dict) and value:
            case.body[field] = dict([choose(list(value.items()))])
        else:
            case.body[field] = value

    def _example(self, case):
        if case.path == "/models/import":
            return json.loads(self._random.choice(self._exports))
        if case.path == "/models":
            return deepcopy(TRAINING | self._random.choice(KINDS_OF_MODEL))
        operation = self._document["paths"][case.path][case.method.lower()]
        content = operation["requestBody"]["content"]["application/json"]
        examples = [named["value"] for named in content.get("examples", {}).values()]
        text = json.dumps(self._random.choice(examples or [content["example"]]))
        text = re.sub(MODEL_ID, lambda _: self._any_model(), text)
        return json.loads(text.replace(DATASET_ID, self._dataset))

    def _any_model(self):
        return self._random.choice(self._random.choice([self._models, self._made]))

    def _new_dataset(self):
        return self._new("/datasets", files={"file": ("churn.csv", TRAINING_CSV)})

    def _new(self, path, **request):
        return self._server.client.post(path, **request).raise_for_status().json()["id"]

    def _check_jobs(self):
        for model in map(self._server.wait, self._made):
            if model["error"] and model["error"]["code"] == "job_crashed":
                self.faults[f"Job {model['id']} crashed"] = str(model["spec"])


def fuzz(folder, count, seed):
    # A generated request may ask for ten million iterations.
    with Server(folder, max_job_seconds=10) as server:
        fuzzer = Fuzzer(server, seed)
        fuzzer.run(count)
        if fuzzer.faults:
            print(*re.findall('.*"traceback".*', server.process.output), sep="\n")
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
    print(f"{fuzzer.statuses.total():,} requests, {len(fuzzer.faults)} faults.")
    return bool(fuzzer.faults)


if __name__ == "__main__":
    sys.exit(main())
