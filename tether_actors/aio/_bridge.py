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

P = ParamSpec("P")
T = TypeVar("T")

# For each task whose cancellation came too late for a call: its `cancelling()` before that, and the message.
_owed: dict[asyncio.Task[Any], tuple[int, Any]] = {}


def _cancel_again(task: asyncio.Task[Any]) -> None:
    if task in _owed:
        earlier, message = _owed.pop(task)
        if task.cancelling() > earlier:
            task.uncancel()
            task.cancel(message)


class _Call(asyncio.Future[None]):
    """Cancelling the task that waits for it cancels the trio side, which alone decides how the call ends."""

    def __init__(self, loop: asyncio.AbstractEventLoop, function: Callable[[], Awaitable[Any]]) -> None:
        super().__init__(loop=loop)
        self.scope = trio.CancelScope()
        self._function = function
        self._value: Any = None
        self._error: BaseException | None = None
        self._cancelled_with: tuple[Any] | None = None
        self._earlier = 0
        guest.start(loop, self._run)

    def cancel(self, msg: Any = None) -> bool:
        self._cancelled_with = (msg,)
        self._earlier = min(self._earlier, self._waiter.cancelling() - 1)
        # Not at once: `asyncio.run` calls this from its signal handler, which may interrupt trio anywhere.
        self.get_loop().call_soon(self.scope.cancel)
        return True

    async def _run(self) -> Callable[[], None]:
        if self._cancelled_with is not None:
            self.scope.cancel()
        try:
            with self.scope:
                self._value = await self._function()
        except BaseException as error:
            self._error = error
        return partial(self.set_result, None)

    async def outcome(self, *, withdrawable: bool = True) -> Any:
        task = asyncio.current_task()
        assert task is not None
        self._waiter, self._earlier = task, task.cancelling()
        if task in _owed and not self.done():
            self._earlier = min(self._earlier, _owed[task][0])
            _cancel_again(task)
        await self
        if self._cancelled_with is not None:
            (message,) = self._cancelled_with
            if withdrawable and self.scope.cancelled_caught and self._error is None:
                raise asyncio.CancelledError() if message is None else asyncio.CancelledError(message)
            # Not at once: an `asyncio.timeout` that ends before the task next waits takes its request back.
            _owed[task] = self._earlier, message
            self.get_loop().call_soon(_cancel_again, task)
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
        task, in_block, interrupted = asyncio.current_task(), False, False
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

        holding = _Call(self._loop, hold)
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
            holding.scope.cancel()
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

        done, task = trio.Event(), self._loop.create_task(run(), context=context)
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
