"""What code of this process is doing in a session now. The log cannot say whether a scope is still alive."""

from collections.abc import Callable
from typing import Literal

import trio

from tether_actors.errors import ReentrantAppendError
from tether_actors.log.values.identity import SessionId
from tether_actors.log.values.messages import CallPlace
from tether_actors.runtime.actor.requests import Run
from tether_actors.runtime.common.nesting import Frame, Nesting


class Service:
    """One call of a served agent, as its scopes see it."""

    def __init__(self, interrupt: Callable[[], None]) -> None:
        self._interrupt: Callable[[], None] | None = interrupt
        self.riders = Run()
        self.state: Literal["calling", "suspending", "ended"] = "calling"
        self.is_cancelled = False
        # The log's length when a budget was found to be used up.
        self.ran_out_at: int | None = None
        # The children of which the agent learns by `host.wait`.
        self.watched: set[str] = set()
        self._once_only_calls = 0
        self._changed = trio.lowlevel.ParkingLot()

    def interrupt(self) -> None:
        if self._interrupt is not None:
            self._interrupt()

    def suspend(self) -> None:
        if self.state == "calling":
            self.state = "suspending"

    def note_budget_spent(self, offset: int) -> None:
        self.ran_out_at = offset

    def end(self) -> None:
        self.state, self._interrupt = "ended", None
        self._changed.unpark_all()

    async def hold_back(self) -> None:
        """Nothing new starts while the agent is being suspended. Its own tasks are cancelled here."""
        while self.state == "suspending":
            await self._changed.park()

    def count_once_only_call(self, change: int) -> None:
        self._once_only_calls += change
        self._changed.unpark_all()

    async def drain(self) -> None:
        """Wait for the calls that could not be resumed."""
        while self._once_only_calls and self.state != "ended":
            await self._changed.park()


class Activity:
    __slots__ = ("_free", "_turns", "children", "given", "running", "service")

    def __init__(self) -> None:
        self._free: trio.Semaphore | None = None
        self._turns: Nesting[Activity] | None = None
        # The places of the calls that are in a tool's scope.
        self.running: set[CallPlace] = set()
        # The origins of the calls that the open turn's `calls` has given.
        self.given: frozenset[str] = frozenset()
        self.service: Service | None = None
        # The sub-agents by the place of their call, once `spawn` has had to list them.
        self.children: dict[CallPlace | None, SessionId] | None = None

    @property
    def is_busy(self) -> bool:
        is_in_turn = self._free is not None and not self._free.value
        return is_in_turn or bool(self.running) or self.service is not None

    def is_in_turn_here(self) -> bool:
        """Whether the caller is inside the session's turn."""
        return self._turns is not None and self._turns.around() is not None

    async def begin_turn(self) -> Frame:
        """One turn runs at a time."""
        if self.is_in_turn_here():
            raise ReentrantAppendError("a turn cannot be opened inside a turn of the same session")
        if self._free is None or self._turns is None:
            self._free, self._turns = trio.Semaphore(1), Nesting(waits_for_starts=True)
        await self._free.acquire()
        return self._turns.enter(self)

    def end_turn(self, frame: Frame) -> None:
        assert self._free is not None and self._turns is not None
        self.given = frozenset()
        self._turns.leave(frame)
        self._free.release()

    def give(self, origins: list[str]) -> None:
        self.given = self.given.union(origins)

    def begin_service(self, service: Service) -> None:
        self.service = service

    def end_service(self) -> None:
        if self.service is not None:
            self.service.end()
            self.service = None
