"""Followers: a cursor over a log that replays and then goes on live."""

import abc
from collections import deque
from collections.abc import Callable
from typing import Self

import trio

from tether_actors.errors import CorruptSessionError, SessionLostError
from tether_actors.log.event import Event, unseal
from tether_actors.runtime.actor import Actor
from tether_actors.runtime.changes import Signal
from tether_actors.runtime.closed import HostClosedError
from tether_actors.runtime.context import Context
from tether_actors.runtime.loading import PAGE
from tether_actors.stores.protocol import SessionInfo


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
            return actor.journal.events[self._next_offset]
        if actor.writer.failure is not None:
            raise SessionLostError(str(actor.writer.failure))
        if actor.ended.is_set() or self._is_closed():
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

    async def _next(self) -> Event | None:
        context, seq = self._context, self._next_offset
        if seq == self._stop:
            raise StopAsyncIteration
        if not self._records:
            try:
                with context.operation():
                    page = await context.ask(context.store.read, self._info.token, seq, PAGE)
            except HostClosedError:
                if self._stop is not None:
                    raise
                raise StopAsyncIteration from None
            if not page.records:
                if seq < page.next_offset:
                    raise CorruptSessionError(self._info.id, seq, "the record is missing")
                return None
            self._records += page.records
        event, _ = unseal(self._records[0], seq, self._info.id)
        self._records.popleft()
        return event
