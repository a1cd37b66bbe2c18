"""Feeds and the error channel."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Self

import trio

import tether_actors as ta
from tether_actors.aio._bridge import Bridge


class Feed:
    def __init__(self, bridge: Bridge, inner: ta.Feed) -> None:
        self._bridge = bridge
        self._inner = inner

    @property
    def next_offset(self) -> int:
        return self._inner.next_offset

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ta.Event:
        return await self._bridge.call(self._inner.__anext__)


@asynccontextmanager
async def following(bridge: Bridge, manager: AbstractAsyncContextManager[ta.Feed]) -> AsyncIterator[Feed]:
    async with bridge.enter(manager) as feed:
        yield Feed(bridge, feed)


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
