"""The members that cannot be derived. They take a function of the user's, or a payload of any class.

A payload is checked and copied before its caller first yields.
"""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Self, TypeAlias, TypeVar

import trio

import tether_actors as ta
from tether_actors.aio._bridge import Bridge
from tether_actors.aio._deriving import Face
from tether_actors.aio._observers import as_trio_function, as_trio_observer
from tether_actors.log.values.event import prepare_all
from tether_actors.log.values.json_values import EMPTY, JsonObject
from tether_actors.runtime.common.nesting import Nesting, carry

T = TypeVar("T")

Condition: TypeAlias = Callable[[ta.Snapshot], object]
Observer: TypeAlias = Callable[["Session", ta.Event], object]
SessionFunction: TypeAlias = Callable[["Session"], Awaitable[object]]


class Host(Face[ta.Host], of=ta.Host):
    async def acall(self, function: Callable[..., Awaitable[T]], *args: object) -> T:
        """Run the trio function `function(host, *args)` with the trio host. It is for adapters."""
        return await self._bridge.call(function, self._inner, *args)

    @property
    def errors(self) -> "ErrorChannel":
        return ErrorChannel(self._bridge, self._inner.errors)

    async def post(self, ref: str, type: ta.EventType[T], data: T, *, key: str | None = None) -> None:
        await self._bridge.call(self._inner._posting(ref, type, data, key))

    def serve(self, agent: SessionFunction, **options: Any) -> Any:
        trio_agent = self._for_trio(self._inner._context.serving, agent)
        return self._outward(self._inner.serve(trio_agent, **options))

    def attach(self, function: SessionFunction) -> ta.Registration:
        return self._inner.attach(self._for_trio(self._inner._context.observing, function))

    def observe(self, observer: Observer) -> ta.Registration:
        return self._inner.observe(_trio_observer(self._bridge, observer))

    def _for_trio(
        self, nesting: Nesting[Any], function: SessionFunction
    ) -> Callable[[ta.Session], Awaitable[object]]:
        self._bridge.check_loop()
        return as_trio_function(self._bridge, nesting, function, lambda inner: function(self._outward(inner)))


class Session(Face[ta.Session], of=ta.Session):
    async def append(
        self, type: ta.EventType[T], data: T, *, key: str | None = None, **options: Any
    ) -> ta.Event:
        (event,) = await self.append_many([ta.Draft(type, data, **options)], key=key)
        return event

    async def append_if(
        self, type: ta.EventType[T], data: T, condition: Condition, *, key: str | None = None, **options: Any
    ) -> ta.Event | None:
        events = await self.append_many([ta.Draft(type, data, **options)], key=key, condition=condition)
        return events[0] if events else None

    async def append_many(
        self, drafts: Iterable[ta.Draft[Any]], *, key: str | None = None, condition: Condition | None = None
    ) -> list[ta.Event]:
        batch = prepare_all(drafts, key, self._inner._handle.limit)
        return await self._bridge.call(self._inner._write, batch, key, condition)

    async def compact(self, summarise: Callable[..., Awaitable[str]], **options: Any) -> ta.Event | None:
        return await self._bridge.call(self._inner.compact, self._bridge.calling_back(summarise), **options)

    def observe(self, observer: Observer) -> ta.Registration:
        return self._inner.observe(_trio_observer(self._bridge, observer))

    async def __aenter__(self) -> Self:
        return self


class Turn(Face[ta.Turn], of=ta.Turn):
    reason: str | None

    async def __aenter__(self) -> Self:
        await self._bridge.call(self._inner.__aenter__)
        assert self._inner._frame is not None
        carry(self._inner._frame)  # Trio cannot tell who is inside it, as each call is a new task there.
        return self


class Step(Face[ta.Step], of=ta.Step):
    pass


class Tool(Face[ta.Tool], of=ta.Tool):
    async def result(self, *output: object, is_error: bool = False, meta: JsonObject = EMPTY) -> ta.Event:
        return await self._bridge.call(self._inner._result, self._inner._prepared(output, is_error, meta))


class Feed(Face[ta.Feed], of=ta.Feed):
    pass


class ErrorChannel:
    """Iterating ends, and receiving raises `EndOfChannel`, once the host is left and the channel is empty."""

    def __init__(self, bridge: Bridge, inner: trio.MemoryReceiveChannel[ta.ErrorReport]) -> None:
        self._bridge = bridge
        self._inner = inner

    async def receive(self) -> ta.ErrorReport:
        return await self._bridge.call(self._inner.receive)

    def receive_nowait(self) -> ta.ErrorReport:
        """Raises `WouldBlock` if there is none."""
        return self._inner.receive_nowait()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ta.ErrorReport:
        return await self._bridge.call(self._inner.__anext__)


def _trio_observer(bridge: Bridge, observer: Observer) -> Callable[[ta.Session, ta.Event], object]:
    bridge.check_loop()
    return as_trio_observer(bridge, observer, lambda inner, event: observer(Session(bridge, inner), event))
