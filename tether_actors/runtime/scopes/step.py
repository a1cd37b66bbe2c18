"""The scope of a step."""

from collections.abc import Awaitable, Callable
from types import TracebackType
from typing import Any

import attrs
import trio

from tether_actors.errors import GiveUp, RunFailedError, TurnError
from tether_actors.log.fold.calls import PendingCall, is_async
from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.plans import editing, inbox
from tether_actors.log.plans.results import Drafts, abandoning, giving_up
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Draft, Event, Prepared, prepare_all
from tether_actors.log.values.identity import now_ms
from tether_actors.log.values.json_values import MAX_SAFE_INTEGER
from tether_actors.log.values.messages import Message, Usage, is_blank
from tether_actors.log.values.vocabulary import AssistantMessage, Chunk, StepBoundary
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.actor.handle import Handle
from tether_actors.runtime.actor.requests import Plan
from tether_actors.runtime.scopes.calls import AnyCall, park
from tether_actors.runtime.scopes.scope import Scope, contains, is_failure
from tether_actors.runtime.scopes.tool import Tool
from tether_actors.stores.protocol import BudgetSpentError


def is_suspended_by(actor: Actor, error: BaseException | None) -> bool:
    service = actor.activity.service
    if service is None or error is None:
        return False
    return contains(error, KeyboardInterrupt, SystemExit) or service.state == "suspending"


def unanswered(actor: Actor, snapshot: Snapshot, since: int, error: BaseException | None) -> Drafts:
    """Results for the calls, made since an offset, that a closing step or turn gives up."""
    running, work = actor.activity.running, state_of(snapshot).work
    is_taken_up_again = error is not None and work.in_served_turn and not work.is_stopping

    def stays(call: PendingCall) -> bool:
        if call.state == "parked" or call.resumable or call.is_cleared_to_start:
            return True
        if call.state == "waiting" and is_taken_up_again:
            return True
        if call.place in running:  # An approved one may be running in a scope outside the turn.
            return call.is_approved or is_async(call.call)
        return error is None and is_async(call.call)

    why = "the run failed" if is_failure(error) else "cancelled" if error else "the run ended first"
    return giving_up(
        snapshot, [call for call in snapshot.pending_calls if call.seq > since and not stays(call)], why
    )


