"""Observers, agents and attached functions that are written for asyncio."""

import contextvars
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

import tether_actors as ta
from tether_actors.aio._bridge import Bridge
from tether_actors.runtime.common.nesting import Nesting, carry


def as_trio_observer(
    bridge: Bridge, observer: object, notify: Callable[[ta.Session, ta.Event], object]
) -> Callable[[ta.Session, ta.Event], object]:
    """`notify` calls `observer`, whose name the error reports keep."""

    def observe(session: ta.Session, event: ta.Event) -> object:
        observing = session._actor.context.observing
        context = contextvars.copy_context()
        frame = observing.enter(session._actor.life, in_this_task=False)
        context.run(carry, frame)
        result = None
        try:
            result = context.run(notify, session, event)
        finally:
            if not inspect.isawaitable(result):
                observing.leave(frame)
                result = None
        return None if result is None else bridge.call_back(result, context, lambda: observing.leave(frame))

    observe.__qualname__ = getattr(observer, "__qualname__", type(observer).__qualname__)
    return observe


def as_trio_function(
    bridge: Bridge, nesting: Nesting[Any], function: object, call: Callable[[ta.Session], Awaitable[object]]
) -> Callable[[ta.Session], Awaitable[object]]:
    """For an agent or an attached function, which `call` calls. Its tasks are inside the caller's frame."""

    async def run(session: ta.Session) -> None:
        frame = nesting.enter(nesting.around(), in_this_task=False)
        context = contextvars.copy_context()
        context.run(carry, frame)
        try:
            await bridge.call_back(context.run(call, session), context)
        finally:
            nesting.leave(frame)

    run.__qualname__ = getattr(function, "__qualname__", type(function).__qualname__)
    return run
