"""A `Connection` over two blocking database connections: one writes, and one reads meanwhile."""

import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import trio

from tether_actors.log.values.header import Header
from tether_actors.log.values.identity import Labels, SessionId
from tether_actors.log.values.pages import Packed, Rows
from tether_actors.stores.abilities import Mark
from tether_actors.stores.protocol import Claim, Listing, Notify, Page, Parent, Post, SessionInfo
from tether_actors.stores.sql import claims, deletion, index, mail, scheduling
from tether_actors.stores.sql import records as logs
from tether_actors.stores.sql.claims import Creation, Release
from tether_actors.stores.sql.database import Database, Write
from tether_actors.stores.sql.worker import Worker

_WIPE_SECONDS = 0.02
_ALONE_AFTER = 4


def from_any_thread(notify: Notify) -> Notify:
    trio_token = trio.lowlevel.current_trio_token()

    def relay(token: int | None) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            trio_token.run_sync_soon(notify, token, idempotent=True)

    return relay


@asynccontextmanager
async def connected(
    writer: Database,
    reader: Database,
    set_up: Callable[[Any], None],
    tick: Callable[[], None],
    interval: float,
) -> AsyncIterator["Format1Connection"]:
    """`tick` runs in the writer's thread, between transactions, every `interval` seconds."""
    writes, reads = Worker(writer, tick, interval), Worker(reader)
    try:
        await writes.call(set_up)
        reader.version = writer.version
        yield (Format1Connection if writer.version == 1 else Format2Connection)(writes, reads)
    finally:
        # The writer goes last, since the last connection to close tidies SQLite's files.
        try:
            reads.close()
            await reads.wait_closed()
        finally:
            writes.close()
        await writes.wait_closed()


class Format1Connection:
    writes_wait = True

    def __init__(self, writes: Worker, reads: Worker) -> None:
        self._writes, self._reads = writes, reads
        self._last_writer: int | None = None
        self._in_a_row = 0

    async def find(self, id: SessionId | None, name: str | None) -> SessionInfo | None:
        return await self._reads.call(index.find, id, name)

    async def list_sessions(self, listing: Listing) -> list[SessionInfo]:
        return await self._reads.call(index.list_sessions, listing)

    async def create(self, header: Header, records: Sequence[bytes], parent: Parent | None) -> Claim:
        return await self._writes.call_in_group(claims.create, Creation(header, records, parent, {}))

    async def claim(self, token: int, takeover: bool) -> Claim:
        return await self._writes.call_in_group(claims.claim, (token, takeover))

    async def write(self, claim: Claim, start: int, records: Sequence[bytes]) -> None:
        await self.write_within(claim, start, records, math.inf)

    def write_within(
        self, claim: Claim, start: int, records: Sequence[bytes], seconds: float, mark: Mark | None = None
    ) -> Awaitable[None]:
        self._in_a_row = self._in_a_row + 1 if claim.token == self._last_writer else 0
        self._last_writer, write = claim.token, Write(claim.token, claim.epoch, start, records, mark)
        return self._writes.call_in_group(logs.write, write, self._in_a_row >= _ALONE_AFTER, seconds)

    async def fence(self, claim: Claim) -> Claim | None:
        return await self._writes.call(claims.fence, claim)

    async def release(self, id: SessionId, epoch: int | None, clean: bool) -> None:
        await self._writes.call_in_group(claims.release, Release(str(id), epoch, clean))

    async def read(self, token: int, start: int, limit: int) -> Page:
        return await self._reads.call(logs.read, token, start, limit)

    async def delete(self, token: int, cascade: bool) -> list[int]:
        tokens = await self._writes.call(deletion.delete, token, cascade)
        await self._wipe()
        return tokens

    async def _wipe(self) -> None:
        # The wait for readers is out here, so that the writer's thread goes on serving.
        began = trio.current_time()
        while not await self._writes.call(type(self._writes.db).wipe, trio.current_time() - began):  # noqa: ASYNC110
            await trio.sleep(_WIPE_SECONDS)

    async def post(self, token: int, record: bytes) -> None:
        await self._writes.call_in_group(mail.post, mail.Letter(token, record))

    async def posts(self) -> list[Post]:
        return await self._reads.call(mail.posts)

    async def drop_post(self, id: int) -> None:
        await self._writes.call_in_group(mail.drop_post, id)

    async def load_checkpoint(self, token: int, key: str) -> bytes | None:
        return await self._reads.call(mail.load_checkpoint, token, key)

    async def save_checkpoint(self, token: int, key: str, checkpoint: bytes) -> None:
        await self._writes.call(mail.save_checkpoint, token, key, checkpoint)

    async def lengths(self, tokens: Sequence[int]) -> dict[int, int]:
        return await self._reads.call(index.lengths, tokens)


class Format2Connection(Format1Connection):
    async def pack(self, token: int) -> list[Packed]:
        pages = await self._reads.call(logs.make_pages, token)
        return pages and await self._writes.call(logs.pack, token, pages)

    async def read_runs(self, token: int, start: int, stop: int) -> tuple[list[Packed | Rows], int]:
        return await self._reads.call(logs.read_runs, token, start, stop)

    async def write_marked(self, claim: Claim, start: int, records: Sequence[bytes], mark: Mark) -> None:
        await self.write_within(claim, start, records, math.inf, mark)

    async def post_waking(self, token: int, record: bytes, inputs: int) -> None:
        await self._writes.call_in_group(mail.post, mail.Letter(token, record, inputs))

    async def create_labelled(
        self, header: Header, records: Sequence[bytes], parent: Parent | None, labels: Labels
    ) -> Claim:
        return await self._writes.call_in_group(claims.create, Creation(header, records, parent, labels))

    async def list_due(self, labels: Labels, limit: int) -> list[SessionInfo]:
        return await self._reads.call(scheduling.list_due, labels, limit)
