"""The scope of one run of a tool."""

from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any, TypeAlias

import trio

from tether_actors.errors import (
    TetherError,
    ToolCallError,
)
from tether_actors.log.fold.calls import PendingCall, first_unstarted, meant_by, place_if_shared
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.plans.editing import stands_for
from tether_actors.log.plans.repair import answering, error_result
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Draft, Event
from tether_actors.log.values.event_type import EventType
from tether_actors.log.values.json_values import EMPTY, Invalid, JsonObject
from tether_actors.log.values.messages import Block, CallPlace, Message, ToolCall
from tether_actors.log.values.sanitize import as_content, sanitize
from tether_actors.log.values.vocabulary import CallMark, ToolMessage
from tether_actors.runtime.actor.handle import Handle
from tether_actors.runtime.scopes.scope import Scope, describe

AnyCall: TypeAlias = ToolCall | PendingCall | str


def unstarted(
    snapshot: Snapshot,
    type: EventType[CallMark],
    call: AnyCall,
    resumable: Callable[[PendingCall], bool] = lambda _: False,
) -> PendingCall:
    """The pending call that the caller means. Another with the same id never stands in for it."""
    candidates: Sequence[PendingCall] = snapshot.pending_calls
    if isinstance(call, PendingCall):
        candidates = [each for each in candidates if each.place == call.place]
    elif isinstance(call, ToolCall):
        candidates = [c for c in candidates if (c.call.name, c.call.arguments) == (call.name, call.arguments)]
    call_id = call if isinstance(call, str) else call.id
    meant = meant_by(candidates, call_id, None)
    if found := next(filter(resumable, meant), None):
        return found
    if not meant or (found := first_unstarted(meant)).state == "started":
        why = "has already started" if meant else "is not pending"
        raise ToolCallError(type.name, snapshot.next_offset, f"the call {call_id!r} {why}")
    return found


def marking(
    snapshot: Snapshot,
    type: EventType[CallMark],
    call: PendingCall,
    turn: int | None,
    step: int | None,
    resumable: bool = False,
) -> list[Draft[Any]]:
    place = place_if_shared(snapshot.pending_calls, call)
    return [
        Draft(
            type,
            CallMark(call.id, call.call.name, resumable=resumable, call_place=place, turn=turn, step=step),
        )
    ]


class Tool(Scope):
    """One run of a tool. Entering commits that the call has started, and refuses one that already has."""

    call: ToolCall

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
        self._step = step
        self._answered = False
        self._came_late = False
        self._refusal: TetherError | None = None

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(
        self, type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if self._answered:
            self._is_open = False
            self._actor.life.finish(self)
            self._after()
            return False
        return await self._leave(error)

    async def _open(self) -> None:
        running = self._actor.running_calls

        def may_resume(call: PendingCall) -> bool:
            return self._resumable and call.resumable and call.place not in running

        def start(snapshot: Snapshot) -> list[Draft[Any]]:
            call = unstarted(snapshot, vocabulary.TOOL_CALL, self._asked, may_resume)
            self.call, self._place = call.call, call.place
            running.add(call.place)
            if call.state == "started":
                return []
            # No turn would go on with an approved call that runs outside one, so a crash must answer it.
            resumable = self._resumable and (call.state != "parked" or snapshot.open_turn is not None)
            return marking(snapshot, vocabulary.TOOL_CALL, call, self._turn_number, self._step, resumable)

        await self._handle.write_planned(start)

    def _after(self) -> None:
        self._actor.running_calls.discard(self._place)

    def _still_pending(self, snapshot: Snapshot) -> PendingCall | None:
        """An edit of its message moves a call, so its place alone does not find it."""
        running = [call for call in snapshot.pending_calls if call.state == "started"]
        here = [call for call in running if call.place == self._place]
        moved = (
            call
            for call in running
            if call.call == self.call
            and call.seq != self._place[0]
            and stands_for(snapshot, call.seq, self._place[0])
        )
        return next(iter(here or moved), None)

    def _outcome(self, snapshot: Snapshot, payload: ToolMessage) -> list[Draft[Any]]:
        """The tool has run, so what came of it is kept even if nothing waits for it any more."""
        if (pending := self._still_pending(snapshot)) is not None:
            return [answering(snapshot, pending, payload)]
        self._came_late = True
        return [Draft(vocabulary.LATE_RESULT, payload)]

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
        try:
            (event,) = await self._commit_finished(lambda snapshot: self._outcome(snapshot, payload))
        except TetherError as error:
            # A refused payload is the tool's failure. A failed store is not, and the caller must hear of it.
            self._refusal = None if isinstance(error, ValueError) else error
            raise
        self._answered = True
        if event.is_a(vocabulary.LATE_RESULT):
            reason = f"{not_pending} any more, so its result is stored but hidden"
            raise ToolCallError(vocabulary.TOOL_RESULT.name, event.seq, reason)
        return event

    def _holds_refusal(self, error: BaseException) -> bool:
        if isinstance(error, BaseExceptionGroup):
            return any(map(self._holds_refusal, error.exceptions))
        return error is self._refusal

    def _is_the_tools(self, error: BaseException | None) -> bool:
        return isinstance(error, Exception) and not self._holds_refusal(error)

    def _absorbs(self, error: BaseException) -> bool:
        return self._is_the_tools(error) and not self._propagate and not self._came_late

    def _closers(self, snapshot: Snapshot, error: BaseException | None) -> list[Draft[Any]]:
        if self._is_the_tools(error):
            return self._outcome(snapshot, self._payload(describe(error), is_error=True, code="exception"))
        if (pending := self._still_pending(snapshot)) is None:
            return []
        if pending.resumable and error is not None and state_of(snapshot).work.rest != "stopped":
            return []  # Whether it may go on is for the turn's ending to say.
        if error is None:
            why = "the tool gave none"
        else:
            why = "the store failed" if self._holds_refusal(error) else "cancelled"
        return [error_result(snapshot, pending, why, self._turn_number, self._step)]
