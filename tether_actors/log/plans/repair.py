"""Closing what a crash or a fork left open."""

from typing import Any, Literal

import attrs

from tether_actors.log.fold.calls import PendingCall, place_if_shared
from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Draft, Prepared, prepare_all
from tether_actors.log.values.json_values import MAX_EVENT_BYTES
from tether_actors.log.values.messages import Message

_STARTED = (
    "This tool call was started, but no result was recorded ({why}). Its outcome is unknown: it may have"
    " taken effect. Check before you repeat it, unless repeating it is harmless."
)
_NOT_STARTED = "This tool call was not started ({why}). Make it again if you still need it."
_WHY = {
    "interrupted": "the session was interrupted",
    "forked": "the conversation was forked at this point, and the original may have gone on to run it",
}


def answering(snapshot: Snapshot, pending: PendingCall, payload: vocabulary.ToolMessage) -> Draft[Any]:
    """The draft of a result for this very call, even if another has its id."""
    place, result = place_if_shared(snapshot.pending_calls, pending), payload.message.tool_result
    if place is not None and result is not None:
        message = attrs.evolve(payload.message, content=[attrs.evolve(result, call_place=place)])
        payload = attrs.evolve(payload, message=message)
    return Draft(vocabulary.TOOL_RESULT, payload)


def error_result(
    snapshot: Snapshot, pending: PendingCall, why: str, turn: int | None, step: int | None
) -> Draft[Any]:
    """The result for a call that will get no real one."""
    started = pending.state == "started"
    message = Message.tool(pending.id, (_STARTED if started else _NOT_STARTED).format(why=why), is_error=True)
    code = "outcome_unknown" if started else "not_started"
    return answering(snapshot, pending, vocabulary.ToolMessage(message, turn=turn, step=step, code=code))


def plan_repair(
    snapshot: Snapshot, cause: Literal["interrupted", "forked"] = "interrupted"
) -> list[Draft[Any]]:
    """The events that answer the pending calls and close the open step and turn.

    After an interruption a parked call stays pending, since it still awaits its approval, and so does a
    resumable one, unless a Stop had come.
    """
    turn, step, is_stopping = snapshot.open_turn, snapshot.open_step, state_of(snapshot).work.is_stopping
    drafts = [
        error_result(snapshot, pending, _WHY[cause], turn, step)
        for pending in snapshot.pending_calls
        if cause == "forked" or (pending.state != "parked" and (is_stopping or not pending.resumable))
    ]
    if turn is not None:
        if step is not None:
            drafts.append(Draft(vocabulary.STEP_END, vocabulary.StepBoundary(turn, step)))
        drafts.append(
            Draft(vocabulary.TURN_END, vocabulary.TurnEnd(turn, "cancelled" if is_stopping else cause))
        )
    return drafts


def end_seed(journal: Journal) -> None:
    """Write a fork's marker, and close what was open where it was cut."""
    journal.stage([Prepared(vocabulary.SESSION_END_SEED, vocabulary.EndSeed(inherited=True))])
    journal.commit()
    journal.stage(prepare_all(plan_repair(journal.snapshot(), "forked"), None, MAX_EVENT_BYTES))
    journal.commit()


def has_work(journal: Journal) -> bool:
    return bool(journal.fold.work.inbox or journal.fold.work.in_served_turn or journal.fold.status == "due")


def disown_work(journal: Journal) -> None:
    """What waited in a seed or an import was another session's to do."""
    if has_work(journal):
        journal.stage([Prepared(vocabulary.REST, vocabulary.Rest("copied"))])
        journal.commit()
