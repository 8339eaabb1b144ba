"""Traces as they reach a collector on loopback, which reads them by OTLP's own schema."""

import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import pytest

from app.http.examples import SCORING_ROWS, TRAINING
from tests.http.helpers import add_dataset, imported
from tests.jobs import harness
from tests.support.needs import need
from tests.support.processes import free_port, wait_until
from tests.support.server import Server, body

pytestmark = pytest.mark.slow

CALLER = "00f067aa0ba902b7"
SERVER, CONSUMER, ERROR = 2, 5, 2


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        self.spans, self.services = [], set()
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
            "no_proxy": "127.0.0.1",
        }

    def trace(self, trace_id, count):
        """The spans of one trace, by kind, once there are so many."""

        def arrived():
            return [span for span in self.spans if span.trace_id.hex() == trace_id]

        wait_until(lambda: len(arrived()) >= count, 30)
        return sorted(arrived(), key=lambda span: span.kind)


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

        content = self.rfile.read(int(self.headers["content-length"]))
        for batch in trace_service_pb2.ExportTraceServiceRequest.FromString(content).resource_spans:
            self.server.services.add(attributes(batch.resource)["service.name"])
            self.server.spans += [span for scope in batch.scope_spans for span in scope.spans]
        self.send_response(200)
        self.end_headers()


def attributes(item):
    return {each.key: each.value.ListFields()[0][1] for each in item.attributes}


def call(server, path, request, flags="01"):
    """The trace's ID, and the reply."""
    trace_id = secrets.token_hex(16)
    headers = {"traceparent": f"00-{trace_id}-{CALLER}-{flags}", "tracestate": "shop=7"}
    return trace_id, server.client.post(path, json=request, headers=headers)


@pytest.fixture(scope="module")
def collector():
    need(find_spec("opentelemetry.sdk"), "The tracing extra is not installed.")
    with Collector() as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        yield collector
        collector.shutdown()


@pytest.fixture(scope="module")
def traced(collector, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("traced"), env=collector.env) as server:
        yield server


def test_a_callers_trace_continues_through_the_request_and_its_job(traced, collector):
    trace_id, reply = call(traced, "/models?wait=60", TRAINING)
    model_id = body(reply, 202)["id"]
    request, job = collector.trace(trace_id, 2)
    assert (request.name, request.kind) == ("POST /models", SERVER)
    assert (job.name, job.kind) == ("training", CONSUMER)
    assert (request.parent_span_id.hex(), job.parent_span_id) == (CALLER, request.span_id)
    assert job.trace_state == "shop=7"
    assert attributes(job) == {
        "linserve.model_id": model_id,
        "linserve.attempt": 1,
        "linserve.outcome": "job_ready",
    }
    assert "linserve" in collector.services

    scoring = {"model_id": model_id, "dataset_id": add_dataset(traced)["id"]}
    request, job = collector.trace(call(traced, "/scorings", scoring)[0], 2)
    assert (job.name, job.parent_span_id) == ("scoring", request.span_id)


def test_scoring_has_one_span_on_either_path(traced, collector):
    model_id = traced.train(**TRAINING)["id"]
    for query in ("", "?explain=true"):
        trace_id, reply = call(traced, f"/models/{model_id}/predict{query}", {"rows": SCORING_ROWS})
        [span] = collector.trace(trace_id, 1)
        assert attributes(span) == {
            "http.request.method": "POST",
            "http.route": "/models/{model}/predict",
            "http.response.status_code": 200,
            "linserve.request_id": reply.headers["x-request-id"],
            "linserve.model_id": model_id,
            "linserve.rows": 2,
        }


def test_a_failed_job_is_an_error_and_a_refused_request_is_not(traced, collector):
    diverging = {"options": {"solver": "gd", "learning_rate": 1e9}, "algorithm": "linear"}
    request = TRAINING | diverging | {"target": "months"}
    trace_id, reply = call(traced, "/models?wait=60", request)
    _, job = collector.trace(trace_id, 2)
    assert job.status.code == ERROR
    assert attributes(job)["error.type"] == body(reply, 202)["error"]["code"]
    [refused] = collector.trace(call(traced, "/models", {})[0], 1)
    assert (attributes(refused)["http.response.status_code"], refused.status.code) == (422, 0)


def test_the_last_spans_are_sent_at_a_stop_but_none_that_is_unsampled(collector, start_server):
    env = {"OTEL_BSP_SCHEDULE_DELAY": "600000", "OTEL_SERVICE_NAME": "risk-models"}
    server = start_server(env=collector.env | env)
    unsampled, _ = call(server, "/models?wait=60", TRAINING, flags="00")
    sampled, _ = call(server, "/models?wait=60", TRAINING)
    assert server.process.stop() == 0
    assert len(collector.trace(sampled, 2)) == 2
    assert collector.trace(unsampled, 0) == []
    assert "risk-models" in collector.services
    assert not any("health" in span.name for span in collector.spans)


@pytest.mark.parametrize("exporter", ["otlp", "not-installed"])
def test_the_server_works_without_its_collector_or_exporter(collector, start_server, exporter):
    endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    env = collector.env | endpoint | {"OTEL_TRACES_EXPORTER": exporter}
    server = start_server(env=env, flags=["--trainers", 0])
    assert server.predict(imported(server), [[1]])["predictions"] == [15]
    assert bool(harness.events(server.process, "trace_exporter_missing")) == (exporter != "otlp")
