"""The queue that an observer fills, and its one reader."""

import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any, TypeAlias

import attrs
import trio

import tether_actors as ta
from tether_actors.backoff import pause_after
from tether_actors.log.fold.activity import outline
from tether_actors.telemetry._sinks import ExportError, Sink

_MAX_BATCH_BYTES = 4_000_000
_FIRST_BACKOFF = 1.0
_MAX_BACKOFF = 30.0
_MAX_RETRY_AFTER = 300.0
# How long the reader encodes before it lets other tasks run.
_SLICE_SECONDS = 0.001


# Gives the records or the spans that an event calls for.
Describe: TypeAlias = Callable[[ta.Header, ta.Event], Awaitable[Sequence[object]]]


class TelemetryError(ta.TetherError):
    """Records were lost. It goes to `host.errors`, is never raised, and holds no user data."""


@attrs.frozen
class TelemetryStatistics:
    """Each event that was observed, and not skipped, is in exactly one of these counts.

    With traces, an event that has left the queue counts as the spans that it ends.
    """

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
                raise ta.ArgumentError(f"{field.name} cannot be {value!r:.40}")
        if not (self.capacity and self.batch_size and self.export_timeout):
            raise ta.ArgumentError("capacity, batch_size and export_timeout must be above 0")


class Pipeline:
    def __init__(
        self, host: ta.Host, settings: Settings, describe: Describe, is_wanted: Callable[[str], bool]
    ) -> None:
        self._host = host
        self._settings = settings
        self._describe = describe
        self._is_wanted = is_wanted
        self._has_room = trio.Event()
        self._capacity = settings.capacity
        self._queue: deque[tuple[ta.Header, ta.Event]] = deque()
        self._wake = trio.Event()
        self._wake_at = 0
        self._leaving = trio.Event()
        # Shielded, so that cancelling the body still flushes.
        self._scope = trio.CancelScope(shield=True)
        self._throttled_until = -math.inf
        self._in_flight = self._exported = self._overflowed = self._withheld = self._failed = 0
        self._overflow_reported = 0
        # How many events have left the queue, and how many of those have been sent or lost.
        self._taken = self._settled = 0

    def statistics(self) -> TelemetryStatistics:
        pending = len(self._queue) + self._in_flight
        return TelemetryStatistics(pending, self._exported, self._overflowed, self._withheld, self._failed)

    def observe(self, session: ta.Session, event: ta.Event) -> None:
        """Every append waits for this, so all other work is the reader's."""
        if self._is_wanted(event.type_name):
            self._offer(session.header, event)

    def _offer(self, header: ta.Header, event: ta.Event) -> None:
        length = len(self._queue)
        if length == self._capacity:
            self._overflowed += 1
            return
        self._queue.append((header, event))
        if length + 1 == self._wake_at:
            self._wake.set()

    async def replay(self, ref: ta.SessionId | str) -> None:
        """It leaves half of the queue to what happens meanwhile."""
        for info in await self._host.tree(ref, forks=False):
            snapshot = await self._host.read(info.id)
            for event in outline(snapshot, info.header.inherited_event_count, snapshot.next_offset):
                if self._is_wanted(event.type_name):
                    await self._wait_until(lambda: len(self._queue) < (self._capacity + 1) // 2)
                    self._offer(info.header, event)
        last = self._taken + len(self._queue)  # Live events keep coming behind these.
        await self._wait_until(lambda: self._settled >= last)

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        await trio.lowlevel.checkpoint()
        while not self._leaving.is_set():
            if condition():
                return
            await self._has_room.wait()
        raise trio.ClosedResourceError("telemetry has been closed")

    def leave(self) -> None:
        self._leaving.set()
        self._has_room.set()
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
                    self._settled = self._taken
                    self._report_overflow()
                    self._has_room.set()
                    self._has_room = trio.Event()
        self._report_overflow()
        if unsent := self.statistics().pending:
            self._queue.clear()
            self._in_flight = 0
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
            for item, size in await self._encode_next(sink):
                if batch_bytes + size > _MAX_BATCH_BYTES:
                    await self._deliver(sink, batch)
                    batch, batch_bytes = [], 0
                batch.append(item)
                batch_bytes += size
        if batch:
            await self._deliver(sink, batch)

    async def _encode_next(self, sink: Sink) -> list[tuple[Any, int]]:
        header, event = self._queue[0]
        try:
            encoded = list(map(sink.encode, await self._describe(header, event)))
            refusals = [
                f"it is larger than {_MAX_BATCH_BYTES} bytes" for _, n in encoded if n > _MAX_BATCH_BYTES
            ]
        except (ta.SessionNotFoundError, ta.StoreError) as error:
            encoded, refusals = [], [f"reading its session failed with {type(error).__name__}"]
        except Exception as error:
            encoded, refusals = [], [f"redacting it failed with {type(error).__name__}"]
        for why in refusals:
            diagnostic = TelemetryError(f"a record was withheld: {why}")
            self._host.report("telemetry", diagnostic, session_id=header.id, seq=event.seq)
        self._queue.popleft()
        self._taken += 1
        encoded = [(item, size) for item, size in encoded if size <= _MAX_BATCH_BYTES]
        self._withheld += len(refusals)
        self._in_flight += len(encoded)
        return encoded

    async def _deliver(self, sink: Sink, batch: list[Any]) -> None:
        lost, why = await self._send_with_retries(sink, batch)
        self._in_flight -= len(batch)
        self._exported += len(batch) - lost
        if lost:
            self._fail(lost, why)

    async def _send_with_retries(self, sink: Sink, batch: list[Any]) -> tuple[int, str]:
        """Gives how many records were lost, and why."""
        failures = 0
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
            failures += 1
            if not retry or failures > self._settings.retries:
                return len(batch), why
            await self._back_off(
                pause_after(failures, first=_FIRST_BACKOFF, longest=_MAX_BACKOFF, jitter=True)
            )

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

    async def export(self, ref: ta.SessionId | str) -> None:
        """Export what is stored of a session and its sub-agents, and wait until it has been sent or lost."""
        await trio.lowlevel.checkpoint()
        if self.enabled:
            await self._pipeline.replay(ref)
