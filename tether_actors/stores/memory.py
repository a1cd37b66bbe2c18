"""A store that lasts as long as its object. Several hosts in one trio run may share it."""

import itertools
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import attrs

from tether_actors.errors import HasDescendantsError, SessionExistsError
from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import Labels, SessionId
from tether_actors.stores.abilities import Mark
from tether_actors.stores.protocol import (
    ABANDONED,
    Claim,
    Connection,
    Listing,
    Notify,
    Page,
    Parent,
    Post,
    SessionInfo,
    busy,
    gone,
    lost,
    outgrown,
    with_posts,
)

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

    @property
    def next_offset(self) -> int:
        return self.shared + len(self.records)

    def info(self) -> SessionInfo:
        mark = with_posts(*self.mark, sum(self.waking.values()) if self.waking else None)
        return SessionInfo(self.header, self.next_offset, self.token, self.epoch, self.owner, False, *mark)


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
    writes_wait = False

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

    async def list_sessions(self, listing: Listing) -> list[SessionInfo]:
        def order(header: Header) -> tuple[int, SessionId]:
            return header.created_at, header.id

        store = self._store
        posted = {post.token for post in store._posts.values()}
        candidates = store._by_token if listing.parent is None else store._children.get(listing.parent, {})
        chosen = [
            session
            for session in candidates.values()
            if listing.origin in (None, session.header.origin)
            and (listing.before is None or order(session.header) < order(listing.before))
            and (
                not listing.unattended
                or session.token in posted
                or session.owner not in (None, *store._hosts)
            )
        ]
        chosen.sort(key=lambda session: order(session.header), reverse=True)
        return [session.info() for session in chosen[: listing.limit]]

    async def create(self, header: Header, records: Sequence[bytes], parent: Parent | None) -> Claim:
        store = self._store
        refs = [ref for ref in (header.id, header.name) if ref is not None]
        for ref in refs:
            if ref in store._by_ref:
                raise SessionExistsError(f"there is already a session {str(ref)!r}")
        base, shared = (None, 0) if parent is None else (self._session(parent.token), parent.shared)
        if base is not None and base.next_offset < shared:
            raise outgrown()
        session = _Session(header, next(store._serial), self._host_id, base, shared, list(records))
        session.labels = {} if base is None else base.labels.copy()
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

    async def write(self, claim: Claim, start: int, records: Sequence[bytes]) -> None:
        session = self._store._by_token.get(claim.token)
        if session is None or session.owner != self._host_id or session.epoch != claim.epoch:
            raise lost()
        if session.shared + len(session.records) != start:
            raise lost()
        session.records += records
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
        holder: _Session | None = session
        stop, runs = start + limit, []
        while holder is not None and stop > start:
            if stop > holder.shared:
                runs.append(holder.records[max(0, start - holder.shared) : stop - holder.shared])
                stop = holder.shared
            holder = holder.base
        return Page(list(itertools.chain.from_iterable(reversed(runs))), session.next_offset)

    async def lengths(self, tokens: Sequence[int]) -> dict[int, int]:
        sessions = self._store._by_token
        return {token: sessions[token].next_offset for token in tokens if token in sessions}

    async def delete(self, token: int, cascade: bool) -> list[int]:
        store = self._store
        tree = [self._session(token)]
        for session in tree:
            tree += [
                child for child in store._children.get(session.header.id, {}).values() if child.token != token
            ]
        if len(tree) > 1 and not cascade:
            raise HasDescendantsError(str(tree[0].header.id), [str(child.header.id) for child in tree[1:]])
        for session in tree:
            if session.owner in store._hosts:
                raise busy(session.header.id)
        for session in tree:
            del store._by_token[session.token], store._by_ref[session.header.id]
            store._by_ref.pop(session.header.name, None)
            siblings = store._children[session.header.parent_id]
            del siblings[session.token]
            if not siblings:
                del store._children[session.header.parent_id]
            self._changed(session.token)
        store._posts = {id: post for id, post in store._posts.items() if post.token in store._by_token}
        return [session.token for session in tree]

    async def post(self, token: int, record: bytes) -> None:
        post = Post(next(self._store._serial), self._session(token).token, record)
        self._store._posts[post.id] = post
        self._changed(token)

    async def posts(self) -> list[Post]:
        return [
            post for post in self._store._posts.values() if self._session(post.token).owner == self._host_id
        ]

    async def drop_post(self, id: int) -> None:
        if (post := self._store._posts.pop(id, None)) is not None:
            self._session(post.token).waking.pop(id, None)

    async def load_checkpoint(self, token: int, key: str) -> bytes | None:
        session = self._store._by_token.get(token)
        return None if session is None else session.checkpoints.get(key)

    async def save_checkpoint(self, token: int, key: str, checkpoint: bytes) -> None:
        self._session(token).checkpoints[key] = checkpoint

    async def write_marked(self, claim: Claim, start: int, records: Sequence[bytes], mark: Mark) -> None:
        await self.write(claim, start, records)
        session = self._session(claim.token)
        if mark.status != session.mark.status:
            session.marked_at = next(self._store._serial)
        session.mark = mark
        self._store._active.add(claim.token)

    async def post_waking(self, token: int, record: bytes, inputs: int) -> None:
        await self.post(token, record)
        self._session(token).waking[next(reversed(self._store._posts))] = inputs
        self._store._active.add(token)

    async def create_labelled(
        self, header: Header, records: Sequence[bytes], parent: Parent | None, labels: Labels
    ) -> Claim:
        claim = await self.create(header, records, parent)
        self._session(claim.token).labels |= labels
        return claim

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