class Step(Scope):
    """`snapshot` is the session as the step began: what to send to the model."""

    number: int
    snapshot: Snapshot

    def __init__(
        self,
        handle: Handle,
        turn: int,
        prepare: Callable[["Step"], Awaitable[tuple[list[str], "Step | None"]]],
        keep_partial: bool | None,
    ) -> None:
        super().__init__(handle, turn)
        self._turn = turn
        self._prepare = prepare
        self._last: Step | None = None
        self._keep_partial = keep_partial
        # Its own, so that a lost chunk stops the stream and cannot cost the reply.
        self._stream = Handle(handle.actor)
        self._streamed: list[str] = []
        self._has_begun = self._has_replied = False

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(
        self, type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._leave(error)

    async def _open(self) -> None:
        await self._hold_back()
        self._approved, self._last = await self._prepare(self)
        request, offset = Plan(self._handle.writable(), self._start), self._actor.offset
        request.on_staged, request.joins_tail = self._look, True
        try:
            self._seq = (await self._actor.mailbox.call(request))[-1].seq
        except BudgetSpentError:
            service = self._actor.activity.service
            if service is not None:
                service.note_budget_spent(offset)
                service.suspend()
                service.interrupt()
                await service.hold_back()
            raise RunFailedError("paused", "its budget is used up") from None

    def _start(self, journal: Journal) -> list[Prepared]:
        self.snapshot = snapshot = journal.staged_snapshot()
        fold = journal.staged_fold
        if fold.work.is_stopping:
            raise TurnError(vocabulary.STEP_START.name, snapshot.next_offset, "the turn has been stopped")
        for call in snapshot.pending_calls if self._approved else ():
            if call.is_cleared_to_start and call.origin in self._approved:
                raise GiveUp(
                    f"the call {call.id!r} is approved, and has not been run: deal with turn.calls first"
                )
        self.number = max(fold.position.last_step, 0) + 1
        drafts = [
            *self._lost_end(fold.position.step),
            *abandoning(snapshot, "it was not taken up again", self._actor.activity.running),
            *inbox.plan_delivery(snapshot, "step"),
            Draft(vocabulary.STEP_START, StepBoundary(self._turn, self.number)),
        ]
        return prepare_all(drafts, None, MAX_SAFE_INTEGER)

    def _lost_end(self, open_step: int | None) -> Drafts:
        """The last step's end was to ride with a commit, and that has failed."""
        ride = None if self._last is None else self._last._ride
        if open_step is None or ride is None or ride.error is None:
            return []
        return [Draft(vocabulary.STEP_END, StepBoundary(self._turn, open_step))]

    def _bare_end(self) -> Prepared | None:
        fold = self._actor.journal.fold
        if (
            fold.pending
            or self._streamed
            or (fold.position.turn, fold.position.step) != (self._turn, self.number)
        ):
            return None
        return Prepared(vocabulary.STEP_END, StepBoundary(self._turn, self.number))

    def _look(self, journal: Journal) -> None:
        if (staged := journal.staged_snapshot()).next_offset > self.snapshot.next_offset + 1:
            self.snapshot = staged

    async def stream(self, *deltas: str | Chunk) -> None:
        """Queue pieces of the reply. It waits only while the mailbox is full, never for the store."""
        await trio.lowlevel.checkpoint()
        self._check_open(vocabulary.ASSISTANT_CHUNK)
        for delta in deltas:
            if isinstance(delta, Chunk):
                chunk = attrs.evolve(delta, turn=self._turn, step=self.number)
            else:
                chunk = Chunk(delta, turn=self._turn, step=self.number)
            new = Prepared(vocabulary.ASSISTANT_CHUNK, chunk, max_bytes=self._handle.limit)
            new.time = now_ms()
            request = self._stream.unawaited(new)
            # Until the first token is on its way, nothing waits: that is what a user is waiting for.
            if not (self._has_begun and self._actor.mailbox.linger(request)):
                await self._actor.mailbox.put(request)
                self._has_begun |= chunk.is_token
            if chunk.kind == "text" and self._keep_partial is not False and not self._has_replied:
                self._streamed.append(chunk.text)

    @trio.lowlevel.enable_ki_protection
    async def reply(
        self,
        message: Message,
        *,
        usage: Usage | None = None,
        model: str | None = None,
        first_token_time: int | None = None,
    ) -> Event:
        """Commit the model's finished message, even if cancellation is already pending."""
        self._check_open(vocabulary.ASSISTANT_MESSAGE)
        reply = AssistantMessage(
            message,
            turn=self._turn,
            step=self.number,
            model=model,
            usage=usage,
            first_token_time=first_token_time,
        )

        problem: str | None = None

        def plan(snapshot: Snapshot) -> list[Draft[Any]]:
            nonlocal problem
            problem = self._why_unwanted(snapshot)
            hide = [] if problem is None else [editing.hiding(snapshot.next_offset, problem)]
            return [self._placed(reply, snapshot), *hide]

        event = (await self._commit_finished(plan))[0]
        self._streamed.clear()
        self._has_replied = True  # A piece that another task streams late is no half reply.
        if problem is not None:
            raise TurnError(event.type_name, event.seq, f"{problem}, so the reply is stored but hidden")
        return event

    def _placed(self, reply: AssistantMessage, snapshot: Snapshot) -> Draft[Any]:
        landed = state_of(snapshot).nodes.after(self._seq)
        if any(m and m.role != "assistant" for m in landed):
            reply = attrs.evolve(reply, overtaken=True)
        return Draft(vocabulary.ASSISTANT_MESSAGE, reply)

    def _why_unwanted(self, snapshot: Snapshot) -> str | None:
        if not self._is_current(snapshot):
            return f"step {self.number} has been closed by a repair"
        if editing.was_rewound(self.snapshot, snapshot):
            return f"the message that step {self.number} answers has been rewound"
        return None

    def tool(self, call: AnyCall, *, propagate: bool = False, resumable: bool = False) -> "Tool":
        """Run one call. An `Exception` becomes its error result, and gets out only with `propagate`."""
        self._check_open(vocabulary.TOOL_CALL)
        return Tool(self._handle, call, propagate, resumable, self._turn, self.number)

    async def park(self, call: AnyCall, *, expires: float | None = None) -> Event | None:
        """Set a call aside until it is approved or denied, for at most `expires` seconds.

        Gives None, and does nothing, if the call has been approved already, or is to be resumed.
        """
        self._check_open(vocabulary.TOOL_PARK)
        return await park(self._handle, call, expires)

    def _after(self) -> None:
        self._last = None

    def _is_current(self, snapshot: Snapshot) -> bool:
        return (snapshot.open_turn, snapshot.open_step) == (self._turn, self.number)

    def _closers(self, snapshot: Snapshot, error: BaseException | None) -> Drafts:
        if not self._is_current(snapshot):
            return []
        drafts = unanswered(self._actor, snapshot, self._seq, error)
        # JSON takes up to six bytes a character, and too large a message would keep the step from closing.
        text = "".join(self._streamed)[: max(0, self._handle.limit - 200) // 6]
        if not is_blank(text):
            half = AssistantMessage(
                Message.assistant(text), turn=self._turn, step=self.number, interrupted=True
            )
            seq, reason = snapshot.next_offset + len(drafts), self._why_half_is_hidden(snapshot, error)
            drafts.append(self._placed(half, snapshot))
            if reason is not None:
                drafts.append(editing.hiding(seq, reason))
        return [*drafts, Draft(vocabulary.STEP_END, StepBoundary(self._turn, self.number))]

    def _why_half_is_hidden(self, snapshot: Snapshot, error: BaseException | None) -> str | None:
        """A model that is asked again must not take half a sentence for what it has said."""
        problem, work = self._why_unwanted(snapshot), state_of(snapshot).work
        if problem is not None or self._keep_partial or work.is_stopping:
            return problem
        if is_failure(error):
            return "the reply was cut short by an error"
        if is_suspended_by(self._actor, error):
            return "the reply was cut short by a suspension"
        return editing.UNTIL_THE_RUN_ENDS if work.in_served_turn else None
