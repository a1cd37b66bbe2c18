"""Deleting sessions, and erasing a text from them."""

import contextlib
from collections.abc import Iterator

import trio

from tether_actors.errors import EventError, SessionBusyError, SessionNotFoundError, StoreError
from tether_actors.log.fold.journal import Journal
from tether_actors.log.plans.erasure import Eraser, unbound
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import (
    Event,
    Prepared,
    blobs_of,
    data_of,
    record_of,
    seal,
    unseal,
    without_blobs,
)
from tether_actors.log.values.event_type import decode_payload
from tether_actors.log.values.gist import MAX_TITLE
from tether_actors.log.values.identity import now_ms
from tether_actors.log.values.json_values import MAX_SAFE_INTEGER
from tether_actors.runtime.actor.letters import letter
from tether_actors.runtime.common.blobs import whole
from tether_actors.runtime.common.context import Context
from tether_actors.runtime.lifecycle.locks import SessionLocks
from tether_actors.runtime.lifecycle.supervisor import Supervisor
from tether_actors.runtime.reading.loading import LogCache, load_events, read_pages, with_pauses
from tether_actors.runtime.reading.trees import tree_of
from tether_actors.stores.protocol import busy
from tether_actors.stores.values import Letter, Rewrite, Selection, SessionInfo

_ATTEMPTS = 5


class Forgetter:
    def __init__(
        self, context: Context, supervisor: Supervisor, cache: LogCache, locks: SessionLocks
    ) -> None:
        self._context = context
        self._supervisor = supervisor
        self._cache = cache
        self._locks = locks

    @contextlib.contextmanager
    def _changing(self) -> Iterator[list[int]]:
        """Gives a list for the tokens of the sessions that this host must no longer remember."""
        tokens: list[int] = []
        try:
            yield tokens
        except (StoreError, KeyboardInterrupt):  # It may have happened all the same.
            self._cache.clear()
            self._context.changes.notify(None)
            raise
        for token in tokens:
            self._cache.take(token)
            self._context.changes.notify(token)

    async def delete(
        self,
        info: SessionInfo,
        cascade: bool = False,
        keep_forks: bool = False,
        updated_before: int | None = None,
    ) -> None:
        context, letters = self._context, _notice_of_deletion(info)
        async with self._locks[info.id]:
            await trio.lowlevel.checkpoint_if_cancelled()
            with self._changing() as tokens:
                tokens += await context.ask(
                    context.store.delete,
                    info.token,
                    cascade,
                    keep_forks,
                    updated_before,
                    letters,
                    shield=True,
                )
        if letters:
            context.announce(None)

    async def erase_text(self, root: SessionInfo, eraser: Eraser) -> int:
        """It reads with no lock, so it begins again if the store finds that a session has changed."""
        context = self._context
        for _ in range(_ATTEMPTS):
            erasure = _Erasure(context, self._supervisor, eraser)
            try:
                rewrites = await erasure.plan(root)
            except SessionNotFoundError:
                rewrites = []
            await trio.lowlevel.checkpoint_if_cancelled()
            with self._changing() as tokens:
                if bool(rewrites) and await context.ask(context.store.rewrite, rewrites, shield=True):
                    tokens += [each.info.token for each in rewrites]
                    return erasure.count
            root = await self._supervisor.find(root.id)
        raise SessionBusyError(f"nothing was erased: the family of session {root.id} keeps changing")


async def family_of(
    context: Context, supervisor: Supervisor, root: SessionInfo, seq: int
) -> list[SessionInfo]:
    """The tree of the oldest ancestor from which a session inherits the event at a seq."""
    top, seen = root, {root.id}
    with contextlib.suppress(SessionNotFoundError):
        while top.header.inherited_event_count > seq and top.header.parent_id not in (None, *seen):
            top = await supervisor.find(top.header.parent_id or top.id)
            seen.add(top.id)
    return await tree_of(context, top)


def _notice_of_deletion(info: SessionInfo) -> list[Letter]:
    """For a parent that may still wait for this child. One that has come to rest has told it already."""
    header = info.header
    if header.origin != "spawn" or header.parent_id is None or info.status in ("idle", "stopped", "failed"):
        return []
    return [
        letter(
            header.parent_id, vocabulary.CHILD, vocabulary.ChildNews(str(info.id), "deleted", name=info.name)
        )
    ]


