"""The handle that users hold."""

import contextvars
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import attrs
import trio

from tether_actors.errors import (
    ArgumentError,
    ReentrantAppendError,
    SurfaceError,
    TetherError,
    warn,
)
from tether_actors.log.fold.calls import PendingCall
from tether_actors.log.fold.catalog import Registration
from tether_actors.log.fold.journal import Journal, check_offset
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.plans import editing, inbox
from tether_actors.log.plans.repair import plan_repair
from tether_actors.log.values.event import Draft, Event, Prepared, Replace, prepare_all
from tether_actors.log.values.event_type import EventType
from tether_actors.log.values.header import Header, child_header
from tether_actors.log.values.identity import LabelChanges, SessionId, checked_changes
from tether_actors.log.values.json_values import JsonObject, is_count
from tether_actors.log.values.messages import Block, Message, ToolCall
from tether_actors.log.values.vocabulary import (
    HISTORY_RETRACT,
    draft_of,
    typed_message,
)
from tether_actors.runtime.actor.actor import Actor
from tether_actors.runtime.actor.attachments import Attachment
from tether_actors.runtime.actor.handle import Handle
from tether_actors.runtime.actor.life import Reference
from tether_actors.runtime.actor.requests import Plan, Write
from tether_actors.runtime.common.nesting import detached_context
from tether_actors.runtime.common.reports import source_of
from tether_actors.runtime.host import children
from tether_actors.runtime.lifecycle.supervisor import Supervisor
from tether_actors.runtime.reading.feeds import ActorFeed, Feed
from tether_actors.runtime.reading.loading import with_pauses
from tether_actors.runtime.scopes.calls import park
from tether_actors.runtime.scopes.children import branching, finish_branch, spawned_header
from tether_actors.runtime.scopes.tool import Tool
from tether_actors.runtime.scopes.turn import Turn
from tether_actors.runtime.serving.inputs import enqueue_on

if TYPE_CHECKING:
    from tether_actors.runtime.host.host import Host

T = TypeVar("T")

Condition: TypeAlias = Callable[[Snapshot], object]


@attrs.frozen
class SessionStatistics:
    next_offset: int
    queued_requests: int
    waiting_senders: int
    handles: int
    observers: int
    observer_lag: int


@trio.lowlevel.disable_ki_protection
def _decide(function: Callable[[Snapshot], T], snapshot: Snapshot) -> T:
    verdict = function(snapshot)
    if isinstance(verdict, Awaitable):
        if inspect.iscoroutine(verdict):
            verdict.close()
        raise ArgumentError(
            "a condition or a plan must be a plain function: nothing may wait between it and the commit"
        )
    return verdict


def _check_count(name: str, value: int) -> None:
    if not is_count(value):
        raise ArgumentError(f"{name} must be an integer from 0 up, got {value!r:.40}")


def subscribe(
    supervisor: Supervisor,
    actor: Actor,
    observer: Callable[["Session", Event], object],
    variables: contextvars.Context,
    subscriber: Handle | None = None,
) -> Callable[[], None]:
    """Gives the way to unsubscribe."""
    observers = actor.observed()
    added = observers.add(observer, Session(supervisor, actor, None), variables, subscriber)
    return lambda: observers.remove(added)


def attach(
    supervisor: Supervisor,
    actor: Actor,
    function: Callable[["Session"], Awaitable[object]],
    variables: contextvars.Context,
) -> Callable[[], None]:
    """Gives the way to detach."""

    async def run(closing: trio.Event) -> None:
        session = Session(supervisor, actor, None)
        session._closed = closing
        await function(session)

    attachments, added = actor.attached(), Attachment(run, source_of("attach", function), variables)
    attachments.add(added)
    return lambda: attachments.remove(added)


def _close_dropped(supervisor: Supervisor, actor: Actor, hold: Reference) -> None:
    """The garbage collector may call this anywhere, in any thread."""

    def close() -> None:
        if actor.context.is_open:
            supervisor.let_go(actor, hold)

    if actor.context.is_open:
        with suppress(trio.RunFinishedError):
            actor.context.trio_token.run_sync_soon(close)
        warn(f"a handle of session {actor.life.id} was dropped while it was open", ResourceWarning)


