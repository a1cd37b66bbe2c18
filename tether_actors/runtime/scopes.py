"""Turns, steps and tool calls as scopes, which close what they opened however they are left."""

import abc
from collections.abc import Sequence
from types import TracebackType
from typing import Any, Self

import attrs
import orjson
import trio

from tether_actors.errors import (
    DuplicateTurnError,
    KeyConflictError,
    ReentrantAppendError,
    TetherError,
    ToolCallError,
    TurnError,
)
from tether_actors.log import vocabulary
from tether_actors.log.calls import PendingCall, find_call
from tether_actors.log.event import Draft, Event, Prepared, prepare_all
from tether_actors.log.event_type import EventType
from tether_actors.log.identity import check_label
from tether_actors.log.journal import Journal
from tether_actors.log.json_values import EMPTY, JsonObject
from tether_actors.log.messages import Block, Message, ToolCall, Usage, is_blank
from tether_actors.log.repair import error_result, plan_repair
from tether_actors.log.sanitize import sanitize
from tether_actors.log.snapshot import Snapshot
from tether_actors.log.vocabulary import AssistantMessage, CallMark, Chunk, StepBoundary, ToolMessage
from tether_actors.runtime.handle import Handle
from tether_actors.runtime.mailbox import Lane, Request

_MAX_ERROR_TEXT = 10_000


def _is_failure(error: BaseException | None) -> bool:
    """As against a cancellation or a Ctrl-C."""
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(Exception) is not None
    return isinstance(error, Exception)


def _describe(error: BaseException | None) -> str:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return str(sanitize(error))[:_MAX_ERROR_TEXT]


def _id_of(call: ToolCall | PendingCall | str) -> str:
    return call if isinstance(call, str) else call.id


def _unstarted(snapshot: Snapshot, type: EventType[Any], call_id: str) -> ToolCall:
    pending = snapshot.pending_calls
    if (index := find_call(pending, call_id, unstarted=True)) is None:
        why = "is not pending" if find_call(pending, call_id) is None else "has already started"
        raise ToolCallError(type.name, snapshot.next_offset, f"the call {call_id!r} {why}")
    return pending[index].call


