"""Using a session for a framework that never says when it has done."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, TypeAlias

import trio

import tether_actors as ta

# Makes a session that does not exist yet.
Create: TypeAlias = Callable[[ta.Host], Awaitable[ta.Session]]
Plan: TypeAlias = Callable[[ta.Snapshot], Iterable[ta.Draft[Any]]]


class LingeringClaim:
    """A write claims the session, and keeps it for a moment, so that a burst of writes claims it once.

    It is kept for `linger` seconds after each write, but no longer than `longest` in all, since another host
    may be waiting. Callers take `lock` around `read` and `write`.
    """

    def __init__(self, ref: str, linger: float = 0.25, longest: float = 2) -> None:
        self.ref = ref
        self.lock = trio.Lock()
        self._trio = trio.lowlevel.current_trio_token()
        self._linger = linger
        self._longest = longest
        self._claimed_at = 0.0
        self._current: ta.Session | None = None
        # Each handle that is not yet closed, and the scope whose deadline closes it.
        self._timers: dict[ta.Session, trio.CancelScope] = {}

    @property
    def is_claimed(self) -> bool:
        return bool(self._timers)

    async def read(self, host: ta.Host) -> ta.Snapshot | None:
        try:
            return await host.read(self.ref)
        except ta.SessionNotFoundError:
            return None

    async def write(self, host: ta.Host, plan: Plan, create: Create | None) -> list[ta.Event] | None:
        """None if there is no such session, and no way to create it."""
        is_new = False
        if self._current is None:
            session, is_new = await self._open(host, create)
            if session is None:
                return None
            self._current = session
            self._claimed_at = trio.current_time()
            timer = self._timers[session] = trio.CancelScope()
            # It outlives this call. If the host is left first, the host lets go itself.
            trio.lowlevel.spawn_system_task(self._release_later, session, timer)
        deadline = min(trio.current_time() + self._linger, self._claimed_at + self._longest)
        self._timers[self._current].deadline = deadline
        try:
            with trio.CancelScope(shield=is_new):  # Or a cancelled write would leave an empty session.
                events = await self._current.transact(plan)
        except (ta.SessionLostError, ta.OutcomeUnknownError):
            self._current = None  # It can store nothing more, so the next write claims afresh.
            raise
        return events

    async def _open(self, host: ta.Host, create: Create | None) -> tuple[ta.Session | None, bool]:
        """The session, and whether it is new."""
        while True:
            with contextlib.suppress(ta.SessionNotFoundError):
                # Not repaired: a call that awaits approval is pending, and the framework will answer it.
                return await host.open(self.ref, repair=False, on_busy="wait"), False
            if create is None:
                return None, False
            with contextlib.suppress(ta.SessionExistsError):
                return await create(host), True

    def release_soon(self) -> None:
        """Any thread may call this, also after the loop has ended."""
        with contextlib.suppress(trio.RunFinishedError):
            for timer in list(self._timers.values()):
                self._trio.run_sync_soon(timer.cancel)

    async def release(self) -> None:
        for session in list(self._timers):
            await self._release(session)

    @contextlib.asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """The session is let go, and no write claims it meanwhile."""
        async with self.lock:
            self._current = None
            for session in list(self._timers):
                with contextlib.suppress(ta.TetherError):  # `host.errors` has it.
                    await session.aclose()
            yield

    async def _release_later(self, session: ta.Session, timer: trio.CancelScope) -> None:
        try:
            with timer:
                await trio.sleep_forever()
            await self._release(session)
        finally:
            self._timers.pop(session, None)

    async def _release(self, session: ta.Session) -> None:
        async with self.lock:
            if self._current is session:
                self._current = None
        with contextlib.suppress(ta.TetherError):  # `host.errors` has it.
            await session.aclose()
        self._timers.pop(session, None)
