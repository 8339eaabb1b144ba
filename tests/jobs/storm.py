"""Many jobs under random kills. The tests run it small, and benchmarks/faults.py large."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.jobs import harness
from tests.support.processes import wait_until
from tests.support.server import FINAL_STATES, body

ROLES = ("api", "trainer", "fitter")
KINDS = 30
"""Of request. Each is first trained undisturbed."""


@dataclass
class Tally:
    kills: Counter
    retries: int
    """How many attempts a kill ended."""
    most_attempts: int


def run_storm(server, jobs, kills, seed):
    """Checks every promise, and stops the server, which must be a new one."""
    requests = [_request(seed * KINDS + number) for number in range(min(jobs // 2, KINDS))]
    calm = [server.wait(model_id) for model_id in [harness.submit(server, r) for r in requests]]
    assert {model["status"] for model in calm} == {"ready"}

    chance, killed, accepted = random.Random(seed), Counter(), []
    with ThreadPoolExecutor(2) as clients:
        for kill in range(kills):
            for number in range(kill * jobs // kills, (kill + 1) * jobs // kills):
                training = requests[number % len(requests)]
                accepted.append(clients.submit(_insist, server, f"job-{number}", training))
            # Each role in turn, in a random order, so that a short run has all three.
            if kill % len(ROLES) == 0:
                roles = chance.sample(ROLES, len(ROLES))
            killed[_kill(server, roles.pop(), chance, len(calm) + len(accepted))] += 1
    ids = [future.result() for future in accepted]

    assert len(set(ids)) == jobs
    for model_id, undisturbed in zip(ids, cycle(calm)):
        model = wait_until(lambda model_id=model_id: _ended(server, model_id))
        assert model["status"] == "ready", model["error"]
        assert model["parameters"] == undisturbed["parameters"]
    _check_nothing_is_doubled_or_left(server, len(calm) + jobs)
    attempts = [entry["attempt"] for entry in harness.events(server.process, "job_started")]
    return Tally(killed, sum(attempt > 1 for attempt in attempts), max(attempts))


def _request(number):
    """Some take long enough to be caught in mid-fit."""
    if number % 2:
        return harness.slow_request(iterations=500, seed=number)
    return harness.request(number, algorithm=["logistic", "perceptron", "lda"][number % 3])


def _insist(server, key, training):
    """As a careful client would: the same key, until the server accepts."""

    def attempt():
        with suppress(httpx.TransportError):
            reply = server.client.post("/models", json=training, headers={"Idempotency-Key": key})
            return reply.status_code != 503 and body(reply, 202)["id"]

    return wait_until(attempt)


def _kill(server, role, chance, submitted):
    """Strikes just after a job starts or, if none is left to start, straight away."""

    def count(event):
        return len({(e["model_id"], e["attempt"]) for e in harness.events(server.process, event)})

    def all_started():
        return (
            len({e["model_id"] for e in harness.events(server.process, "job_started")}) >= submitted
        )

    before = count("job_started")
    wait_until(lambda: count("job_started") > before or all_started())
    time.sleep(chance.uniform(0, 0.1))
    victim = chance.choice(wait_until(lambda: harness.in_role(server.process, role)))
    with suppress(psutil.NoSuchProcess):
        victim.kill()
    return role


def _ended(server, model_id):
    with suppress(httpx.TransportError):
        model = harness.read(server, model_id)
        return model["status"] in FINAL_STATES and model


def _check_nothing_is_doubled_or_left(server, jobs):
    assert body(server.client.get("/models"))["total"] == jobs
    totals = {
        sample.labels["status"]: sample.value
        for family in text_string_to_metric_families(server.client.get("/metrics").text)
        for sample in family.samples
        if sample.name == "linserve_job_duration_seconds_count"
    }
    assert totals == {"ready": jobs, "failed": 0, "cancelled": 0}
    wait_until(lambda: len(harness.stored_files(server)) == jobs)
    harness.wait_for_empty_scratch(server)
    assert server.process.stop() == 0
    wait_until(lambda: not harness.survivors(server))
