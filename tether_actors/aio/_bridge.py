"""Calls from asyncio into trio and back, with trio's rule for cancellation: withdrawn, or seen through."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, ParamSpec, TypeVar

import trio

from tether_actors.aio._guest import guest

P = ParamSpec("P")
T = TypeVar("T")

# For each task whose cancellation came too late for a call, what delivers it again.
_owed: dict[asyncio.Task[Any], Callable[[], None]] = {}


def _cancel_again_soon(task: asyncio.Task[Any], earlier: int, message: Any) -> None:
    """Not at once: an `asyncio.timeout` that ends before the task next waits takes its request back."""

    def deliver() -> None:
        if _owed.pop(task, None) is not None and task.cancelling() > earlier:
            task.uncancel()
            task.cancel(message)

    _owed[task] = deliver
    task.get_loop().call_soon(deliver)


class _Call(asyncio.Future[None]):
    """Cancelling the task that waits for it cancels the trio side, which alone decides how the call ends."""

    def __init__(self, loop: asyncio.AbstractEventLoop, function: Callable[[], Awaitable[Any]]) -> None:
        super().__init__(loop=loop)
        self.scope = trio.CancelScope()
        self._function = function
        self._value: Any = None
        self._error: BaseException | None = None
        self._cancelled_with: tuple[Any] | None = None
        guest.start(loop, self._run)

    def cancel(self, msg: Any = None) -> bool:
        self._cancelled_with = (msg,)
        self.scope.cancel()
        return True

    async def _run(self) -> Callable[[], None]:
        try:
            with self.scope:
                self._value = await self._function()
        except BaseException as error:
            self._error = error
        return partial(self.set_result, None)

    async def outcome(self) -> Any:
        task = asyncio.current_task()
        assert task is not None
        earlier = task.cancelling()
        if task in _owed and not self.done():
            _owed[task]()
        await self
        if self._cancelled_with is not None:
            (message,) = self._cancelled_with
            if self.scope.cancelled_caught and self._error is None:
                raise asyncio.CancelledError() if message is None else asyncio.CancelledError(message)
            _cancel_again_soon(task, min(earlier, task.cancelling() - 1), message)
        if self._error is not None:
            raise self._error
        return self._value


class Bridge:
    """One host's way across. It belongs to the loop that it was made in."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()

    def check_loop(self) -> None:
        if asyncio._get_running_loop() is not self._loop:
            raise RuntimeError("a host can be used only from the event loop that opened it")

    async def call(self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
        self.check_loop()
        value: T = await _Call(self._loop, partial(function, *args, **kwargs)).outcome()
        return value

    @contextlib.asynccontextmanager
    async def enter(self, manager: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
        """Hold a trio context manager open, in a task of its own."""
        self.check_loop()
        entered: list[T] = []
        ready, leave = trio.Event(), trio.Event()

        async def hold() -> None:
            try:
                async with manager as value:
                    entered.append(value)
                    ready.set()
                    await leave.wait()
            finally:
                ready.set()

        holding = _Call(self._loop, hold)
        try:
            await self.call(ready.wait)
            if entered:
                yield entered[0]
        except BaseException:
            holding.scope.cancel()
            with contextlib.suppress(
                Exception
            ):  # As in trio, the body's exception is the one that comes out.
                await holding.outcome()
            raise
        leave.set()
        await holding.outcome()

    async def call_back(self, awaitable: Awaitable[T], context: contextvars.Context) -> T:
        """From trio: wait for asyncio code. If cancelled, cancel it and wait for it to end."""

        async def run() -> T:
            return await awaitable

        done, task = trio.Event(), self._loop.create_task(run(), context=context)
        task.add_done_callback(lambda _: done.set())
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
