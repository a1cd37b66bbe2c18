"""What a session has to do, and so its status. `work_rules.py` says how each event changes it."""

from collections.abc import Container
from typing import Literal, TypeAlias

import attrs

from tether_actors.log.fold.calls import PendingCall
from tether_actors.log.fold.inbox import Inbox, SetTimer
from tether_actors.log.fold.pending import Pending
from tether_actors.log.values.messages import CallPlace

Status: TypeAlias = Literal["idle", "due", "running", "waiting", "parked", "paused", "stopped", "failed"]

# A served turn that ends in one of these ways is taken up again.
UNFINISHED = ("interrupted", "suspended", "error")
# The states of a child that has not ended.
ONGOING = ("working", "parked", "paused")


@attrs.frozen
class Setbacks:
    """What has gone wrong since the run last made progress."""

    errors: int = 0
    crashes: int = 0
    passing_errors: int = 0
    first_passing_at: int | None = None


NO_SETBACKS = Setbacks()


@attrs.frozen
class Child:
    id: str
    state: str


@attrs.frozen
class Work:
    inbox: Inbox = attrs.Factory(Inbox)
    timers: tuple[SetTimer, ...] = ()

    # The seq at which the open run began. A run is all that follows from an input until its answer.
    run_start: int | None = None
    # Whether the agent has been called and has not returned.
    in_attempt: bool = False
    # Whether any turn has been served, and whether the open one is.
    is_served: bool = False
    in_served_turn: bool = False

    # Reasons to call the agent: its last call was cut short; a wait has ended since the last step.
    is_unfinished: bool = False
    is_answered: bool = False
    # The parked calls that somebody is running by hand.
    approved: tuple[CallPlace, ...] = ()

    setbacks: Setbacks = NO_SETBACKS
    retry_at: int | None = None
    # The seq of the event that has the run's latest failure.
    failure: int | None = None
    is_paused: bool = False
    rest: Literal["stopped", "failed"] | None = None
    # A Stop has come during the open turn or attempt. Later input ends the rest, but not the Stop.
    is_stopping: bool = False

    # Children that work in the background, and those that the agent is waiting for in `host.wait`.
    background: tuple[Child, ...] = ()
    awaited: tuple[Child, ...] = ()
    # Children whose call has gone, and which have not been stopped yet.
    orphans: tuple[str, ...] = ()
    # While this session owes its parent an outcome, what the parent was last told.
    reported: str | None = None
    # Calls from before this seq were another session's.
    copied_at: int = -1

    def status(self, in_turn: bool, pending: Pending) -> Status:
        if in_turn or self.in_attempt:
            return _held_up_by([child.state for child in self.awaited]) or "running"
        if self.rest is not None:
            return self.rest
        if self.retry_at is not None:
            return "waiting"
        if self.inbox.wakes or self.is_unfinished or self.is_answered:
            return "due"
        if "cleared" in pending.standings:
            return "due"
        if self.is_paused:
            return "paused"
        if self.approved and any(call.place in self.approved for call in pending):
            return "running"
        waits = set(pending.standings)
        if self.reported is not None:  # A delegated child has not ended while its own children work.
            waits.update(child.state for child in self.background)
        return _held_up_by(waits) or ("waiting" if waits else "idle")

    def ending_run(self) -> "Work":
        timers = tuple([attrs.evolve(timer, is_taken=False) for timer in self.timers])
        return attrs.evolve(self, run_start=None, timers=timers)

    def after_approval(self, call: PendingCall) -> "Work":
        return attrs.evolve(self, approved=(*self.approved, call.place)) if self.is_served else self

    def after_result(self, call: PendingCall, pending: Pending) -> "Work":
        """For a parked call that was answered by hand, and not by a decision or by its child."""
        if not self.is_served or (call.state != "parked" and call.place not in self.approved):
            return self
        left = [each for each in pending if each.state == "parked" or each.place in self.approved]
        approved = tuple([each.place for each in left if each.state != "parked"])
        return attrs.evolve(self, approved=approved, is_answered=not left)

    def orphaning(self, children: list[str]) -> "Work":
        return attrs.evolve(self, orphans=(*self.orphans, *children)) if children else self


def _held_up_by(states: Container[str]) -> Status | None:
    if "parked" in states:
        return "parked"
    return "paused" if "paused" in states else None


NO_WORK = Work()
