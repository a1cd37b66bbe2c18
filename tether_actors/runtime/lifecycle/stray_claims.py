"""Claims that no actor stands behind: other hosts would find such a session busy for good."""

import contextlib
from collections.abc import Callable

import attrs
import trio

from tether_actors.errors import TetherError
from tether_actors.log.values.identity import SessionId
from tether_actors.runtime.common.context import Context, Phase
from tether_actors.runtime.lifecycle.locks import SessionLocks

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE_WHILE_FAILING = 5
_NOTHING_LANDS_AFTER = 24 * 3600
_LAST_TRY_SECONDS = 1


@attrs.define
class _Doubt:
    # A length at which the log is known to need no repair.
    clean_at: int | None
    may_land_later: bool
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)


class StrayClaims:
    def __init__(self, context: Context, locks: SessionLocks, is_served: Callable[[SessionId], bool]) -> None:
        self._context = context
        self._locks = locks
        self._is_served = is_served
        self._doubts: dict[SessionId, _Doubt] = {}

    def suspect(self, id: SessionId, clean_at: int | None, *, may_land_later: bool = False) -> None:
        """The store may take this host for the session's owner: now, or when an unanswered call arrives."""
        doubt = _Doubt(clean_at, may_land_later)
        if (earlier := self._doubts.get(id)) is not None:
            earlier.scope.cancel()
            doubt.may_land_later |= earlier.may_land_later
        self._doubts[id] = doubt
        if self._context.phase is not Phase.CLOSED:
            self._context.start_soon(self._watch, id, doubt)

    def clean_at(self, id: SessionId) -> int | None:
        return self._doubts[id].clean_at if id in self._doubts else None

    def note_close(self, id: SessionId, clean_at: int | None) -> None:
        """A late claim may have made the release miss, so look again."""
        if id in self._doubts:
            self.suspect(id, clean_at)

    async def _drop(self, id: SessionId) -> bool:
        """Gives whether there was a claim to drop."""
        context = self._context
        async with self._locks[id]:
            info = None if self._is_served(id) else await context.ask(context.store.find, id, None)
            if info is None or info.owner != context.host_id:
                return False
            is_clean = self.clean_at(id) == info.next_offset
            try:
                await context.ask(context.store.release, id, info.epoch, is_clean)
            finally:
                context.announce(info.token)  # It may be due, and the store tells only other hosts.
            return True

    @trio.lowlevel.enable_ki_protection
    async def _watch(self, id: SessionId, doubt: _Doubt) -> None:
        """No call of a store can bar a claim that is on its way, so look for one, less and less often."""
        age = 0.0
        with doubt.scope:
            while True:
                pause = max(_FIRST_PAUSE, age / 4)
                try:
                    if not await self._drop(id) and (not doubt.may_land_later or age > _NOTHING_LANDS_AFTER):
                        break
                except TetherError:
                    pause = min(pause, _LONGEST_PAUSE_WHILE_FAILING)
                await trio.sleep(pause)
                age += pause
        if self._doubts.get(id) is doubt and not doubt.scope.cancel_called:
            del self._doubts[id]

    def stop_watching(self) -> None:
        for doubt in self._doubts.values():
            doubt.scope.cancel()

    async def try_once_more(self) -> None:
        """Disconnecting frees every claim, but as a crash does: so try once more for the clean ones."""

        async def last_try(id: SessionId) -> None:
            with contextlib.suppress(TetherError):
                await self._drop(id)

        with trio.move_on_after(_LAST_TRY_SECONDS):
            async with trio.open_nursery() as nursery:
                for id, doubt in self._doubts.items():
                    if doubt.clean_at is not None:
                        nursery.start_soon(last_try, id)
