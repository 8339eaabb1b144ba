"""Traces by OpenTelemetry: a span for each request, and one for each attempt at its job.

The standard OTEL_* variables turn them on. Until then, nothing of OpenTelemetry is loaded here.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import entry_points, version
from typing import TYPE_CHECKING, Any, Literal

from app.logs import log

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


class Tracing:
    def __init__(self) -> None:
        self._tracer: Tracer | None = None

    @property
    def is_on(self) -> bool:
        return self._tracer is not None

    def configure(self) -> None:
        """Call this once in each process that makes spans. The SDK sends the last ones at exit."""
        names = _exporter_names()
        installed = entry_points(group="opentelemetry_traces_exporter") if names else ()
        exporters = {each.name: each for each in installed if each.name in names}
        # A platform may set these variables for every program, so the server starts all the same.
        for name in names - exporters.keys():
            advice = "Install linserve[tracing], which sends OTLP as http/protobuf."
            log.warning("trace_exporter_missing", exporter=name, advice=advice)
        if exporters:
            self._tracer = _new_tracer([each.load()() for each in exporters.values()])

    @contextmanager
    def span(
        self, name: str, kind: Literal["SERVER", "CONSUMER"], parent: Mapping[str, str]
    ) -> Iterator[dict[str, Any]]:
        """Runs the block in a span that continues the trace in the headers `parent`.

        Put attributes in the dict that it gives. `error.type` among them marks the span as failed.
        """
        attributes: dict[str, Any] = {}
        if self._tracer is None:
            yield attributes
            return
        from opentelemetry import propagate, trace

        # An exception's text may quote a user's data, so none is recorded.
        with self._tracer.start_as_current_span(
            name,
            propagate.extract(parent),
            trace.SpanKind[kind],
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield attributes
            finally:
                span.set_attributes({k: v for k, v in attributes.items() if v is not None})
                if attributes.get("error.type"):
                    span.set_status(trace.StatusCode.ERROR)

    def current_context(self) -> str | None:
        """Gives the headers that would continue the current span, as JSON."""
        if self._tracer is None:
            return None
        from opentelemetry import propagate

        headers: dict[str, str] = {}
        propagate.inject(headers)
        return json.dumps(headers)


def _exporter_names() -> set[str]:
    """Names the exporters that the variables ask for. OTLP's default endpoint asks for none."""
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return set()
    asked = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp("ENDPOINT") else "none")
    protocol = _otlp("PROTOCOL") or "http/protobuf"
    names = {name.strip() for name in asked.lower().split(",")} - {"none"}
    return {_OTLP_EXPORTERS.get(protocol, protocol) if name == "otlp" else name for name in names}


def _otlp(option: str) -> str | None:
    get = os.environ.get
    return get(f"OTEL_EXPORTER_OTLP_TRACES_{option}") or get(f"OTEL_EXPORTER_OTLP_{option}")


def _new_tracer(exporters: list[Any]) -> "Tracer":
    """The provider is not made global, or FastAPI would add a second span to each request."""
    from opentelemetry.sdk import resources, trace  # type: ignore[import-not-found, unused-ignore]
    from opentelemetry.sdk.trace import export  # type: ignore[import-not-found, unused-ignore]

    release = version("linserve")
    ours = {"service.name": "linserve", "service.version": release}
    stated = resources.OTELResourceDetector().detect()
    provider = trace.TracerProvider(resource=resources.Resource.create(ours).merge(stated))
    for exporter in exporters:
        provider.add_span_processor(export.BatchSpanProcessor(exporter))
    tracer: Tracer = provider.get_tracer("linserve", release)
    return tracer


tracing = Tracing()
