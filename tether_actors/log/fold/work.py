"""What a session has to do: its inbox, and whether its agent should be called."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import attrs

from tether_actors.errors import EventError
from tether_actors.log.fold.calls import PendingCall
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Event
from tether_actors.log.values.messages import CallPlace

Status: TypeAlias = Literal["idle", "due", "running", "parked", "stopped", "failed"]

# A served turn that ends in one of these ways is taken up again. Any other ending is progress.
UNFINISHED = ("interrupted", "suspended", "error")


@attrs.frozen
class Waiting:
    seq: int
    when: str
    messages: int


@attrs.frozen
class Work:
    inbox: tuple[Waiting, ...] = ()
    attempts: int = 0
    # Whether any turn has been served, and whether the open one is.
    is_served: bool = False
    in_served_turn: bool = False
    is_unfinished: bool = False
    # The parked calls that are running, and whether the last one has a result that no step has seen.
    approved: tuple[CallPlace, ...] = ()
    is_answered: bool = False
    rest: Literal["stopped", "failed"] | None = None
    # A Stop has come during the open turn. Input after it ends the rest, and does not bring that turn back.
    is_stopping: bool = False

    def status(self, in_turn: bool, pending: tuple[PendingCall, ...]) -> Status:
        if in_turn:
            return "running"
        if self.rest is not None:
            return self.rest
        if self.inbox or self.is_unfinished or self.is_answered:
            return "due"
        if self.approved and any(call.place in self.approved for call in pending):
            return "running"
        return "parked" if pending and any(call.state == "parked" for call in pending) else "idle"

    def after_approval(self, call: PendingCall) -> "Work":
        return attrs.evolve(self, approved=(*self.approved, call.place)) if self.is_served else self

    def after_result(self, call: PendingCall, pending: tuple[PendingCall, ...]) -> "Work":
        if not self.is_served or (call.state != "parked" and call.place not in self.approved):
            return self
        left = [each for each in pending if each.state == "parked" or each.place in self.approved]
        approved = tuple([each.place for each in left if each.state != "parked"])
        return attrs.evolve(self, approved=approved, is_answered=not left)


NO_WORK = Work()


def _enqueue(work: Work, event: Event, payload: vocabulary.Enqueue, in_turn: bool) -> Work:
    inbox = (*work.inbox, Waiting(event.seq, payload.when, len(payload.messages)))
    is_new_work = not in_turn and work.status(False, ()) != "due"
    return attrs.evolve(work, inbox=inbox, rest=None, attempts=0 if is_new_work else work.attempts)


def _dequeue(work: Work, event: Event, payload: vocabulary.Dequeue, in_turn: bool) -> Work:
    taken = set(payload.seqs)
    inbox = tuple([each for each in work.inbox if each.seq not in taken])
    if len(work.inbox) - len(inbox) != len(payload.seqs):
        raise EventError(event.type_name, event.seq, "it names input that is not in the inbox")
    return attrs.evolve(work, inbox=inbox)


def _attempt(work: Work, event: Event, payload: vocabulary.Attempt, in_turn: bool) -> Work:
    return attrs.evolve(work, attempts=max(0, payload.count))


def _rest(work: Work, event: Event, payload: vocabulary.Rest, in_turn: bool) -> Work:
    if payload.reason == "copied":
        return NO_WORK
    is_stopping = in_turn and payload.reason == "stopped"
    return attrs.evolve(
        work, rest=payload.reason, is_unfinished=False, is_answered=False, is_stopping=is_stopping
    )


def _turn_start(work: Work, event: Event, payload: vocabulary.TurnStart, in_turn: bool) -> Work:
    if not payload.served and not work.is_answered and work.rest is None:
        return work
    is_served = work.is_served or payload.served
    return attrs.evolve(
        work, is_served=is_served, in_served_turn=payload.served, is_answered=False, rest=None
    )


def _step_start(work: Work, event: Event, payload: object, in_turn: bool) -> Work:
    return attrs.evolve(work, is_answered=False) if work.is_answered else work


def _turn_end(work: Work, event: Event, payload: vocabulary.TurnEnd, in_turn: bool) -> Work:
    if not (work.in_served_turn or work.is_stopping):
        return work
    is_unfinished = payload.reason in UNFINISHED and not work.is_stopping
    attempts = max(0, work.attempts - (payload.reason == "suspended")) if is_unfinished else 0
    return attrs.evolve(
        work, in_served_turn=False, is_unfinished=is_unfinished, is_stopping=False, attempts=attempts
    )


def _end_seed(work: Work, event: Event, payload: object, in_turn: bool) -> Work:
    return NO_WORK


RULES: dict[str, Callable[[Work, Event, Any, bool], Work]] = {
    vocabulary.ENQUEUE.name: _enqueue,
    vocabulary.DEQUEUE.name: _dequeue,
    vocabulary.ATTEMPT.name: _attempt,
    vocabulary.REST.name: _rest,
    vocabulary.TURN_START.name: _turn_start,
    vocabulary.STEP_START.name: _step_start,
    vocabulary.TURN_END.name: _turn_end,
    vocabulary.SESSION_END_SEED.name: _end_seed,
}
