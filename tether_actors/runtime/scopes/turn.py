"""The scope of a turn."""

from collections.abc import Sequence
from types import TracebackType

import trio

from tether_actors.errors import DuplicateTurnError, KeyConflictError, TurnError
from tether_actors.log.fold.calls import PendingCall
from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.replies import owes_reply
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.fold.work import UNFINISHED
from tether_actors.log.plans import inbox
from tether_actors.log.plans.results import Drafts, abandoning, giving_up, not_running, to_take_up
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Draft, Prepared, prepare_all
from tether_actors.log.values.identity import check_label
from tether_actors.log.values.json_values import MAX_SAFE_INTEGER
from tether_actors.log.values.messages import Message
from tether_actors.log.values.sanitize import sanitize
from tether_actors.log.values.vocabulary import StepBoundary
from tether_actors.runtime.actor.handle import Handle
from tether_actors.runtime.actor.requests import Deliver, Plan
from tether_actors.runtime.common.nesting import Frame
from tether_actors.runtime.scopes.scope import Scope, describe, is_failure
from tether_actors.runtime.scopes.step import Step, is_suspended_by, unanswered


def _owes_reply(journal: Journal) -> bool:
    fold = state_of(journal.snapshot())
    return not fold.work.is_stopping and owes_reply(fold, journal.events)


