"""Closing what a crash or a fork left open."""

from typing import Any, Literal

from tether_actors.log.fold.calls import PendingCall
from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.plans.results import Drafts, Running, giving_up, not_running
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Draft, Prepared, prepare_all
from tether_actors.log.values.json_values import MAX_SAFE_INTEGER

_INTERRUPTED = "the session was interrupted"
_FORKED = "the conversation was forked at this point, and the original may have gone on to run it"
_COPIED = "the conversation was copied at this point, and the original may have gone on to run it"


# In the `extra` of a reply that no `tether/source` follows: a framework runs its calls.
FRAMEWORKS_CALLS = "tether/frameworks-calls"


def _is_a_frameworks(snapshot: Snapshot, call: PendingCall) -> bool:
    """A framework that only keeps its history here runs its calls unseen, and answers them itself."""
    if call.state != "waiting" or snapshot.open_turn is not None:
        return False
    source = snapshot.latest(vocabulary.SOURCE)
    is_mirrored = source is not None and source.seq > call.seq
    return is_mirrored or FRAMEWORKS_CALLS in state_of(snapshot).nodes[call.seq].extra


def _outlasts_a_crash(call: PendingCall) -> bool:
    return call.state == "parked" or call.resumable or call.is_cleared_to_start


def _closing_scopes(snapshot: Snapshot, reason: str) -> Drafts:
    turn, step = snapshot.open_turn, snapshot.open_step
    drafts: Drafts = []
    if turn is not None:
        if step is not None:
            drafts.append(Draft(vocabulary.STEP_END, vocabulary.StepBoundary(turn, step)))
        is_stopping = state_of(snapshot).work.is_stopping
        drafts.append(
            Draft(vocabulary.TURN_END, vocabulary.TurnEnd(turn, "cancelled" if is_stopping else reason))
        )
    return drafts


def plan_repair(
    snapshot: Snapshot, cause: Literal["interrupted", "forked"] = "interrupted"
) -> list[Draft[Any]]:
    """The events that answer the pending calls and close the open step and turn.

    After an interruption, parked, approved and resumable calls stay pending, unless a Stop had come.
    """
    answers_all = cause == "forked" or state_of(snapshot).work.is_stopping
    calls = [call for call in snapshot.pending_calls if answers_all or not _outlasts_a_crash(call)]
    why = _FORKED if cause == "forked" else _INTERRUPTED
    return giving_up(snapshot, calls, why) + _closing_scopes(snapshot, cause)


def plan_recovery(snapshot: Snapshot, running: Running) -> Drafts:
    """`plan_repair`, as the host does it by itself. A served agent will still start its calls."""
    work = state_of(snapshot).work

    def stays(call: PendingCall) -> bool:
        is_to_be_started = call.state == "waiting" and (call._is_left_over or work.in_served_turn)
        goes_on = is_to_be_started or _outlasts_a_crash(call) or _is_a_frameworks(snapshot, call)
        return goes_on and not work.is_stopping

    calls = [call for call in not_running(snapshot, running) if not stays(call)]
    return giving_up(snapshot, calls, _INTERRUPTED) + _closing_scopes(snapshot, "interrupted")


def _append(journal: Journal, drafts: Drafts) -> None:
    journal.stage(prepare_all(drafts, None, MAX_SAFE_INTEGER))
    journal.commit()


def end_seed(journal: Journal) -> None:
    """Write a fork's marker, and close what was open where it was cut."""
    journal.stage([Prepared(vocabulary.SESSION_END_SEED, vocabulary.EndSeed(inherited=True))])
    journal.commit()
    _append(journal, plan_repair(journal.snapshot(), "forked"))


def has_work(journal: Journal) -> bool:
    fold, work = journal.fold, journal.fold.work
    if work.inbox or work.in_served_turn or work.in_attempt or work.background or work.reported is not None:
        return True
    if fold.status in ("due", "waiting", "paused") or fold.wake_at is not None:
        return True
    return any(
        call.waits_for in ("answer", "child")
        or call.is_cleared_to_start
        or call._is_left_over
        or call.resumable
        for call in fold.pending
    )


def disown_work(journal: Journal) -> None:
    """What waited in a seed or an import was another session's to do. Only a request for approval stays."""
    if has_work(journal):
        _append(journal, [Draft(vocabulary.REST, vocabulary.Rest("copied"))])
        theirs = [call for call in journal.fold.pending if call.has_begun or call._is_left_over]
        _append(journal, giving_up(journal.snapshot(), theirs, _COPIED))
