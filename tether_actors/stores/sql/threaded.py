"""A `Connection` over two blocking database connections: one writes, and one reads meanwhile."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import trio

from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import SessionId
from tether_actors.stores.protocol import Claim, Listing, Notify, Page, Parent, Post, SessionInfo
from tether_actors.stores.sql.database import Creation, Database, Release, Write
from tether_actors.stores.sql.worker import Worker


def from_any_thread(notify: Notify) -> Notify:
    trio_token = trio.lowlevel.current_trio_token()

    def relay(token: int | None) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            trio_token.run_sync_soon(notify, token, idempotent=True)

    return relay


class ThreadedConnection:
    writes_wait = True

    def __init__(self, writer: Database, reader: Database, tick: Callable[[], None], interval: float) -> None:
        """`tick` runs in the writer's thread, between transactions, every `interval` seconds."""
        self._writer, self._reader = writer, reader
        self._writes = Worker(writer.close, tick, interval)
        self._reads = Worker(reader.close)

    @asynccontextmanager
    async def opened(self, set_up: Callable[[], None]) -> AsyncIterator["ThreadedConnection"]:
        try:
            await self._writes.call(set_up)
            yield self
        finally:
            # The writer goes last, since the last connection to close tidies SQLite's files.
            try:
                self._reads.close()
                await self._reads.wait_closed()
            finally:
                self._writes.close()
            await self._writes.wait_closed()

    async def find(self, id: SessionId | None, name: str | None) -> SessionInfo | None:
        return await self._reads.call(self._reader.find, id, name)

    async def list_sessions(self, listing: Listing) -> list[SessionInfo]:
        return await self._reads.call(self._reader.list_sessions, listing)

    async def create(self, header: Header, records: Sequence[bytes], parent: Parent | None) -> Claim:
        return await self._writes.call_in_group(self._writer.create, Creation(header, records, parent))

    async def claim(self, token: int, takeover: bool) -> Claim:
        return await self._writes.call_in_group(self._writer.claim, (token, takeover))

    async def write(self, claim: Claim, start: int, records: Sequence[bytes]) -> None:
        await self._writes.call_in_group(self._writer.write, Write(claim.token, claim.epoch, start, records))

    async def fence(self, claim: Claim) -> Claim | None:
        return await self._writes.call(self._writer.fence, claim)

    async def release(self, id: SessionId, epoch: int | None, clean: bool) -> None:
        await self._writes.call_in_group(self._writer.release, Release(str(id), epoch, clean))

    async def read(self, token: int, start: int, limit: int) -> Page:
        return await self._reads.call(self._reader.read, token, start, limit)

    async def delete(self, token: int, cascade: bool) -> list[int]:
        return await self._writes.call(self._writer.delete, token, cascade)

    async def post(self, token: int, record: bytes) -> None:
        await self._writes.call(self._writer.post, token, record)

    async def posts(self) -> list[Post]:
        return await self._reads.call(self._reader.posts)

    async def drop_post(self, id: int) -> None:
        await self._writes.call(self._writer.drop_post, id)

    async def load_checkpoint(self, token: int, key: str) -> bytes | None:
        return await self._reads.call(self._reader.load_checkpoint, token, key)

    async def save_checkpoint(self, token: int, key: str, checkpoint: bytes) -> None:
        await self._writes.call(self._writer.save_checkpoint, token, key, checkpoint)
