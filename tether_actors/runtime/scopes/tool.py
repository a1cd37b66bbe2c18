"""The scope of one run of a tool."""

from collections.abc import Awaitable, Sequence
from types import TracebackType
from typing import Any, Literal

import attrs
import trio

from tether_actors.errors import (
    GiveUp,
    RetryLater,
    SessionExistsError,
    StoreError,
    TetherError,
    ToolCallError,
)
from tether_actors.log.fold.calls import PendingCall
from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.plans.decisions import plan_parking
from tether_actors.log.plans.results import Drafts, answering, early_answer, giving_up
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Draft, Event, Prepared
from tether_actors.log.values.event_type import EventType
from tether_actors.log.values.identity import LabelChanges, SessionId, checked_changes
from tether_actors.log.values.json_values import EMPTY, Invalid, JsonObject
from tether_actors.log.values.messages import Block, CallPlace, Message, ToolCall
from tether_actors.log.values.sanitize import as_content, sanitize
from tether_actors.log.values.vocabulary import CallMark, ToolMessage
from tether_actors.runtime.actor.activity import Service
from tether_actors.runtime.actor.handle import Handle
from tether_actors.runtime.actor.letters import post_record
from tether_actors.runtime.actor.requests import Plan
from tether_actors.runtime.scopes.calls import AnyCall, expiry, refuse_if_stopped, unstarted
from tether_actors.runtime.scopes.children import child_id_for, spawned_header, spawned_log
from tether_actors.runtime.scopes.scope import DAMAGE, Scope, contains, describe
from tether_actors.stores.values import Letter, NewSession, Parent


class _SetAside(BaseException):
    """Leaves a tool's scope once its call is parked. No `except Exception` of the tool's may catch it."""


def _consists_of(error: BaseException | None, kind: type[BaseException]) -> bool:
    return error is not None and BaseExceptionGroup("", [error]).split(kind)[1] is None


