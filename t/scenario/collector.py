"""An OTLP/HTTP collector that decodes each export with the official protobuf definitions."""

import base64
import json
import re
from dataclasses import dataclass

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

from harness import Reply, wait_for

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
STATE = "rojo=00f067aa0ba902b7,congo=t61rcWkgMzE"
CONTEXT = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": STATE}

INTERNAL, CLIENT = trace_pb2.Span.SPAN_KIND_INTERNAL, trace_pb2.Span.SPAN_KIND_CLIENT
ID_DIGITS = {"traceId": 32, "spanId": 16, "parentSpanId": 16}


def as_protobuf_json(members):
    """Checks where OTLP's JSON is stricter than protobuf's, and turns its hex ids to base64."""
    value = {}
    for key, member in members:
        assert "_" not in key and key not in value, key
        if key in ID_DIGITS:
            assert re.fullmatch(f"[0-9a-f]{{{ID_DIGITS[key]}}}", member) and int(member, 16)
            member = base64.b64encode(bytes.fromhex(member)).decode()
        assert key not in ("kind", "code") or isinstance(member, int)
        assert not re.fullmatch("intValue|.*UnixNano", key) or isinstance(member, str)
        value[key] = member
    return value


def plain(value):
    inner = getattr(value, value.WhichOneof("value"))
    return [plain(item) for item in inner.values] if value.HasField("array_value") else inner


def attributes(pairs):
    found = {pair.key: plain(pair.value) for pair in pairs}
    assert len(found) == len(pairs), "an attribute is repeated"
    return found


@dataclass
class Span:
    proto: trace_pb2.Span
    resource: dict

    def __post_init__(self):
        span = self.proto
        self.name, self.kind, self.state = span.name, span.kind, span.trace_state
        self.trace, self.id = span.trace_id.hex(), span.span_id.hex()
        self.parent = span.parent_span_id.hex()
        self.start, self.end = span.start_time_unix_nano, span.end_time_unix_nano
        self.links = [(link.trace_id.hex(), link.span_id.hex()) for link in span.links]
        self.attributes = attributes(span.attributes)
        self.error = self.attributes.get("error.type")
        self.traceparent = f"00-{self.trace}-{self.id}-01"
        assert self.name and self.kind and 1.6e18 < self.start <= self.end
        assert span.status.code == (trace_pb2.Status.STATUS_CODE_ERROR if self.error else 0)

    def __getitem__(self, key):
        return self.attributes[key]


def decode(body):
    """Fails on a field that OTLP does not have."""
    document = json.loads(body.decode(), object_pairs_hook=as_protobuf_json)
    export = json_format.ParseDict(document, ExportTraceServiceRequest())
    return [
        Span(span, attributes(resource.resource.attributes))
        for resource in export.resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


class Collector:
    """An export that .mock has another answer queued for is not taken."""

    def __init__(self, lab, path="/v1/traces", **options):
        self.path = path
        self.spans = []
        self.mock = lab.mock(self._take, **options)
        self.url = self.mock.url
        self.directive = f"a2a_otel {self.url};"

    def _take(self, request):
        assert (request.method, request.target) == ("POST", self.path)
        assert request.headers["Content-Type"] == "application/json"
        assert "traceparent" not in request.headers
        self.spans += decode(request.body)
        return Reply({})

    def wait(self, count):
        wait_for(lambda: len(self.spans) >= count, f"{count} spans")

    def named(self, name):
        return sorted((s for s in self.spans if s.name == name), key=lambda span: span.start)

    def one(self, name):
        (span,) = self.named(name)
        return span

    def tree(self, parent=PARENT):
        """All the spans, indented below that parent, each with its error after a "!"."""
        lines = list(self._below(parent, ""))
        assert len(lines) == len(self.spans), [(s.name, s.id, s.parent) for s in self.spans]
        assert len({span.id for span in self.spans}) == len(lines)
        assert len({span.trace for span in self.spans}) == 1
        return lines

    def _below(self, parent, indent):
        for span in sorted(self.spans, key=lambda span: span.start):
            if span.parent == parent:
                yield indent + span.name + (f" !{span.error}" if span.error else "")
                yield from self._below(span.id, indent + "  ")

    def sent(self):
        return b"".join(request.body for request in self.mock.requests).decode()


def context_of(request):
    return {name: request.headers[name] for name in CONTEXT if name in request.headers}


def span_counts(ng, endpoint=""):
    """The metrics: exported, dropped."""
    text = ng.get(f"{endpoint}/api/metrics" if endpoint else "/api/a2a/metrics").text
    return tuple(int(n) for n in re.findall(r'a2a_spans_total\{outcome="\w+"\} (\d+)', text))
