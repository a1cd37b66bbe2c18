"""Turns, steps and tool runs."""

from types import TracebackType
from typing import Generic, Self, TypeVar

import tether_actors as ta
from tether_actors.aio._bridge import Bridge
from tether_actors.events import Chunk
from tether_actors.log.values.json_values import EMPTY, JsonObject
from tether_actors.runtime.common.nesting import carry

S = TypeVar("S", ta.Turn, ta.Step, ta.Tool)


class _Scope(Generic[S]):
    def __init__(self, bridge: Bridge, inner: S) -> None:
        self._bridge = bridge
        self._inner: S = inner

    async def __aenter__(self) -> Self:
        await self._bridge.call(self._inner.__aenter__)
        return self


class Turn(_Scope[ta.Turn]):
    @property
    def number(self) -> int:
        return self._inner.number

    @property
    def seq(self) -> int:
        return self._inner.seq

    @property
    def reason(self) -> str | None:
        return self._inner.reason

    @reason.setter
    def reason(self, reason: str | None) -> None:
        self._inner.reason = reason

    def step(self, *, keep_partial: bool = True) -> "Step":
        return Step(self._bridge, self._inner.step(keep_partial=keep_partial))

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        assert self._inner._frame is not None
        carry(self._inner._frame)  # Trio cannot tell who is inside it, as each call is a new task there.
        return self

    async def __aexit__(
        self, type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._bridge.call(self._inner.__aexit__, type, error, traceback)


class Step(_Scope[ta.Step]):
    @property
    def number(self) -> int:
        return self._inner.number

    @property
    def snapshot(self) -> ta.Snapshot:
        return self._inner.snapshot

    async def stream(self, *deltas: str | Chunk) -> None:
        await self._bridge.call(self._inner.stream, *deltas)

    async def reply(
        self,
        message: ta.Message,
        *,
        usage: ta.Usage | None = None,
        model: str | None = None,
        first_token_time: int | None = None,
    ) -> ta.Event:
        return await self._bridge.call(
            self._inner.reply, message, usage=usage, model=model, first_token_time=first_token_time
        )

    def tool(
        self, call: ta.ToolCall | ta.PendingCall | str, *, propagate: bool = False, resumable: bool = False
    ) -> "Tool":
        return Tool(self._bridge, self._inner.tool(call, propagate=propagate, resumable=resumable))

    async def park(self, call: ta.ToolCall | ta.PendingCall | str) -> ta.Event:
        return await self._bridge.call(self._inner.park, call)

    async def __aexit__(
        self, type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._bridge.call(self._inner.__aexit__, type, error, traceback)


class Tool(_Scope[ta.Tool]):
    @property
    def call(self) -> ta.ToolCall:
        return self._inner.call

    async def result(self, *output: object, is_error: bool = False, meta: JsonObject = EMPTY) -> ta.Event:
        return await self._bridge.call(self._inner._result, self._inner._prepared(output, is_error, meta))

    async def __aexit__(
        self, type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        return await self._bridge.call(self._inner.__aexit__, type, error, traceback)