class Tool(Scope):
    """One run of a tool. Entering commits that the call has started, and refuses one that already has."""

    call: ToolCall
    # Names this call and no other. Give it to a service as an idempotency key.
    key: str

    def __init__(
        self,
        handle: Handle,
        call: AnyCall,
        propagate: bool,
        resumable: bool,
        turn: int | None,
        step: int | None,
    ) -> None:
        super().__init__(handle, turn)
        self._asked = call
        self._propagate = propagate
        self._resumable = resumable
        self._place: CallPlace = (-1, -1)
        self._origin = ""
        self._step = step
        # The service that must let this call finish before it suspends the agent.
        self._draining: Service | None = None
        self._answered = False
        self._entered_at = 0
        self._came_late = False
        self._refusal: TetherError | None = None

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(
        self, type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if not self._answered:
            return await self._leave(error)
        self._is_open = False
        self._actor.life.finish(self)
        self._after()
        if isinstance(error, BaseExceptionGroup) and contains(error, _SetAside):
            _, others = error.split(_SetAside)
            if others is not None:
                raise others
        return _consists_of(error, _SetAside)

    async def _open(self) -> None:
        await self._hold_back()
        service = self._actor.activity.service
        if service is not None and not self._resumable:
            self._draining = service
            service.count_once_only_call(1)
        await self._handle.write_planned(self._start)

    def _start(self, snapshot: Snapshot) -> Drafts:
        activity = self._actor.activity
        activity.running.discard(self._place)  # The store may have turned a first try back.
        refuse_if_stopped(snapshot, vocabulary.TOOL_CALL)

        def may_resume(call: PendingCall) -> bool:
            return self._resumable and call.resumable and call.place not in activity.running

        call = unstarted(snapshot, vocabulary.TOOL_CALL, self._asked, may_resume)
        self._refuse_if_out_of_turn(call, snapshot)
        self.call, self.key, self._place, self._origin = call.call, call.key, call.place, call.origin
        self._entered_at = snapshot.next_offset
        activity.running.add(call.place)
        if call.state == "started":
            return []
        # No turn would go on with an approved call that runs outside one, so a crash must answer it.
        is_approved = call.state == "parked" or call.is_approved
        mark = CallMark(
            call.id,
            call.name,
            resumable=self._resumable and (not is_approved or snapshot.open_turn is not None),
            call_place=state_of(snapshot).pending.place_if_shared(call),
            turn=self._turn_number,
            step=self._step,
        )
        return [Draft(vocabulary.TOOL_CALL, mark)]

    def _refuse_if_out_of_turn(self, call: PendingCall, snapshot: Snapshot) -> None:
        # A loop that does not know of `turn.calls` would run it without asking for its approval.
        if call._is_left_over and not call.is_approved and call.origin not in self._actor.activity.given:
            why = "was left unstarted by an earlier step; take it from turn.calls"
        elif call.expires_at is not None and call.expires_at <= self._actor.context.store.now():
            why = "was not approved before its request expired"
        else:
            return
        raise ToolCallError(vocabulary.TOOL_CALL.name, snapshot.next_offset, f"the call {call.id!r} {why}")

    def _after(self) -> None:
        self._actor.activity.running.discard(self._place)
        if self._draining is not None:
            self._draining.count_once_only_call(-1)

    def _still_pending(self, snapshot: Snapshot) -> PendingCall | None:
        """An edit of its message moves a call, so its place does not find it."""
        call = state_of(snapshot).call_from(self._origin)
        return call if call is not None and call.state == "started" and call.call == self.call else None

    def _outcome(self, snapshot: Snapshot, payload: ToolMessage) -> list[Draft[Any]]:
        """The tool has run, so what came of it is kept even if nothing waits for it any more."""
        pending = self._still_pending(snapshot)
        self._came_late = pending is None
        if pending is None:
            return [Draft(vocabulary.LATE_RESULT, payload)]
        answer = early_answer(snapshot, pending)
        unused = [] if answer is None else [Draft(vocabulary.LATE_RESULT, answer.data)]
        return [answering(snapshot, pending, payload), *unused]

    def _payload(self, *content: Block | str, is_error: bool, **more: Any) -> ToolMessage:
        message = Message.tool(self.call.id, *content, is_error=is_error)
        return ToolMessage(message, turn=self._turn_number, step=self._step, **more)

    @trio.lowlevel.enable_ki_protection
    async def result(self, *output: object, is_error: bool = False, meta: JsonObject = EMPTY) -> Event:
        """Commit the result, even if cancellation is already pending.

        It passes through `sanitize`. Strings and blocks stand as they are; other values become JSON text.
        """
        return await self._result(self._prepared(output, is_error, meta))

    def _prepared(self, output: Sequence[object], is_error: bool, meta: JsonObject) -> ToolMessage:
        self._check_open(vocabulary.TOOL_RESULT)
        try:
            content = list(as_content(output, self._handle.limit))
        except Invalid as error:
            raise error.refusal(vocabulary.TOOL_RESULT.name) from None
        return self._payload(*content, is_error=is_error, meta=sanitize(meta))

    @trio.lowlevel.enable_ki_protection
    async def _result(self, payload: ToolMessage) -> Event:
        not_pending = f"the call {self.call.id!r} is not pending"
        if self._answered:
            raise ToolCallError(vocabulary.TOOL_RESULT.name, self._actor.offset, not_pending)
        storing = self._commit_finished(lambda snapshot: self._outcome(snapshot, payload))
        event, *_ = await self._unless_the_store_fails(storing)
        self._answered = True
        if event.is_a(vocabulary.LATE_RESULT):
            reason = f"{not_pending} any more, so its result is stored but hidden"
            raise ToolCallError(vocabulary.TOOL_RESULT.name, event.seq, reason)
        return event

    def _running_call(self, snapshot: Snapshot, type: EventType[Any]) -> PendingCall:
        refuse_if_stopped(snapshot, type)
        call = self._still_pending(snapshot)
        if call is None:
            raise ToolCallError(type.name, snapshot.next_offset, f"the call {self.call.id!r} is not pending")
        return call

    @trio.lowlevel.enable_ki_protection
    async def park(self, *, approval: bool = False, expires: float | None = None) -> None:
        """Leave the scope, and let the call wait for `host.answer`, for at most `expires` seconds.

        With `approval` it waits for `host.approve` instead. The tool then runs again from its start, and
        this returns at once.
        """
        self._check_open(vocabulary.TOOL_PARK)
        waits_for: Literal["approval", "answer"] = "approval" if approval else "answer"
        expires_at = expiry(self._actor, expires)

        def plan(snapshot: Snapshot) -> Drafts:
            call = self._still_pending(snapshot)
            if call is not None and state_of(snapshot).work.is_stopping:  # Its job may go on outside.
                return giving_up(snapshot, [call], "stopped")
            call = self._running_call(snapshot, vocabulary.TOOL_PARK)
            return (
                [] if approval and call.is_approved else plan_parking(snapshot, call, waits_for, expires_at)
            )

        if await self._unless_the_store_fails(self._commit_finished(plan)):
            self._answered = True
            raise _SetAside

    @trio.lowlevel.enable_ki_protection
    async def delegate(
        self,
        *messages: Message,
        name: str | None = None,
        metadata: JsonObject | None = None,
        labels: LabelChanges | None = None,
        inherit: bool = False,
        background: bool = False,
    ) -> SessionId:
        """Hand the call to a new sub-agent, with these messages as its input, and leave the scope.

        The sub-agent's answer becomes the call's result. In the `background`, this gives the sub-agent's id,
        the tool gives a result of its own, and the answer comes through the inbox.
        """
        self._check_open(vocabulary.DELEGATE)
        actor, labels = self._actor, checked_changes(labels)
        task = vocabulary.Enqueue(messages, sender=str(actor.life.id), from_above=True)
        letter = Letter(0, post_record(vocabulary.ENQUEUE, task, None, self._handle.limit), len(messages))
        call = await self._handle.read(lambda log: self._running_call(log.snapshot(), vocabulary.DELEGATE))
        header = spawned_header(actor, inherit, child_id_for(call), name, metadata)
        child = await spawned_log(self._handle, attrs.evolve(header, parent_call=call.place))
        child.stage([Prepared(vocabulary.REPORT, vocabulary.Report("working"))])
        parent = Parent(actor.token, child.header.inherited_event_count)
        records = list(map(child.events.record, range(parent.shared, child.staged_fold.length)))
        key = f"delegation:{call.origin}"

        def plan(journal: Journal) -> list[Prepared]:
            self._running_call(journal.snapshot(), vocabulary.DELEGATE)
            earlier = journal.keyed(key)
            if earlier and background and earlier[0].seq < self._entered_at:  # The call has been resumed.
                return []
            if earlier:
                reason = f"the call {self.call.id!r} has its sub-agent already"
                raise ToolCallError(vocabulary.DELEGATE.name, journal.fold.length, reason)
            delegation = vocabulary.Delegation(call.origin, str(header.id), background)
            return [Prepared(vocabulary.DELEGATE, delegation, key=key)]

        request = Plan(self._handle.writable(), plan)
        request.children = (NewSession(child.header, records, parent, labels, letters=[letter]),)
        await self._unless_the_store_fails(actor.mailbox.call(request))
        if background:
            return header.id
        self._answered = True
        raise _SetAside

    async def _unless_the_store_fails(self, writing: Awaitable[list[Event]]) -> list[Event]:
        """A refused payload is the tool's failure. A failed store is not, and the caller must hear of it."""
        try:
            return await writing
        except TetherError as error:
            self._refusal = None if isinstance(error, ValueError | SessionExistsError) else error
            raise

    def _holds_refusal(self, error: BaseException) -> bool:
        if isinstance(error, BaseExceptionGroup):
            return any(map(self._holds_refusal, error.exceptions))
        return error is self._refusal

    def _is_the_tools(self, error: BaseException | None) -> bool:
        """Whether the error is the call's result."""
        is_served = self._actor.activity.service is not None
        is_an_outage = contains(error, StoreError) and not contains(error, *DAMAGE)
        passes = _consists_of(error, RetryLater) or (is_served and is_an_outage)
        is_to_be_resumed = self._resumable and passes
        return isinstance(error, Exception) and not self._holds_refusal(error) and not is_to_be_resumed

    def _absorbs(self, error: BaseException) -> bool:
        gets_out = self._propagate or self._came_late or contains(error, GiveUp)
        return self._is_the_tools(error) and not gets_out

    def _closers(self, snapshot: Snapshot, error: BaseException | None) -> Drafts:
        if self._is_the_tools(error):
            return self._outcome(snapshot, self._payload(describe(error), is_error=True, code="exception"))
        pending, work = self._still_pending(snapshot), state_of(snapshot).work
        if pending is None:
            return []
        if pending.resumable and error is not None and not (work.is_stopping or work.rest == "stopped"):
            return []  # Whether it may go on is for the run's ending to say.
        if error is None:
            why = "the tool gave none"
        else:
            why = "the store failed" if self._holds_refusal(error) else "cancelled"
        return giving_up(snapshot, [pending], why)