class Turn(Scope):
    """One run of the agent. Set `reason` to record an ending other than "completed"."""

    number: int
    seq: int

    def __init__(self, handle: Handle, inputs: Sequence[Message], key: str | None) -> None:
        super().__init__(handle)
        if key is not None:
            check_label("key", key)
        self.reason: str | None = None
        self._key = key
        self._inputs = prepare_all(map(vocabulary.draft_of, inputs), key, handle.limit)
        self._calls: tuple[PendingCall, ...] = ()
        self._frame: Frame | None = None
        self._last_step: Step | None = None

    @property
    def calls(self) -> tuple[PendingCall, ...]:
        """The calls to deal with before any step: approved, resumable, or kept from starting."""
        self._actor.activity.give([call.origin for call in self._calls])
        return self._calls

    async def needs_step(self) -> bool:
        """Whether the model owes a reply. It does not while calls wait, or once a budget is used up."""
        actor, context = self._actor, self._actor.context
        await trio.lowlevel.checkpoint()
        self._handle.usable()
        owes = _owes_reply(actor.journal) if actor.is_settled else await self._handle.read(_owes_reply)
        offset = actor.offset
        if owes and actor.is_budgeted and await context.ask(context.store.is_spent, actor.token):
            self.reason = "paused"
            if actor.activity.service is not None:
                actor.activity.service.note_budget_spent(offset)
            return False
        return bool(owes)

    def step(self, *, keep_partial: bool | None = None) -> Step:
        """One request to the model, and the tool calls that its reply makes.

        Text that was streamed stays as a message if the step is stopped or cancelled with no reply. After an
        error or a suspension it is hidden. `keep_partial` makes that always or never a message.
        """
        self._check_open(vocabulary.STEP_START)
        return Step(self._handle, self.number, self._prepare_step, keep_partial)

    async def _prepare_step(self, step: Step) -> tuple[list[str], Step | None]:
        """Gives the origins of the approved calls that should have been run by now, and the step before."""
        self._check_open(vocabulary.STEP_START)
        last = self._last_step
        if last is not None and not last._is_open and last in self._actor.life.unfinished:
            await last._leave(None)  # Its end was not stored.
        if last is None or not last._is_open:
            self._last_step = step
        return [call.origin for call in self._calls if call.is_cleared_to_start], last

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(
        self, type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._leave(error)

    def _refuse_duplicate(self, journal: Journal) -> None:
        if self._key is None or not (first := journal.keyed(self._key)):
            return
        start = first[0]
        if not start.is_a(vocabulary.TURN_START):
            raise KeyConflictError(start.type_name, start.seq, f"the key {self._key!r} is not a turn's")
        ends = (
            event for event in journal.snapshot().events_between(start.seq) if event.is_a(vocabulary.TURN_END)
        )
        reason = next((end.read(vocabulary.TURN_END).reason for end in ends), None)
        raise DuplicateTurnError(self._key, start.read(vocabulary.TURN_START).turn, start.seq, reason)

    async def _open(self) -> None:
        actor = self._actor
        self._handle.writable()
        if self._key is not None:  # A retry should not wait behind the turn that it repeats.
            await self._handle.read(self._refuse_duplicate)
        await self._hold_back()
        self._frame = await actor.activity.begin_turn()
        fold = actor.journal.fold
        if fold.position.turn is not None:  # The last turn's end may be on its way.
            fold = await self._handle.read(lambda journal: journal.fold)
        if fold.position.turn is not None or (fold.work.in_attempt and self._has_no_agent()):
            await actor.mailbox.call(Deliver(repair=True))
        events = await actor.mailbox.call(Plan(self._handle.writable(), self._start))
        self.seq = events[0].seq

    def _has_no_agent(self) -> bool:
        return self._actor.activity.service is None and not self._actor.is_served

    def _start(self, journal: Journal) -> list[Prepared]:
        self._refuse_duplicate(journal)
        snapshot, work = journal.snapshot(), journal.fold.work
        if work.is_stopping:
            raise TurnError(vocabulary.TURN_START.name, journal.fold.length, "the session has been stopped")
        self.number = max(journal.fold.position.last_turn, 0) + 1
        start = vocabulary.TurnStart(self.number, served=work.in_attempt)
        calls = to_take_up(snapshot, self._actor.activity.running)
        self._calls = tuple([call for call in calls if call.seq > work.copied_at or call.is_cleared_to_start])
        # Input must not come between a call that is about to be run and its result.
        is_resuming = bool(self._calls) and work.in_attempt and not self._inputs
        drafts = [] if is_resuming else inbox.plan_delivery(snapshot, "turn")
        # The input has passed its sender's limit, and must not keep every turn from opening here.
        queued = prepare_all(drafts, None, MAX_SAFE_INTEGER)
        return [Prepared(vocabulary.TURN_START, start, key=self._key), *queued, *self._inputs]

    def _ending(self, snapshot: Snapshot, error: BaseException | None) -> vocabulary.TurnEnd:
        fold, detail = state_of(snapshot), None
        if fold.work.is_stopping:
            reason = "cancelled"
        elif error is None:
            last_parking = max(
                fold.latest.get(type.name, -1) for type in (vocabulary.TOOL_PARK, vocabulary.DELEGATE)
            )
            has_parked = last_parking > self.seq and any(call.state == "parked" for call in fold.pending)
            reason = self.reason or ("parked" if has_parked else "completed")
        elif is_failure(error):
            reason, detail = "error", describe(error)
        elif is_suspended_by(self._actor, error):
            reason = "suspended"
        else:
            reason = self.reason or "cancelled"
        return vocabulary.TurnEnd(self.number, sanitize(reason), detail)

    def _closers(self, snapshot: Snapshot, error: BaseException | None) -> Drafts:
        if snapshot.open_turn != self.number:
            return []
        work, running, end = (
            state_of(snapshot).work,
            self._actor.activity.running,
            self._ending(snapshot, error),
        )
        if work.is_stopping:
            drafts = giving_up(snapshot, not_running(snapshot, running), "stopped")
        else:
            drafts = unanswered(self._actor, snapshot, self.seq, error)
            if not work.in_served_turn and end.reason not in UNFINISHED:  # A served run ends only later.
                drafts += abandoning(snapshot, "the run ended first", running, self.seq)
        if snapshot.open_step is not None:
            drafts.append(Draft(vocabulary.STEP_END, StepBoundary(self.number, snapshot.open_step)))
        return [*drafts, Draft(vocabulary.TURN_END, end)]

    def _bare_end(self) -> Prepared | None:
        fold, last = self._actor.journal.fold, self._last_step
        is_step_riding = (
            last is not None and last._ride is not None and last._ride is self._actor.mailbox.lingering
        )
        if (
            fold.pending
            or fold.position.turn != self.number
            or not (fold.position.step is None or is_step_riding)
        ):
            return None
        return Prepared(vocabulary.TURN_END, self._ending(self._actor.journal.snapshot(), None))

    def _has_closed(self, scope: object) -> bool:
        return scope is self or (
            isinstance(scope, Scope) and scope._turn_number == self.number and not scope._is_open
        )

    def _after(self) -> None:
        self._last_step = None
        if self._frame is not None:
            self._actor.activity.end_turn(self._frame)
