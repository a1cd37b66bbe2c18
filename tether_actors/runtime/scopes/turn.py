"""The scopes of a turn and of a step."""

from collections.abc import Sequence
from types import TracebackType
from typing import Any

import attrs
import trio

from tether_actors.errors import (
    DuplicateTurnError,
    KeyConflictError,
    TurnError,
)
from tether_actors.log.fold.calls import PendingCall, is_async
from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.fold.work import UNFINISHED
from tether_actors.log.plans import editing, inbox
from tether_actors.log.plans.repair import error_result, plan_repair
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import Draft, Event, Prepared, prepare_all
from tether_actors.log.values.identity import check_label, now_ms
from tether_actors.log.values.json_values import MAX_SAFE_INTEGER
from tether_actors.log.values.messages import CallPlace, Message, Usage, is_blank
from tether_actors.log.values.sanitize import sanitize
from tether_actors.log.values.vocabulary import AssistantMessage, Chunk, StepBoundary
from tether_actors.runtime.actor.handle import Handle
from tether_actors.runtime.actor.requests import Plan
from tether_actors.runtime.actor.turn_lock import TurnLock
from tether_actors.runtime.common.nesting import Frame
from tether_actors.runtime.scopes.scope import Scope, describe, is_failure
from tether_actors.runtime.scopes.tool import AnyCall, Tool, marking, unstarted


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
        self._parked: set[CallPlace] = set()
        self._frame: Frame | None = None
        self._last_step: Step | None = None

    def step(self, *, keep_partial: bool = True) -> "Step":
        """One request to the model, and the tool calls that its reply makes.

        With `keep_partial`, text that was streamed stays as a message if the step ends with no reply.
        """
        self._check_open(vocabulary.STEP_START)
        return Step(self._handle, self, keep_partial)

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
        lock = actor.turn_lock = actor.turn_lock or TurnLock()
        self._frame = await lock.acquire()
        if actor.journal.fold.position.turn is not None:  # No scope stands behind it any more.
            await self._handle.write_planned(lambda log: [] if log.open_turn is None else plan_repair(log))
        events = await actor.mailbox.call(Plan(self._handle.writable(), self._start))
        self.seq = events[0].seq

    def _start(self, journal: Journal) -> list[Prepared]:
        self._refuse_duplicate(journal)
        if self._actor.service is not None and journal.fold.work.rest == "stopped":
            raise TurnError(vocabulary.TURN_START.name, journal.fold.length, "the session has been stopped")
        self.number = max(journal.fold.position.last_turn, 0) + 1
        start = vocabulary.TurnStart(self.number, served=self._actor.service is not None)
        # Input must not come between a call that is about to be resumed and its result.
        is_resuming = journal.fold.work.is_unfinished and any(call.resumable for call in journal.fold.pending)
        drafts = [] if is_resuming and not self._inputs else inbox.plan_delivery(journal.snapshot(), "turn")
        # The input has passed its sender's limit, and must not keep every turn from opening here.
        queued = prepare_all(drafts, None, MAX_SAFE_INTEGER)
        return [Prepared(vocabulary.TURN_START, start, key=self._key), *queued, *self._inputs]

    def _unanswered(self, snapshot: Snapshot, since: int, error: BaseException | None) -> list[Draft[Any]]:
        """Results for the calls made since an offset, and the end of the step if one is open."""
        why = "the run failed" if is_failure(error) else "cancelled" if error else "the run ended first"
        step = snapshot.open_step
        drafts = [
            error_result(snapshot, call, why, self.number, step)
            for call in snapshot.pending_calls
            # One that we parked may be running by now, in a scope of its own.
            if call.seq > since
            and call.state != "parked"
            and not call.resumable
            and not (is_async(call.call) and (error is None or call.place in self._actor.running_calls))
            and not (call.state == "started" and call.place in self._parked)
        ]
        if step is not None:
            drafts.append(Draft(vocabulary.STEP_END, StepBoundary(self.number, step)))
        return drafts

    def _closers(self, snapshot: Snapshot, error: BaseException | None) -> list[Draft[Any]]:
        if snapshot.open_turn != self.number:
            return []
        is_stopping, detail = state_of(snapshot).work.is_stopping, None
        if is_stopping:
            reason = "cancelled"
        elif error is None:
            parked = any(call.state == "parked" and call.seq > self.seq for call in snapshot.pending_calls)
            reason = self.reason or ("parked" if parked else "completed")
        elif is_failure(error):
            reason, detail = "error", describe(error)
        elif self._is_suspended_by(error):
            reason = "suspended"
        else:
            reason = self.reason or "cancelled"
        drafts = self._unanswered(snapshot, self.seq, error)
        if reason not in UNFINISHED:
            since = -1 if is_stopping else self.seq
            drafts[:0] = inbox.plan_abandoning(
                snapshot, "the run ended first", self._actor.running_calls, since
            )
        return [
            *drafts,
            Draft(vocabulary.TURN_END, vocabulary.TurnEnd(self.number, sanitize(reason), detail)),
        ]

    def _is_suspended_by(self, error: BaseException) -> bool:
        is_exit = BaseExceptionGroup("", [error]).subgroup((KeyboardInterrupt, SystemExit)) is not None
        return self._actor.service == "suspending" or (self._actor.service is not None and is_exit)

    def _has_closed(self, scope: object) -> bool:
        return scope is self or (
            isinstance(scope, Scope) and scope._turn_number == self.number and not scope._is_open
        )

    def _after(self) -> None:
        if self._frame is not None and self._actor.turn_lock is not None:
            self._actor.turn_lock.release(self._frame)


