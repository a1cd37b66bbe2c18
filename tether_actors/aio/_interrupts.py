"""Keeping a Ctrl-C from landing inside a scheduler, where it would lose a wake-up and hang the exit."""

import asyncio
import signal
import threading
import traceback
from types import FrameType
from typing import NoReturn

_OURS = ("trio.", "tether_actors.")
_THE_LOOPS = ("asyncio.", "contextlib")


def _is_safe(frame: FrameType | None, loop: asyncio.AbstractEventLoop) -> bool:
    """Whether the thread is in the user's own code, where the exception is a task's like any other."""
    modules = [each.f_globals.get("__name__", "") for each, _ in traceback.walk_stack(frame)]
    return not loop.is_running() or (
        asyncio.current_task(loop) is not None
        and not modules[0].startswith(_THE_LOOPS)
        and not any(module.startswith(_OURS) for module in modules)
    )


class DeferredInterrupts:
    """Until `close`, the loop raises, between two callbacks, what the SIGINT handler raises."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._is_due = False
        self._is_wanted = threading.current_thread() is threading.main_thread()
        self._wrap()

    def close(self) -> None:
        self._unwrap()
        self._is_wanted = False

    def _wrap(self) -> None:
        handler = signal.getsignal(signal.SIGINT)
        if self._is_wanted and callable(handler) and handler != self._handle:
            self._wrapped = handler
            signal.signal(signal.SIGINT, self._handle)

    def _unwrap(self) -> None:
        if self._is_wanted and signal.getsignal(signal.SIGINT) == self._handle:
            # If `asyncio.run` has finished its task, it has found our handler and left its own in there.
            task = getattr(self._wrapped, "keywords", {}).get("main_task")
            is_spent = isinstance(task, asyncio.Task) and task.done()
            signal.signal(signal.SIGINT, signal.default_int_handler if is_spent else self._wrapped)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        try:
            self._wrapped(number, frame)
        except BaseException as error:
            # If the last one is still due, the loop is blocked.
            if self._is_due or _is_safe(frame, self._loop):
                self._raise(error)
            self._is_due = True
            self._loop.call_soon_threadsafe(self._raise, error)

    def _raise(self, error: BaseException) -> NoReturn:
        self._is_due = False
        # `asyncio.run` is about to take its handler away, which it does only if it finds it in place.
        self._unwrap()
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._wrap)
        raise error
