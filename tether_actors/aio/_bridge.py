"""Calls from asyncio into trio and back, with trio's rule for cancellation: withdrawn, or seen through."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, ParamSpec, TypeVar

import trio

from tether_actors.aio._guest import guest
from tether_actors.crossing.asyncio_calls import CallWaiter
from tether_actors.crossing.trio_call import TrioCall

P = ParamSpec("P")
T = TypeVar("T")


class Bridge:
    """One host's way across. It belongs to the loop that it was made in."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()

    def check_loop(self) -> None:
        if asyncio._get_running_loop() is not self._loop:
            raise RuntimeError("a host can be used only from the event loop that opened it")

    def _start(self, call: TrioCall) -> CallWaiter:
        async def run() -> Callable[[], None]:
            await call.run()
            return waiter.finish

        # Not at once: `asyncio.run` cancels from its signal handler, which may interrupt trio anywhere.
        waiter = CallWaiter(self._loop, call, self._loop.call_soon)
        guest.start(self._loop, run)
        return waiter

    async def call(self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
        self.check_loop()
        value: T = await self._start(TrioCall(partial(function, *args, **kwargs))).outcome()
        return value

    @contextlib.asynccontextmanager
    async def enter(self, manager: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
        """Hold a trio context manager open, in a task of its own."""
        self.check_loop()
        entered: list[T] = []
        ready, leave = trio.Event(), trio.Event()
        in_block = interrupted = False
        task = asyncio.current_task()
        assert task is not None

        async def hold() -> None:
            try:
                async with manager as value:
                    entered.append(value)
                    ready.set()
                    await leave.wait()
            finally:
                ready.set()

        def interrupt(_: object) -> None:
            """The manager ended under its block, as when an observer asks the program to exit."""
            nonlocal interrupted
            interrupted = in_block and task.cancel()

        call = TrioCall(hold)
        holding = self._start(call)
        try:
            await self.call(ready.wait)
            if entered:
                in_block = True
                holding.add_done_callback(interrupt)
                try:
                    yield entered[0]
                finally:
                    in_block = False
                    if interrupted:
                        task.uncancel()
        except BaseException:
            call.scope.cancel()
            try:
                await holding.outcome(withdrawable=False)
            except Exception:
                if interrupted:  # Otherwise, as in trio, the block's exception is the one that comes out.
                    raise
            raise
        leave.set()
        await holding.outcome()

    async def call_back(
        self, awaitable: Awaitable[T], context: contextvars.Context, after: Callable[[], None] = lambda: None
    ) -> T:
        """From trio: wait for asyncio code. If cancelled, cancel it and wait for it to end."""

        async def run() -> T:
            try:
                return await awaitable
            finally:
                after()

        def ended(_: object) -> None:
            if isinstance(awaitable, Coroutine):
                awaitable.close()  # `asyncio.run` may have cancelled the task before it began.
            done.set()

        done = trio.Event()
        task = self._loop.create_task(run(), context=context)
        task.add_done_callback(ended)
        try:
            await done.wait()
        except trio.Cancelled:
            # Soon, so that it has begun: a task cancelled before then would never await the user's coroutine.
            self._loop.call_soon(task.cancel)
            with trio.CancelScope(shield=True):
                await done.wait()
            if task.cancelled() or task.exception() is None:
                raise
        return task.result()

    def calling_back(self, function: Callable[[Any], Awaitable[T]]) -> Callable[[Any], Awaitable[T]]:
        """An asyncio function as a trio one, which runs with the context variables of now."""
        context = contextvars.copy_context()
        return lambda argument: self.call_back(function(argument), context.copy())
