"""Failures that have no caller to go to."""

import logging

import attrs
import trio

from tether_actors.log.values.identity import SessionId

logger = logging.getLogger("tether_actors")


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

    def report(
        self, session_id: SessionId | None, seq: int | None, source: str, exception: BaseException
    ) -> None:
        logger.error("%s failed (session %s, seq %s)", source, session_id, seq, exc_info=exception)
        self.keep(ErrorReport(session_id, seq, source, exception))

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
