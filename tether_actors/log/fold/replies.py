"""What the end of the conversation says: whether the model owes a reply, and what its answer is."""

from typing import NamedTuple

from tether_actors.log.fold.calls import is_async, is_paused
from tether_actors.log.fold.segments import Segments
from tether_actors.log.fold.state import Fold
from tether_actors.log.values import vocabulary
from tether_actors.log.values.messages import Message, Opaque

# The kind of block that stands for a call of a reply that stopped early.
WITHHELD = "withheld_call"


class Ending(NamedTuple):
    """The last visible reply, if there is one, and the roles of the messages after it."""

    seq: int
    reply: vocabulary.AssistantMessage | None
    roles_after: set[str]


def _ending(fold: Fold, events: Segments) -> Ending:
    roles: set[str] = set()
    for index in reversed(range(fold.nodes.size)):
        (seq,), (message,) = fold.nodes.between(index, index + 1)
        if message is not None and message.role != "assistant":
            roles.add(message.role)
        elif events[seq].is_a(vocabulary.ASSISTANT_MESSAGE):  # An empty one shows no message, but was given.
            return Ending(seq, events[seq].read(vocabulary.ASSISTANT_MESSAGE), roles)
        elif message is not None:
            return Ending(seq, vocabulary.AssistantMessage(message), roles)
    return Ending(-1, None, roles)


def owes_reply(fold: Fold, events: Segments) -> bool:
    if any(each.wakes and each.messages and each.when == "step" for each in fold.work.inbox):
        return True
    seq, reply, roles = _ending(fold, events)
    if "user" in roles or "developer" in roles:
        return True
    if reply is None:
        return False
    awaited = [call for call in fold.pending if call.state == "parked" or call.is_cleared_to_start]
    if any(call.seq == seq and not is_async(call.call) for call in awaited):
        return reply.overtaken
    has_calls = any(not is_async(call) for call in reply.message.tool_calls)
    return "tool" in roles or has_calls or reply.interrupted or reply.overtaken or is_paused(reply.message)


def final_reply(fold: Fold, events: Segments) -> Message | None:
    """The reply that the conversation ends with, if it is whole and calls nothing."""
    seq, reply, roles = _ending(fold, events)
    if reply is None or seq not in fold.nodes or "user" in roles or "tool" in roles:
        return None
    message = fold.nodes[seq]
    is_cut_off = reply.interrupted or message.extra.get("stop") == "failed"
    meant_to_call = any(type(block) is Opaque and block.kind == WITHHELD for block in message.content)
    return None if is_cut_off or meant_to_call or message.tool_calls or is_paused(message) else message


def broken_off(fold: Fold, events: Segments) -> int | None:
    """The seq of the reply that the conversation ends with, if its stream or its provider failed."""
    seq, reply, roles = _ending(fold, events)
    return seq if reply is not None and not roles and reply.message.extra.get("stop") == "failed" else None
