"""The results that the library writes for calls."""

from collections.abc import Container, Iterable
from typing import Any, TypeAlias

import attrs

from tether_actors.log.fold.calls import PendingCall
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Draft
from tether_actors.log.values.messages import Block, CallPlace, Message

Drafts: TypeAlias = list[Draft[Any]]
# The places of the calls that are in a tool's scope now.
Running: TypeAlias = Container[CallPlace]

_STARTED = (
    "This tool call was started, but no result was recorded ({why}). Its outcome is unknown: it may have"
    " taken effect. Check before you repeat it, unless repeating it is harmless."
)
_NOT_STARTED = "This tool call was not started ({why}). Make it again if you still need it."


def answering(snapshot: Snapshot, pending: PendingCall, payload: vocabulary.ToolMessage) -> Draft[Any]:
    """The draft of a result for this very call, even if another has its id."""
    place, result = state_of(snapshot).pending.place_if_shared(pending), payload.message.tool_result
    if place is not None and result is not None:
        message = attrs.evolve(payload.message, content=[attrs.evolve(result, call_place=place)])
        payload = attrs.evolve(payload, message=message)
    return Draft(vocabulary.TOOL_RESULT, payload)


def result(
    snapshot: Snapshot, call: PendingCall, content: Iterable[Block | str], *, is_error: bool, code: str | None
) -> Draft[Any]:
    message = Message.tool(call.id, *content, is_error=is_error)
    payload = vocabulary.ToolMessage(message, turn=snapshot.open_turn, step=snapshot.open_step, code=code)
    return answering(snapshot, call, payload)


def early_answer(snapshot: Snapshot, call: PendingCall) -> Draft[Any] | None:
    """The result from an answer that came while the call was still running."""
    if call._early_answer is None:
        return None
    answer = snapshot.events[call._early_answer].read(vocabulary.DECISION)
    content = () if answer.output is None else answer.output.content
    return result(snapshot, call, content, is_error=answer.is_error, code=None)


def giving_up(snapshot: Snapshot, calls: Iterable[PendingCall], why: str) -> Drafts:
    """Results for calls that will get no real one."""
    drafts = []
    for call in calls:
        text, code = (_STARTED, "outcome_unknown") if call.has_begun else (_NOT_STARTED, "not_started")
        error = result(snapshot, call, [text.format(why=why)], is_error=True, code=code)
        drafts.append(early_answer(snapshot, call) or error)
    return drafts


def not_running(snapshot: Snapshot, running: Running) -> list[PendingCall]:
    return [call for call in snapshot.pending_calls if call.state != "started" or call.place not in running]


def to_take_up(snapshot: Snapshot, running: Running) -> list[PendingCall]:
    """The calls of earlier steps that may still be run: resumable, left over or approved."""
    return [
        call
        for call in not_running(snapshot, running)
        if call.resumable or call._is_left_over or call.is_cleared_to_start
    ]


def abandoning(snapshot: Snapshot, why: str, running: Running, since: int = -1) -> Drafts:
    """Results for those of them, made after an offset, that need no decision to be taken back."""
    calls = [
        call for call in to_take_up(snapshot, running) if call.seq > since and not call.is_cleared_to_start
    ]
    return giving_up(snapshot, calls, why)
