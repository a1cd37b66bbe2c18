"""Observers written for asyncio, and knowing when a call comes from inside one."""

import contextvars
import inspect
from collections.abc import Callable

import attrs

import tether_actors as ta
from tether_actors.aio._bridge import Bridge
from tether_actors.aio._scopes import turns_around


@attrs.define
class _ObserverCall:
    bridge: Bridge
    observed: object | None

    def end(self) -> None:
        self.observed = None


# asyncio has no tree of tasks, so "nested" means created during the call. The mark is wiped when it ends.
_current: contextvars.ContextVar[_ObserverCall] = contextvars.ContextVar("observer call")


def observed_here(bridge: Bridge) -> object | None:
    call = _current.get(None)
    return call.observed if call is not None and call.bridge is bridge else None


def as_trio_observer(
    bridge: Bridge, observer: object, notify: Callable[[ta.Session, ta.Event], object]
) -> Callable[[ta.Session, ta.Event], object]:
    """`notify` calls `observer`, whose name the error reports keep."""
    subscribed_in = contextvars.copy_context()
    subscribed_in.run(turns_around.set, ())  # No turn waits for an observer.

    def observe(session: ta.Session, event: ta.Event) -> object:
        call, context = _ObserverCall(bridge, session._actor.observers), subscribed_in.copy()
        context.run(_current.set, call)
        result = None
        try:
            result = context.run(notify, session, event)
        finally:
            if not inspect.isawaitable(result):
                call.observed = result = None
        return None if result is None else bridge.call_back(result, context, call.end)

    observe.__qualname__ = getattr(observer, "__qualname__", type(observer).__qualname__)
    return observe
