"""Giving another host's waiter its turn, when this host's requests never leave a session free."""

import contextlib
import math
from collections import OrderedDict

import attrs
import trio

from tether_actors.errors import TetherError
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.common.context import Context
from tether_actors.stores.values import SessionInfo

# An owner's death sends no notification, so a waiter has to ask.
_POLL_SECONDS = 0.05
_KNOCK_SECONDS = 0.2
_LISTEN_SECONDS = 0.5
# Long enough for a waiter to find the session free.
_GAP_SECONDS = 0.2
_LEAST_PATIENCE_SECONDS = 1


@attrs.define
class _Streak:
    """This host's use of a session, with no gap in it."""

    listened_at: float
    closed_at: float = math.inf
    knocks: int | None = None
    wanted_since: float | None = None
    closed: trio.Event | None = None


class Fairness:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._open: dict[int, _Streak] = {}
        self._just_closed: OrderedDict[int, _Streak] = OrderedDict()

    async def wait(self, token: int, knocked_at: float) -> float:
        """One pause of a waiter's. Gives when it last knocked."""
        await trio.sleep(_POLL_SECONDS)
        if trio.current_time() - knocked_at < _KNOCK_SECONDS:
            return knocked_at
        with contextlib.suppress(TetherError):
            await self._context.ask(self._context.store.knock, token)
        return trio.current_time()

    def _streak(self, token: int) -> _Streak | None:
        now, closed = trio.current_time(), self._just_closed
        while closed and now - next(iter(closed.values())).closed_at >= _GAP_SECONDS:
            closed.popitem(last=False)
        return self._open.get(token) or closed.get(token)

    def note_claim(self, token: int) -> None:
        self._open[token] = self._streak(token) or _Streak(trio.current_time())
        self._just_closed.pop(token, None)

    def note_release(self, token: int) -> None:
        if (streak := self._open.pop(token, None)) is not None:
            self._just_closed[token], streak.closed_at = streak, trio.current_time()
            if streak.closed is not None:
                streak.closed.set()
                streak.closed = None

    async def give_way(self, info: SessionInfo, owners: dict[int, Actor]) -> None:
        """If another host waits, let the present handles finish before a new one, and leave a gap."""
        token = info.token
        streak = self._streak(token)
        if streak is None:
            return
        if trio.current_time() - streak.listened_at >= _LISTEN_SECONDS:
            self._listen(streak, info.knocks)
        if (wanted_since := streak.wanted_since) is None:
            return
        if self._open.get(token) is streak:
            # A handle that has outlasted others may be kept for good, and then waiting would gain nothing.
            if token in owners and owners[token].life.held_since <= wanted_since:
                return
            if token in owners and owners[token].life.is_held_by(trio.lowlevel.current_task()):
                return  # It would be waiting for itself.
            closed = streak.closed = trio.Event() if streak.closed is None else streak.closed
            # Bounded, since a request of several tasks may itself hold one of the handles.
            with trio.move_on_after(max(_LEAST_PATIENCE_SECONDS, 2 * (trio.current_time() - wanted_since))):
                await closed.wait()
            if not closed.is_set():
                return
        await trio.sleep_until(streak.closed_at + _GAP_SECONDS + 0.001)

    def _listen(self, streak: _Streak, knocks: int) -> None:
        streak.listened_at = trio.current_time()
        if streak.knocks in (None, knocks):
            streak.wanted_since = None
        elif streak.wanted_since is None:
            streak.wanted_since = trio.current_time()
        streak.knocks = knocks
