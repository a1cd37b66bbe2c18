"""The rules of attempts: when the agent is called, and what follows from how that call ended."""

import random
from typing import Literal, NamedTuple

import attrs

from tether_actors.backoff import pause_after
from tether_actors.log.fold.replies import broken_off
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.fold.work import Setbacks
from tether_actors.log.plans import editing
from tether_actors.log.plans.results import Drafts, Running, abandoning, giving_up, not_running
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Draft
from tether_actors.log.values.json_values import MAX_SAFE_INTEGER
from tether_actors.log.values.vocabulary import ATTEMPT_END, AttemptEnd, Failure

_MOST_CRASHES = 10
_CRASHES_WITHOUT_PAUSE = 2
_LONGEST_PAUSE = 60

_NO_TURN = Failure("NoProgress", "the agent returned without opening a turn, though the session is due")
_TURN_FAILED = Failure("NoProgress", "the agent returned, though its last turn ended with an error")
_NOT_RUN = Failure("NoProgress", "the agent returned without running the approved calls in turn.calls")
_BROKEN_OFF = Failure("BrokenReply", "the model's reply ended before it was whole")
_CRASHES = Failure("Crash", f"its worker died {_MOST_CRASHES} times with no progress in between")


class Policy(NamedTuple):
    attempts: int
    patience: float


class Ending(NamedTuple):
    """How a call of the agent ended. A "store" error is not its fault, and a "fatal" one never passes."""

    kind: Literal["returned", "suspended", "out_of_budget", "error", "passing", "store", "fatal"]
    failure: Failure | None = None
    pause: float | None = None


def time_after(now: int, seconds: float) -> int:
    return int(min(now + 1000 * seconds + 1, MAX_SAFE_INTEGER))


def plan_start(snapshot: Snapshot, now: int) -> Drafts:
    retry_at = state_of(snapshot).work.retry_at
    is_time_to_retry = snapshot.status == "waiting" and retry_at is not None and retry_at <= now
    if snapshot.status == "due" or is_time_to_retry:
        return [Draft(vocabulary.ATTEMPT_START, vocabulary.Notice())]
    return []


def plan_end(snapshot: Snapshot, ending: Ending, policy: Policy, now: int, running: Running) -> Drafts:
    """The commit that follows the agent's return. No turn may be open."""
    work = state_of(snapshot).work
    if not work.in_attempt:
        return []
    if work.is_stopping:
        return _stopped(snapshot, running)
    if ending.kind == "suspended":
        return [Draft(ATTEMPT_END, AttemptEnd("suspended"))]
    if ending.kind == "out_of_budget":
        return [Draft(ATTEMPT_END, AttemptEnd("paused"))]
    half = broken_off(state_of(snapshot), snapshot._events) if ending.kind == "returned" else None
    if half is not None:
        asking_again = _raised(snapshot, Ending("passing", _BROKEN_OFF), policy, now)
        return [editing.hiding(half, "the reply broke off"), *asking_again]
    if ending.kind == "returned":
        problem = _why_no_progress(snapshot)
        if problem is None and _turn_ended_as(snapshot, "paused"):
            return [Draft(ATTEMPT_END, AttemptEnd("paused"))]
        if problem is None:
            return _returned(snapshot, running)
        ending = Ending("error", problem)
    return _raised(snapshot, ending, policy, now)


def plan_crash(snapshot: Snapshot, now: int, running: Running) -> Drafts:
    work = state_of(snapshot).work
    if not work.in_attempt:
        return []
    if work.is_stopping:
        return _stopped(snapshot, running)
    crashes = 0 if work.awaited else work.setbacks.crashes + 1
    if crashes >= _MOST_CRASHES:
        return _failing(snapshot, AttemptEnd("crashed", _CRASHES))
    retry_at = None
    if crashes > _CRASHES_WITHOUT_PAUSE:
        retry_at = time_after(now, _pause_after_crashes(snapshot, crashes))
    return [Draft(ATTEMPT_END, AttemptEnd("crashed", retry_at=retry_at))]


def _pause_after_crashes(snapshot: Snapshot, crashes: int) -> float:
    """It is random, so that a session which kills its worker soon does so without its neighbours.

    Every second one mirrors the one before, so that no neighbour starts ahead of that session every time.
    """
    pair, is_mirrored = divmod(crashes, 2)
    share = random.Random(f"{snapshot.header.id} {pair}").random()
    longest = pause_after(crashes - _CRASHES_WITHOUT_PAUSE, first=2, longest=_LONGEST_PAUSE)
    return longest * (1 - share if is_mirrored else share)


