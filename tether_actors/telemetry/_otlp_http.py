"""Requests to a collector, and what their outcomes mean for a batch."""

import contextlib
import ssl
import time
from collections.abc import Iterator, Mapping
from email.utils import mktime_tz, parsedate_tz

import httpx

from tether_actors import ArgumentError
from tether_actors.telemetry._collector import Collector, Variable
from tether_actors.telemetry._sinks import ExportError

_RETRYABLE_STATUSES = (429, 502, 503, 504)
_MAX_ANSWER_BYTES = 2**16


def _url(collector: Collector) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(collector.url)
        if url.scheme in ("http", "https") and url.host and (url.port is None or 0 < url.port < 2**16):
            if not collector.is_base:
                return url
            base, mark, query = url.raw_path.partition(b"?")
            path = base.removesuffix(b"/") + f"/v1/{collector.signal}".encode()
            return url.copy_with(raw_path=path + mark + query)
    raise ArgumentError(f"{collector.source} must be a URL that begins with http:// or https://")


def _tls_context(collector: Collector) -> ssl.SSLContext:
    authority, certificate, key = collector.certificate, collector.client_certificate, collector.client_key
    if authority is None:
        context = httpx.create_ssl_context()
    else:
        with _reading(authority):
            context = ssl.create_default_context(cafile=authority.value)
    if certificate is not None:
        with _reading(certificate, key):
            # With no password given, an encrypted key would make OpenSSL ask at the terminal.
            context.load_cert_chain(certificate.value, key.value if key else None, password="")
    elif key is not None:
        raise ArgumentError(f"{key.name} is set, but there is no client certificate")
    return context


@contextlib.contextmanager
def _reading(*variables: Variable | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        names = " and ".join(variable.name for variable in variables if variable)
        raise ArgumentError(f"{names} must name usable PEM files: {error.strerror}") from None


def _retry_after(text: str) -> float:
    """The header holds seconds or a date. One that holds neither leaves the delay to the backoff."""
    with contextlib.suppress(ValueError, OverflowError):
        date = parsedate_tz(text)
        return float(text) if date is None else mktime_tz(date) - time.time()
    return 0


async def _read_answer(response: httpx.Response) -> bytes:
    """It only counts a partial success. The status has settled that the batch is not to be sent again."""
    answer = b""
    with contextlib.suppress(httpx.HTTPError):
        async with contextlib.aclosing(response.aiter_raw()) as chunks:  # type: ignore[type-var]
            async for chunk in chunks:
                answer += chunk
                if len(answer) > _MAX_ANSWER_BYTES:
                    return b""
    return answer


class CollectorClient:
    def __init__(self, collector: Collector, headers: Mapping[str, str]) -> None:
        url = _url(collector)
        # httpx logs each URL, so a password must not stay in it.
        self._url = url.copy_with(userinfo=b"")
        self._client = httpx.AsyncClient(
            auth=(url.username, url.password) if url.userinfo else None,
            headers={**headers, "accept-encoding": "identity"},
            verify=_tls_context(collector) if url.scheme == "https" else True,
            timeout=None,  # The pipeline bounds each attempt as a whole.
        )

    async def post(self, content: bytes) -> bytes:
        try:
            async with self._client.stream("POST", self._url, content=content) as response:
                if response.is_success:
                    return await _read_answer(response)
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
