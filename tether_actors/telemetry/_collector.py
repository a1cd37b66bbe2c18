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
class Variable:
    name: str
    value: str


@attrs.frozen(repr=False, kw_only=True)
class Collector:
    """`source` says where the URL came from. A base URL still lacks the signal's path."""

    signal: str
    url: str
    source: str
    is_base: bool
    headers: Mapping[str, str]
    resource: Mapping[str, str]
    is_json: bool
    is_gzip: bool
    certificate: Variable | None
    client_certificate: Variable | None
    client_key: Variable | None


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _setting(signal: str, setting: str) -> Variable | None:
    """The signal's own variable, or else the one for all signals."""
    for name in (f"OTEL_EXPORTER_OTLP_{signal.upper()}_{setting}", f"OTEL_EXPORTER_OTLP_{setting}"):
        if _variable(name):
            return Variable(name, _variable(name))
    return None


def _choice(variable: Variable | None, choices: tuple[str, str], default: str) -> str:
    if variable is None:
        return default
    if variable.value.lower() not in choices:
        raise ArgumentError(f"{variable.name} must be {' or '.join(choices)}")
    return variable.value.lower()


def _protocol(signal: str, endpoint: str | None) -> str:
    variable = _setting(signal, "PROTOCOL")
    if endpoint is not None and variable is not None and variable.value.lower() == "grpc":
        variable = None  # It describes the environment's endpoint, and not the one that we were given.
    default = "http/json" if signal == "logs" else "http/protobuf"
    return _choice(variable, ("http/protobuf", "http/json"), default)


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
    variable = _setting(signal, "HEADERS")
    return {} if variable is None else _checked(variable.name, _pairs(variable.name))


def _is_turned_off(signal: str) -> bool:
    return (
        _variable("OTEL_SDK_DISABLED").lower() == "true"
        or _variable(f"OTEL_{signal.upper()}_EXPORTER").lower() == "none"
    )


def find_collector(
    signal: str, endpoint: str | None, headers: Mapping[str, str] | None, service_name: str | None
) -> Collector | None:
    if endpoint is not None:
        source, url = "endpoint", endpoint
    else:
        variable = _setting(signal, "ENDPOINT")
        if variable is None or _is_turned_off(signal):
            return None
        source, url = variable.name, variable.value
    resource = _resource()
    service_name = (
        service_name or _variable("OTEL_SERVICE_NAME") or resource.get("service.name") or "unknown_service"
    )
    if not isinstance(url, str) or not isinstance(service_name, str) or not service_name.isprintable():
        raise ArgumentError("the endpoint and the service name must be printable text")
    return Collector(
        signal=signal,
        url=url,
        source=source,
        is_base=f"_{signal.upper()}_" not in source,
        headers=_headers(signal, headers),
        resource=resource | {"service.name": service_name},
        is_json=_protocol(signal, endpoint) == "http/json",
        is_gzip=_choice(_setting(signal, "COMPRESSION"), ("none", "gzip"), "none") == "gzip",
        certificate=_setting(signal, "CERTIFICATE"),
        client_certificate=_setting(signal, "CLIENT_CERTIFICATE"),
        client_key=_setting(signal, "CLIENT_KEY"),
    )
