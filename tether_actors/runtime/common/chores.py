"""Work that the host does in the background, when there is any."""

from collections.abc import Awaitable, Callable

import trio

from tether_actors.runtime.common.context import Context, Phase


class Chore:
    """Runs `work` soon after each `call`, one run at a time. It has a task only while there is work."""

    def __init__(self, context: Context, work: Callable[[], Awaitable[object]]) -> None:
        self._context = context
        self._work = work
        self._is_due = False
        self._done: trio.Event | None = None
        self._scope = trio.CancelScope()

    def call(self) -> None:
        self._is_due = True
        if (
            self._done is None
            and not self._scope.cancel_called
            and self._context.phase is not Phase.INHERITED
        ):
            self._done = trio.Event()
            self._context.start_soon(self._run, self._done)

    async def wait_idle(self) -> None:
        if self._done is not None:
            await self._done.wait()

    def stop(self) -> None:
        self._scope.cancel()

    @trio.lowlevel.enable_ki_protection
    async def _run(self, done: trio.Event) -> None:
        with self._scope:
            while self._is_due:
                self._is_due = False
                await self._work()
        if not self._scope.cancel_called:
            self._scope = trio.CancelScope()
        self._done = None
        done.set()
