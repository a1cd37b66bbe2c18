"""What a run is held up by, as interrupts, and what a front end's answers to them decide."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tether_actors.errors import ArgumentError
from tether_actors.formats.ag_ui._messages import Frame, call_id, message_id
from tether_actors.log.fold.calls import PendingCall
from tether_actors.log.fold.snapshot import Snapshot, state_of

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_TIME = 253_402_300_799_999  # The end of the year 9999.


def _approval_schema() -> Frame:
    properties = {"approved": {"type": "boolean"}, "reason": {"type": "string"}}
    return {"type": "object", "properties": properties, "required": ["approved"]}


def interrupt_for(snapshot: Snapshot, call: PendingCall) -> Frame:
    is_own = call.session_id == snapshot.header.id
    if call.waits_for == "approval":
        # A front end draws a `tool_call` beside its call, and has not been sent a sub-agent's calls.
        reason = "tool_call" if is_own else "confirmation"
        interrupt = {"reason": reason, "message": f"Run {call.name}?", "responseSchema": _approval_schema()}
    else:
        interrupt = {"reason": "tether:answer", "message": f"{call.name} is waiting for an answer."}
    if is_own:
        interrupt["toolCallId"] = call_id(message_id(snapshot.events[call.seq]), call.index)
    if call.expires_at is not None and call.expires_at <= _LAST_TIME:
        expiry = _EPOCH + timedelta(milliseconds=call.expires_at)
        interrupt["expiresAt"] = expiry.isoformat(timespec="milliseconds")
    facts = {"waitsFor": call.waits_for, "callId": call.id, "name": call.name, "arguments": call.arguments}
    return {"id": call.key, **interrupt, "metadata": facts}


def interrupts(snapshot: Snapshot, parked: Sequence[PendingCall], *, is_paused: bool) -> Iterator[Frame]:
    """The session's own calls are read from its log, and those of its sub-agents from `parked`."""
    id, work = snapshot.header.id, state_of(snapshot).work
    for call in snapshot.pending_calls:
        if call.waits_for in ("approval", "answer"):
            yield interrupt_for(snapshot, call)
    children = {call.child_state for call in snapshot.pending_calls if call.child is not None}
    children |= {child.state for child in work.awaited}
    theirs = [call for call in parked if call.session_id != id]
    if children and theirs:
        yield from (interrupt_for(snapshot, call) for call in theirs)
    elif "parked" in children or ("working" in children and not work.is_served):
        yield {"id": f"{id}-sub-agent", "reason": "tether:sub_agent", "message": "A sub-agent is waiting."}
    if is_paused or work.is_paused or "paused" in children:
        message = "The run has used up its budget or its steps."
        yield {"id": f"{id}-paused", "reason": "tether:paused", "message": message}


class Decision(NamedTuple):
    """For `host.approve(key)`, or else `host.deny(key, reason)`."""

    key: str
    is_approved: bool
    reason: str | None = None


def decisions(resume: object, parked: Iterable[PendingCall]) -> list[Decision]:
    """What the `resume` of a front end's request decides about the approvals among these calls.

    An entry for anything else is passed over, so a front end cannot reach another chat's calls.
    """
    if not isinstance(resume, list):
        raise ArgumentError(f"resume must be a list, not a {type(resume).__name__}")
    waiting = {call.key for call in parked if call.waits_for == "approval"}
    made = []
    for entry in resume:
        match entry:
            case {"interruptId": str(key)} if key not in waiting:
                pass
            case {"interruptId": str(key), "status": "cancelled"}:
                made.append(Decision(key, False))
            case {"interruptId": str(key), "status": "resolved", "payload": {"approved": bool(yes)}}:
                reason = entry["payload"].get("reason")
                made.append(Decision(key, yes, reason if isinstance(reason, str) else None))
            case _:
                raise ArgumentError(
                    'an approval is "cancelled", or "resolved" with the payload {"approved": true or false};'
                    f" got {entry!r:.200}"
                )
    return made
