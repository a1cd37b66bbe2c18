"""The host."""

import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, ParamSpec, TypeVar, TypeVarTuple

import tether_actors as ta
from tether_actors.aio._bridge import Bridge
from tether_actors.aio._observers import as_trio_function
from tether_actors.aio._session import Session, copied, observing
from tether_actors.aio._streams import ErrorChannel, Feed, following
from tether_actors.log.values.header import Origin
from tether_actors.log.values.identity import (
    LabelChanges,
    Labels,
    SessionRef,
    checked_changes,
    checked_labels,
)
from tether_actors.log.values.json_values import JsonObject
from tether_actors.runtime.common.nesting import Nesting

P = ParamSpec("P")
T = TypeVar("T")
Args = TypeVarTuple("Args")


class Host:
    """`tether_actors.Host`, for asyncio. Get one from `open_host`."""

    def __init__(self, bridge: Bridge, inner: ta.Host) -> None:
        self._bridge = bridge
        self._inner = inner

    async def acall(self, function: Callable[[ta.Host, *Args], Awaitable[T]], *args: *Args) -> T:
        """Run the trio function `function(host, *args)` with the trio host. It is for adapters."""
        return await self._bridge.call(lambda: function(self._inner, *args))

    @property
    def catalog(self) -> ta.Catalog:
        return self._inner.catalog

    @property
    def errors(self) -> ErrorChannel:
        return ErrorChannel(self._bridge, self._inner.errors)

    def report(
        self,
        source: str,
        exception: BaseException,
        *,
        session_id: ta.SessionId | None = None,
        seq: int | None = None,
    ) -> None:
        self._bridge.check_loop()
        self._inner.report(source, exception, session_id=session_id, seq=seq)

    async def _session(
        self, get: Callable[P, Awaitable[ta.Session]], *args: P.args, **kwargs: P.kwargs
    ) -> Session:
        return Session(self._bridge, await self._bridge.call(get, *args, **kwargs))

    async def create(
        self,
        *,
        id: ta.SessionId | str | None = None,
        name: str | None = None,
        metadata: JsonObject | None = None,
        cwd: str | os.PathLike[str] | None = None,
        seed: Iterable[ta.Event] | None = None,
        labels: Labels | None = None,
    ) -> Session:
        seed = None if seed is None else list(seed)
        return await self._session(
            self._inner.create,
            id=id,
            name=name,
            metadata=copied(metadata),
            cwd=cwd,
            seed=seed,
            labels=checked_labels(labels),
        )

    async def restore(
        self,
        header: ta.Header,
        events: Iterable[ta.Event],
        *,
        labels: LabelChanges | None = None,
        extend: bool = False,
    ) -> Session:
        return await self._session(
            self._inner.restore, header, list(events), labels=checked_changes(labels), extend=extend
        )

    async def open(
        self,
        ref: SessionRef,
        *,
        create: bool = False,
        repair: bool = True,
        on_busy: Literal["raise", "wait", "takeover"] = "raise",
        labels: Labels | None = None,
        metadata: JsonObject | None = None,
        cwd: str | os.PathLike[str] | None = None,
    ) -> Session:
        return await self._session(
            self._inner.open,
            ref,
            create=create,
            repair=repair,
            on_busy=on_busy,
            labels=None if labels is None else checked_labels(labels),
            metadata=copied(metadata),
            cwd=cwd,
        )

    async def info(self, ref: SessionRef) -> ta.SessionInfo:
        return await self._bridge.call(self._inner.info, ref)

    async def read(self, ref: SessionRef, at: int | None = None) -> ta.Snapshot:
        return await self._bridge.call(self._inner.read, ref, at)

    async def fork(
        self,
        ref: SessionRef,
        at: int | None = None,
        *,
        id: ta.SessionId | str | None = None,
        name: str | None = None,
        metadata: JsonObject | None = None,
        labels: LabelChanges | None = None,
    ) -> Session:
        return await self._session(
            self._inner.fork,
            ref,
            at,
            id=id,
            name=name,
            metadata=copied(metadata),
            labels=checked_changes(labels),
        )

    async def list_sessions(
        self,
        *,
        parent: SessionRef | None = None,
        origin: Origin | None = None,
        unattended: bool = False,
        limit: int | None = 100,
        before: ta.SessionInfo | SessionRef | None = None,
        labels: Labels | None = None,
        cwd: str | os.PathLike[str] | None = None,
        roots: bool = False,
        updated_before: int | None = None,
        due: bool = False,
        order: Literal["created", "updated"] = "created",
    ) -> list[ta.SessionInfo]:
        return await self._bridge.call(
            self._inner.list_sessions,
            parent=parent,
            origin=origin,
            unattended=unattended,
            limit=limit,
            before=before,
            labels=checked_labels(labels),
            cwd=cwd,
            roots=roots,
            updated_before=updated_before,
            due=due,
            order=order,
        )

    async def update(
        self, ref: SessionRef, *, title: str | None = None, labels: LabelChanges | None = None
    ) -> ta.SessionInfo:
        return await self._bridge.call(self._inner.update, ref, title=title, labels=checked_changes(labels))

    async def search(
        self, text: str, *, labels: Labels | None = None, within: SessionRef | None = None, limit: int = 20
    ) -> list[ta.Hit]:
        return await self._bridge.call(
            self._inner.search, text, labels=checked_labels(labels), within=within, limit=limit
        )

    async def delete(
        self,
        ref: SessionRef,
        *,
        cascade: bool = False,
        keep_forks: bool = False,
        updated_before: int | None = None,
    ) -> None:
        await self._bridge.call(
            self._inner.delete, ref, cascade=cascade, keep_forks=keep_forks, updated_before=updated_before
        )

    async def erase_text(self, ref: SessionRef, text: str) -> int:
        return await self._bridge.call(self._inner.erase_text, ref, text)

    async def reduce(self, ref: SessionRef, reducer: ta.Reducer[T]) -> T:
        return await self._bridge.call(lambda: self._inner.reduce(ref, reducer))

    async def roll_up(self, ref: SessionRef) -> ta.RollUp:
        return await self._bridge.call(self._inner.roll_up, ref)

    async def post(self, ref: SessionRef, type: ta.EventType[T], data: T, *, key: str | None = None) -> None:
        await self._bridge.call(self._inner._posting(ref, type, data, key))

    async def enqueue(
        self,
        ref: SessionRef,
        *messages: ta.Message,
        key: str | None = None,
        when: Literal["step", "turn"] = "step",
        create: bool = False,
        labels: Labels | None = None,
    ) -> None:
        await self._bridge.call(
            self._inner.enqueue,
            ref,
            *messages,
            key=key,
            when=when,
            create=create,
            labels=checked_labels(labels),
        )

    async def cancel(self, ref: SessionRef) -> None:
        await self._bridge.call(self._inner.cancel, ref)

    async def wait(self, ref: SessionRef) -> ta.Snapshot:
        return await self._bridge.call(self._inner.wait, ref)

    def _for_trio(
        self, nesting: Nesting[Any], function: Callable[[Session], Awaitable[object]]
    ) -> Callable[[ta.Session], Awaitable[object]]:
        self._bridge.check_loop()
        return as_trio_function(
            self._bridge, nesting, function, lambda inner: function(Session(self._bridge, inner))
        )

    def serve(
        self,
        agent: Callable[[Session], Awaitable[object]],
        *,
        labels: Labels | None = None,
        limit: int = 100,
        attempts: int = 3,
    ) -> AbstractAsyncContextManager[None]:
        inner = self._for_trio(self._inner._context.serving, agent)
        return self._bridge.enter(self._inner.serve(inner, labels=labels, limit=limit, attempts=attempts))

    def attach(self, function: Callable[[Session], Awaitable[object]]) -> ta.Registration:
        return self._inner.attach(self._for_trio(self._inner._context.observing, function))

    def follow(
        self, ref: SessionRef, start: int = 0, *, live: bool = True
    ) -> AbstractAsyncContextManager[Feed]:
        return following(self._bridge, self._inner.follow(ref, start, live=live))

    def observe(self, observer: Callable[[Session, ta.Event], object]) -> ta.Registration:
        return self._inner.observe(observing(self._bridge, observer))

    def statistics(self) -> ta.HostStatistics:
        return self._inner.statistics()
