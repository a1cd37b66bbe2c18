"""What kind of error an agent has raised. Clients are known by their errors' shapes, not imported."""

import contextlib
import email.utils
import math
import time
import traceback
from collections.abc import Iterator

import trio

from tether_actors.errors import (
    GiveUp,
    OutcomeUnknownError,
    RetryLater,
    SessionLostError,
    StoreError,
)
from tether_actors.log.plans.attempts import Ending
from tether_actors.log.values.sanitize import sanitize
from tether_actors.log.values.vocabulary import Failure
from tether_actors.runtime.scopes.scope import DAMAGE

_MAX_TEXT = 10_000
_PASSING_STATUSES = 408, 409, 429
_LOST_CONNECTIONS = ConnectionError, TimeoutError, trio.TooSlowError
# The base classes of the same in the official clients, httpx, aiohttp and requests.
_LOST_CONNECTION_NAMES = {
    "APIConnectionError",
    "NetworkError",
    "TimeoutException",
    "RemoteProtocolError",
    "ProxyError",
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "Timeout",
}
# What a provider says in a stream that began with status 200.
_PASSING_IN_A_STREAM = {
    "overloaded_error",
    "api_error",
    "rate_limit_error",
    "timeout_error",
    "server_error",
    "rate_limit_exceeded",
}
# When a group has several kinds, the first of these counts.
_KINDS_BY_WEIGHT = "fatal", "error", "store", "passing"


def ending_for(error: BaseException) -> Ending:
    ending, culprit, text = Ending("error"), error, ""
    with contextlib.suppress(Exception):  # An error's own properties and `__str__` may raise.
        kinds = [(_kind_of(leaf), leaf) for leaf in _leaves(error)]
        ending, culprit = max(kinds, key=lambda each: _weight(each[0]))
        text = str(culprit)
    lines = "".join(traceback.format_exception(error))
    failure = Failure(type(culprit).__name__, sanitize(text[:_MAX_TEXT]), sanitize(lines[-_MAX_TEXT:]))
    return ending._replace(failure=failure)


def _weight(ending: Ending) -> tuple[int, float]:
    return -_KINDS_BY_WEIGHT.index(ending.kind), ending.pause or 0


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _leaves(each)
    else:
        yield error


def _kind_of(error: BaseException, depth: int = 0) -> Ending:
    """The kind of the error itself, or failing that of its cause."""
    if isinstance(error, GiveUp):
        return Ending("fatal")
    if isinstance(error, RetryLater):
        return Ending("passing", pause=error.seconds)
    if isinstance(error, StoreError | OutcomeUnknownError | SessionLostError):
        return Ending("error" if isinstance(error, DAMAGE) else "store")
    status = _status_of(error)
    if status in _PASSING_STATUSES or status >= 500:
        return Ending("passing", pause=_retry_after(error) or _retry_after(error.__cause__))
    if status >= 400:
        return Ending("fatal")
    if _is_lost_connection(error) or _passes_in_a_stream(error):
        return Ending("passing")
    if error.__cause__ is None or depth > 16:
        return Ending("error")
    return max((_kind_of(leaf, depth + 1) for leaf in _leaves(error.__cause__)), key=_weight)


def _status_of(error: BaseException) -> int:
    """0 if it has none that is an error's. In a stream, the response's own is 200."""
    response = getattr(error, "response", None)
    found = [getattr(error, "status_code", None), getattr(response, "status_code", None)]
    if hasattr(error, "response"):  # Google's client.
        found.append(getattr(error, "code", None))
    if hasattr(error, "headers"):  # aiohttp and urllib.
        found.append(getattr(error, "status", None))
    return next((each for each in found if isinstance(each, int) and 400 <= each < 600), 0)


def _is_lost_connection(error: BaseException) -> bool:
    names = {cls.__name__ for cls in type(error).__mro__}
    return isinstance(error, _LOST_CONNECTIONS) or not names.isdisjoint(_LOST_CONNECTION_NAMES)


def _passes_in_a_stream(error: BaseException) -> bool:
    body = getattr(error, "body", None)
    if isinstance(body, dict) and isinstance(body.get("error"), dict):
        body = body["error"]
    return isinstance(body, dict) and any(
        str(body.get(name)) in _PASSING_IN_A_STREAM for name in ("type", "code")
    )


def _retry_after(error: BaseException | None) -> float | None:
    headers = getattr(getattr(error, "response", error), "headers", None)
    given = None if headers is None else headers.get("retry-after")
    if not isinstance(given, str):
        return None
    seconds = math.nan
    with contextlib.suppress(ValueError):
        seconds = email.utils.parsedate_to_datetime(given).timestamp() - time.time()
    with contextlib.suppress(ValueError):
        seconds = float(given)
    return seconds if 0 < seconds < math.inf else None