class _Erasure:
    def __init__(self, context: Context, supervisor: Supervisor, eraser: Eraser) -> None:
        # A host that erases nothing loads no format.
        from tether_actors.formats._foreign_fields import FOREIGN_FIELDS

        self._foreign = FOREIGN_FIELDS
        self._supervisor, self._context, self._eraser = supervisor, context, eraser
        # By its old self, each event that changes. Whoever has that very event holds it, shared or copied.
        self._changes: dict[Event, Event] = {}
        self._replies: set[Event] = set()
        self._posts = 0

    @property
    def count(self) -> int:
        return len(self._changes.keys() | self._replies) + self._posts

    async def plan(self, root: SessionInfo) -> list[Rewrite]:
        tree = await tree_of(self._context, root)
        for info in tree:
            if self._supervisor.actor_of(info.token) is not None:
                raise busy(info.id)
            events = await self._with_data(info, await self._read(info))
            # A descendant may hold only the start of a text that an ancestor's chunks complete.
            mended = [self._changes.get(event, event) for event in events]
            changed = await with_pauses(self._eraser.log(mended, self._foreign))
            self._changes |= {events[seq]: event for seq, event in changed.items()}
        targets = {info.token for info in tree}
        family = tree + [info for info in await self._relatives(root) if info.token not in targets]
        return [await self._rewrite(info, is_target=info.token in targets) for info in family]

    async def _relatives(self, root: SessionInfo) -> list[SessionInfo]:
        """Those outside the root's tree that may hold a changed event."""
        first = min((event.seq for event in self._changes), default=MAX_SAFE_INTEGER)
        top, *descendants = await family_of(self._context, self._supervisor, root, first)
        found = {top.id: top}
        for info in descendants:
            if info.header.parent_id in found and info.header.inherited_event_count > first:
                found[info.id] = info
        return list(found.values())

    async def _read(self, info: SessionInfo) -> list[Event]:
        events: list[Event] = []
        async with contextlib.aclosing(read_pages(self._context, info, 0, info.next_offset)) as pages:
            async for records in pages:
                events += [unseal(record, seq, info.id)[0] for seq, record in enumerate(records, len(events))]
        return events

    async def _with_data(self, info: SessionInfo, events: list[Event]) -> list[Event]:
        return [await whole(self._context, info.id, each, {}) if blobs_of(each) else each for each in events]

    async def _rewrite(self, info: SessionInfo, *, is_target: bool) -> Rewrite:
        children = await self._context.ask(self._context.store.list_sessions, Selection(parent=info.id))
        stored = await self._read(info) if self._changes else []
        events = await self._with_data(info, stored)
        changed = {event.seq: self._changes[event] for event in events if event in self._changes}
        replies = await with_pauses(unbound(events, changed, self._foreign))
        self._replies.update(events[seq] for seq in replies)
        changed |= replies
        if changed:
            try:
                mended = (changed.get(event.seq, event) for event in events)
                await load_events(Journal(info.header, self._context.catalog), mended)
            except EventError as error:
                error.add_note(f"nothing was erased, as session {info.id} could not be read afterwards")
                raise
        is_holder = is_target or bool(changed)
        # An event that stays may name one of these too, and so far only the session's base may have held it.
        touched = {digest for seq in changed for digest in blobs_of(stored[seq])}
        blobs: dict[str, bytes] = {}
        for event in events:
            if not touched.isdisjoint(blobs_of(stored[event.seq])):
                as_stored, taken = without_blobs(changed.get(event.seq, event))
                blobs |= {digest: blob.content for digest, blob in taken.items()}
                if event.seq in changed:
                    changed[event.seq] = as_stored
        has = {digest for event in stored for digest in blobs_of(changed.get(event.seq, event))}
        return Rewrite(
            blobs=blobs,
            dropped_blobs=frozenset(touched - has),
            info=info,
            children=frozenset(child.token for child in children),
            must_be_closed=is_holder,
            records={seq: record_of(event) for seq, event in changed.items()},
            appended=[_notice(info.next_offset, sorted(changed))] if changed else [],
            posts=await self._mended_posts(info) if is_target else {},
            title=info.title and self._eraser.text(info.title)[:MAX_TITLE],
        )

    async def _mended_posts(self, info: SessionInfo) -> dict[int, bytes]:
        context, mended = self._context, {}
        for post in await context.ask(context.store.posts, info.token):
            event = self._eraser.event(unseal(post.record, 0, info.id)[0], self._foreign)
            if event is not None:
                if (type := context.catalog._definitions.types.get(event.type_name)) is not None:
                    decode_payload(type, data_of(event), None)
                mended[post.id] = record_of(event)
        self._posts += len(mended)
        return mended


def _notice(seq: int, seqs: list[int]) -> bytes:
    new = Prepared(vocabulary.ERASURE, vocabulary.Erasure(tuple(seqs)))
    return record_of(seal(Event.__new__(Event), new.type.name, seq, now_ms(), new.text, new.options))
