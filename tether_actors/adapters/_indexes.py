"""What an adapter knows of the sessions that it has lately used. It is always read from their logs."""

import abc
import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import trio

import tether_actors as ta
from tether_actors.adapters._claim import Create, LingeringClaim, read_if_any
from tether_actors.events import ERASURE
from tether_actors.formats._holes import filled
from tether_actors.formats._mirroring import Mirror
from tether_actors.log.fold.snapshot import state_of
from tether_actors.log.fold.sources import sources_from
from tether_actors.log.values.sources import HOLE, message_in

T = TypeVar("T")

_MOST_SESSIONS = 1024
_MOST_EVENTS = 200_000
_DELETE_SECONDS = 30


class Index(abc.ABC):
    """A fold over a framework's records in one log."""

    # The log that it has been given so far.
    events: Sequence[ta.Event] = ()
    header: ta.Header | None = None

    @abc.abstractmethod
    def learn(self, seq: int, format: str, text: str, seqs: Sequence[int]) -> None:
        """The record at `seq` is this JSON text, and the messages at `seqs` came from it."""


IndexT = TypeVar("IndexT", bound=Index)


class IndexedSession(Generic[IndexT]):
    """One session, with an index that each read or write first brings up to date."""

    def __init__(self, name: str, new_index: Callable[[], IndexT]) -> None:
        self.claim = LingeringClaim(name)
        self._new_index = new_index
        self._written = trio.Event()
        self._forget()

    def _forget(self) -> None:
        self.index = self._new_index()
        self.offset = 0
        self._last: tuple[ta.SessionId, ta.Event] | None = None

    def _is_continued_by(self, snapshot: ta.Snapshot) -> bool:
        erasure = snapshot.latest(ERASURE)
        if erasure is not None and erasure.seq >= self.offset:
            return False
        return self._last == (snapshot.header.id, snapshot.event_at(self.offset - 1))

    def _catch_up(self, snapshot: ta.Snapshot) -> IndexT:
        if self.offset and not self._is_continued_by(snapshot):
            self._forget()
        self.index.events, self.index.header = snapshot.events, snapshot.header
        if self.offset == snapshot.next_offset:
            return self.index
        try:
            self._learn(snapshot)
        except BaseException:
            self._forget()
            raise
        self._reach(snapshot.header.id, snapshot.events)
        return self.index

    def _learn(self, snapshot: ta.Snapshot) -> None:
        # The visible messages are decoded already, and are as they were stored unless they were projected.
        is_first = not self.offset and not state_of(snapshot).projections
        decoded, events = dict(snapshot.entries() if is_first else ()), self.index.events
        for seq, format, text, seqs in sources_from(snapshot, self.offset):
            if HOLE in text:
                text = filled(text, [decoded.get(each) or message_in(events[each]) for each in seqs])
            self.index.learn(seq, format, text, seqs)

    def _reach(self, id: ta.SessionId, events: Sequence[ta.Event]) -> None:
        if events:
            self.offset = events[-1].seq + 1
            self._last = id, events[-1]

    async def read(self, host: ta.Host, question: Callable[[IndexT], T]) -> T:
        """A session that does not exist has an empty index."""
        async with self.claim.committing:
            snapshot = await read_if_any(host, self.claim.ref)
            if snapshot is None:
                self._forget()
            else:
                self._catch_up(snapshot)
            return question(self.index)

    async def write(
        self, host: ta.Host, change: Callable[[IndexT, Mirror], T], create: Create | None
    ) -> T | None:
        """`change` keeps the index in step with its drafts. None if there is no session to change."""
        begun: list[ta.SessionId] = []
        answers: list[T] = []

        def plan(snapshot: ta.Snapshot) -> list[ta.Draft[Any]]:
            index, mirror = self._catch_up(snapshot), Mirror(snapshot)
            begun.append(snapshot.header.id)
            answers.append(change(index, mirror))
            return mirror.drafts

        # Nothing waits between the commit and the end, so no read finds the index ahead of the log.
        try:
            events = await self.claim.write(host, plan, create)
        except BaseException:
            if begun:
                self._forget()
            raise
        if events is None:
            return None
        self._reach(begun[0], events)
        self._written.set()
        self._written = trio.Event()
        return answers[0]

    async def until(self, host: ta.Host, condition: Callable[[IndexT], bool]) -> None:
        """Once it has read the log, it hears only of this host's writes."""
        if not self.offset:
            await self.read(host, condition)
        while not condition(self.index):
            await self._written.wait()


class IndexCache(Generic[IndexT]):
    """Shared by all adapters of one kind, so that making one for each request costs nothing."""

    def __init__(self, new_index: Callable[[], IndexT]) -> None:
        self._new_index = new_index
        self._by_host: weakref.WeakKeyDictionary[ta.Host, dict[str, IndexedSession[IndexT]]] = (
            weakref.WeakKeyDictionary()
        )

    def get(self, host: ta.Host, name: str) -> IndexedSession[IndexT]:
        by_name = self._by_host.setdefault(host, {})
        indexed = by_name.pop(name, None)
        if indexed is None:
            indexed = IndexedSession(name, self._new_index)
            events = sum([each.offset for each in by_name.values()])
            while len(by_name) >= _MOST_SESSIONS or events > _MOST_EVENTS:
                oldest = next(iter(by_name))
                events -= by_name.pop(oldest).offset
        by_name[name] = indexed
        return indexed

    def latest_first(self, host: ta.Host) -> Iterator[IndexedSession[IndexT]]:
        return reversed(list(self._by_host.get(host, {}).values()))

    async def delete(self, host: ta.Host, ref: ta.SessionId | str) -> None:
        """Delete a session and its sub-agents, once whoever writes to it or to a descendant has let go."""
        deadline = trio.current_time() + _DELETE_SECONDS
        with contextlib.suppress(ta.SessionNotFoundError):
            while True:
                tree = await host.tree(ref)
                async with contextlib.AsyncExitStack() as pauses:
                    with trio.move_on_at(deadline):
                        for name in sorted(info.name for info in tree if info.name):
                            indexed = self._by_host.get(host, {}).get(name)
                            if indexed is not None:
                                await pauses.enter_async_context(indexed.claim.paused())
                    with contextlib.suppress(ta.SessionBusyError):
                        await host.delete(tree[0].id, cascade=True, keep_forks=True)
                        return
                    with trio.move_on_at(deadline):
                        await _interrupt_owners(host, tree)
                    try:
                        await host.delete(tree[0].id, cascade=True, keep_forks=True)
                        return
                    except ta.SessionBusyError:
                        if trio.current_time() > deadline:
                            raise
                await trio.sleep(0.02)


async def _interrupt_owners(host: ta.Host, tree: list[ta.SessionInfo]) -> None:
    """Waiting for a session is what makes a busy owner in another process stand back for a moment."""
    prefix = (tree[0].name or "").partition("/")[0] + "/"
    async with contextlib.AsyncExitStack() as claims:
        for info in sorted(tree, key=lambda info: str(info.id)):
            with contextlib.suppress(ta.SessionNotFoundError):
                # A fork that is not the framework's would otherwise never be repaired after a crash.
                repair = not (info.name or "").startswith(prefix)
                await claims.enter_async_context(await host.open(info.id, repair=repair, on_busy="wait"))
