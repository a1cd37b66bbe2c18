"""Logs and spans in OTLP. Each is written as OTLP's JSON, from which protobuf is made if it is wanted."""

import base64
import gzip
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import attrs
import orjson
import trio
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from tether_actors.telemetry._collector import Collector
from tether_actors.telemetry._otlp_http import CollectorClient
from tether_actors.telemetry._records import Record
from tether_actors.telemetry._spans import Span

_SCOPE = {"name": "tether_actors", "version": version("tether-actors")}
_SEVERITY_NUMBERS = {"info": 9, "error": 17}
# Protobuf parsers stop at 100 nested messages, and each level of an object takes three.
_MAX_DEPTH = 24
# OTLP's JSON has these in hex, where protobuf's has base64.
_ID_FIELDS = {"traceId", "spanId", "parentSpanId"}


def _any_value(value: Any, depth: int) -> dict[str, Any]:
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue" if value < 2**63 else "stringValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value}
    if value is None:
        return {}
    if depth == _MAX_DEPTH:
        return {"stringValue": orjson.dumps(value).decode()}
    if isinstance(value, list):
        return {"arrayValue": {"values": [_any_value(item, depth + 1) for item in value]}}
    return {"kvlistValue": {"values": _key_values(value, depth + 1)}}


def _key_values(members: Mapping[str, Any], depth: int = 0) -> list[dict[str, Any]]:
    return [{"key": key, "value": _any_value(value, depth)} for key, value in members.items()]


def _nanoseconds(milliseconds: int) -> str:
    return str(milliseconds * 1_000_000)


def _log_record(record: Record) -> dict[str, Any]:
    return {
        "timeUnixNano": _nanoseconds(record.time),
        "observedTimeUnixNano": _nanoseconds(record.time),
        "severityNumber": _SEVERITY_NUMBERS[record.severity],
        "severityText": record.severity.upper(),
        "eventName": record.name,
        "body": _any_value(record.name if record.body is None else record.body, 0),
        "attributes": _key_values(record.attributes),
    }


def _span(span: Span) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "traceId": span.trace_id.hex(),
        "spanId": span.id.hex(),
        "name": span.name,
        "kind": trace_pb2.Span.SPAN_KIND_CLIENT if span.is_request else trace_pb2.Span.SPAN_KIND_INTERNAL,
        "startTimeUnixNano": _nanoseconds(span.start),
        "endTimeUnixNano": _nanoseconds(span.end),
        "attributes": _key_values(span.attributes),
    }
    if span.parent_id is not None:
        fields["parentSpanId"] = span.parent_id.hex()
    if span.is_error:
        fields["status"] = {"code": trace_pb2.Status.STATUS_CODE_ERROR}
    return fields


@attrs.frozen(kw_only=True)
class _Signal:
    """All that differs between logs and traces on the wire."""

    as_json: Callable[[Any], dict[str, Any]]
    # The lists of a request, from the outside in.
    resources: str
    scopes: str
    items: str
    rejected: str
    request_type: Any
    response_type: Any


_SIGNALS = {
    "logs": _Signal(
        as_json=_log_record,
        resources="resourceLogs",
        scopes="scopeLogs",
        items="logRecords",
        rejected="rejected_log_records",
        request_type=logs_service_pb2.ExportLogsServiceRequest,
        response_type=logs_service_pb2.ExportLogsServiceResponse,
    ),
    "traces": _Signal(
        as_json=_span,
        resources="resourceSpans",
        scopes="scopeSpans",
        items="spans",
        rejected="rejected_spans",
        request_type=trace_service_pb2.ExportTraceServiceRequest,
        response_type=trace_service_pb2.ExportTraceServiceResponse,
    ),
}


class OtlpSink:
    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._signal = _SIGNALS[collector.signal]
        headers = {
            "user-agent": f"tether-actors-python/{_SCOPE['version']}",
            **collector.headers,
            "content-type": "application/json" if collector.is_json else "application/x-protobuf",
        }
        if collector.is_gzip:
            headers["content-encoding"] = "gzip"
        self._client = CollectorClient(collector, headers)

    def encode(self, item: Record | Span) -> tuple[bytes, int]:
        encoded = orjson.dumps(self._signal.as_json(item))
        return encoded, len(encoded) + 1

    async def send(self, batch: Sequence[bytes]) -> int:
        if self._collector.is_json and not self._collector.is_gzip:  # It is only joined, which is quick.
            body = self._body(batch)
        else:
            body = await trio.to_thread.run_sync(self._body, batch)
        rejected = self._rejected(await self._client.post(body))
        return min(max(0, rejected), len(batch))

    async def aclose(self) -> None:
        await self._client.aclose()

    def _body(self, batch: Sequence[bytes]) -> bytes:
        if self._collector.is_json:
            body = orjson.dumps(self._request(list(map(orjson.Fragment, batch))))
        else:
            request = self._request(list(map(_as_protobuf_json, batch)))
            # Older definitions lack a log record's `eventName`.
            message = json_format.ParseDict(request, self._signal.request_type(), ignore_unknown_fields=True)
            body = message.SerializeToString()
        return gzip.compress(body, 3) if self._collector.is_gzip else body

    def _request(self, items: list[Any]) -> dict[str, Any]:
        signal = self._signal
        resource = {"attributes": _key_values(self._collector.resource)}
        scope = {"scope": _SCOPE, signal.items: items}
        return {signal.resources: [{"resource": resource, signal.scopes: [scope]}]}

    def _rejected(self, answer: bytes) -> int:
        response = self._signal.response_type()
        try:
            if self._collector.is_json:
                json_format.Parse(answer, response, ignore_unknown_fields=True)
            else:
                response.ParseFromString(answer)
        except (DecodeError, json_format.ParseError, UnicodeError):
            return 0
        return int(getattr(response.partial_success, self._signal.rejected))


def _as_protobuf_json(encoded: bytes) -> dict[str, Any]:
    item: dict[str, Any] = orjson.loads(encoded)
    for name in _ID_FIELDS & item.keys():
        item[name] = base64.b64encode(bytes.fromhex(item[name])).decode()
    return item
