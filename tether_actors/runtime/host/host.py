"""The host: the way to sessions."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from datetime import datetime, timedelta
from typing import Literal, TypeAlias, TypeVar, get_args

import attrs
import trio

from tether_actors.errors import (
    ArgumentError,
    CorruptSessionError,
    SessionNotFoundError,
    StoreError,
    check_seconds,
)
from tether_actors.log.fold.calls import PendingCall, split_key
from tether_actors.log.fold.catalog import Catalog, Registration
from tether_actors.log.fold.holding import blobs_from
from tether_actors.log.fold.journal import Journal, check_offset
from tether_actors.log.fold.reducer import Reducer
from tether_actors.log.fold.snapshot import Snapshot, held_by, holding, state_of
from tether_actors.log.fold.work import Status
from tether_actors.log.plans.attempts import Policy
from tether_actors.log.plans.erasure import Eraser
from tether_actors.log.plans.inbox import new_input
from tether_actors.log.values.budget import Budget
from tether_actors.log.values.event import Event
from tether_actors.log.values.event_type import EventType
from tether_actors.log.values.gist import check_title
from tether_actors.log.values.header import Header, Origin, child_header
from tether_actors.log.values.identity import (
    LabelChanges,
    Labels,
    SessionId,
    SessionRef,
    check_label,
    checked_changes,
    checked_labels,
    id_and_name,
)
from tether_actors.log.values.json_values import Invalid, JsonObject, is_count
from tether_actors.log.values.messages import Media, Message
from tether_actors.log.values.sanitize import as_content
from tether_actors.log.values.vocabulary import BUDGET_CHANGE, DECISION, Decision, Notice
from tether_actors.log.values.words import MAX_HITS, Hit, Query
from tether_actors.runtime.actor.letters import inputs_in, post_record
from tether_actors.runtime.common.blobs import fetch, load_blob
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.common.nesting import detached_context
from tether_actors.runtime.common.reports import ErrorReport
from tether_actors.runtime.host import restoring
from tether_actors.runtime.host.children import fork_stored
from tether_actors.runtime.host.forgetting import Forgetter, family_of
from tether_actors.runtime.host.session import Session, attach, subscribe
from tether_actors.runtime.lifecycle.supervisor import Opened, Supervisor
from tether_actors.runtime.reading import reducing
from tether_actors.runtime.reading.feeds import Feed, StoreFeed
from tether_actors.runtime.reading.loading import LogCache, erased_since
from tether_actors.runtime.reading.trees import tree_of
from tether_actors.runtime.serving.dispatcher import Offer
from tether_actors.runtime.serving.handover import Handover
from tether_actors.runtime.serving.sending import Sender
from tether_actors.runtime.serving.stopping import Stopper
from tether_actors.runtime.serving.waiting import Wait
from tether_actors.runtime.serving.workers import Workers
from tether_actors.stores.values import Letter, NewSession, Selection, SessionInfo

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
    # The agents that are being called here.
    running: int
    # The sessions that are due for a `serve` block here and that no worker has, and for how many seconds the
    # oldest has been. They are counted about once a second.
    queued: int
    oldest_due_age: float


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


def _check_budget(budget: Budget | None) -> None:
    if not isinstance(budget, Budget | None):
        raise ArgumentError(f"budget must be a Budget, such as Budget(tokens=100_000); got {budget!r:.40}")


class Host:
    """Get one from `open_host`. A `ref` is a session's id, the id's text, or its name."""

    def __init__(
        self,
        context: Context,
        supervisor: Supervisor,
        workers: Workers,
        forgetter: Forgetter,
        cache: LogCache,
    ) -> None:
        self._context = context
        self._supervisor = supervisor
        self._workers = workers
        self._forgetter = forgetter
        self._cache = cache
        self._sender = Sender(context, supervisor)
        self._handover = Handover(context, supervisor, workers)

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
        context, supervisor = self._context, self._supervisor
        with context.operation():
            journal, given = await restoring.log_of(context, header, events)
            if extend:
                with suppress(SessionNotFoundError):
                    opened = await self._claim(
                        header.id, lambda: supervisor.open(header.id, None, True, "raise")
                    )
                    await restoring.extend(supervisor, opened, journal.snapshot(), given)
                    return Session(supervisor, *opened)
            parent = await restoring.shared_prefix(context, journal)
            return Session(supervisor, *await supervisor.create(journal, parent, labels))

    async def _claim(self, ref: SessionRef, opening: Callable[[], Awaitable[Opened]]) -> Opened:
        async def involved() -> list[SessionInfo]:
            with suppress(SessionNotFoundError):
                return [await self._supervisor.find(ref)]
            return []

        return await self._handover.outlast(opening, involved)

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
            opened = await self._claim(ref, lambda: self._supervisor.open(ref, new, repair, on_busy, labels))
            return Session(self._supervisor, *opened)

    async def info(self, ref: SessionRef) -> SessionInfo:
        """A session's header and length, without reading its log. A call's key stands for its session."""
        key = split_key(ref)
        with self._context.operation():
            await trio.lowlevel.checkpoint()
            return await self._supervisor.find(ref if key is None else key[0])

    @trio.lowlevel.enable_ki_protection
    async def read(
        self, ref: SessionRef, at: int | None = None, *, media_from: int | None = None
    ) -> Snapshot:
        """A session as it is stored, or as it was at an offset. It claims and repairs nothing.

        The events from offset `media_from` have the data of all their media, hidden and offloaded ones too.
        """
        if media_from is not None and not is_count(media_from):
            raise ArgumentError(f"media_from must be an offset, got {media_from!r:.40}")
        with self._context.operation():
            while True:
                info = await self._supervisor.find(ref)
                try:
                    return await self._read(info, at, media_from)
                except CorruptSessionError:  # An erasure may have replaced media since the records were read.
                    if not await erased_since(self._context, info, info.next_offset):
                        raise

    async def _read(self, info: SessionInfo, at: int | None, media_from: int | None) -> Snapshot:
        if at is None:
            snapshot = await self._supervisor.inspect(info, info.next_offset, Journal.snapshot)
        else:
            snapshot = await self._supervisor.read_at(info, check_offset("at", at, info.next_offset))
        if media_from is None:
            return snapshot
        wanted = blobs_from(state_of(snapshot), media_from)
        return holding(snapshot, await fetch(self._context, info.id, wanted, held_by(snapshot)))

    async def load(self, media: Media) -> Media:
        """Fetch the data of media that has a `digest` in its place. Any other is given back as it is."""
        if not isinstance(media, Media):
            raise ArgumentError(f"load takes a Media, not a {type(media).__name__}")
        with self._context.operation():
            await trio.lowlevel.checkpoint()
            if media.digest is None or media.data is not None:
                return media
            text = await load_blob(self._context, media.digest)
        if text is None:
            raise StoreError(f"the media {media.digest:.64} has been deleted or erased, or is damaged")
        return attrs.evolve(media, data=text, digest=None, offloaded=False)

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
            return Session(
                supervisor,
                *await fork_stored(self._context, supervisor, self._forgetter, info, header, at, labels),
            )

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
        status: Status | None = None,
        order: Literal["created", "updated"] = "created",
    ) -> list[SessionInfo]:
        """Sessions, newest first. For the next page, give the last of this one as `before`."""
        if (limit is not None and not is_count(limit)) or origin not in (None, "fork", "spawn"):
            raise ArgumentError("limit must be an integer from 0 up, or None; origin 'fork', 'spawn' or None")
        if order not in ("created", "updated"):
            raise ArgumentError(f"order must be 'created' or 'updated', got {order!r:.40}")
        if status not in (None, *get_args(Status)):
            raise ArgumentError(f"status must be one of {', '.join(get_args(Status))}; got {status!r:.40}")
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
                status="due" if due else status,
                updated_before=updated_before,
                order=order,
                limit=limit,
            )
            if before is not None:
                selection = attrs.evolve(selection, before=selection._place_of(before))
            return await context.ask(context.store.list_sessions, selection)

    async def tree(self, ref: SessionRef, *, forks: bool = True) -> list[SessionInfo]:
        """A session and its descendants, each after its parent. Without `forks`, only its sub-agents."""
        with self._context.operation():
            await trio.lowlevel.checkpoint()
            root = await self._supervisor.find(ref, even_damaged=True)
            return await tree_of(self._context, root, forks=forks)

    @trio.lowlevel.enable_ki_protection
    async def update(
        self,
        ref: SessionRef,
        *,
        title: str | None = None,
        labels: LabelChanges | None = None,
        budget: Budget | None = None,
    ) -> SessionInfo:
        """Rename or label a session, or set its budget, whoever owns it.

        A label set to None goes, as does an empty title. A run that a budget has paused goes on once it may.
        """
        _check_budget(budget)
        context, labels = self._context, checked_changes(labels)
        if title is not None:
            check_title(title)
        with context.operation():
            info = await self._supervisor.find(ref)
            await trio.lowlevel.checkpoint()
            await context.ask(context.store.update, info.token, title, labels, shield=True)
            if budget is not None:
                notice = post_record(BUDGET_CHANGE, Notice())
                await context.ask(context.store.set_budget, info.token, budget, notice, shield=True)
            context.announce(None)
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
            search, token = self._context.store.search, root.token if root else None
            return await self._context.ask(search, text, labels, token, limit, patient=True)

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

        With `updated_before`, it is also refused if any session that would go has later input or appends,
        or waits for a time.
        """
        _check_time("updated_before", updated_before)
        with self._context.operation():
            info = await self._supervisor.find(ref, even_damaged=True)
            await self._handover.outlast(
                lambda: self._forgetter.delete(info, cascade, keep_forks, updated_before),
                lambda: tree_of(self._context, info),
            )

    @trio.lowlevel.enable_ki_protection
    async def erase_text(self, ref: SessionRef, text: str) -> int:
        """Put a marker in place of a text, in all that a session and its descendants hold.

        Gives the number of events changed. All who hold one must be closed.
        """
        eraser = Eraser(text)
        with self._context.operation():
            info = await self._supervisor.find(ref)
            return await self._handover.outlast(
                lambda: self._forgetter.erase_text(info, eraser),
                lambda: family_of(self._context, self._supervisor, info, 0),
            )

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
                await self._sender.post(Letter(token, record, inputs_in(type, data)))

        return send

    @trio.lowlevel.enable_ki_protection
    async def enqueue(
        self,
        ref: SessionRef,
        *messages: Message,
        key: str | None = None,
        when: Literal["step", "turn"] = "step",
        at: datetime | None = None,
        every: timedelta | None = None,
        create: bool = False,
        labels: Labels | None = None,
        budget: Budget | None = None,
    ) -> None:
        """Durably queue input for a session, whoever owns it. With no messages, it is a wake-up.

        With `at` it is held until then. With `every`, which needs a key, it comes again and again. `labels`
        and `budget` are for a session that this creates.
        """
        queued, labels = new_input(messages, when, key, at, every), checked_labels(labels)
        _check_budget(budget)
        if budget is not None and not create:
            raise ArgumentError("budget goes with create=True; use update for a session that exists")
        new = NewSession(_header_for(ref), labels=labels, budget=budget) if create else None
        with self._context.operation():
            await self._sender.enqueue(ref, queued, key, new)

    @trio.lowlevel.enable_ki_protection
    async def withdraw(self, ref: SessionRef, key: str) -> bool:
        """Take back the input with this key, or end its schedule. False if it no longer waits."""
        check_label("key", key)
        with self._context.operation():
            return await self._sender.withdraw(await self._supervisor.find(ref), key)

    async def parked_calls(self, ref: SessionRef) -> list[PendingCall]:
        """The calls that wait for an approval or an answer, in a session and its spawned descendants."""
        with self._context.operation():
            return await self._sender.parked_calls(await self._supervisor.find(ref))

    async def approve(self, key: str) -> bool:
        """Let a worker run the call with this key. Gives whether this is the decision that counts."""
        return await self._decide(key, lambda origin: Decision(origin, "approved"))

    async def deny(self, key: str, reason: str | None = None) -> bool:
        """Give an error result to a call that waits for approval. Gives whether this decision counts."""
        said = Message.user(reason) if reason else None
        return await self._decide(key, lambda origin: Decision(origin, "denied", said))

    async def answer(self, key: str, *output: object, is_error: bool = False) -> bool:
        """Give its result to a call that `tool.park` sets aside. Gives whether this answer counts."""
        try:
            content = Message.user(*as_content(output, self._context.settings.max_event_bytes))
        except Invalid as error:
            raise error.refusal(DECISION.name) from None
        return await self._decide(key, lambda origin: Decision(origin, "answered", content, is_error))

    @trio.lowlevel.enable_ki_protection
    async def _decide(self, key: str, decision_for: Callable[[str], Decision]) -> bool:
        with self._context.operation():
            return await self._sender.decide(key, decision_for)

    @trio.lowlevel.enable_ki_protection
    async def cancel(self, ref: SessionRef) -> None:
        """Stop a session and its spawned descendants, whoever runs them, and wait until they are at rest."""
        stopper = Stopper(self._context, self._supervisor, self._sender, self._workers)
        with self._context.operation():
            await stopper.cancel(await self._supervisor.find(ref))

    async def wait(
        self, ref: SessionRef, *, key: str | None = None, through_approvals: bool = True
    ) -> Snapshot:
        """The session, once it will not go on by itself. With `key`, as the run that took that input ended.

        A served agent's wait for its own child raises `RunFailedError` if that has failed or was stopped. It
        goes on while the child is parked or paused, unless `through_approvals` is False.
        """
        if key is not None:
            check_label("key", key)
        with self._context.operation():
            wait = Wait(self._context, self._supervisor, self._workers, await self._supervisor.find(ref), key)
            return await wait.until_done(through_approvals=through_approvals)

    def serve(
        self,
        agent: Callable[[Session], Awaitable[object]],
        *,
        labels: Labels | None = None,
        limit: int = 100,
        attempts: int = 3,
        patience: float = 3600,
        drain: float = 25,
        share_by: str | None = None,
        limit_each: int | None = None,
    ) -> AbstractAsyncContextManager[None]:
        """Call `agent` for each session that is due and has these labels, at most `limit` at a time.

        An outage is waited out for `patience` seconds, and any other error has `attempts`. With `share_by`,
        that label's values take turns, and each has at most `limit_each` places. Leaving the block suspends
        the running turns, after up to `drain` seconds for calls that could not be resumed.
        """
        counts = [limit, attempts] if limit_each is None else [limit, attempts, limit_each]
        if not callable(agent) or not all(is_count(count) and count for count in counts):
            raise ArgumentError("serve takes an async function, and limits and attempts from 1 up")
        check_seconds("patience", patience)
        check_seconds("drain", drain)
        if share_by is not None:
            check_label("label's name", share_by)
        elif limit_each is not None:
            raise ArgumentError("limit_each goes with share_by")
        policy = Policy(attempts, patience)
        return self._workers.serving(
            Offer(agent, checked_labels(labels), limit, share_by, limit_each, policy, drain)
        )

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
        running, cache = self._supervisor.actors(), self._cache
        return HostStatistics(
            open_sessions=len(running),
            queued_requests=sum(actor.mailbox.requests.statistics().current_buffer_used for actor in running),
            observers=sum(len(actor.observers or ()) for actor in running),
            cached_sessions=len(cache),
            cached_bytes=cache.cached_bytes,
            errors_dropped=self._context.reporter.dropped,
            running=self._workers.running,
            queued=self._workers.queued,
            oldest_due_age=self._workers.oldest_due_age,
        )
