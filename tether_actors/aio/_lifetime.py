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
from tether_actors.aio._observers import observed_here

P = ParamSpec("P")
T = TypeVar("T")


async def _keep_background(task_status: trio.TaskStatus[trio.Nursery]) -> None:
    async with trio.open_nursery() as background:
        task_status.started(background)
        await trio.sleep_forever()


@asynccontextmanager
async def _hosting(bridge: Bridge, manager: AbstractAsyncContextManager[ta.Host]) -> AsyncIterator[Host]:
    async with manager as host:
        host._context.observed_here = functools.partial(observed_here, bridge)  # type: ignore[method-assign]
        # Among the host's own tasks, so that waiting for these counts towards `close_timeout`.
        background = await host._context.nursery.start(_keep_background)
        try:
            yield Host(bridge, host, background)
        finally:
            background.cancel_scope.cancel()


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
        async with bridge.enter(_hosting(bridge, opener(*args, **kwargs))) as host:
            yield host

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
