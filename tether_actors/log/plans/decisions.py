"""Parking a call, and what ends its wait: an approval, a denial, an answer or its expiry."""

from typing import Literal

from tether_actors.log.fold.calls import PendingCall
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.plans.children import left_by_a_stop
from tether_actors.log.plans.results import Drafts, early_answer, result
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Draft, is_stored_as
from tether_actors.log.values.vocabulary import DECISION, Decision

_DENIED = "This tool call was denied, and was not run."
_NOT_APPROVED = "This tool call was not run: nobody approved it before the request expired."
_NOT_ANSWERED = (
    "This tool call was started, but its answer did not come before the wait expired. Its outcome is unknown:"
    " it may have taken effect."
)


def plan_parking(
    snapshot: Snapshot, call: PendingCall, waits_for: Literal["approval", "answer"], expires_at: int | None
) -> Drafts:
    answered = early_answer(snapshot, call)
    if answered is not None and waits_for == "answer":
        return [answered]
    mark = vocabulary.CallMark(
        call.id,
        call.name,
        waits_for=waits_for,
        expires_at=expires_at,
        call_place=state_of(snapshot).pending.place_if_shared(call),
        turn=snapshot.open_turn,
        step=snapshot.open_step,
    )
    return [Draft(vocabulary.TOOL_PARK, mark)]


def plan_decision(snapshot: Snapshot, decision: Decision) -> Drafts:
    """Nothing, if the call does not wait for such a decision."""
    call = state_of(snapshot).call_from(decision.origin)
    if call is None or left_by_a_stop(snapshot, call):
        return []
    decided = Draft(DECISION, decision)
    output = () if decision.output is None else decision.output.content
    if decision.verdict == "answered":
        if call.waits_for == "answer":
            return [decided, result(snapshot, call, output, is_error=decision.is_error, code=None)]
        return [decided] if call.state == "started" and call._early_answer is None else []
    if call.waits_for != "approval":
        return []
    if decision.verdict == "approved":
        return [decided]
    reason = "" if decision.output is None else f" The reason: {decision.output.text}"
    return [decided, result(snapshot, call, [_DENIED + reason], is_error=True, code="denied")]


def plan_next_expiry(snapshot: Snapshot, now: int) -> Drafts:
    for call in snapshot.pending_calls:
        if call.expires_at is not None and call.expires_at <= now:
            text = _NOT_APPROVED if call.waits_for == "approval" else _NOT_ANSWERED
            expired = Draft(DECISION, Decision(call.origin, "expired"))
            return [expired, result(snapshot, call, [text], is_error=True, code="expired")]
    return []


def counted(snapshot: Snapshot, decision: Decision) -> bool:
    """Whether the log has this decision as the one that stands."""
    events, first = snapshot._events, int(decision.origin.partition(":")[0])
    last = state_of(snapshot).latest.get(DECISION.name, -1)
    call = state_of(snapshot).call_from(decision.origin)
    verdicts = []
    for event in events.without_chunks(min(first, last + 1), last + 1):
        if event.is_a(DECISION) and snapshot.is_own_seq(event.seq):
            logged = event.read(DECISION)
            if logged.origin == decision.origin and logged.verdict != "answered":
                verdicts.append(logged.verdict)
            elif logged.origin == decision.origin and is_stored_as(DECISION, decision, logged):
                return True
    # An edit voids an approval, and the call is then decided again.
    is_undecided = call is not None and call.waits_for == "approval"
    return decision.verdict in verdicts and not is_undecided and verdicts[-1] in (decision.verdict, "expired")