class Step(Scope):
    """`snapshot` is the session as the step began: what to send to the model."""

    number: int
    snapshot: Snapshot

    def __init__(self, handle: Handle, turn: Turn, keep_partial: bool) -> None:
        super().__init__(handle, turn.number)
        self._turn = turn
        self._keep_partial = keep_partial
        # Its own, so that a lost chunk stops the stream and cannot cost the reply.
        self._stream = Handle(handle.actor)
        self._streamed: list[str] = []
        self._has_begun = False

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(
        self, type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._leave(error)

    async def _open(self) -> None:
        self._turn._check_open(vocabulary.STEP_START)
        last = self._turn._last_step
        if (
            last is not None and not last._is_open and last in self._actor.life.unfinished
        ):  # Its end was not stored.
            await last._leave(None)

        request = Plan(self._handle.writable(), self._start)
        request.on_staged = self._look
        self._seq = (await self._actor.mailbox.call(request))[-1].seq
        self._turn._last_step = self

    def _start(self, journal: Journal) -> list[Prepared]:
        self.snapshot = snapshot = journal.snapshot()
        if journal.fold.work.is_stopping:
            raise TurnError(vocabulary.STEP_START.name, snapshot.next_offset, "the turn has been stopped")
        self.number = max(journal.fold.position.last_step, 0) + 1
        drafts = [
            *inbox.plan_abandoning(snapshot, "it was not resumed", self._actor.running_calls),
            *inbox.plan_delivery(snapshot, "step"),
            Draft(vocabulary.STEP_START, StepBoundary(self._turn.number, self.number)),
        ]
        return prepare_all(drafts, None, MAX_SAFE_INTEGER)

    def _look(self, journal: Journal) -> None:
        if (staged := journal.staged_snapshot()).next_offset > self.snapshot.next_offset + 1:
            self.snapshot = staged

    async def stream(self, *deltas: str | Chunk) -> None:
        """Queue pieces of the reply. It waits only while the mailbox is full, never for the store."""
        await trio.lowlevel.checkpoint()
        self._check_open(vocabulary.ASSISTANT_CHUNK)
        for delta in deltas:
            if isinstance(delta, Chunk):
                chunk = attrs.evolve(delta, turn=self._turn.number, step=self.number)
            else:
                chunk = Chunk(delta, turn=self._turn.number, step=self.number)
            new = Prepared(vocabulary.ASSISTANT_CHUNK, chunk, max_bytes=self._handle.limit)
            new.time = now_ms()
            request = self._stream.unawaited(new)
            # Until the first token is on its way, nothing waits: that is what a user is waiting for.
            if not (self._has_begun and self._actor.mailbox.linger(request)):
                await self._actor.mailbox.put(request)
                self._has_begun |= chunk.is_token
            if chunk.kind == "text" and self._keep_partial:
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
            turn=self._turn.number,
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
        return Tool(self._handle, call, propagate, resumable, self._turn.number, self.number)

    async def park(self, call: AnyCall) -> Event:
        """Set a call aside for approval. It stays pending until `session.tool(call)` runs it."""
        self._check_open(vocabulary.TOOL_PARK)

        chosen: list[PendingCall] = []

        def mark(snapshot: Snapshot) -> list[Draft[Any]]:
            chosen.append(unstarted(snapshot, vocabulary.TOOL_PARK, call))
            return marking(snapshot, vocabulary.TOOL_PARK, chosen[0], self._turn.number, self.number)

        (event,) = await self._handle.write_planned(mark)
        self._turn._parked.add(chosen[0].place)
        return event

    def _is_current(self, snapshot: Snapshot) -> bool:
        return (snapshot.open_turn, snapshot.open_step) == (self._turn.number, self.number)

    def _closers(self, snapshot: Snapshot, error: BaseException | None) -> list[Draft[Any]]:
        if not self._is_current(snapshot):
            return []
        drafts = self._turn._unanswered(snapshot, self._seq, error)
        # JSON takes up to six bytes a character, and too large a message would keep the step from closing.
        if not is_blank(text := "".join(self._streamed)[: max(0, self._handle.limit - 200) // 6]):
            cut_short = AssistantMessage(
                Message.assistant(text), turn=self._turn.number, step=self.number, interrupted=True
            )
            drafts.insert(-1, self._placed(cut_short, snapshot))
            if (problem := self._why_unwanted(snapshot)) is not None:
                drafts.insert(-1, editing.hiding(snapshot.next_offset + len(drafts) - 2, problem))
        return drafts
