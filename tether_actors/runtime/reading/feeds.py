"""Followers: a cursor over a log that replays and then goes on live."""

import abc
from collections import deque
from collections.abc import Callable, Sequence
from typing import Self

import trio

from tether_actors.errors import CorruptSessionError, SessionLostError
from tether_actors.log.values.event import Event, FollowedErasure, unseal
from tether_actors.log.values.vocabulary import ERASURE
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.common.blobs import whole
from tether_actors.runtime.common.changes import Signal
from tether_actors.runtime.common.closed import HostClosedError
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.reading.loading import PAGE, HistoryLostError, erased_since, read_after
from tether_actors.stores.protocol import gone
from tether_actors.stores.values import SessionInfo


def _changed_by(erasure: Event) -> list[int]:
    return sorted(seq for seq in erasure.read(ERASURE).seqs if 0 <= seq < erasure.seq)


class Feed(abc.ABC):
    """Events in order, with no gap or repeat, for one task. A cancelled wait loses none."""

    def __init__(self, start: int, changed: Signal) -> None:
        self._next_offset = start
        self._changed = changed
        self._left = False

    @property
    def next_offset(self) -> int:
        """The seq of the next event, which is where to follow from again."""
        return self._next_offset

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        await trio.lowlevel.checkpoint()
        while not self._left:
            if (event := await self._next()) is not None:
                self._next_offset += 1
                return event
            await self._changed.wait()
        raise StopAsyncIteration

    def _leave(self) -> None:
        self._left = True
        self._changed.set()

    @abc.abstractmethod
    async def _next(self) -> Event | None:
        """The next event, or None if there is none yet."""


class ActorFeed(Feed):
    """Ends, after the last event, once its handle is closed."""

    def __init__(self, start: int, changed: Signal, actor: Actor, is_closed: Callable[[], bool]) -> None:
        super().__init__(start, changed)
        self._actor = actor
        self._is_closed = is_closed

    async def _next(self) -> Event | None:
        actor = self._actor
        if self._next_offset < actor.offset:
            event = actor.journal.events[self._next_offset]
            if event.is_a(ERASURE):
                log = actor.journal.events
                return FollowedErasure(event, {seq: log[seq] for seq in _changed_by(event)})
            if not event._options.blobs:
                return event
            with actor.context.operation():
                return await whole(actor.context, actor.life.id, event, actor.journal.held)
        if actor.life.loss is not None:
            raise SessionLostError(str(actor.life.loss))
        if actor.drained.is_set() or self._is_closed():
            raise StopAsyncIteration
        return None


class StoreFeed(Feed):
    """Checks each record's checksum, and needs no catalog. Ends at `stop`, or when the host is left."""

    def __init__(
        self, start: int, changed: Signal, context: Context, info: SessionInfo, stop: int | None
    ) -> None:
        super().__init__(start, changed)
        self._context = context
        self._info = info
        self._stop = stop
        self._records: deque[bytes] = deque()
        self._last: bytes | None = None

    async def _next(self) -> Event | None:
        seq = self._next_offset
        if seq == self._stop:
            raise StopAsyncIteration
        try:
            if not self._records:
                with self._context.operation():
                    self._records += await self._read(seq)
                if not self._records:
                    return None
            event, _ = unseal(self._records[0], seq, self._info.id)
            if event._options.blobs:
                with self._context.operation():
                    event = await self._whole(event)
            elif event.is_a(ERASURE):
                with self._context.operation():
                    event = FollowedErasure(event, await self._events_at(_changed_by(event)))
        except HostClosedError:
            if self._stop is not None:
                raise
            raise StopAsyncIteration from None
        self._last = self._records.popleft()
        return event

    async def _events_at(self, seqs: Sequence[int]) -> dict[int, Event]:
        context, info = self._context, self._info
        page: dict[int, bytes] = {}
        found = {}
        for seq in seqs:
            if seq not in page:
                stored = await context.ask(context.store.read, info.token, seq, PAGE)
                page = dict(enumerate(stored.records, seq))
            if not page:
                raise HistoryLostError(info.id, seq)
            found[seq], _ = unseal(page[seq], seq, info.id)
        return found

    async def _whole(self, event: Event) -> Event:
        context, id = self._context, self._info.id
        try:
            return await whole(context, id, event, {})
        except CorruptSessionError:  # An erasure may have given it another blob since it was read.
            self._records = deque(await self._read(event.seq))
        return await whole(context, id, unseal(self._records[0], event.seq, id)[0], {})

    async def _read(self, seq: int) -> Sequence[bytes]:
        context, info = self._context, self._info
        if self._last is None and seq:
            self._last = next(
                iter((await context.ask(context.store.read, info.token, seq - 1, 1)).records), None
            )
        try:
            records, length = await read_after(context, info.id, info.token, seq, PAGE, self._last)
        except HistoryLostError:
            if seq - 1 not in await erased_since(context, info, seq):
                raise
            records, length = await read_after(context, info.id, info.token, seq, PAGE, None)
        if self._stop is not None and length < self._stop:
            raise HistoryLostError(info.id, self._stop)
        if records and self._last is None:  # A store that has lost a session may give its token to another.
            now = await context.ask(context.store.find, info.id, None)
            if now is None or now.token != info.token:
                raise gone()
        return records