class Session(trio.abc.AsyncResource):
    """A handle of an open session. Every async method is a checkpoint; `Cancelled` means not committed."""

    __slots__ = ("__weakref__", "_actor", "_closed", "_handle", "_hold", "_supervisor")

    def __init__(self, supervisor: Supervisor, actor: Actor, hold: Reference | None) -> None:
        """With no `hold`, it is lent: it keeps nothing open, and closing it does nothing."""
        self._supervisor = supervisor
        self._actor = actor
        self._handle = Handle(actor)
        self._hold = hold
        self._closed: trio.Event | None = None
        if hold is not None:
            self._handle.on_drop = lambda: _close_dropped(supervisor, actor, hold)

    @property
    def id(self) -> SessionId:
        return self._actor.journal.header.id

    @property
    def header(self) -> Header:
        return self._actor.journal.header

    @property
    def host(self) -> "Host":
        """The host that has this session open."""
        host: Host = self._actor.context.host
        return host

    def _write(
        self, batch: list[Prepared], key: str | None, condition: Condition | None
    ) -> Awaitable[list[Event]]:
        run = self._handle.writable()
        if condition is None:
            return self._actor.mailbox.call(Write(run, batch, key))

        def decide(journal: Journal) -> list[Prepared]:
            if key is not None and journal.keyed(key):
                return batch
            return batch if _decide(condition, journal.snapshot()) else []

        return self._actor.mailbox.call(Plan(run, decide, key))

    async def transact(self, plan: Callable[[Snapshot], Iterable[Draft[Any]]]) -> list[Event]:
        """Append what `plan(snapshot)` gives, all or none, with nothing between it and the commit."""
        return await self._handle.write_planned(lambda snapshot: _decide(plan, snapshot))

    async def append(
        self,
        type: EventType[T],
        data: T,
        *,
        replace: Replace | None = None,
        sources: Iterable[int] = (),
        key: str | None = None,
    ) -> Event:
        """Append one event, and return once the store has it. A repeated `key` returns the first event."""
        new = Prepared(type, data, replace, sources, key, self._handle.limit)
        return (await self._write([new], key, None))[0]

    async def append_if(
        self,
        type: EventType[T],
        data: T,
        condition: Condition,
        *,
        replace: Replace | None = None,
        sources: Iterable[int] = (),
        key: str | None = None,
    ) -> Event | None:
        """Append if `condition(snapshot)` holds, with nothing between it and the commit; else give None."""
        events = await self._write(
            [Prepared(type, data, replace, sources, key, self._handle.limit)], key, condition
        )
        return events[0] if events else None

    async def append_many(
        self, drafts: Iterable[Draft[Any]], *, key: str | None = None, condition: Condition | None = None
    ) -> list[Event]:
        """Append all the drafts or none. The list is empty if the condition does not hold."""
        return await self._write(prepare_all(drafts, key, self._handle.limit), key, condition)

    async def add(
        self, *messages: Message, key: str | None = None, condition: Condition | None = None
    ) -> list[Event]:
        """`append_many` for messages, each as the event type of its role."""
        batch = []
        for message in messages:
            type, data = typed_message(message)
            batch.append(Prepared(type, data, None, (), key, self._handle.limit))
        return await self._write(batch, key, condition)

    def append_nowait(
        self,
        type: EventType[T],
        data: T,
        *,
        replace: Replace | None = None,
        sources: Iterable[int] = (),
        key: str | None = None,
    ) -> None:
        """Queue an event, or raise `trio.WouldBlock`. If it fails later, this handle's next call says so."""
        new = Prepared(type, data, replace, sources, key, self._handle.limit)
        self._actor.mailbox.put_nowait(self._handle.unawaited(new))

    async def enqueue(
        self,
        *messages: Message,
        key: str | None = None,
        when: Literal["step", "turn"] = "step",
        at: datetime | None = None,
        every: timedelta | None = None,
    ) -> Event:
        """Durably queue input for the next step, or the next turn. With no messages, it is a wake-up.

        With `at` it is held until then. With `every`, which needs a key, it comes again and again.
        """
        return await enqueue_on(self._handle, inbox.new_input(messages, when, key, at, every), key)

    async def withdraw(self, seq: int) -> bool:
        """Take back the input or the timer that was queued at `seq`. False if it no longer waits."""
        _check_count("seq", seq)
        return bool(await self._handle.write_planned(lambda now: inbox.plan_withdrawal(now, seq)))

    async def snapshot(self) -> Snapshot:
        """The session after every append that was queued before this call."""
        snapshot: Snapshot = await self._handle.read(Journal.snapshot)
        return snapshot

    async def messages(self) -> list[Message]:
        snapshot: Snapshot = await self._handle.read(Journal.snapshot)
        return snapshot.messages()

    @trio.lowlevel.enable_ki_protection
    async def fork(
        self,
        at: int | None = None,
        *,
        id: SessionId | str | None = None,
        name: str | None = None,
        metadata: JsonObject | None = None,
        labels: LabelChanges | None = None,
    ) -> "Session":
        """A new session that shares the first `at` events (all, by default), with what was open closed."""

        def cut(snapshot: Snapshot) -> int:
            return snapshot.next_offset if at is None else check_offset("at", at, snapshot.next_offset)

        labels = checked_changes(labels)
        with self._actor.context.operation():
            header = child_header(self.header, "fork", 0, id, name, metadata)
            child = await finish_branch(await self._handle.read(branching(header, cut)))
            return Session(
                self._supervisor,
                *await children.create_child(self._supervisor, self._actor.token, child, labels),
            )

    @trio.lowlevel.enable_ki_protection
    async def spawn(
        self,
        *,
        inherit: bool = False,
        id: SessionId | str | None = None,
        name: str | None = None,
        metadata: JsonObject | None = None,
        call: ToolCall | PendingCall | str | None = None,
        labels: LabelChanges | None = None,
    ) -> "Session":
        """A sub-agent's session: empty, or with this history up to the first message with a pending call.

        With `call`, it is the child that serves that pending call: the same one, however often one asks.
        """
        context, supervisor = self._actor.context, self._supervisor
        header = spawned_header(self._actor, inherit, id, name, metadata)
        labels = checked_changes(labels)
        self._handle.usable()
        with context.operation():
            if call is None:
                return Session(supervisor, *await children.spawn(supervisor, self._handle, header, labels))
            held = await children.spawn_for(
                supervisor, self._handle, header, labels, call, has_id=id is not None
            )
            return Session(supervisor, *held)

    async def repair(self) -> list[Event]:
        """Close the open step and turn, and answer the calls that are not parked, approved or resumable."""
        return await self._handle.write_planned(plan_repair)

    def turn(self, *inputs: Message, key: str | None = None) -> Turn:
        """One run of the agent. The inputs commit with its start; a second turn waits for the first."""
        return Turn(self._handle, inputs, key)

    async def park(self, call: ToolCall | PendingCall | str, *, expires: float | None = None) -> Event | None:
        """`step.park`, for a call of `turn.calls`."""
        return await park(self._handle, call, expires)

    def tool(
        self, call: ToolCall | PendingCall | str, *, propagate: bool = False, resumable: bool = False
    ) -> Tool:
        """Run a pending call outside any step, such as one of `turn.calls`.

        One that has started is refused, unless it is `resumable`, then and now, and no scope is running it.
        """
        return Tool(self._handle, call, propagate, resumable, None, None)

    async def compact(
        self, summarise: Callable[[list[Message]], Awaitable[str]], *, keep: int
    ) -> Event | None:
        """Put a summary in place of the older messages, if any, keeping at least the last `keep`.

        The session stays open and goes on serving while `summarise` runs.
        The open run's request is kept.
        """
        _check_count("keep", keep)
        self._handle.writable()
        span = editing.compactable(await self.snapshot(), keep)
        if not span:
            return None
        summarising = summarise([entry.message for entry in span])
        if not isinstance(summarising, Awaitable):
            raise ArgumentError("summarise must be an async function")
        with self._supervisor.keeping_open(self._actor):
            summary = await summarising
            (event,) = await self._handle.write_planned(
                lambda now: editing.plan_compaction(now, span, summary)
            )
        return event

    async def rewind(self, to: int, *messages: Message) -> list[Event]:
        """Hide the message at seq `to` and all after it, and add the new ones, in one commit.

        If a summary or another edit hides that message, the surface goes back to what it was just before it.
        """
        added = prepare_all(map(draft_of, messages), None, self._handle.limit)
        with suppress(SurfaceError):
            return await self._handle.write_planned(lambda now: editing.plan_rewind(now, to), added)
        if not editing.is_behind_an_edit(await self.snapshot(), to):
            raise SurfaceError(
                HISTORY_RETRACT.name, None, f"seq {to!r:.40} is not on the surface or in the transcript"
            )
        return await self._check_out(to, added)

    async def checkout(self, offset: int) -> Event:
        """Bring back what the model saw at an offset, in one event that copies no message."""
        return (await self._check_out(offset, []))[0]

    async def _check_out(self, offset: int, added: list[Prepared]) -> list[Event]:
        self._handle.writable()
        earlier = await self._handle.read(
            lambda log: log.branch(self.header, check_offset("offset", offset, log.fold.length))
        )
        await with_pauses(earlier.replay())
        return await self._handle.write_planned(
            lambda now: editing.plan_checkout(now, earlier.snapshot()), added
        )

    async def shorten(self, seq: int, *content: Block | str) -> Event:
        """Give the visible tool result at `seq` other content."""
        _check_count("seq", seq)
        (event,) = await self._handle.write_planned(lambda now: editing.plan_shortening(now, seq, content))
        return event

    async def offload_media(self, seq: int | None = None, *, keep: int = 0) -> Event | None:
        """Stop sending media, if any, all but the newest `keep`: in one message, or in all."""
        _check_count("keep", keep)
        events = await self._handle.write_planned(lambda now: editing.plan_offload(now, keep, seq))
        return events[0] if events else None

    @trio.lowlevel.enable_ki_protection
    def observe(self, observer: Callable[["Session", Event], object]) -> Registration:
        """Call `observer`, plain or async, with each later event, until it or the session is closed."""
        self._handle.usable()
        return Registration(
            subscribe(self._supervisor, self._actor, observer, detached_context(), self._handle)
        )

    async def settle(self) -> None:
        """Wait until every observer has finished with the events appended before this call."""
        if self._actor.context.observing.around() is not None:
            raise ReentrantAppendError("an observer cannot wait for observers")
        await self._handle.read(lambda journal: None)
        if self._actor.observers is not None:
            await self._actor.observers.settle()

    @asynccontextmanager
    async def follow(self, start: int = 0) -> AsyncIterator[Feed]:
        """The events from offset `start`, and then each new one, until this handle is closed."""
        check_offset("start", start, await self._handle.read(lambda journal: journal.fold.length))
        with self._actor.context.changes.watch(self._actor.token) as changed:
            feed = ActorFeed(start, changed, self._actor, self._has_closed)
            try:
                yield feed
            finally:
                feed._leave()

    def _has_closed(self) -> bool:
        return self._closed is not None and self._closed.is_set()

    def statistics(self) -> SessionStatistics:
        actor, queue = self._actor, self._actor.mailbox.requests.statistics()
        observers, lag = (0, 0) if actor.observers is None else (len(actor.observers), actor.observers.lag)
        return SessionStatistics(
            actor.offset,
            queue.current_buffer_used,
            queue.tasks_waiting_send,
            actor.life.holds,
            observers,
            lag,
        )

    @trio.lowlevel.enable_ki_protection
    async def _close(self) -> None:
        if (hold := self._hold) is None:
            return
        if self._closed is None:
            self._handle.closed = True
            self._closed = self._supervisor.let_go(self._actor, hold)
        await self._supervisor.wait_closed(self._closed)
        self._handle.raise_failure()
        error, hold.error = hold.error, None
        if error is not None:
            raise error

    async def aclose(self) -> None:
        """Close this handle once its queued writes are stored. It completes under cancellation."""
        await self._close()
        await trio.lowlevel.checkpoint()

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(
        self, type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            return await self.aclose()
        # Neither a `Cancelled` nor a failure that `host.errors` already has should replace the body's error.
        with suppress(TetherError):
            await self._close()
        return None

    def __repr__(self) -> str:
        return f"<Session {self.header.name or self.id!s}>"
