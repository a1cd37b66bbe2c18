"""Which pending call a caller means, and setting one aside before it starts."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tether_actors.errors import ToolCallError, check_seconds
from tether_actors.log.fold.calls import PendingCall, meant_by
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.plans.attempts import time_after
from tether_actors.log.plans.decisions import plan_parking
from tether_actors.log.plans.results import Drafts
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Event
from tether_actors.log.values.event_type import EventType
from tether_actors.log.values.messages import ToolCall
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.actor.handle import Handle

AnyCall: TypeAlias = ToolCall | PendingCall | str


def unstarted(
    snapshot: Snapshot,
    type: EventType[Any],
    call: AnyCall,
    resumable: Callable[[PendingCall], bool] = lambda _: False,
) -> PendingCall:
    """The pending call that the caller means. Another with the same id never stands in for it."""
    call_id = call if isinstance(call, str) else call.id
    candidates: Sequence[PendingCall] = state_of(snapshot).pending.with_id(call_id)
    if isinstance(call, PendingCall):
        candidates = [each for each in candidates if each.place == call.place]
    elif isinstance(call, ToolCall):
        candidates = [
            each for each in candidates if (each.name, each.arguments) == (call.name, call.arguments)
        ]
    meant = meant_by(candidates, call_id, None)
    for found in (*filter(resumable, meant), *(each for each in meant if not each.has_begun)):
        return found
    why = "has already started" if meant else "is not pending"
    raise ToolCallError(type.name, snapshot.next_offset, f"the call {call_id!r} {why}")


def refuse_if_stopped(snapshot: Snapshot, type: EventType[Any]) -> None:
    if state_of(snapshot).work.is_stopping:
        raise ToolCallError(type.name, snapshot.next_offset, "the run has been stopped")


def expiry(actor: Actor, expires: float | None) -> int | None:
    if expires is None:
        return None
    check_seconds("expires", expires)
    return time_after(actor.context.store.now(), expires)


async def park(handle: Handle, call: AnyCall, expires: float | None) -> Event | None:
    def plan(snapshot: Snapshot) -> Drafts:
        refuse_if_stopped(snapshot, vocabulary.TOOL_PARK)
        pending = unstarted(snapshot, vocabulary.TOOL_PARK, call, lambda each: each.resumable)
        if pending.is_approved or pending.resumable:
            return []
        return plan_parking(snapshot, pending, "approval", expiry(handle.actor, expires))

    events = await handle.write_planned(plan)
    return events[0] if events else None
