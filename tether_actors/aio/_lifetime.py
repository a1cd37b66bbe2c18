"""Opening a host, and attaching telemetry to one. Both take the arguments of their trio namesakes."""

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar

import trio

import tether_actors as ta
from tether_actors import telemetry
from tether_actors.aio._bridge import Bridge
from tether_actors.aio._host import Host

P = ParamSpec("P")
T = TypeVar("T")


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
            yield Host(bridge, host)

    return open_host


def _telemetry_opener(
    opener: Callable[Concatenate[ta.Host, P], AbstractAsyncContextManager[T]],
) -> Callable[Concatenate[Host, P], AbstractAsyncContextManager[T]]:
    @functools.wraps(opener)
    def open_telemetry(host: Host, /, *args: Any, **kwargs: Any) -> AbstractAsyncContextManager[T]:
        if callable(exporter := kwargs.get("exporter")):
            kwargs["exporter"] = functools.partial(_export, host._bridge.calling_back(exporter))
        return host._bridge.enter(opener(host._inner, *args, **kwargs))

    return open_telemetry


open_host = _host_opener(ta.open_host)
open_telemetry = _telemetry_opener(telemetry.open_telemetry)
