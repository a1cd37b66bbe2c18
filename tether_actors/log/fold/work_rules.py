"""How events change what a session has to do, and what its calls wait for."""

from collections.abc import Callable
from typing import Any

from attrs import evolve

from tether_actors.errors import EventError, ToolCallError
from tether_actors.log.fold.calls import PendingCall, first_unstarted, is_async
from tether_actors.log.fold.inbox import SetTimer, Waiting
from tether_actors.log.fold.pending import Pending
from tether_actors.log.fold.state import Fold
from tether_actors.log.fold.work import NO_SETBACKS, ONGOING, UNFINISHED, Child, Work
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Event


def _woken(work: Work, *, from_outside: bool) -> Work:
    """What comes from outside is progress, and ends the pause before a retry."""
    work = _unpaused(work)
    if work.rest == "failed" and work.failure is not None:  # Even if what wakes it is withdrawn.
        work = evolve(work, is_unfinished=True)
    if from_outside or work.rest is not None:
        return evolve(work, rest=None, setbacks=NO_SETBACKS, retry_at=None)
    return work


def _unpaused(work: Work) -> Work:
    """The agent is called, and finds out for itself whether the run may go on."""
    return evolve(work, is_paused=False, is_unfinished=True) if work.is_paused else work


def _enqueue(fold: Fold, event: Event, payload: vocabulary.Enqueue) -> None:
    work = fold.work
    is_own, revives = payload.sender == str(fold.session_id), payload.sender is None or payload.from_above
    # The Stop may have overtaken it on its way to the log.
    is_quiet = payload.quiet or (work.is_stopping and is_own)
    waiting = Waiting(event.seq, payload.when, len(payload.messages))
    if payload._is_timer:
        if not is_quiet:
            timer = SetTimer(waiting, payload.at or 0, revives=revives or is_own)
            fold.work = evolve(work, timers=(*work.timers, timer))
    elif is_quiet or (work.rest == "stopped" and not revives):
        fold.work = evolve(work, inbox=work.inbox.adding([evolve(waiting, wakes=False)]))
    else:
        work = evolve(work, inbox=work.inbox.adding([waiting]))
        fold.work = _woken(work, from_outside=payload.sender is None)


def _tick(fold: Fold, event: Event, tick: vocabulary.Tick) -> None:
    work = fold.work
    timer = next((each for each in work.timers if each.input.seq == tick.seq), None)
    if timer is None:
        raise EventError(event.type_name, event.seq, "it names no timer")
    timers = [each for each in work.timers if each is not timer]
    if tick.next_at is not None:
        timers.append(evolve(timer, at=tick.next_at))
    work = evolve(work, timers=tuple(timers))
    if not tick.skipped:
        wakes = timer.revives or work.rest != "stopped"
        if not work.inbox.has(tick.seq):
            work = evolve(work, inbox=work.inbox.adding([evolve(timer.input, wakes=wakes)]))
        if wakes:
            work = _woken(work, from_outside=True)
    fold.work = work


def _dequeue(fold: Fold, event: Event, payload: vocabulary.Dequeue) -> None:
    work, seqs = fold.work, set(payload.seqs)
    known = {each.seq for each in work.inbox}
    if payload.withdrawn:
        known.update(timer.input.seq for timer in work.timers)
        timers = [timer for timer in work.timers if timer.input.seq not in seqs]
    else:
        timers = [evolve(timer, is_taken=True) if timer.input.seq in seqs else timer for timer in work.timers]
    if len(seqs) < len(payload.seqs) or not seqs <= known:
        raise EventError(event.type_name, event.seq, "it names input that is not in the inbox")
    fold.work = evolve(work, inbox=work.inbox.without(seqs), timers=tuple(timers))


def _attempt_start(fold: Fold, event: Event, payload: object) -> None:
    work = fold.work
    run_start = event.seq if work.run_start is None else work.run_start
    fold.work = evolve(work, in_attempt=True, run_start=run_start, retry_at=None, is_paused=False)


def _attempt_end(fold: Fold, event: Event, end: vocabulary.AttemptEnd) -> None:
    work, setbacks = fold.work, fold.work.setbacks
    if end.outcome in ("finished", "waiting"):
        setbacks = NO_SETBACKS
    elif end.outcome == "error":
        setbacks = evolve(setbacks, errors=setbacks.errors + 1)
    elif end.outcome == "crashed" and not work.awaited:  # One that only waits has killed nothing.
        setbacks = evolve(setbacks, crashes=setbacks.crashes + 1)
    elif end.outcome == "passing":
        first = end.at if setbacks.first_passing_at is None else setbacks.first_passing_at
        setbacks = evolve(setbacks, passing_errors=setbacks.passing_errors + 1, first_passing_at=first)
    is_unfinished = end.outcome in ("error", "passing", "crashed", "suspended")
    earlier_failure = work.failure if is_unfinished else None
    work = evolve(
        work,
        in_attempt=False,
        is_stopping=False,
        is_unfinished=is_unfinished,
        is_paused=end.outcome == "paused",
        setbacks=setbacks,
        retry_at=end.retry_at,
        failure=earlier_failure if end.failure is None else event.seq,
        awaited=(),
    )
    fold.work = work.ending_run() if end.outcome in ("finished", "stopped") else work


