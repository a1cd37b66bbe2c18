"""What stands between a user's handle and its actor: whether it is open, and its run of requests."""

from collections.abc import Callable
from typing import Any

from tether_actors.log.event import Draft, Event, Prepared
from tether_actors.log.journal import Journal
from tether_actors.log.snapshot import Snapshot
from tether_actors.runtime.actor import Actor
from tether_actors.runtime.closed import SessionClosedError
from tether_actors.runtime.mailbox import Lane, Request


class Handle:
    __slots__ = ("_lane", "actor", "closed", "limit")

    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self.limit = actor.context.settings.max_event_bytes
        self.closed = False
        self._lane = Lane()

    def lane(self) -> Lane:
        """Where the next request goes, if one may be made."""
        actor = self.actor
        if not actor.context.is_open:
            actor.context.check_open()
        if self.closed or actor.stopping:
            raise SessionClosedError(f"this handle of session {actor.journal.header.id} is closed")
        if self._lane.failure is not None:
            self.raise_failure()
        return self._lane

    def lane_to_write(self) -> Lane:
        self.actor.refuse_reentry()
        return self.lane()

    def raise_failure(self) -> None:
        """Raise, once, what an unawaited write failed with. Requests made after that start afresh."""
        lane = self._lane
        if lane.failure is not None:
            self._lane = Lane()
            if not lane.raised:
                raise lane.failure

    def unawaited(self, new: Prepared) -> Request:
        request = Request(self.lane_to_write(), [new], new.options.key)
        request.awaited = False
        return request

    async def read(self, look: Callable[[Journal], Any]) -> Any:
        return await self.actor.mailbox.call(Request(self.lane(), None, None, look))

    async def write_planned(
        self, plan: Callable[[Snapshot], list[Draft[Any]]], then: list[Prepared] | None = None
    ) -> list[Event]:
        events: list[Event] = await self.actor.mailbox.call(
            self.actor.planned(self.lane_to_write(), plan, then)
        )
        return events
