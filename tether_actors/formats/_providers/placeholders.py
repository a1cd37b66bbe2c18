"""What a request shows in place of a result that has not come."""

from tether_actors.log.fold.activity import outline
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Event
from tether_actors.log.values.messages import CallPlace, ToolCall, ToolResult

# Like the texts in `writing.py`, these can never be reworded.
NO_RESULT = ToolResult("", "No result has been recorded for this tool call yet.", is_error=True)
_APPROVAL = ToolResult("", "This tool call has not been run: it is waiting for approval. Do not repeat it.")
_APPROVED = ToolResult("", "This tool call has been approved, and is about to run. Do not repeat it.")
_ANSWER = ToolResult(
    "", "This tool call has started, and is waiting for an answer from outside. Do not repeat it."
)
_CHILD = ToolResult("", "This tool call is waiting for a sub-agent to finish. Do not repeat it.")

_ALL = NO_RESULT, _APPROVAL, _APPROVED, _ANSWER, _CHILD
# A parking of format 2 does not say what it waits for, and a model has seen `NO_RESULT` for it.
_PARKED = {None: NO_RESULT, "approval": _APPROVAL, "answer": _ANSWER}


def is_placeholder(result: ToolResult) -> bool:
    return any(result is each for each in _ALL)


def has_waited(snapshot: Snapshot) -> bool:
    latest = state_of(snapshot).latest
    return vocabulary.TOOL_PARK.name in latest or vocabulary.DELEGATE.name in latest


def placeholder(snapshot: Snapshot, call: ToolCall, place: CallPlace, next_reply: int | None) -> ToolResult:
    """How the call stood when the next reply was asked for, so that no request changes afterwards."""
    fold, (seq, index) = state_of(snapshot), place
    made_at = fold.nodes.place(seq)
    stop = fold.length
    if next_reply is not None:
        stop = fold.nodes.place(next_reply)
        if stop in fold.replies:
            stop = fold.replies[stop].boundary or stop

    def is_meant(id: str, at: CallPlace | None) -> bool:
        return id == call.id and (at is None or (fold.nodes.place(at[0]), at[1]) == (made_at, index))

    shown = NO_RESULT
    for event in outline(snapshot, made_at + 1, stop):
        match event.type_name:
            case vocabulary.TOOL_PARK.name | vocabulary.TOOL_CALL.name:
                is_parking = event.is_a(vocabulary.TOOL_PARK)
                mark = event.read(vocabulary.TOOL_PARK if is_parking else vocabulary.TOOL_CALL)
                if is_meant(mark.call_id, mark.call_place):
                    shown = _PARKED[event.data.get("waits_for")] if is_parking else NO_RESULT
            case vocabulary.DELEGATE.name if event.data["origin"].startswith(f"{made_at}:{index}:"):
                shown = shown if event.read(vocabulary.DELEGATE).background else _CHILD
            case vocabulary.DECISION.name if event.data["origin"].startswith(f"{made_at}:{index}:"):
                shown = _APPROVED if event.read(vocabulary.DECISION).verdict == "approved" else NO_RESULT
            case vocabulary.ASSISTANT_MESSAGE.name if event.seq == seq and shown is _APPROVED:
                approved = snapshot.events[made_at].read(vocabulary.ASSISTANT_MESSAGE).message.tool_calls
                if not any((each.name, each.arguments) == (call.name, call.arguments) for each in approved):
                    shown = _APPROVAL  # An edit of its arguments takes an approval back.
            case _ if _is_copy(event):  # Whatever had been approved or begun was another session's.
                shown = _APPROVAL if shown is _APPROVAL or shown is _APPROVED else NO_RESULT
    return shown


def _is_copy(event: Event) -> bool:
    is_import = event.is_a(vocabulary.REST) and event.data["reason"] == "copied"
    return is_import or event.is_a(vocabulary.SESSION_END_SEED)
