"""A session's handle. Whatever is mutable is copied here, before the caller first yields."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from types import TracebackType
from typing import Any, Literal, Self, TypeVar

import tether_actors as ta
from tether_actors.aio._bridge import Bridge
from tether_actors.aio._observers import as_trio_observer
from tether_actors.aio._scopes import Tool, Turn
from tether_actors.aio._streams import Feed, following
from tether_actors.log.values.event import prepare_all
from tether_actors.log.values.identity import LabelChanges, checked_changes
from tether_actors.log.values.json_values import JsonObject, frozen_object
from tether_actors.runtime.host.session import Condition

T = TypeVar("T")


def copied(metadata: JsonObject | None) -> JsonObject | None:
    return None if metadata is None else frozen_object(metadata)


def observing(
    bridge: Bridge, observer: Callable[["Session", ta.Event], object]
) -> Callable[[ta.Session, ta.Event], object]:
    bridge.check_loop()
    return as_trio_observer(bridge, observer, lambda inner, event: observer(Session(bridge, inner), event))


class Session:
    """`tether_actors.Session`, for asyncio. `CancelledError` means not committed."""

    def __init__(self, bridge: Bridge, inner: ta.Session) -> None:
        self._bridge = bridge
        self._inner = inner

    @property
    def id(self) -> ta.SessionId:
        return self._inner.id

    @property
    def header(self) -> ta.Header:
        return self._inner.header

    async def append(
        self,
        type: ta.EventType[T],
        data: T,
        *,
        replace: ta.Replace | None = None,
        sources: Iterable[int] = (),
        key: str | None = None,
    ) -> ta.Event:
        return (await self.append_many([ta.Draft(type, data, replace=replace, sources=sources)], key=key))[0]

    async def append_if(
        self,
        type: ta.EventType[T],
        data: T,
        condition: Condition,
        *,
        replace: ta.Replace | None = None,
        sources: Iterable[int] = (),
        key: str | None = None,
    ) -> ta.Event | None:
        draft = ta.Draft(type, data, replace=replace, sources=sources)
        return next(iter(await self.append_many([draft], key=key, condition=condition)), None)

    async def append_many(
        self, drafts: Iterable[ta.Draft[Any]], *, key: str | None = None, condition: Condition | None = None
    ) -> list[ta.Event]:
        batch = prepare_all(drafts, key, self._inner._handle.limit)
        return await self._bridge.call(self._inner._write, batch, key, condition)

    async def add(
        self, *messages: ta.Message, key: str | None = None, condition: Condition | None = None
    ) -> list[ta.Event]:
        return await self._bridge.call(self._inner.add, *messages, key=key, condition=condition)

    def append_nowait(
        self,
        type: ta.EventType[T],
        data: T,
        *,
        replace: ta.Replace | None = None,
        sources: Iterable[int] = (),
        key: str | None = None,
    ) -> None:
        self._bridge.check_loop()
        self._inner.append_nowait(type, data, replace=replace, sources=sources, key=key)

    async def transact(self, plan: Callable[[ta.Snapshot], Iterable[ta.Draft[Any]]]) -> list[ta.Event]:
        return await self._bridge.call(self._inner.transact, plan)

    async def enqueue(
        self, *messages: ta.Message, key: str | None = None, when: Literal["step", "turn"] = "step"
    ) -> ta.Event:
        return await self._bridge.call(self._inner.enqueue, *messages, key=key, when=when)

    async def withdraw(self, seq: int) -> bool:
        return await self._bridge.call(self._inner.withdraw, seq)

    async def checkout(self, offset: int) -> ta.Event:
        return await self._bridge.call(self._inner.checkout, offset)

    async def snapshot(self) -> ta.Snapshot:
        return await self._bridge.call(self._inner.snapshot)

    async def messages(self) -> list[ta.Message]:
        return await self._bridge.call(self._inner.messages)

    async def fork(
        self,
        at: int | None = None,
        *,
        id: ta.SessionId | str | None = None,
        name: str | None = None,
        metadata: JsonObject | None = None,
        labels: LabelChanges | None = None,
    ) -> "Session":
        fork = await self._bridge.call(
            self._inner.fork, at, id=id, name=name, metadata=copied(metadata), labels=checked_changes(labels)
        )
        return Session(self._bridge, fork)

    async def spawn(
        self,
        *,
        inherit: bool = False,
        id: ta.SessionId | str | None = None,
        name: str | None = None,
        metadata: JsonObject | None = None,
        call: ta.ToolCall | ta.PendingCall | str | None = None,
        labels: LabelChanges | None = None,
    ) -> "Session":
        child = await self._bridge.call(
            self._inner.spawn,
            inherit=inherit,
            id=id,
            name=name,
            metadata=copied(metadata),
            call=call,
            labels=checked_changes(labels),
        )
        return Session(self._bridge, child)

    async def repair(self) -> list[ta.Event]:
        return await self._bridge.call(self._inner.repair)

    def turn(self, *inputs: ta.Message, key: str | None = None) -> Turn:
        return Turn(self._bridge, self._inner.turn(*inputs, key=key))

    def tool(
        self, call: ta.ToolCall | ta.PendingCall | str, *, propagate: bool = False, resumable: bool = False
    ) -> Tool:
        return Tool(self._bridge, self._inner.tool(call, propagate=propagate, resumable=resumable))

    async def compact(
        self, summarise: Callable[[list[ta.Message]], Awaitable[str]], *, keep: int
    ) -> ta.Event | None:
        return await self._bridge.call(self._inner.compact, self._bridge.calling_back(summarise), keep=keep)

    async def rewind(self, to: int, *messages: ta.Message) -> list[ta.Event]:
        return await self._bridge.call(self._inner.rewind, to, *messages)

    async def shorten(self, seq: int, *content: ta.Block | str) -> ta.Event:
        return await self._bridge.call(self._inner.shorten, seq, *content)

    async def offload_media(self, seq: int | None = None, *, keep: int = 0) -> ta.Event | None:
        return await self._bridge.call(self._inner.offload_media, seq, keep=keep)

    def observe(self, observer: Callable[["Session", ta.Event], object]) -> ta.Registration:
        return self._inner.observe(observing(self._bridge, observer))

    async def settle(self) -> None:
        await self._bridge.call(self._inner.settle)

    def follow(self, start: int = 0) -> AbstractAsyncContextManager[Feed]:
        return following(self._bridge, self._inner.follow(start))

    def statistics(self) -> ta.SessionStatistics:
        return self._inner.statistics()

    async def aclose(self) -> None:
        await self._bridge.call(self._inner.aclose)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._bridge.call(self._inner.__aexit__, type, error, traceback)

    def __repr__(self) -> str:
        return repr(self._inner)
