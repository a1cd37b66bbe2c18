"""What stands between a user's handle and its actor: whether it is open, and its run of requests."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values.event import Draft, Event, Prepared
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.actor.requests import UNAWAITED, Read, Run, Write
from tether_actors.runtime.common.closed import SessionClosedError


class Handle:
    __slots__ = ("_run", "actor", "closed", "limit", "on_drop")

    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self.limit = actor.context.settings.max_event_bytes
        self.closed = False
        self.on_drop: Callable[[], None] | None = None
        self._run = Run()

    def __del__(self) -> None:
        if self.on_drop is not None and not self.closed:
            self.on_drop()

    def usable(self) -> Run:
        """The run that the next request joins, if one may be made."""
        actor = self.actor
        if not actor.context.is_open:
            actor.context.check_open()
        if self.closed or not actor.life.is_serving:
            raise SessionClosedError(f"this handle of session {actor.life.id} is closed")
        if self._run.failure is not None:
            self.raise_failure()
        return self._run

    def writable(self) -> Run:
        self.actor.refuse_reentry()
        return self.usable()

    def raise_failure(self) -> None:
        """Raise, once, what an unawaited write failed with. Requests made after that start afresh."""
        run = self._run
        if run.failure is not None:
            self._run = Run()
            if not run.raised:
                raise run.failure

    def unawaited(self, new: Prepared) -> Write:
        request = Write(self.writable(), [new], new.options.key)
        request.progress = UNAWAITED
        return request

    def read(self, inspect: Callable[[Journal], Any]) -> Awaitable[Any]:
        return self.actor.mailbox.call(Read(self.usable(), inspect))

    def write_planned(
        self, plan: Callable[[Snapshot], Iterable[Draft[Any]]], then: Iterable[Prepared] = ()
    ) -> Awaitable[list[Event]]:
        return self.actor.mailbox.call(self.actor.planned(self.writable(), plan, then))
