"""The queue that an observer fills, and its one reader."""

import math
import random
import time
from collections import deque
from contextlib import aclosing
from typing import Any

import attrs
import trio

from tether_actors import ArgumentError, Event, Header, Host, Session, TetherError
from tether_actors.telemetry._records import Redactor, record_of
from tether_actors.telemetry._sinks import ExportError, Sink

_MAX_BATCH_BYTES = 4_000_000
_FIRST_BACKOFF = 1.0
_MAX_BACKOFF = 30.0
_MAX_RETRY_AFTER = 300.0
# How long the reader encodes before it lets other tasks run.
_SLICE_SECONDS = 0.001


class TelemetryError(TetherError):
    """Records were lost. It goes to `host.errors`, is never raised, and holds no user data."""


@attrs.frozen
class TelemetryStatistics:
    """Each event that was observed, and not skipped, is in exactly one of these counts."""

    pending: int
    exported: int
    overflowed: int
    withheld: int
    failed: int


@attrs.frozen(kw_only=True)
class Settings:
    capacity: int
    batch_size: int
    batch_delay: float
    retries: int
    export_timeout: float
    close_timeout: float

    def __attrs_post_init__(self) -> None:
        for field in attrs.fields(Settings):
            value = getattr(self, field.name)
            if type(value) not in (int, field.type) or not 0 <= value < math.inf:
                raise ArgumentError(f"{field.name} cannot be {value!r:.40}")
        if not (self.capacity and self.batch_size and self.export_timeout):
            raise ArgumentError("capacity, batch_size and export_timeout must be above 0")


class Pipeline:
    def __init__(self, host: Host, settings: Settings, redact: Redactor | None, skip: frozenset[str]) -> None:
        self._host = host
        self._settings = settings
        self._redact = redact
        self._skip = skip
        self._capacity = settings.capacity
        self._queue: deque[tuple[Header, Event]] = deque()
        self._wake = trio.Event()
        self._wake_at = 0
        self._leaving = trio.Event()
        # Shielded, so that cancelling the body still flushes.
        self._scope = trio.CancelScope(shield=True)
        self._throttled_until = -math.inf
        self._in_hand = self._exported = self._overflowed = self._withheld = self._failed = 0
        self._overflow_reported = 0

    def statistics(self) -> TelemetryStatistics:
        pending = len(self._queue) + self._in_hand
        return TelemetryStatistics(pending, self._exported, self._overflowed, self._withheld, self._failed)

    def observe(self, session: Session, event: Event) -> None:
        """Every append waits for this, so all other work is the reader's."""
        if event.type_name in self._skip:
            return
        length = len(self._queue)
        if length == self._capacity:
            self._overflowed += 1
            return
        self._queue.append((session.header, event))
        if length + 1 == self._wake_at:
            self._wake.set()

    def leave(self) -> None:
        self._leaving.set()
        self._wake.set()
        self._scope.deadline = trio.current_time() + self._settings.close_timeout

    async def run(self, sink: Sink) -> None:
        settings = self._settings
        with self._scope:
            async with aclosing(sink):
                while self._queue or not self._leaving.is_set():
                    await self._wait_for(1)
                    with trio.move_on_after(settings.batch_delay):
                        await self._wait_for(min(settings.batch_size, (settings.capacity + 1) // 2))
                    await self._export_some(sink)
                    self._report_overflow()
        self._report_overflow()
        if unsent := self.statistics().pending:
            self._queue.clear()
            self._in_hand = 0
            self._fail(unsent, f"the flush did not end within {settings.close_timeout} s")

    async def _wait_for(self, length: int) -> None:
        if len(self._queue) < length and not self._leaving.is_set():
            self._wake, self._wake_at = trio.Event(), length
            await self._wake.wait()

    async def _export_some(self, sink: Sink) -> None:
        """Export one batch of events, in as many requests as their size calls for."""
        batch: list[Any] = []
        batch_bytes, pause_at = 0, 0.0
        for _ in range(min(len(self._queue), self._settings.batch_size)):
            if time.perf_counter() > pause_at:
                await trio.lowlevel.checkpoint()
                pause_at = time.perf_counter() + _SLICE_SECONDS
            if (encoded := self._encode(sink, *self._queue.popleft())) is None:
                continue
            item, size = encoded
            self._in_hand += 1
            if batch_bytes + size > _MAX_BATCH_BYTES:
                await self._deliver(sink, batch)
                batch, batch_bytes = [], 0
            batch.append(item)
            batch_bytes += size
        if batch:
            await self._deliver(sink, batch)

    def _encode(self, sink: Sink, header: Header, event: Event) -> tuple[Any, int] | None:
        try:
            item, size = sink.encode(record_of(header, event, self._redact))
        except Exception as error:
            why = f"redacting it failed with {type(error).__name__}"
        else:
            if size <= _MAX_BATCH_BYTES:
                return item, size
            why = f"it is larger than {_MAX_BATCH_BYTES} bytes"
        self._withheld += 1
        diagnostic = TelemetryError(f"a record was withheld: {why}")
        self._host.report("telemetry", diagnostic, session_id=header.id, seq=event.seq)
        return None

    async def _deliver(self, sink: Sink, batch: list[Any]) -> None:
        lost, why = await self._send_with_retries(sink, batch)
        self._in_hand -= len(batch)
        self._exported += len(batch) - lost
        if lost:
            self._fail(lost, why)

    async def _send_with_retries(self, sink: Sink, batch: list[Any]) -> tuple[int, str]:
        """Gives how many records were lost, and why."""
        backoff, retries = _FIRST_BACKOFF, self._settings.retries
        while True:
            await trio.sleep_until(self._throttled_until)
            try:
                with trio.move_on_after(self._settings.export_timeout):
                    return await sink.send(batch), "the collector rejected them"
                why, retry = f"no answer came within {self._settings.export_timeout} s", True
            except ExportError as error:
                why, retry = str(error), error.retry
                self._throttled_until = trio.current_time() + min(max(0, error.retry_after), _MAX_RETRY_AFTER)
            except Exception as error:  # Its text may quote a record, or a credential.
                why, retry = f"the exporter raised {type(error).__name__}", False
            if not (retry and retries):
                return len(batch), why
            await self._back_off(backoff * random.uniform(0.5, 1))
            backoff, retries = min(2 * backoff, _MAX_BACKOFF), retries - 1

    async def _back_off(self, seconds: float) -> None:
        if self._leaving.is_set():
            await trio.sleep(seconds)
        else:
            # Leaving cuts it short, or a collector that has come back would not be tried again in time.
            with trio.move_on_after(seconds):
                await self._leaving.wait()

    def _fail(self, count: int, why: str) -> None:
        self._failed += count
        self._host.report("telemetry", TelemetryError(f"{count} record(s) were not exported: {why}"))

    def _report_overflow(self) -> None:
        if count := self._overflowed - self._overflow_reported:
            self._overflow_reported = self._overflowed
            self._host.report("telemetry", TelemetryError(f"{count} record(s) found the queue full"))


class Telemetry:
    """Get one from `open_telemetry`. `enabled` is false if it was given nowhere to send."""

    def __init__(self, pipeline: Pipeline, enabled: bool) -> None:
        self._pipeline = pipeline
        self.enabled = enabled

    def statistics(self) -> TelemetryStatistics:
        return self._pipeline.statistics()
