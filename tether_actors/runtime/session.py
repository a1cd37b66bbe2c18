"""The handle that users hold."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from types import TracebackType
from typing import Any, TypeAlias, TypeVar

import attrs
import trio

from tether_actors.errors import ArgumentError, DelegationDepthError, ReentrantAppendError, TetherError
from tether_actors.log import editing
from tether_actors.log.calls import PendingCall
from tether_actors.log.catalog import Registration
from tether_actors.log.event import Draft, Event, Prepared, Replace, prepare_all
from tether_actors.log.event_type import EventType
from tether_actors.log.header import Header, Origin, child_header
from tether_actors.log.identity import SessionId
from tether_actors.log.journal import Journal, check_offset
from tether_actors.log.json_values import JsonObject, is_count
from tether_actors.log.messages import Block, Message, ToolCall
from tether_actors.log.repair import plan_repair
from tether_actors.log.snapshot import Snapshot
from tether_actors.log.vocabulary import draft_of, typed_message
from tether_actors.runtime.actor import Actor
from tether_actors.runtime.feeds import ActorFeed, Feed
from tether_actors.runtime.handle import Handle
from tether_actors.runtime.loading import load_events
from tether_actors.runtime.mailbox import Request
from tether_actors.runtime.supervisor import Closing, Supervisor
from tether_actors.runtime.tool import Tool
from tether_actors.runtime.turn import Turn
from tether_actors.stores.protocol import Parent

T = TypeVar("T")

Condition: TypeAlias = Callable[[Snapshot], object]
Branch: TypeAlias = tuple[Journal, Sequence[Event]]


@attrs.frozen
class SessionStatistics:
    next_offset: int
    queued_requests: int
    waiting_senders: int
    handles: int
    observers: int
    observer_lag: int


@trio.lowlevel.disable_ki_protection
def _holds(condition: Condition, snapshot: Snapshot) -> bool:
    verdict = condition(snapshot)
    if isinstance(verdict, Awaitable):
        getattr(verdict, "close", bool)()
        raise ArgumentError(
            "a condition must be a plain function: nothing may wait between it and the commit"
        )
    return bool(verdict)


def _check_count(name: str, value: int) -> None:
    if not is_count(value):
        raise ArgumentError(f"{name} must be an integer from 0 up, got {value!r:.40}")


def branching(
    origin: Origin,
    cut: Callable[[Snapshot], int],
    parent: Header,
    id: SessionId | str | None,
    name: str | None,
    metadata: JsonObject | None,
) -> Callable[[Journal], Branch]:
    """What to ask of the parent's log for a child that inherits from it."""
    header = child_header(parent, origin, 0, id, name, metadata)

    def branch(journal: Journal) -> Branch:
        at = cut(journal.snapshot())
        return journal.branch(attrs.evolve(header, inherited_event_count=at), at)

    return branch


async def start_branch(supervisor: Supervisor, parent_token: int, branch: Branch) -> "Session":
    child, rest = branch
    await load_events(child, rest)
    child.end_seed()
    parent = Parent(parent_token, child.header.inherited_event_count)
    return Session(supervisor, await supervisor.create(child, parent))