def _rest(fold: Fold, event: Event, payload: vocabulary.Rest) -> None:
    if payload.reason == "copied":
        _disown(fold, event, payload)
        return
    work = fold.work
    is_stopping = payload.reason == "stopped" and (fold.position.turn is not None or work.in_attempt)
    fold.work = evolve(
        work.ending_run(),
        rest=payload.reason,
        is_unfinished=False,
        is_answered=False,
        is_paused=False,
        is_stopping=is_stopping,
        retry_at=None,
        awaited=(),
    )


def _disown(fold: Fold, event: Event, payload: object) -> None:
    """What waited in a fork's, a seed's or an import's past was another session's to do."""

    def disowned(call: PendingCall) -> PendingCall:
        if call.has_begun:
            return evolve(call._unparked("started"), early_answer=None)
        if call.is_approved or call.state == "parked":
            return evolve(call._unparked("parked"), waits_for="approval", is_approved=False)
        return call

    fold.pending = Pending(map(disowned, fold.pending))
    fold.work = Work(copied_at=event.seq)


def _turn_start(fold: Fold, event: Event, start: vocabulary.TurnStart) -> None:
    work = fold.work
    fold.work = evolve(
        work,
        run_start=event.seq if work.run_start is None else work.run_start,
        is_served=work.is_served or start.served,
        in_served_turn=start.served,
        is_answered=False,
        rest=None,
    )


def _step_start(fold: Fold, event: Event, payload: object) -> None:
    if fold.work.is_answered:
        fold.work = evolve(fold.work, is_answered=False)


def _leave_over(fold: Fold, since: int) -> None:
    if fold.pending and fold.work.in_served_turn:
        fold.pending = Pending(
            evolve(call, is_left_over=True)
            if call.seq > since and call.state == "waiting" and not is_async(call.call)
            else call
            for call in fold.pending
        )


def _step_end(fold: Fold, event: Event, payload: object) -> None:
    _leave_over(fold, fold.latest[vocabulary.STEP_START.name])


def _turn_end(fold: Fold, event: Event, end: vocabulary.TurnEnd) -> None:
    _leave_over(fold, fold.latest[vocabulary.TURN_START.name])
    work = fold.work
    if work.in_served_turn or work.is_stopping:
        work = evolve(
            work,
            in_served_turn=False,
            is_unfinished=end.reason in UNFINISHED and not work.is_stopping,
            is_stopping=work.is_stopping and work.in_attempt,
        )
    is_over = not (work.in_attempt or work.is_unfinished or end.reason == "parked")
    fold.work = work.ending_run() if is_over else work


def _call_start(fold: Fold, event: Event, mark: vocabulary.CallMark) -> None:
    meant = fold.pending.meant_by(mark.call_id, mark.call_place)
    if meant:
        call = first_unstarted(meant)
        is_by_hand = call.state == "parked"
        if is_by_hand:
            fold.work = fold.work.after_approval(call)
        is_approved = call.is_approved or is_by_hand
        fold.change_call(
            call, evolve(call._unparked("started"), resumable=mark.resumable, is_approved=is_approved)
        )


def _park(fold: Fold, event: Event, mark: vocabulary.CallMark) -> None:
    meant = fold.pending.meant_by(mark.call_id, mark.call_place)
    if not meant:
        raise ToolCallError(event.type_name, event.seq, f"the call {mark.call_id!r} is not pending")
    call = first_unstarted(meant)
    waits_for = mark.waits_for or "approval"
    fold.change_call(call, evolve(_parked(fold, call), waits_for=waits_for, expires_at=mark.expires_at))


def _parked(fold: Fold, call: PendingCall) -> PendingCall:
    if call.place in fold.work.approved:
        approved = tuple([place for place in fold.work.approved if place != call.place])
        fold.work = evolve(fold.work, approved=approved)
    return evolve(call._unparked("parked"), resumable=False)


