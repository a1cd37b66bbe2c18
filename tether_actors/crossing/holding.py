"""Using a session for a framework that never says when it has done."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, TypeAlias

import trio

from tether_actors.errors import (
    OutcomeUnknownError,
    SessionExistsError,
    SessionLostError,
    SessionNotFoundError,
    TetherError,
)
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values.event import Draft, Event
from tether_actors.runtime.host.host import Host
from tether_actors.runtime.host.session import Session

# Makes a session that does not exist yet.
Create: TypeAlias = Callable[[Host], Awaitable[Session]]


class Holder:
    """A write claims the session, and keeps it for a moment, so that a burst of writes claims it once.

    It is kept for `hold` seconds after each write, but no longer than `longest` in all, since another host
    may be waiting. Callers take `lock` around `read` and `write`.
    """

    def __init__(self, ref: str, hold: float = 0.25, longest: float = 2) -> None:
        self.ref = ref
        self.lock = trio.Lock()
        self._hold, self._longest = hold, longest
        self._claimed_at = 0.0
        self._held: Session | None = None
        self._holds: dict[Session, tuple[trio.CancelScope, trio.lowlevel.TrioToken]] = {}

    @property
    def is_holding(self) -> bool:
        return bool(self._holds)

    async def read(self, host: Host) -> Snapshot | None:
        try:
            return await host.read(self.ref)
        except SessionNotFoundError:
            return None

    async def write(
        self, host: Host, plan: Callable[[Snapshot], Iterable[Draft[Any]]], create: Create | None
    ) -> list[Event] | None:
        """None if there is no such session, and no way to create it."""
        is_new = False
        if self._held is None:
            session, is_new = await self._claim(host, create)
            if session is None:
                return None
            self._held, self._claimed_at = session, trio.current_time()
            self._holds[session] = (hold := trio.CancelScope()), trio.lowlevel.current_trio_token()
            # It outlives this call. If the host is left first, the host lets go itself.
            trio.lowlevel.spawn_system_task(self._let_go, session, hold)
        deadline = min(trio.current_time() + self._hold, self._claimed_at + self._longest)
        self._holds[self._held][0].deadline = deadline
        try:
            with trio.CancelScope(shield=is_new):  # Or a cancelled write would leave an empty session.
                events = await self._held.transact(plan)
        except (SessionLostError, OutcomeUnknownError):
            self._held = None  # It can store nothing more, so the next write claims afresh.
            raise
        return events

    async def _claim(self, host: Host, create: Create | None) -> tuple[Session | None, bool]:
        """The session, and whether it is new."""
        while True:
            with contextlib.suppress(SessionNotFoundError):
                # Not repaired: a call that awaits approval is pending, and the framework will answer it.
                return await host.open(self.ref, repair=False, on_busy="wait"), False
            if create is None:
                return None, False
            with contextlib.suppress(SessionExistsError):
                return await create(host), True

    def hurry(self) -> None:
        """End the hold. Any thread may call this, also after the loop has ended."""
        with contextlib.suppress(trio.RunFinishedError):
            for hold, token in list(self._holds.values()):
                token.run_sync_soon(hold.cancel)

    async def release(self) -> None:
        for session in list(self._holds):
            await self._release(session)

    @contextlib.asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """The session is let go, and no write claims it meanwhile."""
        async with self.lock:
            self._held = None
            for session in list(self._holds):
                with contextlib.suppress(TetherError):  # `host.errors` has it.
                    await session.aclose()
            yield

    async def _let_go(self, session: Session, hold: trio.CancelScope) -> None:
        with hold:
            await trio.sleep_forever()
        await self._release(session)

    async def _release(self, session: Session) -> None:
        async with self.lock:
            if self._held is session:
                self._held = None
        with contextlib.suppress(TetherError):  # `host.errors` has it.
            await session.aclose()
        self._holds.pop(session, None)
