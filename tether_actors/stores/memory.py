"""A store that lasts as long as its object. Several hosts in one trio run may share it."""

import itertools
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import attrs

from tether_actors.errors import HasDescendantsError, SessionExistsError
from tether_actors.log.values.gist import captions_in
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import LabelChanges, Labels, SessionId, merged_labels
from tether_actors.log.values.pages import PAGE_RECORDS, Packed, Rows
from tether_actors.log.values.records import time_of
from tether_actors.log.values.words import Hit, Hits, Query, Terms
from tether_actors.stores.protocol import (
    ABANDONED,
    Connection,
    Notify,
    busy,
    gone,
    lost,
    outgrown,
    too_new,
    with_posts,
)
from tether_actors.stores.values import Claim, Mark, Page, Parent, Post, Rewrite, Selection, SessionInfo

_NO_MARK = Mark()


@attrs.define(eq=False, weakref_slot=False)
class _Session:
    header: Header
    token: int
    owner: int | None
    base: "_Session | None"
    shared: int
    records: list[bytes]
    epoch: int = 1
    checkpoints: dict[str, bytes] = attrs.Factory(dict)
    labels: dict[str, str] = attrs.Factory(dict)
    mark: Mark = _NO_MARK
    marked_at: int = 0
    # By post id, the number of messages.
    waking: dict[int, int] = attrs.Factory(dict)
    given_title: str = ""
    # The log's title and preview, as far as it has been looked at.
    captions: dict[str, str] = attrs.Factory(dict)
    captioned: int = 0
    knocks: int = 0
    erased_at: int = 0

    @property
    def next_offset(self) -> int:
        return self.shared + len(self.records)

    def read(self, start: int, stop: int) -> list[bytes]:
        holder: _Session | None = self
        runs = []
        while holder is not None and stop > start:
            if stop > holder.shared:
                runs.append(holder.records[max(0, start - holder.shared) : stop - holder.shared])
                stop = holder.shared
            holder = holder.base
        return list(itertools.chain.from_iterable(reversed(runs)))

    def info(self) -> SessionInfo:
        status, inbox_size = with_posts(*self.mark, sum(self.waking.values()) if self.waking else None)
        length, captions = self.next_offset, self.captions
        if self.captioned < length:
            new = enumerate(self.read(self.captioned, length), self.captioned)
            captions |= {kind: text for kind, _, text in captions_in(new, has_preview="preview" in captions)}
            self.captioned = length
        time = time_of(self.read(length - 1, length)[0]) if length else None
        return SessionInfo(
            *(self.header, length, self.token, self.epoch, self.owner, False, status, inbox_size),
            updated_at=self.header.created_at if time is None else time,
            title=self.given_title or captions.get("title"),
            preview=captions.get("preview"),
            labels=self.labels.copy(),
            knocks=self.knocks,
        )


class MemoryStore:
    def __init__(self) -> None:
        self._by_token: dict[int, _Session] = {}
        self._by_ref: dict[SessionId | str | None, _Session] = {}
        self._children: dict[SessionId | None, dict[int, _Session]] = {}
        self._posts: dict[int, Post] = {}
        # The tokens of the sessions that may be due or running.
        self._active: set[int] = set()
        self._hosts: dict[int, Notify] = {}
        self._serial = itertools.count(1)

    @asynccontextmanager
    async def connect(self, host_id: int, notify: Notify) -> AsyncIterator[Connection]:
        self._hosts[host_id] = notify
        try:
            yield _MemoryConnection(self, host_id)
        finally:
            del self._hosts[host_id]