def _end_wait(fold: Fold, call: PendingCall) -> None:
    """The call's result follows. The run goes on once no sibling or later call still waits."""
    fold.change_call(call, call._unparked("started" if call.has_begun else "waiting"))
    if not any(other.state == "parked" and other.seq >= call.seq for other in fold.pending):
        fold.work = evolve(fold.work, is_answered=True)


def _pending(fold: Fold, event: Event, origin: str) -> PendingCall:
    call = fold.call_from(origin)
    if call is None:
        raise ToolCallError(event.type_name, event.seq, f"no pending call has the origin {origin!r:.80}")
    return call


def _decision(fold: Fold, event: Event, decision: vocabulary.Decision) -> None:
    call = _pending(fold, event, decision.origin)
    if call.state != "parked":
        fold.change_call(call, evolve(call, early_answer=event.seq))
        return
    if decision.verdict == "approved":
        fold.change_call(call, evolve(call._unparked("waiting"), is_approved=True))
    else:
        _end_wait(fold, call)
    if decision.verdict != "expired":
        fold.work = _woken(fold.work, from_outside=True)


def _delegate(fold: Fold, event: Event, delegation: vocabulary.Delegation) -> None:
    call = _pending(fold, event, delegation.origin)
    if delegation.background:
        fold.work = evolve(fold.work, background=(*fold.work.background, Child(delegation.child, "working")))
    else:
        parked = evolve(_parked(fold, call), waits_for="child", child=delegation.child, child_state="working")
        fold.change_call(call, parked)


def _with_news(children: tuple[Child, ...], news: vocabulary.ChildNews) -> tuple[Child, ...]:
    others = tuple([child for child in children if child.id != news.child])
    return (*others, Child(news.child, news.state)) if news.state in ONGOING else others


def _child(fold: Fold, event: Event, news: vocabulary.ChildNews) -> None:
    work, call = fold.work, fold.call_handed_to(news.child)
    if call is not None and news.state in ONGOING:
        fold.change_call(call, evolve(call, child_state=news.state))
    elif call is not None:
        _end_wait(fold, call)
    elif news.child in work.orphans:
        fold.work = evolve(work, orphans=tuple([each for each in work.orphans if each != news.child]))
    elif any(child.id == news.child for child in work.background):
        fold.work = evolve(work, background=_with_news(work.background, news))
    elif work.in_attempt:
        fold.work = evolve(work, awaited=_with_news(work.awaited, news))


def _report(fold: Fold, event: Event, report: vocabulary.Report) -> None:
    fold.work = evolve(fold.work, reported=report.state if report.state in ONGOING else None)


def _budget_change(fold: Fold, event: Event, payload: object) -> None:
    fold.work = _unpaused(fold.work)


RULES: dict[str, Callable[[Fold, Event, Any], None]] = {
    vocabulary.ENQUEUE.name: _enqueue,
    vocabulary.TICK.name: _tick,
    vocabulary.DEQUEUE.name: _dequeue,
    vocabulary.ATTEMPT_START.name: _attempt_start,
    vocabulary.ATTEMPT_END.name: _attempt_end,
    vocabulary.REST.name: _rest,
    vocabulary.SESSION_END_SEED.name: _disown,
    vocabulary.TURN_START.name: _turn_start,
    vocabulary.STEP_START.name: _step_start,
    vocabulary.STEP_END.name: _step_end,
    vocabulary.TURN_END.name: _turn_end,
    vocabulary.TOOL_CALL.name: _call_start,
    vocabulary.TOOL_PARK.name: _park,
    vocabulary.DECISION.name: _decision,
    vocabulary.DELEGATE.name: _delegate,
    vocabulary.CHILD.name: _child,
    vocabulary.REPORT.name: _report,
    vocabulary.BUDGET_CHANGE.name: _budget_change,
}


def after_result(fold: Fold, call: PendingCall, payload: object) -> None:
    """The call has left `fold.pending`. A result that the library did not write is progress."""
    work = fold.work.after_result(call, fold.pending)
    if call.child is not None:
        work = work.orphaning([call.child])
    is_real = not isinstance(payload, vocabulary.ToolMessage) or payload.code is None
    if is_real and work.setbacks != NO_SETBACKS:
        work = evolve(work, setbacks=NO_SETBACKS)
    fold.work = work


def carried_over(earlier: PendingCall, call: PendingCall) -> PendingCall:
    """A pending call after an edit of its message. An approval does not extend to other arguments."""
    moved = evolve(earlier, call=call.call, seq=call.seq, index=call.index)
    if earlier.is_cleared_to_start and (call.name, call.arguments) != (earlier.name, earlier.arguments):
        return evolve(moved, state="parked", waits_for="approval", is_approved=False)
    return moved
