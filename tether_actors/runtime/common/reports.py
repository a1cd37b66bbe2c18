"""Failures that have no caller to go to."""

import logging
import math
import time

import attrs
import trio

from tether_actors.errors import StoreError
from tether_actors.log.values.identity import SessionId
from tether_actors.stores.protocol import NotStoredError

logger = logging.getLogger("tether_actors")

# While the store is down, every session and every chore meets the same error, again and again.
_SECONDS_BETWEEN_REPEATS = 60


@attrs.frozen
class ErrorReport:
    """`source` is "observer:<name>", "append_nowait", "store", "post", "upkeep", or a `Host.report`'s."""

    session_id: SessionId | None
    seq: int | None
    source: str
    exception: BaseException


class Reporter:
    def __init__(self, capacity: int) -> None:
        self._send, self.errors = trio.open_memory_channel[ErrorReport](capacity)
        self.dropped = 0
        # By source, when an error of the store was last logged.
        self._logged_at: dict[str, float] = {}

    def report(
        self, session_id: SessionId | None, seq: int | None, source: str, exception: BaseException
    ) -> None:
        level = logging.DEBUG if self._is_repeat(source, exception) else logging.ERROR
        logger.log(level, "%s failed (session %s, seq %s)", source, session_id, seq, exc_info=exception)
        self.keep(ErrorReport(session_id, seq, source, exception))

    def _is_repeat(self, source: str, exception: BaseException) -> bool:
        if type(exception) not in (StoreError, NotStoredError):
            return False
        now = time.monotonic()
        if now < self._logged_at.get(source, -math.inf) + _SECONDS_BETWEEN_REPEATS:
            return True
        self._logged_at[source] = now
        return False

    def keep(self, report: ErrorReport) -> None:
        """For `host.errors`, without logging it."""
        try:
            self._send.send_nowait(report)
        except (trio.WouldBlock, trio.BrokenResourceError, trio.ClosedResourceError):
            self.dropped += 1

    def close(self) -> None:
        self._send.close()


def source_of(kind: str, function: object) -> str:
    return f"{kind}:{getattr(function, '__qualname__', type(function).__qualname__)}"
