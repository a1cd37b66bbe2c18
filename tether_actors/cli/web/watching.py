"""A session and its descendants, as a stream of updates. A page that connects again is sent it all again."""

import contextlib
import itertools

import attrs
import trio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

import tether_actors as ta
from tether_actors.cli import terminal
from tether_actors.cli.command import explain
from tether_actors.cli.view import contents
from tether_actors.runtime.reading.loading import with_pauses

_MOST_SESSIONS = 500
_GATHER_SECONDS = 0.025
_POLL_SECONDS = 0.08
_HEAD_START_SECONDS = 0.4
_NEWEST = 20
_POLLS_A_LISTING_OF_CHILDREN = 5


async def root_of(host: ta.Host, info: ta.SessionInfo) -> ta.SessionInfo:
    """The session whose run this one is a part of."""
    seen = {info.id}
    with contextlib.suppress(ta.SessionNotFoundError):
        while info.header.origin == "spawn" and info.header.parent_id and info.header.parent_id not in seen:
            info = await host.info(info.header.parent_id)
            seen.add(info.id)
    return info


@attrs.define
class _Watched:
    info: ta.SessionInfo
    changed: trio.Event = attrs.Factory(trio.Event)
    reader: contents.Reader | None = None


class RunStream(Response):
    media_type = "text/event-stream"

    def __init__(self, host: ta.Host, root: ta.SessionInfo) -> None:
        self.init_headers()
        self._host = host
        self._root = root
        self._tree: dict[ta.SessionId | None, _Watched] = {}
        self._sending = trio.StrictFIFOLock()
        self._is_full = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        # After a failure of the store the stream ends, and the page connects again.
        try:
            async with trio.open_nursery() as self._nursery:
                self._nursery.start_soon(self._poll)
                while (await receive())["type"] != "http.disconnect":
                    pass
                self._nursery.cancel_scope.cancel()
        except* ta.TetherError:
            await send({"type": "http.response.body", "body": b""})

    async def _emit(self, update: contents.Json) -> None:
        async with self._sending:
            body = b"retry: 500\ndata: %b\n\n" % terminal.json_bytes(update).strip()
            await self._send({"type": "http.response.body", "body": body, "more_body": True})

    async def _poll(self) -> None:
        """For what no event tells of: new children, posts, and owners that have died."""
        await self._add(self._root)
        for poll in itertools.count():
            await trio.sleep(_POLL_SECONDS)
            tree = list(self._tree.values())
            infos = await self._host.list_sessions(limit=_NEWEST)
            next_in_turn = tree[poll % len(tree)].info.id
            with contextlib.suppress(ta.SessionNotFoundError):
                infos += [await self._host.info(id) for id in {self._root.id, next_in_turn}]
            listing, polls_since = divmod(poll, _POLLS_A_LISTING_OF_CHILDREN)
            if polls_since == 0:  # In a busy store, a new child may never be among the newest.
                parent = tree[listing % len(tree)].info.id
                with contextlib.suppress(ta.SessionNotFoundError):
                    infos += await self._host.list_sessions(parent=parent, limit=_MOST_SESSIONS)
            for info in reversed(infos):
                watched = self._tree.get(info.id)
                if watched is None and info.header.parent_id in self._tree:
                    await self._add(info)
                elif watched is not None and _state(info) != _state(watched.info):
                    watched.changed.set()

    async def _add(self, first: ta.SessionInfo) -> None:
        try:
            tree = await self._host.tree(first.id)
        except ta.SessionNotFoundError:  # Watching it tells the page so.
            tree = [first]
        for info in tree:
            if len(self._tree) == _MOST_SESSIONS and not self._is_full:
                self._is_full = True
                await self._emit({"notice": f"Only {_MOST_SESSIONS} sessions of this run are shown."})
            if info.id not in self._tree and not self._is_full:
                self._tree[info.id] = watched = _Watched(info)
                await self._nursery.start(self._watch, watched)

    async def _watch(self, watched: _Watched, task_status: trio.TaskStatus[None]) -> None:
        is_first = True
        try:
            async with trio.open_nursery() as nursery:
                while True:
                    await self._update(watched, nursery)
                    if is_first:
                        nursery.start_soon(self._follow, watched)
                        task_status.started()
                        is_first = False
                    await watched.changed.wait()
                    await trio.sleep(_GATHER_SECONDS)
        except* (ta.EventError, ta.CorruptSessionError, ta.SessionNotFoundError) as group:
            await self._emit(contents.unreadable(watched.info, explain(group.exceptions[0])))
            if is_first:
                task_status.started()

    async def _follow(self, watched: _Watched) -> None:
        assert watched.reader is not None
        async with self._host.follow(watched.info.id, watched.reader.offset) as feed:
            async for _ in feed:
                watched.changed.set()

    async def _update(self, watched: _Watched, nursery: trio.Nursery) -> None:
        watched.changed = trio.Event()
        watched.info = info = await self._host.info(watched.info.id)
        reader = watched.reader
        snapshot = await self._host.read(info.id, media_from=0 if reader is None else reader.offset)
        erasure = snapshot.latest(ta.events.ERASURE)
        if reader is None or (erasure is not None and erasure.seq >= reader.offset):
            if reader is not None:
                snapshot = await self._host.read(info.id, media_from=0)
            shared = contents.shared_with(await self._parent_of(info), snapshot)
            start = contents.preview_start(snapshot, shared)
            watched.reader = reader = contents.Reader(shared, start)
            if start > shared:
                nursery.start_soon(
                    self._read_whole, watched, snapshot, contents.Reader(shared, shared), reader
                )
        await self._emit(await with_pauses(reader.update(info, snapshot)))

    async def _parent_of(self, info: ta.SessionInfo) -> ta.Snapshot | None:
        if info.header.inherited_event_count and info.id != self._root.id:
            with contextlib.suppress(ta.EventError, ta.CorruptSessionError, ta.SessionNotFoundError):
                return await self._host.read(str(info.header.parent_id))
        return None

    async def _read_whole(
        self, watched: _Watched, snapshot: ta.Snapshot, whole: contents.Reader, preview: contents.Reader
    ) -> None:
        """The preview goes on being live, so this sends only what is settled."""
        await trio.sleep(_HEAD_START_SECONDS)
        update = await with_pauses(whole.update(watched.info, snapshot))
        if watched.reader is preview:
            await self._emit({name: update[name] for name in ("id", "erasure", "items", "spans", "whole")})
            watched.reader = whole
            watched.changed.set()


def _state(info: ta.SessionInfo) -> object:
    return info.status, info.inbox_size, info.owner, info.title, info.next_offset
