"""Opening a host, and attaching telemetry to one. Both take the arguments of their trio namesakes."""

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Concatenate, ParamSpec, cast

import trio

import tether_actors as ta
from tether_actors import telemetry
from tether_actors.aio import _faces
from tether_actors.aio._bridge import Bridge
from tether_actors.aio._types import Host

P = ParamSpec("P")


async def _export(exporter: Callable[[Any], Awaitable[object]], records: object) -> None:
    try:
        await exporter(records)
    except asyncio.CancelledError as error:  # Not by us. It costs this batch, and must not end the exporting.
        raise RuntimeError("the exporter was cancelled") from error


def _host_opener(
    opener: Callable[P, AbstractAsyncContextManager[ta.Host]],
) -> Callable[P, AbstractAsyncContextManager[Host]]:
    @functools.wraps(opener)
    @asynccontextmanager
    async def open_host(*args: P.args, **kwargs: P.kwargs) -> AsyncIterator[Host]:
        if trio.lowlevel.in_trio_task():
            raise RuntimeError("this open_host needs asyncio; on trio use tether_actors.open_host")
        bridge = Bridge()
        async with bridge.enter(opener(*args, **kwargs)) as host:
            yield cast(Host, _faces.Host(bridge, host))

    return open_host


class _Telemetry(telemetry.Telemetry):
    def __init__(self, bridge: Bridge, inner: telemetry.Telemetry) -> None:
        super().__init__(inner._pipeline, inner.enabled)
        self._bridge = bridge

    async def export(self, ref: ta.SessionId | str) -> None:
        await self._bridge.call(super().export, ref)


def _telemetry_opener(
    opener: Callable[Concatenate[ta.Host, P], AbstractAsyncContextManager[telemetry.Telemetry]],
) -> Callable[Concatenate[Host, P], AbstractAsyncContextManager[telemetry.Telemetry]]:
    @functools.wraps(opener)
    @asynccontextmanager
    async def open_telemetry(host: Host, /, *args: Any, **kwargs: Any) -> AsyncIterator[telemetry.Telemetry]:
        face, exporter = cast(_faces.Host, host), kwargs.get("exporter")
        if callable(exporter):
            kwargs["exporter"] = functools.partial(_export, face._bridge.calling_back(exporter))
        async with face._bridge.enter(opener(face._inner, *args, **kwargs)) as inner:
            yield _Telemetry(face._bridge, inner)

    return open_telemetry


open_host = _host_opener(ta.open_host)
open_telemetry = _telemetry_opener(telemetry.open_telemetry)
