"""Observers written for asyncio."""

import contextvars
import inspect
from collections.abc import Callable

import tether_actors as ta
from tether_actors.aio._bridge import Bridge
from tether_actors.runtime.common.nesting import carry


def as_trio_observer(
    bridge: Bridge, observer: object, notify: Callable[[ta.Session, ta.Event], object]
) -> Callable[[ta.Session, ta.Event], object]:
    """`notify` calls `observer`, whose name the error reports keep."""

    def observe(session: ta.Session, event: ta.Event) -> object:
        observing, context = session._actor.context.observing, contextvars.copy_context()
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