class Session(trio.abc.AsyncResource):
    """A handle of an open session. Every async method is a checkpoint; `Cancelled` means not committed."""

    __slots__ = ("__weakref__", "_actor", "_borrowed", "_closing", "_handle", "_supervisor")

    def __init__(self, supervisor: Supervisor, actor: Actor, borrowed: bool = False) -> None:
        self._supervisor = supervisor
        self._actor = actor
        self._handle = Handle(actor)
        self._borrowed = borrowed
        self._closing: Closing | None = None

    @property
    def id(self) -> SessionId:
        return self._actor.journal.header.id

    @property
    def header(self) -> Header:
        return self._actor.journal.header

    def _write(self, batch: list[Prepared], key: str | None, condition: Condition | None) -> Awaitable[Any]:
        request = Request(self._handle.lane_to_write(), batch, key)
        if condition is not None:
            request.decide = lambda journal: batch if _holds(condition, journal.snapshot()) else None
        return self._actor.mailbox.call(request)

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
        event: Event = (await self._write([new], key, None))[0]
        return event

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
        return await self._write(prepare_all(drafts, key, self._handle.limit), key, condition) or []

    async def add(
        self, *messages: Message, key: str | None = None, condition: Condition | None = None
    ) -> list[Event]:
        """`append_many` for messages, each as the event type of its role."""
        batch = []
        for message in messages:
            type, data = typed_message(message)
            batch.append(Prepared(type, data, None, (), key, self._handle.limit))
        return await self._write(batch, key, condition) or []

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
    ) -> "Session":
        """A new session that shares the first `at` events (all, by default), with what was open closed."""

        def cut(snapshot: Snapshot) -> int:
            return snapshot.next_offset if at is None else check_offset("at", at, snapshot.next_offset)

        return await self._branch(branching("fork", cut, self.header, id, name, metadata))

    @trio.lowlevel.enable_ki_protection
    async def spawn(
        self,
        *,
        inherit: bool = False,
        id: SessionId | str | None = None,
        name: str | None = None,
        metadata: JsonObject | None = None,
    ) -> "Session":
        """A sub-agent's session: empty, or with this history up to the first message with a pending call."""
        context = self._actor.context
        if self.header.delegation_depth >= (limit := context.settings.max_delegation_depth):
            raise DelegationDepthError(f"session {self.id} is at the host's max_delegation_depth of {limit}")

        def cut(snapshot: Snapshot) -> int:
            return min((call.seq for call in snapshot.pending_calls), default=snapshot.next_offset)

        if inherit:
            return await self._branch(branching("spawn", cut, self.header, id, name, metadata))
        self._handle.lane()
        child = Journal(child_header(self.header, "spawn", None, id, name, metadata), context.catalog)
        with context.operation():
            return Session(
                self._supervisor, await self._supervisor.create(child, Parent(self._actor.token, 0))
            )

    async def _branch(self, branch: Callable[[Journal], Branch]) -> "Session":
        with self._actor.context.operation():
            return await start_branch(self._supervisor, self._actor.token, await self._handle.read(branch))

    async def repair(self) -> list[Event]:
        """Answer the pending calls that are not parked, and close the open step and turn."""
        return await self._handle.write_planned(plan_repair)

    def turn(self, *inputs: Message, key: str | None = None) -> Turn:
        """One run of the agent. The inputs commit with its start; a second turn waits for the first."""
        return Turn(self._handle, inputs, key)

    def tool(self, call: ToolCall | PendingCall | str, *, propagate: bool = False) -> Tool:
        """Run a pending call outside any step, such as a parked one. One that has started is refused."""
        return Tool(self._handle, call, propagate, None, None)

    async def compact(
        self, summarise: Callable[[list[Message]], Awaitable[str]], *, keep: int
    ) -> Event | None:
        """Put a summary in place of the older messages, if any, keeping at least the last `keep`.

        The session goes on serving while `summarise` runs.
        """
        _check_count("keep", keep)
        self._handle.lane_to_write()
        span = editing.compactable(await self.snapshot(), keep)
        if not span:
            return None
        if not isinstance(summarising := summarise([entry.message for entry in span]), Awaitable):
            raise ArgumentError("summarise must be an async function")
        summary = await summarising
        (event,) = await self._handle.write_planned(lambda now: editing.plan_compaction(now, span, summary))
        return event

    async def rewind(self, to: int, *messages: Message) -> list[Event]:
        """Hide the message at seq `to` and all after it, and add the new ones, in one commit."""
        added = prepare_all(map(draft_of, messages), None, self._handle.limit)
        return await self._handle.write_planned(lambda now: editing.plan_rewind(now, to), added)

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
        self._handle.lane()
        observers = self._supervisor.observers_of(self._actor)
        added = observers.add(observer)
        return Registration(lambda: observers.remove(added))

    async def settle(self) -> None:
        """Wait until every observer has finished with the events appended before this call."""
        if self._actor.context.observed_here() is not None:
            raise ReentrantAppendError("an observer cannot wait for observers")
        await self._handle.read(id)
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
        return self._closing is not None and self._closing.done.is_set()

    def statistics(self) -> SessionStatistics:
        actor, queue = self._actor, self._actor.mailbox.requests.statistics()
        observers, lag = (0, 0) if actor.observers is None else (len(actor.observers), actor.observers.lag)
        return SessionStatistics(
            actor.offset, queue.current_buffer_used, queue.tasks_waiting_send, actor.handles, observers, lag
        )

    @trio.lowlevel.enable_ki_protection
    async def _close(self) -> None:
        if self._borrowed:
            return
        if self._closing is None:
            self._handle.closed = True
            self._closing = self._supervisor.close_handle(self._actor)
        await self._supervisor.wait_closed(self._closing)
        self._handle.raise_failure()
        error, self._closing.error = self._closing.error, None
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