class _MemoryConnection:
    is_durable = False

    def __init__(self, store: MemoryStore, host_id: int) -> None:
        self._store = store
        self._host_id = host_id

    def _session(self, token: int) -> _Session:
        if token not in self._store._by_token:
            raise gone()
        return self._store._by_token[token]

    def _changed(self, token: int) -> None:
        for host_id, notify in self._store._hosts.items():
            if host_id != self._host_id:
                notify(token)

    async def find(self, id: SessionId | None, name: str | None) -> SessionInfo | None:
        session = self._store._by_ref.get(id) or self._store._by_ref.get(name)
        return None if session is None else session.info()

    def _tree(self, token: int, forks: bool) -> list[_Session]:
        tree = [self._session(token)]
        for session in tree:
            for child in self._store._children.get(session.header.id, {}).values():
                if child.token != token and (forks or child.header.origin != "fork"):
                    tree.append(child)
        return tree

    async def tree(self, token: int, forks: bool) -> list[SessionInfo]:
        return [session.info() for session in self._tree(token, forks)]

    async def search(self, text: str, labels: Labels, within: int | None, limit: int) -> list[Hit]:
        query, terms = Query(text), Terms()
        scope = self._store._by_token.values() if within is None else self._tree(within, forks=True)
        matches: list[tuple[float, int, int, bytes]] = []
        seen: set[tuple[int, bytes]] = set()
        for session in sorted(scope, key=lambda each: each.token):
            if not labels.items() <= session.labels.items():
                continue
            for seq, record in enumerate(session.read(0, session.next_offset)):
                is_copy = seq < session.header.inherited_event_count and (seq, record) in seen
                if not is_copy and query.matches(words := terms.of(record)):
                    seen.add((seq, record))
                    matches.append((query.score(words), session.token, seq, record))
        hits = Hits(query)
        for _, token, seq, record in sorted(matches, reverse=True):
            if len(hits.found) < limit:
                hits.add(self._session(token).header, seq, record)
        return hits.found

    async def knock(self, token: int) -> None:
        self._session(token).knocks += 1

    async def read_runs(self, token: int, start: int, stop: int) -> tuple[list[Packed | Rows], int]:
        records, next_offset = await self.read(token, start, min(stop - start, 4 * PAGE_RECORDS))
        return [Rows(start, records)] if records else [], next_offset

    async def pack(self, token: int) -> list[Packed]:
        return []

    async def list_sessions(self, selection: Selection) -> list[SessionInfo]:
        store, parent = self._store, selection.parent
        posted = {post.token for post in store._posts.values()}
        return selection.choose(
            session.info()
            for session in (store._by_token if parent is None else store._children.get(parent, {})).values()
            if not selection.unattended
            or session.token in posted
            or session.owner not in (None, *store._hosts)
        )

    async def create(
        self, header: Header, records: Sequence[bytes], parent: Parent | None, labels: LabelChanges
    ) -> Claim:
        store = self._store
        refs = [ref for ref in (header.id, header.name) if ref is not None]
        for ref in refs:
            if ref in store._by_ref:
                raise SessionExistsError(f"there is already a session {str(ref)!r}")
        base, shared = (None, 0) if parent is None else (self._session(parent.token), parent.shared)
        if base is not None and base.next_offset < shared:
            raise outgrown()
        session = _Session(header, next(store._serial), self._host_id, base, shared, list(records))
        session.labels = merged_labels({} if base is None else base.labels, labels)
        store._by_token[session.token] = session
        store._by_ref.update(dict.fromkeys(refs, session))
        store._children.setdefault(header.parent_id, {})[session.token] = session
        return Claim(session.token, session.epoch, session.next_offset)

    async def claim(self, token: int, takeover: bool) -> Claim:
        session = self._session(token)
        if not takeover and session.owner != self._host_id and session.owner in self._store._hosts:
            raise busy(session.header.id)
        was_clean, session.owner = session.owner is None, self._host_id
        session.epoch += 1
        has_posts = any(post.token == token for post in self._store._posts.values())
        return Claim(token, session.epoch, session.next_offset, was_clean, has_posts)

    async def write(
        self, claim: Claim, start: int, records: Sequence[bytes], mark: Mark | None, seconds: float
    ) -> None:
        session = self._store._by_token.get(claim.token)
        if session is None or session.owner != self._host_id or session.epoch != claim.epoch:
            raise lost()
        if session.shared + len(session.records) != start:
            raise lost()
        session.records += records
        if mark is not None:
            if mark.status != session.mark.status:
                session.marked_at = next(self._store._serial)
            session.mark = mark
            self._store._active.add(claim.token)
        if len(self._store._hosts) > 1:
            self._changed(claim.token)

    async def fence(self, claim: Claim) -> Claim | None:
        session = self._store._by_token.get(claim.token)
        if session is None or session.owner != self._host_id or session.epoch - claim.epoch not in (0, 1):
            return None
        session.epoch = claim.epoch + 1
        return Claim(claim.token, session.epoch, session.next_offset)

    async def release(self, id: SessionId, epoch: int | None, clean: bool) -> None:
        session = self._store._by_ref.get(id)
        if session is not None and session.owner == self._host_id and epoch in (None, session.epoch):
            session.owner = None if clean else ABANDONED
            if session.token in self._store._active:
                self._changed(session.token)

    async def read(self, token: int, start: int, limit: int) -> Page:
        session = self._session(token)
        return Page(session.read(start, start + limit), session.next_offset)

    async def lengths(self, tokens: Sequence[int]) -> dict[int, int]:
        sessions = self._store._by_token
        return {token: sessions[token].next_offset for token in tokens if token in sessions}

    async def delete(
        self, token: int, cascade: bool, keep_forks: bool, updated_before: int | None
    ) -> list[int]:
        store = self._store
        tree = self._tree(token, forks=not keep_forks)
        doomed = {session.token for session in tree}
        children = [child for each in tree for child in store._children.get(each.header.id, {}).values()]
        kept = [child for child in children if child.token not in doomed]
        if len(tree) > 1 and not cascade:
            raise HasDescendantsError(str(tree[0].header.id), [str(child.header.id) for child in tree[1:]])
        for session in tree + kept:
            if session.owner in store._hosts:
                raise busy(session.header.id)
        for session in tree:
            if updated_before is not None and session.info().updated_at >= updated_before:
                raise too_new(session.header.id)
        for fork in kept:
            self._leave_parent(fork)
            fork.records, fork.base, fork.shared = fork.read(0, fork.next_offset), None, 0
            fork.header = attrs.evolve(fork.header, parent_id=None)
            store._children.setdefault(None, {})[fork.token] = fork
        for session in tree:
            del store._by_token[session.token], store._by_ref[session.header.id]
            store._by_ref.pop(session.header.name, None)
            self._leave_parent(session)
            self._changed(session.token)
        store._posts = {id: post for id, post in store._posts.items() if post.token in store._by_token}
        return [session.token for session in tree]

    def _leave_parent(self, session: _Session) -> None:
        siblings = self._store._children[session.header.parent_id]
        del siblings[session.token]
        if not siblings:
            del self._store._children[session.header.parent_id]

    async def update(self, token: int, title: str | None, labels: LabelChanges) -> None:
        session = self._session(token)
        session.labels = merged_labels(session.labels, labels)
        session.given_title = session.given_title if title is None else title

    async def rewrite(self, rewrites: Sequence[Rewrite]) -> bool:
        store = self._store
        for each in rewrites:
            session = store._by_token.get(each.info.token)
            if session is None or store._children.get(each.info.id, {}).keys() != each.children:
                return False
            if each.must_be_closed and session.owner in store._hosts:
                raise busy(each.info.id)
            now = session.header, session.next_offset, session.info().title
            if each.must_be_closed and now != (each.info.header, each.info.next_offset, each.info.title):
                return False
        for each in (each for each in rewrites if each.must_be_closed):
            session = store._by_token[each.info.token]
            for seq, record in each.records.items():
                if seq >= session.shared:
                    session.records[seq - session.shared] = record
            if each.appended:
                session.records += each.appended
                session.erased_at = session.next_offset
            session.checkpoints, session.captions, session.captioned = {}, {}, 0
            session.given_title = session.given_title and (each.title or "")
            for id in each.posts.keys() & store._posts.keys():
                store._posts[id] = Post(id, session.token, each.posts[id])
            self._changed(session.token)
        return True

    async def post(self, token: int, record: bytes, inputs: int | None) -> None:
        post = Post(next(self._store._serial), self._session(token).token, record)
        self._store._posts[post.id] = post
        if inputs is not None:
            self._session(token).waking[post.id] = inputs
            self._store._active.add(token)
        self._changed(token)

    async def posts(self, token: int | None) -> list[Post]:
        if token is not None:
            return [post for post in self._store._posts.values() if post.token == token]
        return [
            post for post in self._store._posts.values() if self._session(post.token).owner == self._host_id
        ]

    async def drop_post(self, id: int) -> None:
        if (post := self._store._posts.pop(id, None)) is not None:
            self._session(post.token).waking.pop(id, None)

    async def load_checkpoint(self, token: int, key: str) -> bytes | None:
        session = self._store._by_token.get(token)
        return None if session is None else session.checkpoints.get(key)

    async def save_checkpoint(self, token: int, key: str, checkpoint: bytes, known: int) -> None:
        session = self._session(token)
        if known >= session.erased_at:
            session.checkpoints[key] = checkpoint

    async def list_due(self, labels: Labels, limit: int) -> list[SessionInfo]:
        store = self._store
        sessions = [store._by_token[token] for token in store._active if token in store._by_token]
        sessions = [each for each in sessions if each.waking or each.mark.status in ("due", "running")]
        store._active = {each.token for each in sessions}
        chosen = [
            each
            for each in sessions
            if labels.items() <= each.labels.items()
            and (each.owner == self._host_id or each.owner not in store._hosts)
            and (each.waking or each.mark.status == "due" or each.owner not in (None, self._host_id))
        ]
        chosen.sort(
            key=lambda each: each.marked_at if each.mark.status == "due" else min(each.waking, default=0)
        )
        return [each.info() for each in chosen[:limit]]