class _Scope(abc.ABC):
    """Entering is a checkpoint. Leaving is not: it waits for its commit even under cancellation."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._actor = handle.actor
        self._entered = self._is_open = False

    @abc.abstractmethod
    async def _open(self) -> None: ...

    @abc.abstractmethod
    def _closers(self, snapshot: Snapshot, error: BaseException | None) -> list[Draft[Any]]: ...

    def _after(self) -> None:  # noqa: B027
        """Called last, whether or not the scope could be opened or closed."""

    def _absorbs(self, error: BaseException) -> bool:
        return False

    @trio.lowlevel.enable_ki_protection
    async def __aenter__(self) -> Self:
        if self._entered:
            raise RuntimeError("a scope can be entered only once")
        self._entered = True
        try:
            await self._open()
        except BaseException:
            self._after()
            raise
        self._is_open = True
        # While any is counted, the session is released as unclean, and its next opener repairs it.
        self._actor.open_scopes += 1
        return self

    @trio.lowlevel.enable_ki_protection
    async def _leave(self, error: BaseException | None) -> bool:
        self._is_open = False
        absorbed = error is not None and self._absorbs(error)
        try:
            await self._commit(self._actor.planned(Lane(), lambda snapshot: self._closers(snapshot, error)))
            self._actor.open_scopes -= 1
        except TetherError:
            if error is None or absorbed:
                raise
        finally:
            self._after()
        return absorbed

    async def _commit(self, request: Request) -> Any:
        with trio.CancelScope(shield=True):
            return await self._actor.mailbox.call(request)

    def _check_open(self, type: EventType[Any]) -> None:
        if not self._is_open:
            raise TurnError(type.name, None, f"the {self.__class__.__name__.lower()} scope is not open")

    async def _keep(self, type: EventType[Any], data: object) -> Event:
        """Commit finished work, whatever has been cancelled or has failed before it."""
        self._check_open(type)
        new = Prepared(type, data, max_bytes=self._handle.limit)
        self._actor.refuse_reentry()
        event: Event = (await self._commit(Request(Lane(), [new])))[0]
        return event


class Turn(_Scope):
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
        self._parked: set[str] = set()
        self._lock: trio.Semaphore | None = None

    def step(self) -> "Step":
        """One request to the model, and the tool calls that its reply makes."""
        return Step(self._handle, self)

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
        actor, task = self._actor, trio.lowlevel.current_task()
        self._handle.lane_to_write()
        if self._key is not None:  # A retry should not wait behind the turn that it repeats.
            await self._handle.read(self._refuse_duplicate)
        if actor.turn_holder is task:
            raise ReentrantAppendError("a turn cannot be opened inside a turn of the same session")
        lock = actor.turn_lock = actor.turn_lock or trio.Semaphore(1)
        await lock.acquire()
        self._lock, actor.turn_holder = lock, task
        if actor.journal.fold.position.turn is not None:  # No scope stands behind it any more.
            await self._handle.write_planned(lambda log: [] if log.open_turn is None else plan_repair(log))
        events = await actor.mailbox.call(Request(self._handle.lane_to_write(), [], None, self._start))
        self.seq = events[0].seq

    def _start(self, journal: Journal) -> list[Prepared]:
        self._refuse_duplicate(journal)
        self.number = max(journal.fold.position.last_turn, 0) + 1
        return [
            Prepared(vocabulary.TURN_START, vocabulary.TurnStart(self.number), key=self._key),
            *self._inputs,
        ]

    def _unanswered(self, snapshot: Snapshot, since: int, error: BaseException | None) -> list[Draft[Any]]:
        """Results for the calls made since an offset, and the end of the step if one is open."""
        why = (
            "the run ended first"
            if error is None
            else "the run failed"
            if _is_failure(error)
            else "cancelled"
        )
        step = snapshot.open_step
        drafts = [
            error_result(call, why, self.number, step)
            for call in snapshot.pending_calls
            # One that we parked may be running by now, in a scope of its own.
            if call.seq > since
            and call.state != "parked"
            and not (call.state == "started" and call.id in self._parked)
        ]
        if step is not None:
            drafts.append(Draft(vocabulary.STEP_END, StepBoundary(self.number, step)))
        return drafts

    def _closers(self, snapshot: Snapshot, error: BaseException | None) -> list[Draft[Any]]:
        if snapshot.open_turn != self.number:
            return []
        if error is None:
            parked = any(call.state == "parked" and call.seq > self.seq for call in snapshot.pending_calls)
            reason, detail = self.reason or ("parked" if parked else "completed"), None
        elif _is_failure(error):
            reason, detail = "error", _describe(error)
        else:
            reason, detail = self.reason or "cancelled", None
        end = Draft(vocabulary.TURN_END, vocabulary.TurnEnd(self.number, sanitize(reason), detail))
        return [*self._unanswered(snapshot, self.seq, error), end]

    def _after(self) -> None:
        if self._lock is not None:
            self._actor.turn_holder = None
            self._lock.release()


class Step(_Scope):
    """`snapshot` is the session as the step began: what to send to the model."""

    number: int
    snapshot: Snapshot

    def __init__(self, handle: Handle, turn: Turn) -> None:
        super().__init__(handle)
        self._turn = turn
        # Its own, so that a lost chunk stops the stream and cannot cost the reply.
        self._stream = Handle(handle.actor)
        self._streamed: list[str] = []

    async def __aexit__(
        self, type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._leave(error)

    async def _open(self) -> None:
        self._turn._check_open(vocabulary.STEP_START)

        def start(snapshot: Snapshot) -> list[Draft[Any]]:
            self.number = max(snapshot._fold.position.last_step, 0) + 1
            self.snapshot = snapshot
            return [Draft(vocabulary.STEP_START, StepBoundary(self._turn.number, self.number))]

        await self._handle.write_planned(start)

    async def stream(self, *deltas: str | Chunk) -> None:
        """Queue pieces of the reply. It waits only while the mailbox is full, never for the store."""
        self._check_open(vocabulary.ASSISTANT_CHUNK)
        if not deltas:
            await trio.lowlevel.checkpoint()
        for delta in deltas:
            await self._queue(delta)

    async def _queue(self, delta: str | Chunk) -> None:
        if isinstance(delta, Chunk):
            chunk = attrs.evolve(delta, turn=self._turn.number, step=self.number)
        else:
            chunk = Chunk(delta, turn=self._turn.number, step=self.number)
        new = Prepared(vocabulary.ASSISTANT_CHUNK, chunk, max_bytes=self._handle.limit)
        await self._actor.mailbox.put(self._stream.unawaited(new))
        if chunk.kind == "text":
            self._streamed.append(chunk.text)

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
            turn=self._turn.number,
            step=self.number,
            model=model,
            usage=usage,
            first_token_time=first_token_time,
        )
        event = await self._keep(vocabulary.ASSISTANT_MESSAGE, reply)
        self._streamed.clear()
        return event

    def tool(self, call: ToolCall | PendingCall | str, *, propagate: bool = False) -> "Tool":
        """Run one call. An `Exception` becomes its error result, and gets out only with `propagate`."""
        self._check_open(vocabulary.TOOL_CALL)
        return Tool(self._handle, call, propagate, self._turn.number, self.number)

    async def park(self, call: ToolCall | PendingCall | str) -> Event:
        """Set a call aside for approval. It stays pending until `session.tool(call)` runs it."""
        self._check_open(vocabulary.TOOL_PARK)

        def mark(snapshot: Snapshot) -> list[Draft[Any]]:
            parked = _unstarted(snapshot, vocabulary.TOOL_PARK, _id_of(call))
            return [
                Draft(
                    vocabulary.TOOL_PARK,
                    CallMark(parked.id, parked.name, turn=self._turn.number, step=self.number),
                )
            ]

        (event,) = await self._handle.write_planned(mark)
        self._turn._parked.add(_id_of(call))
        return event

    def _closers(self, snapshot: Snapshot, error: BaseException | None) -> list[Draft[Any]]:
        if (snapshot.open_turn, snapshot.open_step) != (self._turn.number, self.number):
            return []
        drafts = self._turn._unanswered(snapshot, self.snapshot.next_offset, error)
        if not is_blank(text := "".join(self._streamed)):
            cut_short = AssistantMessage(
                Message.assistant(text), turn=self._turn.number, step=self.number, interrupted=True
            )
            drafts.insert(-1, Draft(vocabulary.ASSISTANT_MESSAGE, cut_short))
        return drafts


def _as_content(output: object) -> Block | str:
    clean = sanitize(output)
    return clean if isinstance(clean, str | Block) else orjson.dumps(sanitize(clean)).decode()


class Tool(_Scope):
    """One run of a tool. Entering commits that the call has started, and refuses one that already has."""

    call: ToolCall

    def __init__(
        self,
        handle: Handle,
        call: ToolCall | PendingCall | str,
        propagate: bool,
        turn: int | None,
        step: int | None,
    ) -> None:
        super().__init__(handle)
        self._call_id = _id_of(call)
        self._propagate = propagate
        self._turn, self._step = turn, step
        self._answered = False
        self._refusal: TetherError | None = None

    async def __aexit__(
        self, type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if self._answered:
            self._is_open = False
            self._actor.open_scopes -= 1
            return False
        return await self._leave(error)

    async def _open(self) -> None:
        def start(snapshot: Snapshot) -> list[Draft[Any]]:
            call = self.call = _unstarted(snapshot, vocabulary.TOOL_CALL, self._call_id)
            return [
                Draft(vocabulary.TOOL_CALL, CallMark(call.id, call.name, turn=self._turn, step=self._step))
            ]

        await self._handle.write_planned(start)

    async def result(self, *output: object, is_error: bool = False, meta: JsonObject = EMPTY) -> Event:
        """Commit the result, even if cancellation is already pending.

        It passes through `sanitize`. Strings and blocks stand as they are; other values become JSON text.
        """
        message = Message.tool(self._call_id, *map(_as_content, output), is_error=is_error)
        payload = ToolMessage(message, turn=self._turn, step=self._step, meta=sanitize(meta))
        try:
            event = await self._keep(vocabulary.TOOL_RESULT, payload)
        except TetherError as error:
            # A refused payload is the tool's failure. A failed store is not, and the caller must hear of it.
            self._refusal = None if isinstance(error, ValueError) else error
            raise
        self._answered = True
        return event

    def _absorbs(self, error: BaseException) -> bool:
        return isinstance(error, Exception) and not self._propagate and error is not self._refusal

    def _closers(self, snapshot: Snapshot, error: BaseException | None) -> list[Draft[Any]]:
        if (index := find_call(snapshot.pending_calls, self._call_id)) is None:
            return []
        if isinstance(error, Exception) and error is not self._refusal:
            message = Message.tool(self._call_id, _describe(error), is_error=True)
            return [
                Draft(
                    vocabulary.TOOL_RESULT,
                    ToolMessage(message, turn=self._turn, step=self._step, code="exception"),
                )
            ]
        why = (
            "the tool gave none"
            if error is None
            else "the store failed"
            if error is self._refusal
            else "cancelled"
        )
        return [error_result(snapshot.pending_calls[index], why, self._turn, self._step)]
