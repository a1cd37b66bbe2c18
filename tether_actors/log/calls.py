"""Pairing tool calls with their results."""

from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

import attrs

from tether_actors.log.messages import Message, ToolCall, ToolResult

CallState: TypeAlias = Literal["waiting", "started", "parked"]


@attrs.frozen
class PendingCall:
    """A call that the visible message at `seq` makes and no visible result answers."""

    call: ToolCall
    seq: int
    state: CallState = "waiting"

    @property
    def id(self) -> str:
        return self.call.id


def find_call(pending: Sequence[PendingCall], call_id: str, *, unstarted: bool = False) -> int | None:
    """The index of the call that an id means.

    Models reuse ids, so it means the latest message with such a call, and there the first one.
    """
    found = None
    for index in reversed(range(len(pending))):
        candidate = pending[index]
        if found is not None and candidate.seq != pending[found].seq:
            break
        if candidate.call.id == call_id and not (unstarted and candidate.state == "started"):
            found = index
    return found


def pair_calls(
    entries: Iterable[tuple[int, Message | None]],
) -> tuple[dict[int, PendingCall], list[PendingCall]]:
    """For the seq of each result the call that it answers, and the calls that are left unanswered."""
    answered: dict[int, PendingCall] = {}
    open_by_id: dict[str, list[PendingCall]] = {}
    unanswered: dict[int, PendingCall] = {}
    for seq, message in entries:
        for block in message.content if message else ():
            if type(block) is ToolCall:
                call = PendingCall(block, seq)
                open_by_id.setdefault(block.id, []).append(call)
                unanswered[id(call)] = call
            elif type(block) is ToolResult:
                candidates = open_by_id.get(block.call_id, [])
                if (index := find_call(candidates, block.call_id)) is not None:
                    answered[seq] = unanswered.pop(id(candidates.pop(index)))
    return answered, list(unanswered.values())


def placement_problem(message: Message) -> str | None:
    """Why the message cannot be part of a history, if it holds a call or a result that its role may not."""
    if message.role == "tool":
        result = message.tool_result
        if result is None or len(message.content) != 1:
            return "a tool message holds exactly one ToolResult"
        blocks = result.content
    else:
        blocks = message.content
    for block in blocks:
        kind = type(block)
        if kind is ToolResult or (kind is ToolCall and message.role != "assistant"):
            return f"a {kind.__name__} cannot stand here in a message with the role {message.role!r}"
    return None
