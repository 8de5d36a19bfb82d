"""OpenTelemetry spans for a request and its attempts. They hold no prompt, output or engine's message.

This module needs the `otel` extra, and only `tracing.py` imports it.
"""

import os
from collections.abc import Mapping, Sequence
from importlib.metadata import entry_points, version

from opentelemetry import trace as otel
from opentelemetry.context import get_current
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from gateway.failure import Cause, Failure
from gateway.request import Headers
from gateway.telemetry.trace import AttemptReport, Place, Trace

_Attributes = Mapping[str, str | float | None]

_NAME = "llm-gateway"
_CONTEXT = TraceContextTextMapPropagator()
_CONTEXT_HEADERS = (b"traceparent", b"tracestate")
_OPERATIONS = {
    "/v1/chat/completions": "chat",
    "/v1/messages": "chat",
    "/v1/responses": "chat",
    "/v1/completions": "text_completion",
}
"""The conventions' names. Any other route goes by its last word, as `embeddings` does."""


class Spans:
    def __init__(self, exporters: Sequence[str]) -> None:
        """With no exporters, the spans go to the provider that the host program has set up."""
        self._own = _provider(exporters) if exporters else None
        self._tracer = otel.get_tracer(_NAME, version(_NAME), self._own)

    def close(self) -> None:
        """Blocks while the last spans are sent."""
        if self._own:
            self._own.shutdown()

    def request_began(self, trace: Trace, headers: Mapping[bytes, bytes]) -> None:
        given = {name.decode(): headers[name].decode("latin-1") for name in _CONTEXT_HEADERS if name in headers}
        known = {"http.request.method": "POST", "http.route": trace.route, "gateway.request_id": trace.id}
        parent = _CONTEXT.extract(given, get_current())
        trace.spans.append(self._tracer.start_span(f"POST {trace.route}", parent, SpanKind.SERVER, known))

    def attempt_began(self, trace: Trace, place: Place, headers: Headers) -> Headers:
        """Gives the headers that make the engine's spans this attempt's children."""
        name, parent = f"{_operation(trace)} {place.model}", otel.set_span_in_context(trace.spans[0])
        span = self._tracer.start_span(name, parent, SpanKind.CLIENT)
        trace.spans.append(span)
        context: dict[str, str] = {}
        _CONTEXT.inject(context, otel.set_span_in_context(span))
        others = [line for line in headers if line[0] not in _CONTEXT_HEADERS]
        return [*others, *((name.encode(), value.encode()) for name, value in context.items())]

    def attempt_ended(self, trace: Trace, step: AttemptReport) -> None:
        attributes: _Attributes = {
            "gen_ai.operation.name": _operation(trace),
            "gen_ai.provider.name": step.place.engine,
            "gen_ai.request.model": step.place.model,
            "gen_ai.response.model": step.place.served_as,
            "gen_ai.usage.input_tokens": step.prompt_tokens,
            "gen_ai.usage.output_tokens": step.tokens,
            "gen_ai.response.time_to_first_chunk": step.first_token_seconds,
            "gateway.backend": step.place.backend,
            "gateway.outcome": step.outcome,
            "gateway.rescue": step.method,
            "gateway.trip": step.trip.kind.value if step.trip else None,
            "gateway.discarded_tokens": step.discarded_tokens,
        }
        failed = step.failure and step.failure.cause not in (Cause.CANCELLED, Cause.MENDED, Cause.LONG_THOUGHT)
        _end(trace.spans.pop(), attributes, step.outcome if failed else None)

    def request_ended(self, trace: Trace, failure: Failure | None) -> None:
        attributes: _Attributes = {
            "gen_ai.operation.name": _operation(trace),
            "gen_ai.request.model": trace.model,
            "gen_ai.usage.input_tokens": trace.prompt_tokens,
            "gen_ai.usage.output_tokens": trace.tokens,
            "gateway.key": trace.key or None,
            "gateway.outcome": trace.outcome(failure),
            "gateway.attempts": trace.attempts,
            "gateway.code": failure.cause.code if failure else None,
        }
        _end(trace.spans[0], attributes, failure.cause.code if failure and failure.status >= 500 else None)


def _operation(trace: Trace) -> str:
    return _OPERATIONS.get(trace.route) or trace.route.rpartition("/")[2]


def _end(span: Span, attributes: _Attributes, error: str | None) -> None:
    span.set_attributes({name: value for name, value in attributes.items() if value is not None})
    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)
    span.end()


def _provider(exporters: Sequence[str]) -> TracerProvider:
    """The SDK reads the rest of the `OTEL_*` variables itself."""
    resource = Resource.create({SERVICE_NAME: _NAME, SERVICE_VERSION: version(_NAME)})
    provider = TracerProvider(resource=resource.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
    for name in exporters:
        provider.add_span_processor(BatchSpanProcessor(_exporter(name)))
    return provider


def _exporter(name: str) -> SpanExporter:
    if name == "otlp":
        protocol = os.getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.getenv("OTEL_EXPORTER_OTLP_PROTOCOL")
        name = "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"
    for found in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = found.load()()
        return exporter
    raise ImportError(f"no package offers the exporter {name!r}")
