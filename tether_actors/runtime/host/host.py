"""The host: the way to sessions."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Literal, TypeAlias, TypeVar

import attrs
import trio

from tether_actors.errors import ArgumentError, SessionExistsError, SessionNotFoundError
from tether_actors.log.fold.catalog import Catalog, Registration
from tether_actors.log.fold.journal import Journal, check_offset
from tether_actors.log.fold.reducer import Reducer
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.plans.erasure import Eraser
from tether_actors.log.values.event import Event
from tether_actors.log.values.event_type import EventType
from tether_actors.log.values.gist import check_title
from tether_actors.log.values.header import Header, Origin, child_header
from tether_actors.log.values.identity import (
    LabelChanges,
    Labels,
    SessionId,
    SessionRef,
    checked_changes,
    checked_labels,
    id_and_name,
)
from tether_actors.log.values.json_values import JsonObject, is_count
from tether_actors.log.values.messages import Message
from tether_actors.log.values.vocabulary import ENQUEUE, Enqueue
from tether_actors.log.values.words import MAX_HITS, Hit, Query
from tether_actors.runtime.actor.posts import post_record
from tether_actors.runtime.common.nesting import detached_context
from tether_actors.runtime.common.reports import ErrorReport
from tether_actors.runtime.host import control, forgetting, restoring
from tether_actors.runtime.host.children import fork_stored
from tether_actors.runtime.host.serving import Server, Servers
from tether_actors.runtime.host.session import Session, attach, subscribe
from tether_actors.runtime.host.supervisor import Supervisor
from tether_actors.runtime.reading import reducing
from tether_actors.runtime.reading.feeds import Feed, StoreFeed
from tether_actors.runtime.reading.loading import with_pauses
from tether_actors.runtime.reading.trees import tree_of
from tether_actors.stores.values import Selection, SessionInfo

T = TypeVar("T")

Path: TypeAlias = str | os.PathLike[str]


@attrs.frozen
class HostStatistics:
    open_sessions: int
    queued_requests: int
    observers: int
    cached_sessions: int
    cached_bytes: int
    errors_dropped: int


def _header_for(ref: SessionRef, metadata: JsonObject | None = None, cwd: Path | None = None) -> Header:
    id, name = id_and_name(ref)
    return Header(id=id, name=name if id is None else None, metadata=metadata, cwd=_as_text(cwd))


def _as_text(cwd: Path | None) -> str | None:
    if not isinstance(cwd, str | os.PathLike | None):
        raise ArgumentError(f"cwd must be a str or a path, not a {type(cwd).__name__}")
    return None if cwd is None else os.fspath(cwd)


def _check_time(name: str, time: int | None) -> None:
    if time is not None and not (type(time) is int and is_count(abs(time))):
        raise ArgumentError(f"{name} must be a Unix time in whole milliseconds, got {time!r:.40}")


class Host:
    """Get one from `open_host`. A `ref` is a session's id, the id's text, or its name."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._context = supervisor.context
        self._servers = Servers(supervisor)

    @property
    def catalog(self) -> Catalog:
        return self._context.catalog

    @property
    def errors(self) -> trio.MemoryReceiveChannel[ErrorReport]:
        """Failures that had no caller to go to. When it is full, later ones are only logged and counted."""
        return self._context.reporter.errors

    def report(
        self,
        source: str,
        exception: BaseException,
        *,
        session_id: SessionId | None = None,
        seq: int | None = None,
    ) -> None:
        """Send a failure of your own background work to `errors` and to `logging`."""
        self._context.reporter.report(session_id, seq, source, exception)

    @trio.lowlevel.enable_ki_protection
    async def create(
        self,
        *,
        id: SessionId | str | None = None,
        name: str | None = None,
        metadata: JsonObject | None = None,
        cwd: str | os.PathLike[str] | None = None,
        seed: Iterable[Event] | None = None,
        labels: Labels | None = None,
    ) -> Session:
        """A new session. A `seed` is a whole log, whose events become the session's own."""
        header = Header(id=id, name=name, metadata=metadata, cwd=_as_text(cwd))
        return await self._create(header, () if seed is None else seed, checked_labels(labels))

    @trio.lowlevel.enable_ki_protection
    async def restore(
        self,
        header: Header,
        events: Iterable[Event],
        *,
        labels: LabelChanges | None = None,
        extend: bool = False,
    ) -> Session:
        """A new session with exactly this header and these events, as from an export.

        With `extend`, a stored session with this id and name only gains the events that it lacks.
        """
        return await self._create(header, events, checked_changes(labels), extend=extend)

    async def _create(
        self, header: Header, events: Iterable[Event], labels: LabelChanges, *, extend: bool = False
    ) -> Session:
        with self._context.operation():
            held = await restoring.restore(self._supervisor, header, events, labels, extend=extend)
            return Session(self._supervisor, *held)

    @trio.lowlevel.enable_ki_protection
    async def open(
        self,
        ref: SessionRef,
        *,
        create: bool = False,
        repair: bool = True,
        on_busy: Literal["raise", "wait", "takeover"] = "raise",
        labels: Labels | None = None,
        metadata: JsonObject | None = None,
        cwd: str | os.PathLike[str] | None = None,
    ) -> Session:
        """Claim a session, and repair it if its last owner did not let go cleanly.

        `labels`, `metadata` and `cwd` are for a session that this creates, and change none that exists.
        """
        if not create and (labels, metadata, cwd) != (None, None, None):
            raise ArgumentError("labels, metadata and cwd go with create=True")
        if on_busy not in ("raise", "wait", "takeover"):
            raise ArgumentError(f"on_busy must be 'raise', 'wait' or 'takeover', got {on_busy!r:.40}")
        new, labels = _header_for(ref, metadata, cwd) if create else None, checked_labels(labels)
        with self._context.operation():
            return Session(self._supervisor, *await self._supervisor.open(ref, new, repair, on_busy, labels))

    async def info(self, ref: SessionRef) -> SessionInfo:
        """A session's header and length, without reading its log."""
        with self._context.operation():
            await trio.lowlevel.checkpoint()
            return await self._supervisor.find(ref)

    @trio.lowlevel.enable_ki_protection
    async def read(self, ref: SessionRef, at: int | None = None) -> Snapshot:
        """A session as it is stored, or as it was at an offset. It claims and repairs nothing."""
        with self._context.operation():
            info = await self._supervisor.find(ref)
            if at is None:
                return await self._supervisor.inspect(info, info.next_offset, Journal.snapshot)
            check_offset("at", at, info.next_offset)
            prefix = await self._supervisor.inspect(info, at, lambda journal: journal.branch(info.header, at))
            await with_pauses(prefix.replay())
            return prefix.snapshot()

    @trio.lowlevel.enable_ki_protection
    async def fork(
        self,
        ref: SessionRef,
        at: int | None = None,
        *,
        id: SessionId | str | None = None,
        name: str | None = None,
        metadata: JsonObject | None = None,
        labels: LabelChanges | None = None,
    ) -> Session:
        """Fork a session without claiming it. Damage after the first `at` events is no bar."""
        supervisor, labels = self._supervisor, checked_changes(labels)
        with self._context.operation():
            info = await supervisor.find(ref)
            header = child_header(info.header, "fork", 0, id, name, metadata)
            return Session(supervisor, *await fork_stored(supervisor, info, header, at, labels))

    async def list_sessions(
        self,
        *,
        parent: SessionRef | None = None,
        origin: Origin | None = None,
        unattended: bool = False,
        limit: int | None = 100,
        before: SessionInfo | SessionRef | None = None,
        labels: Labels | None = None,
        cwd: str | os.PathLike[str] | None = None,
        roots: bool = False,
        updated_before: int | None = None,
        due: bool = False,
        order: Literal["created", "updated"] = "created",
    ) -> list[SessionInfo]:
        """Sessions, newest first. For the next page, give the last of this one as `before`."""
        if (limit is not None and not is_count(limit)) or origin not in (None, "fork", "spawn"):
            raise ArgumentError("limit must be an integer from 0 up, or None; origin 'fork', 'spawn' or None")
        if order not in ("created", "updated"):
            raise ArgumentError(f"order must be 'created' or 'updated', got {order!r:.40}")
        _check_time("updated_before", updated_before)
        context, find, labels = self._context, self._supervisor.find, checked_labels(labels)
        with context.operation():
            await trio.lowlevel.checkpoint()
            if before is not None and not isinstance(before, SessionInfo):
                before = await find(before)
            if parent is not None and not isinstance(parent, SessionId):
                parent = (await find(parent)).id
            selection = Selection(
                parent=parent,
                origin=origin,
                unattended=unattended,
                labels=labels,
                cwd=_as_text(cwd),
                roots=roots,
                status="due" if due else None,
                updated_before=updated_before,
                order=order,
                limit=limit,
            )
            if before is not None:
                selection = attrs.evolve(selection, before=selection.place_of(before))
            return await context.ask(context.store.list_sessions, selection)

    async def tree(self, ref: SessionRef, *, forks: bool = True) -> list[SessionInfo]:
        """A session and its descendants, each after its parent. Without `forks`, only its sub-agents."""
        with self._context.operation():
            await trio.lowlevel.checkpoint()
            root = await self._supervisor.find(ref, even_damaged=True)
            return await tree_of(self._context, root, forks=forks)

    @trio.lowlevel.enable_ki_protection
    async def update(
        self, ref: SessionRef, *, title: str | None = None, labels: LabelChanges | None = None
    ) -> SessionInfo:
        """Rename or label a session, whoever owns it. A label set to None goes, as does an empty title."""
        context, labels = self._context, checked_changes(labels)
        if title is not None:
            check_title(title)
        with context.operation():
            info = await self._supervisor.find(ref)
            await trio.lowlevel.checkpoint()
            await context.ask(context.store.update, info.token, title, labels, shield=True)
            self._supervisor.note_work(None)
            return await context.ask(context.store.find, info.id, None, shield=True) or info

    async def search(
        self, text: str, *, labels: Labels | None = None, within: SessionRef | None = None, limit: int = 20
    ) -> list[Hit]:
        """The messages that have all of these words, best first. `within` takes in descendants."""
        if not is_count(limit) or limit > MAX_HITS:
            raise ArgumentError(f"limit must be an integer from 0 to {MAX_HITS}, got {limit!r:.40}")
        labels = checked_labels(labels)
        with self._context.operation():
            await trio.lowlevel.checkpoint()
            root = None if within is None else await self._supervisor.find(within)
            if not Query(text).terms or not limit:
                return []
            return await self._context.store.search(text, labels, root.token if root else None, limit)

    @trio.lowlevel.enable_ki_protection
    async def delete(
        self,
        ref: SessionRef,
        *,
        cascade: bool = False,
        keep_forks: bool = False,
        updated_before: int | None = None,
    ) -> None:
        """Erase a closed session. One with descendants is refused, unless they are to go too, or be kept.

        With `updated_before`, it is also refused if any session that would go has a later append.
        """
        _check_time("updated_before", updated_before)
        with self._context.operation():
            info = await self._supervisor.find(ref, even_damaged=True)
            await forgetting.delete(self._supervisor, info, cascade, keep_forks, updated_before)

    @trio.lowlevel.enable_ki_protection
    async def erase_text(self, ref: SessionRef, text: str) -> int:
        """Put a marker in place of a text, in all that a session and its descendants hold.

        Gives the number of events changed. All who hold one must be closed.
        """
        eraser = Eraser(text)
        with self._context.operation():
            return await forgetting.erase_text(self._supervisor, await self._supervisor.find(ref), eraser)

    async def reduce(self, ref: SessionRef, reducer: Reducer[T]) -> T:
        """Fold a stored log, starting from its checkpoint, and leave a new checkpoint."""
        with self._context.operation():
            return await reducing.reduce_stored(self._context, await self._supervisor.find(ref), reducer)

    async def roll_up(self, ref: SessionRef) -> reducing.RollUp:
        """The statistics of a session and all its descendants."""
        with self._context.operation():
            return await reducing.roll_up(self._context, await self._supervisor.find(ref))

    @trio.lowlevel.enable_ki_protection
    async def post(self, ref: SessionRef, type: EventType[T], data: T, *, key: str | None = None) -> None:
        """Durably send an event to a session. Its owner, or its next opener, appends it exactly once."""
        await self._posting(ref, type, data, key)()

    def _posting(
        self, ref: SessionRef, type: EventType[T], data: T, key: str | None
    ) -> Callable[[], Awaitable[None]]:
        """Copies the payload now, and gives the rest of the work."""
        record = post_record(type, data, key, self._context.settings.max_event_bytes)

        async def send() -> None:
            with self._context.operation():
                token = (await self._supervisor.find(ref)).token
                await control.post(self._supervisor, token, record, control.inputs_in(type, data))

        return send

    @trio.lowlevel.enable_ki_protection
    async def enqueue(
        self,
        ref: SessionRef,
        *messages: Message,
        key: str | None = None,
        when: Literal["step", "turn"] = "step",
        create: bool = False,
        labels: Labels | None = None,
    ) -> None:
        """Durably queue input for a session, whoever owns it. `labels` are for one that this creates."""
        labels, send = checked_labels(labels), self._posting(ref, ENQUEUE, Enqueue(messages, when), key)
        try:
            await send()
        except SessionNotFoundError:
            if not create:
                raise
            with suppress(SessionExistsError):
                await (await self._create(_header_for(ref), (), labels)).aclose()
            await send()

    @trio.lowlevel.enable_ki_protection
    async def cancel(self, ref: SessionRef) -> None:
        """Stop a session and its spawned descendants, whoever runs them. They rest until new input comes."""
        with self._context.operation():
            await control.cancel(self._supervisor, await self._supervisor.find(ref))

    async def wait(self, ref: SessionRef) -> Snapshot:
        """The session, once it is neither due nor running."""
        with self._context.operation():
            return await control.wait(self._servers, await self._supervisor.find(ref))

    def serve(
        self,
        agent: Callable[[Session], Awaitable[object]],
        *,
        labels: Labels | None = None,
        limit: int = 100,
        attempts: int = 3,
    ) -> AbstractAsyncContextManager[None]:
        """Call `agent` for each session that is due. Leaving the block suspends the running turns."""
        if not callable(agent) or not (is_count(limit) and limit and is_count(attempts) and attempts):
            raise ArgumentError("serve takes an async function, and a limit and attempts from 1 up")
        return self._servers.serving(Server(self._servers, agent, checked_labels(labels), limit, attempts))

    @trio.lowlevel.enable_ki_protection
    def attach(self, function: Callable[[Session], Awaitable[object]]) -> Registration:
        """Run `function` beside every session that is or will be open here. Its feeds end as that closes."""
        self._context.check_open()
        supervisor, variables = self._supervisor, detached_context()
        return Registration(
            supervisor.accompany(lambda actor: attach(supervisor, actor, function, variables))
        )

    @asynccontextmanager
    async def follow(self, ref: SessionRef, start: int = 0, *, live: bool = True) -> AsyncIterator[Feed]:
        """The stored events from offset `start`, whoever owns the session and whatever their types.

        With `live=False` the feed ends where the log ended when it was entered.
        """
        info = await self.info(ref)
        check_offset("start", start, info.next_offset)
        with self._context.changes.watch(info.token) as changed:
            feed = StoreFeed(start, changed, self._context, info, None if live else info.next_offset)
            try:
                yield feed
            finally:
                feed._leave()

    @trio.lowlevel.enable_ki_protection
    def observe(self, observer: Callable[[Session, Event], object]) -> Registration:
        """Observe every session that is or will be open here, each in a task of its own."""
        self._context.check_open()
        supervisor, variables = self._supervisor, detached_context()
        return Registration(
            supervisor.accompany(lambda actor: subscribe(supervisor, actor, observer, variables))
        )

    def statistics(self) -> HostStatistics:
        running, cache = self._supervisor.running, self._supervisor.cache
        return HostStatistics(
            open_sessions=len(running),
            queued_requests=sum(actor.mailbox.requests.statistics().current_buffer_used for actor in running),
            observers=sum(len(actor.observers or ()) for actor in running),
            cached_sessions=len(cache),
            cached_bytes=cache.cached_bytes,
            errors_dropped=self._context.reporter.dropped,
        )
