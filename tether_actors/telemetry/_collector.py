"""Which collector to send to, from arguments and OpenTelemetry's standard variables.

No error quotes a URL or a header, since either may hold a credential.
"""

import os
import re
from collections.abc import Mapping
from urllib.parse import unquote

import attrs

from tether_actors import ArgumentError

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")


@attrs.frozen(repr=False)
class Collector:
    """`source` says where the URL came from. A base URL still lacks the path for logs."""

    url: str
    source: str
    is_base: bool
    headers: Mapping[str, str]
    service_name: str


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _first_set(setting: str) -> str | None:
    names = (f"OTEL_EXPORTER_OTLP_LOGS_{setting}", f"OTEL_EXPORTER_OTLP_{setting}")
    return next(filter(_variable, names), None)


def _checked(source: str, pairs: list[tuple[object, object]]) -> dict[str, str]:
    headers = {}
    for number, (name, value) in enumerate(pairs, 1):
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise ArgumentError(f"entry {number} of {source} has no valid header name")
        if not (isinstance(value, str) and _HEADER_VALUE.fullmatch(value)):
            raise ArgumentError(f"entry {number} of {source} needs a value of printable ASCII")
        headers[name.lower()] = value.strip()
    return headers


def _headers(given: Mapping[str, str] | None) -> dict[str, str]:
    if given is not None:
        if not isinstance(given, Mapping):
            raise ArgumentError("headers must be a mapping")
        return _checked("headers", list(given.items()))
    if (source := _first_set("HEADERS")) is None:
        return {}
    entries = [entry.partition("=") for entry in _variable(source).split(",") if entry.strip()]
    return _checked(
        source, [(name.strip(), unquote(value) if sign else None) for name, sign, value in entries]
    )


def find_collector(
    endpoint: str | None, headers: Mapping[str, str] | None, service_name: str | None
) -> Collector | None:
    source: str | None = "endpoint"
    if endpoint is None:
        source = _first_set("ENDPOINT")
        if (
            _variable("OTEL_SDK_DISABLED").lower() == "true"
            or _variable("OTEL_LOGS_EXPORTER").lower() == "none"
        ):
            source = None
    if source is None:
        return None
    url = _variable(source) if endpoint is None else endpoint
    service_name = service_name or _variable("OTEL_SERVICE_NAME") or "unknown_service"
    if not isinstance(url, str) or not isinstance(service_name, str) or not service_name.isprintable():
        raise ArgumentError("the endpoint and the service name must be printable text")
    return Collector(url, source, "_LOGS_" not in source, _headers(headers), service_name)
