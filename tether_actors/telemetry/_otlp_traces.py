"""Spans over OTLP/HTTP, built with OpenTelemetry's own definitions."""

import base64
import gzip
from collections.abc import Mapping, Sequence
from typing import Any

import orjson
import trio
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from tether_actors.telemetry._collector import Collector
from tether_actors.telemetry._otlp import SCOPE, Poster
from tether_actors.telemetry._spans import Span

_FIELDS = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value"}


def _key_values(facts: Mapping[str, Any]) -> list[KeyValue]:
    return [KeyValue(key=key, value=AnyValue(**{_FIELDS[type(v)]: v})) for key, v in facts.items()]


def _as_json(request: service.ExportTraceServiceRequest) -> bytes:
    """OTLP's JSON is protobuf's, but for its ids."""
    body = json_format.MessageToDict(request, use_integers_for_enums=True)
    for span in body["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        span |= {name: base64.b64decode(id).hex() for name, id in span.items() if name.endswith("Id")}
    return orjson.dumps(body)


class TraceSink:
    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        headers = {"content-type": "application/json" if collector.is_json else "application/x-protobuf"}
        self._poster = Poster(
            collector, headers | ({"content-encoding": "gzip"} if collector.is_gzip else {})
        )

    def encode(self, span: Span) -> tuple[trace_pb2.Span, int]:
        encoded = trace_pb2.Span(
            trace_id=span.trace_id,
            span_id=span.id,
            parent_span_id=span.parent_id or b"",
            name=span.name,
            kind=trace_pb2.Span.SPAN_KIND_CLIENT if span.is_request else trace_pb2.Span.SPAN_KIND_INTERNAL,
            start_time_unix_nano=span.start * 1_000_000,
            end_time_unix_nano=span.end * 1_000_000,
            attributes=_key_values(span.attributes),
            status=trace_pb2.Status(code=trace_pb2.Status.STATUS_CODE_ERROR) if span.is_error else None,
        )
        return encoded, encoded.ByteSize() + 5

    def _body(self, batch: Sequence[trace_pb2.Span]) -> bytes:
        request, collector = service.ExportTraceServiceRequest(), self._collector
        spans = request.resource_spans.add(resource={"attributes": _key_values(collector.resource)})
        spans.scope_spans.add(scope=SCOPE, spans=batch)
        body = _as_json(request) if collector.is_json else request.SerializeToString()
        return gzip.compress(body, 3) if collector.is_gzip else body

    async def send(self, batch: Sequence[trace_pb2.Span]) -> int:
        answer = await self._poster.post(await trio.to_thread.run_sync(self._body, batch))
        response = service.ExportTraceServiceResponse()
        try:
            if self._collector.is_json:
                json_format.Parse(answer, response, ignore_unknown_fields=True)
            else:
                response.ParseFromString(answer)
        except (DecodeError, json_format.ParseError, UnicodeError):
            return 0
        return min(max(0, response.partial_success.rejected_spans), len(batch))

    async def aclose(self) -> None:
        await self._poster.aclose()