def _stopped(snapshot: Snapshot, running: Running) -> Drafts:
    results = giving_up(snapshot, not_running(snapshot, running), "stopped")
    return [*results, Draft(ATTEMPT_END, AttemptEnd("stopped"))]


def _turn_ended_as(snapshot: Snapshot, reason: str) -> bool:
    end = snapshot.latest(vocabulary.TURN_END)
    if end is None or end.seq < state_of(snapshot).latest[vocabulary.ATTEMPT_START.name]:
        return False
    return end.read(vocabulary.TURN_END).reason == reason


def _why_no_progress(snapshot: Snapshot) -> Failure | None:
    """Without this, such an agent would be called again at once, and without end."""
    fold = state_of(snapshot)
    turn_start = fold.latest.get(vocabulary.TURN_START.name, -1)
    if turn_start < fold.latest[vocabulary.ATTEMPT_START.name]:
        is_still_due = attrs.evolve(fold.work, in_attempt=False).status(False, fold.pending) == "due"
        return _NO_TURN if is_still_due else None
    if fold.work.is_unfinished:
        return _TURN_FAILED
    was_decided_before = fold.latest.get(vocabulary.DECISION.name, -1) < turn_start
    return _NOT_RUN if was_decided_before and any(call.is_cleared_to_start for call in fold.pending) else None


def _returned(snapshot: Snapshot, running: Running) -> Drafts:
    fold = state_of(snapshot)
    is_waiting = any(call.state == "parked" or call.is_cleared_to_start for call in fold.pending)
    return [
        *editing.plan_showing_half_reply(snapshot),
        *abandoning(snapshot, "the run ended first", running),
        Draft(ATTEMPT_END, AttemptEnd("waiting" if is_waiting or fold.work.is_answered else "finished")),
    ]


def will_pass(setbacks: Setbacks, ending: Ending, policy: Policy, now: int) -> bool:
    """Whether the error is one to wait out, and there is patience left for it."""
    since = now if setbacks.first_passing_at is None else setbacks.first_passing_at
    has_patience = now + 1000 * (ending.pause or 0) - since <= 1000 * policy.patience
    return ending.kind == "store" or (ending.kind == "passing" and has_patience)


def _raised(snapshot: Snapshot, ending: Ending, policy: Policy, now: int) -> Drafts:
    setbacks = state_of(snapshot).work.setbacks
    if ending.kind == "store":
        return [Draft(ATTEMPT_END, AttemptEnd("suspended", ending.failure, retry_at=time_after(now, 1)))]
    if ending.kind == "passing":
        end = AttemptEnd("passing", ending.failure, at=now)
        pause = pause_after(setbacks.passing_errors + 1, first=0.5, longest=_LONGEST_PAUSE, jitter=True)
        pause = pause if ending.pause is None else ending.pause
        is_last = not will_pass(setbacks, ending, policy, now)
    else:
        end = AttemptEnd("error", ending.failure)
        pause = pause_after(setbacks.errors + 1, first=0.25, longest=30)
        is_last = ending.kind == "fatal" or setbacks.errors + 1 >= policy.attempts
    if not is_last:
        return [Draft(ATTEMPT_END, attrs.evolve(end, retry_at=time_after(now, pause)))]
    if _has_unseen_input(snapshot):
        return [Draft(ATTEMPT_END, end)]
    return _failing(snapshot, end)


def _has_unseen_input(snapshot: Snapshot) -> bool:
    """Input from outside that came during the last attempt gets one of its own."""
    began = state_of(snapshot).latest[vocabulary.ATTEMPT_START.name]
    later = [each.seq for each in state_of(snapshot).work.inbox if each.seq > began]
    return any(snapshot.events[seq].read(vocabulary.ENQUEUE).sender is None for seq in later)


def _failing(snapshot: Snapshot, end: AttemptEnd) -> Drafts:
    """Calls that wait, or that can be resumed, stay for a wake-up to go on with."""
    unstarted = [call for call in snapshot.pending_calls if call._is_left_over and not call.is_approved]
    return [
        *giving_up(snapshot, unstarted, "the run failed"),
        Draft(ATTEMPT_END, end),
        Draft(vocabulary.REST, vocabulary.Rest("failed")),
    ]
