"""A session and its descendants, as a stream of updates. A page that connects again is sent it all again."""

import contextlib

import attrs
import trio
from starlette.websockets import WebSocket, WebSocketDisconnect

import tether_actors as ta
from tether_actors.cli import terminal
from tether_actors.cli.command import explain
from tether_actors.cli.view import contents
from tether_actors.cli.web.source import Source
from tether_actors.runtime.reading.loading import with_pauses

_MOST_SESSIONS = 500
_GATHER_SECONDS = 0.025
_POLL_SECONDS = 0.08
_HEAD_START_SECONDS = 0.4
_NEWEST = 20
_POLLS_A_LISTING = 5
_SESSIONS_LISTED_A_POLL = 10


async def root_of(host: ta.Host, info: ta.SessionInfo, wanted: str | None) -> ta.SessionInfo:
    """The `wanted` ancestor, if it is one still. Otherwise the session whose run this one is a part of."""
    line = {info.id: info}
    with contextlib.suppress(ta.SessionNotFoundError):
        while (wanted or info.header.origin == "spawn") and info.header.parent_id not in (None, *line):
            info = await host.info(str(info.header.parent_id))
            line[info.id] = info
    named = [each for each in line.values() if str(each.id) == wanted]
    unspawned = [each for each in line.values() if each.header.origin != "spawn"]
    return [*named, *unspawned, info][0]


@attrs.define
class _Watched:
    info: ta.SessionInfo
    changed: trio.Event = attrs.Factory(trio.Event)
    reader: contents.Reader | None = None
    is_dead: bool = False


class RunStream:
    """Beside updates it sends the run's `members`, by which the page learns that one has been deleted."""

    def __init__(self, source: Source, socket: WebSocket) -> None:
        self._source = source
        self._socket = socket
        self._tree: dict[ta.SessionId | None, _Watched] = {}
        self._sending = trio.StrictFIFOLock()
        self._is_full = False
        self._outline: contents.Json = {}

    async def serve(self, root: str) -> None:
        await self._socket.accept()
        # After a failure of the store the stream ends, and the page connects again.
        with contextlib.suppress(WebSocketDisconnect):
            try:
                async with trio.open_nursery() as self._nursery:
                    self._nursery.start_soon(self._poll, root)
                    while (await self._socket.receive())["type"] != "websocket.disconnect":
                        pass
                    self._nursery.cancel_scope.cancel()
            except* (ta.TetherError, trio.ClosedResourceError, WebSocketDisconnect):
                await self._socket.close()

    async def _emit(self, update: contents.Json) -> None:
        async with self._sending:
            await self._socket.send_text(terminal.json_bytes(update).decode())

    async def _poll(self, root: str) -> None:
        if self._source.opened is not None:
            self._opened = self._source.opened
            self._host = self._opened.host
            with contextlib.suppress(ta.SessionNotFoundError):
                self._root = await self._host.info(root)
                await self._add(self._root)
                await self._keep_polling()
        await self._emit({"members": []})

    async def _keep_polling(self) -> None:
        """For what no event tells of: new children, posts, deletions, and owners that have died."""
        polls_left = 0
        while self._source.opened is self._opened:
            if polls_left:
                infos = [*reversed(await self._host.list_sessions(limit=_NEWEST))]
                infos.append(await self._host.info(self._root.id))
                polls_left -= 1
            else:
                infos = await self._list_members()
                polls_left = max(_POLLS_A_LISTING, len(infos) // _SESSIONS_LISTED_A_POLL)
            for info in infos:
                watched = self._tree.get(info.id)
                if watched is None:
                    if info.header.parent_id in self._tree and not self._is_full:
                        await self._add(info)
                elif _state(info) != _state(watched.info) or self._is_dead(info) != watched.is_dead:
                    watched.changed.set()
            await trio.sleep(_POLL_SECONDS)

    def _is_dead(self, info: ta.SessionInfo) -> bool:
        return self._opened.dead_workers.had(info)

    async def _list_members(self) -> list[ta.SessionInfo]:
        infos = await self._host.tree(self._root.id)
        outline = {
            "members": [str(info.id) for info in infos],
            "source": await contents.source_of(self._host, self._root),
        }
        if outline != self._outline:
            self._outline = outline
            await self._emit(outline)
        return infos

    async def _add(self, first: ta.SessionInfo) -> None:
        try:
            tree = await self._host.tree(first.id)
        except ta.SessionNotFoundError:
            return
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
        except* ta.SessionNotFoundError:
            self._outline = {}  # So that the page is told of the members again.
        except* (ta.EventError, ta.CorruptSessionError) as group:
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
        watched.is_dead = self._is_dead(info)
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
        await self._emit(await with_pauses(reader.update(info, snapshot, is_dead=watched.is_dead)))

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
        update = await with_pauses(whole.update(watched.info, snapshot, is_dead=watched.is_dead))
        if watched.reader is preview:
            await self._emit({name: update[name] for name in ("id", "erasure", "items", "spans", "whole")})
            watched.reader = whole
            watched.changed.set()


def _state(info: ta.SessionInfo) -> object:
    return info.status, info.inbox_size, info.owner, info.title, info.next_offset, info.budget, info.spent
