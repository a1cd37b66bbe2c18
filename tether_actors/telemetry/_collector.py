"""Which collector to send to, from arguments and OpenTelemetry's standard variables.

No error quotes a URL or a header, since either may hold a credential.
"""

import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

import attrs

from tether_actors import ArgumentError, sanitize

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")


@attrs.frozen(repr=False)
class Collector:
    """`source` says where the URL came from. A base URL still lacks the signal's path."""

    signal: str
    url: str
    source: str
    is_base: bool
    headers: Mapping[str, str]
    resource: Mapping[str, str]
    is_json: bool = True
    is_gzip: bool = False


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _first_set(signal: str, setting: str) -> str | None:
    names = (f"OTEL_EXPORTER_OTLP_{signal.upper()}_{setting}", f"OTEL_EXPORTER_OTLP_{setting}")
    return next(filter(_variable, names), None)


def _choice(setting: str, default: str, other: str) -> bool:
    """Whether the other is chosen for traces."""
    source = _first_set("traces", setting)
    if (chosen := _variable(source).lower() if source else default) not in (default, other):
        raise ArgumentError(f"{source} must be {default} or {other}")
    return chosen == other


def _pairs(source: str) -> list[tuple[str, str | None]]:
    entries = [entry.partition("=") for entry in _variable(source).split(",") if entry.strip()]
    return [(name.strip(), unquote(value) if sign else None) for name, sign, value in entries]


def _resource() -> dict[str, str]:
    pairs = _pairs("OTEL_RESOURCE_ATTRIBUTES")
    if not all(name and value is not None for name, value in pairs):
        raise ArgumentError("OTEL_RESOURCE_ATTRIBUTES must be a list of name=value")
    return {sanitize(unquote(name)): sanitize(str(value).strip()) for name, value in pairs}


def _checked(source: str, pairs: Iterable[tuple[object, object]]) -> dict[str, str]:
    headers = {}
    for number, (name, value) in enumerate(pairs, 1):
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise ArgumentError(f"entry {number} of {source} has no valid header name")
        if not (isinstance(value, str) and _HEADER_VALUE.fullmatch(value)):
            raise ArgumentError(f"entry {number} of {source} needs a value of printable ASCII")
        headers[name.lower()] = value.strip()
    return headers


def _headers(signal: str, given: Mapping[str, str] | None) -> dict[str, str]:
    if given is not None:
        if not isinstance(given, Mapping):
            raise ArgumentError("headers must be a mapping")
        return _checked("headers", list(given.items()))
    source = _first_set(signal, "HEADERS")
    return {} if source is None else _checked(source, _pairs(source))


def find_collector(
    signal: str, endpoint: str | None, headers: Mapping[str, str] | None, service_name: str | None
) -> Collector | None:
    source: str | None = "endpoint"
    if endpoint is None:
        source = _first_set(signal, "ENDPOINT")
        if (
            _variable("OTEL_SDK_DISABLED").lower() == "true"
            or _variable(f"OTEL_{signal.upper()}_EXPORTER").lower() == "none"
        ):
            source = None
    if source is None:
        return None
    # Logs go as they did before there were traces, whatever the later variables say.
    url, resource = (
        _variable(source) if endpoint is None else endpoint,
        _resource() if signal == "traces" else {},
    )
    service_name = (
        service_name or _variable("OTEL_SERVICE_NAME") or resource.get("service.name") or "unknown_service"
    )
    if not isinstance(url, str) or not isinstance(service_name, str) or not service_name.isprintable():
        raise ArgumentError("the endpoint and the service name must be printable text")
    is_base, resource["service.name"] = f"_{signal.upper()}_" not in source, service_name
    collector = Collector(signal, url, source, is_base, _headers(signal, headers), resource)
    if signal == "logs":
        return collector
    is_json, is_gzip = (
        _choice("PROTOCOL", "http/protobuf", "http/json"),
        _choice("COMPRESSION", "none", "gzip"),
    )
    return attrs.evolve(collector, is_json=is_json, is_gzip=is_gzip)
