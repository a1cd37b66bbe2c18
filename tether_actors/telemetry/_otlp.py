"""OTLP/HTTP: its requests, and the JSON encoding of its logs."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from email.utils import mktime_tz, parsedate_tz
from importlib.metadata import version
from typing import Any

import httpx
import orjson

from tether_actors import ArgumentError
from tether_actors.telemetry._collector import Collector
from tether_actors.telemetry._records import Record
from tether_actors.telemetry._sinks import ExportError

SCOPE = {"name": "tether_actors", "version": version("tether-actors")}

_RETRYABLE_STATUSES = (429, 502, 503, 504)
_SEVERITY_NUMBERS = {"info": 9, "error": 17}
_MAX_ANSWER_BYTES = 2**16
# Protobuf parsers stop at 100 nested messages, and each level of an object takes three.
_MAX_DEPTH = 24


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


def _url(collector: Collector) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(collector.url)
        if url.scheme in ("http", "https") and url.host and (url.port is None or 0 < url.port < 2**16):
            if not collector.is_base:
                return url
            path, mark, query = url.raw_path.partition(b"?")
            return url.copy_with(
                raw_path=path.removesuffix(b"/") + f"/v1/{collector.signal}".encode() + mark + query
            )
    raise ArgumentError(f"{collector.source} must be a URL that begins with http:// or https://")


def _retry_after(text: str) -> float:
    """The header holds seconds or a date. One that holds neither leaves the delay to the backoff."""
    with contextlib.suppress(ValueError, OverflowError):
        date = parsedate_tz(text)
        return float(text) if date is None else mktime_tz(date) - time.time()
    return 0


async def _answer(response: httpx.Response) -> bytes:
    """It only counts a partial success. The status has settled that the batch is not to be sent again."""
    answer = b""
    with contextlib.suppress(httpx.HTTPError):
        async with contextlib.aclosing(response.aiter_raw()) as chunks:  # type: ignore[type-var]
            async for chunk in chunks:
                answer += chunk
                if len(answer) > _MAX_ANSWER_BYTES:
                    return b""
    return answer


class Poster:
    def __init__(self, collector: Collector, headers: Mapping[str, str]) -> None:
        url = _url(collector)
        # httpx logs each URL, so a password must not stay in it.
        self._url = url.copy_with(userinfo=b"")
        self._client = httpx.AsyncClient(
            auth=(url.username, url.password) if url.userinfo else None,
            headers={
                "user-agent": f"tether-actors-python/{SCOPE['version']}",
                **collector.headers,
                **headers,
                "accept-encoding": "identity",
            },
            timeout=None,  # The pipeline bounds each attempt as a whole.
        )

    async def post(self, content: bytes) -> bytes:
        try:
            async with self._client.stream("POST", self._url, content=content) as response:
                if response.is_success:
                    return await _answer(response)
        except httpx.TransportError as error:
            raise ExportError(f"the request failed with {type(error).__name__}", retry=True) from None
        # The answer's text is never reported: a collector may quote the records in it.
        retry = response.status_code in _RETRYABLE_STATUSES
        raise ExportError(
            f"the collector answered HTTP {response.status_code}",
            retry=retry,
            retry_after=_retry_after(response.headers.get("retry-after", "")) if retry else 0,
        )

    async def aclose(self) -> None:
        await self._client.aclose()


class LogSink:
    def __init__(self, collector: Collector) -> None:
        self._resource = {"attributes": _key_values(collector.resource)}
        self._poster = Poster(collector, {"content-type": "application/json"})

    def encode(self, record: Record) -> tuple[orjson.Fragment, int]:
        nanoseconds = str(record.time * 1_000_000)
        encoded = orjson.dumps(
            {
                "timeUnixNano": nanoseconds,
                "observedTimeUnixNano": nanoseconds,
                "severityNumber": _SEVERITY_NUMBERS[record.severity],
                "severityText": record.severity.upper(),
                "eventName": record.name,
                "body": _any_value(record.name if record.body is None else record.body, 0),
                "attributes": _key_values(record.attributes),
            }
        )
        return orjson.Fragment(encoded), len(encoded) + 1

    async def send(self, batch: Sequence[orjson.Fragment]) -> int:
        logs = {"resource": self._resource, "scopeLogs": [{"scope": SCOPE, "logRecords": batch}]}
        answer = await self._poster.post(orjson.dumps({"resourceLogs": [logs]}))
        with contextlib.suppress(ValueError, LookupError, TypeError):
            return min(max(0, int(orjson.loads(answer)["partialSuccess"]["rejectedLogRecords"])), len(batch))
        return 0

    async def aclose(self) -> None:
        await self._poster.aclose()
