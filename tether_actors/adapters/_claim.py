"""Using a session for a framework that never says when it has done."""

import contextlib
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, TypeAlias

import trio

import tether_actors as ta

# Makes a session that does not exist yet.
Create: TypeAlias = Callable[[ta.Host], Awaitable[ta.Session]]
Plan: TypeAlias = Callable[[ta.Snapshot], Iterable[ta.Draft[Any]]]

_LONGEST_SECONDS = 2
# A host looks for a waiter this often, at one of its claims.
_LOOK_SECONDS = 0.05
# Once another host has wanted a session, this one takes turns at it for a while: it keeps the claim
# briefly, stands back for as long, and tries often before it waits in the usual way.
_RIVALRY_SECONDS = 2
_TURN_SECONDS = 0.01
_QUICK_TRIES = 30
_MOST_STRETCH = 8


class _HostClaims:
    """What all the lingering claims of one host share."""

    def __init__(self) -> None:
        self.count = 0
        self._contested_until: dict[str, float] = {}

    def note_rival(self, ref: str) -> None:
        now = trio.current_time()
        self._contested_until = {each: end for each, end in self._contested_until.items() if end > now}
        self._contested_until[ref] = now + _RIVALRY_SECONDS

    def is_contested(self, ref: str) -> bool:
        return ref in self._contested_until and self._contested_until[ref] > trio.current_time()


_claims_of: weakref.WeakKeyDictionary[ta.Host, _HostClaims] = weakref.WeakKeyDictionary()


async def _acquire(lock: trio.Lock) -> None:
    """Without a round of the scheduler if it is free, since the write that follows has its own."""
    try:
        lock.acquire_nowait()
    except trio.WouldBlock:
        await lock.acquire()


async def read_if_any(host: ta.Host, ref: str) -> ta.Snapshot | None:
    try:
        return await host.read(ref)
    except ta.SessionNotFoundError:
        return None


class LingeringClaim:
    """A write claims the session, and keeps it for a moment, so that a burst of writes claims it once.

    It is kept for `linger` seconds after each write, up to a limit, or until another host wants it.
    """

    def __init__(self, ref: str, linger: float = 0.25) -> None:
        self.ref = ref
        # Held from a write's plan to its commit, and never while a write waits for the claim.
        self.committing = trio.Lock()
        self._writing = trio.Lock()
        self._trio = trio.lowlevel.current_trio_token()
        self._linger = linger
        self._longest = max(linger, _LONGEST_SECONDS)
        self._claimed_at = 0.0
        self._next_turn_at = 0.0
        self._current: ta.Session | None = None
        # Each handle that is not yet closed, and the scope whose deadline closes it.
        self._timers: dict[ta.Session, trio.CancelScope] = {}

    @property
    def is_claimed(self) -> bool:
        return bool(self._timers)

    async def write(self, host: ta.Host, plan: Plan, create: Create | None) -> list[ta.Event] | None:
        """None if there is no such session, and no way to create it."""
        claims = _claims_of.get(host) or _claims_of.setdefault(host, _HostClaims())
        await _acquire(self._writing)
        try:
            is_new = False
            if self._current is None:
                self._current, is_new = await self._open(host, claims, create)
                if self._current is None:
                    return None
                self._claimed_at = trio.current_time()
                timer = self._timers[self._current] = trio.CancelScope()
                # It outlives this call. If the host is left first, the host lets go itself.
                trio.lowlevel.spawn_system_task(self._release_later, host, claims, self._current, timer)
            self._set_deadline(self._timers[self._current], claims)
            # Or a cancelled write would leave an empty session.
            shield: Any = trio.CancelScope(shield=True) if is_new else contextlib.nullcontext()
            with shield:
                return await self._commit(self._current, plan)
        finally:
            self._writing.release()

    def _set_deadline(self, timer: trio.CancelScope, claims: _HostClaims) -> None:
        longest = min(self._longest, _TURN_SECONDS) if claims.is_contested(self.ref) else self._longest
        # The more conversations a host has, the longer the pauses within each one's burst.
        linger = self._linger * min(max(1, claims.count / 10), _MOST_STRETCH)
        timer.deadline = min(trio.current_time() + linger, self._claimed_at + longest)

    async def _commit(self, session: ta.Session, plan: Plan) -> list[ta.Event]:
        await _acquire(self.committing)
        try:
            return await session.transact(plan)
        except (ta.SessionLostError, ta.OutcomeUnknownError):
            self._current = None  # It can store nothing more, so the next write claims afresh.
            raise
        finally:
            self.committing.release()

    async def _open(
        self, host: ta.Host, claims: _HostClaims, create: Create | None
    ) -> tuple[ta.Session | None, bool]:
        """The session, and whether it is new."""
        while True:
            with contextlib.suppress(ta.SessionNotFoundError):
                return await self._claim(host, claims), False
            if create is None:
                return None, False
            with contextlib.suppress(ta.SessionExistsError):
                return await create(host), True

    async def _claim(self, host: ta.Host, claims: _HostClaims) -> ta.Session:
        """Not repaired: a call that awaits approval is pending, and the framework will answer it."""
        tries = 1
        if claims.is_contested(self.ref):
            await trio.sleep_until(self._next_turn_at)
            tries = _QUICK_TRIES
        for _ in range(tries):
            with contextlib.suppress(ta.SessionBusyError):
                return await host.open(self.ref, repair=False)
            claims.note_rival(self.ref)
            await trio.sleep(_TURN_SECONDS)
        session = await host.open(self.ref, repair=False, on_busy="wait")
        claims.note_rival(self.ref)
        return session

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
        async with self._writing:
            self._current = None
            for session in list(self._timers):
                with contextlib.suppress(ta.TetherError):  # `host.errors` has it.
                    await session.aclose()
            yield

    async def _release_later(
        self, host: ta.Host, claims: _HostClaims, session: ta.Session, timer: trio.CancelScope
    ) -> None:
        claims.count += 1
        try:
            with timer, contextlib.suppress(ta.TetherError):
                await _until_wanted(host, claims, session.id)
                claims.note_rival(self.ref)
            await self._release(session)
        finally:
            claims.count -= 1
            self._timers.pop(session, None)

    async def _release(self, session: ta.Session) -> None:
        if self._current is session:
            async with self._writing:
                if self._current is session:
                    self._current = None
                    self._next_turn_at = trio.current_time() + _TURN_SECONDS
        with contextlib.suppress(ta.TetherError):  # `host.errors` has it.
            await session.aclose()
        self._timers.pop(session, None)


async def _until_wanted(host: ta.Host, claims: _HostClaims, id: ta.SessionId) -> None:
    """A host that waits for a session knocks at it, several times a second."""
    knocks = None
    while True:
        await trio.sleep(_LOOK_SECONDS * claims.count)
        earlier, knocks = knocks, (await host.info(id)).knocks
        if earlier not in (None, knocks):
            return
