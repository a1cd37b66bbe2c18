"""A `Connection` over two blocking database connections: one writes, and one reads meanwhile."""

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import trio

from tether_actors.errors import StoreError
from tether_actors.log.values.budget import Budget
from tether_actors.log.values.identity import LabelChanges, Labels, SessionId
from tether_actors.log.values.pages import Packed, Rows
from tether_actors.log.values.words import Hit, Query
from tether_actors.stores.protocol import Notify
from tether_actors.stores.sql import (
    blobs,
    budgets,
    captions,
    checkpoints,
    claims,
    creation,
    deletion,
    index,
    mail,
    rewriting,
    scheduling,
    searching,
    words,
    writing,
)
from tether_actors.stores.sql import records as logs
from tether_actors.stores.sql.claims import Release
from tether_actors.stores.sql.database import Database, Write
from tether_actors.stores.sql.worker import Ticker, Worker
from tether_actors.stores.values import (
    Backlog,
    Candidate,
    Claim,
    Due,
    Effects,
    Letter,
    NewSession,
    Page,
    Post,
    Receipt,
    Rewrite,
    Selection,
    SessionInfo,
)

_WIPE_SECONDS = 0.02
_ALONE_AFTER = 4
_STEP_SECONDS = 60

T = TypeVar("T")


def from_any_thread(notify: Notify) -> Notify:
    trio_token = trio.lowlevel.current_trio_token()

    def relay(token: int | None, only_records: bool = False) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            trio_token.run_sync_soon(notify, token, only_records, idempotent=True)

    return relay


@asynccontextmanager
async def connected(
    writer: Database,
    reader: Database,
    set_up: Callable[[Any], None],
    ticker: Ticker,
) -> AsyncIterator["SqlConnection"]:
    """The ticker runs in the writer's thread, between transactions."""
    writes, reads = Worker(writer, ticker), Worker(reader)
    try:
        await writes.call(set_up)
        yield SqlConnection(writes, reads)
    finally:
        # The writer goes last, since the last connection to close tidies SQLite's files.
        try:
            reads.close()
            await reads.wait_closed()
        finally:
            writes.close()
        await writes.wait_closed()


async def _in_time(worker: Worker, function: Callable[..., T], *arguments: object) -> T:
    with trio.move_on_after(_STEP_SECONDS):
        return await worker.call(function, *arguments)
    raise StoreError(f"the store did not answer within {_STEP_SECONDS} s")


class SqlConnection:
    is_durable = True

    def __init__(self, writes: Worker, reads: Worker) -> None:
        self._writes, self._reads = writes, reads
        self._last_writer: int | None = None
        self._in_a_row = 0

    def now(self) -> int:
        return self._writes.db.now()

    async def find(self, id: SessionId | None, name: str | None) -> SessionInfo | None:
        return await self._reads.call_in_group(index.find, (id, name))

    async def list_sessions(self, selection: Selection) -> list[SessionInfo]:
        return await self._reads.call(index.select, selection)

    async def tree(self, token: int, forks: bool) -> list[SessionInfo]:
        return await self._reads.call(index.tree, token, forks)

    async def create(self, new: NewSession, claim: bool) -> Claim:
        return await self._writes.call_in_group(creation.create, (new, claim))

    async def knock(self, token: int) -> None:
        await self._writes.call(claims.knock, token)

    async def claim(self, token: int, takeover: bool) -> Claim:
        return await self._writes.call_in_group(claims.claim, (token, takeover))

    async def write(
        self, claim: Claim, start: int, records: Sequence[bytes], effects: Effects, seconds: float
    ) -> None:
        self._in_a_row = self._in_a_row + 1 if claim.token == self._last_writer else 0
        self._last_writer, write = claim.token, Write(claim.token, claim.epoch, start, records, effects)
        await self._writes.call_in_group(writing.write, write, self._in_a_row >= _ALONE_AFTER, seconds)

    async def fence(self, claim: Claim) -> Claim | None:
        return await self._writes.call(claims.fence, claim)

    async def release(self, id: SessionId, epoch: int | None, clean: bool, length: int = 0) -> None:
        await self._writes.call_in_group(claims.release, Release(str(id), epoch, clean, length))

    async def read(self, token: int, start: int, limit: int) -> Page:
        return await self._reads.call(logs.read, token, start, limit)

    async def delete(
        self,
        token: int,
        cascade: bool,
        keep_forks: bool,
        updated_before: int | None,
        letters: Sequence[Letter],
    ) -> list[int]:
        tokens = await self._writes.call(deletion.delete, token, cascade, keep_forks, updated_before, letters)
        await self._wipe()
        return tokens

    async def _wipe(self) -> None:
        # The wait for readers is out here, so that the writer's thread goes on serving.
        began = trio.current_time()
        while not await self._writes.call(type(self._writes.db).wipe, trio.current_time() - began):  # noqa: ASYNC110
            await trio.sleep(_WIPE_SECONDS)

    async def post(self, letter: Letter, sender: int | None) -> Receipt:
        return await self._writes.call_in_group(mail.post, (letter, sender))

    async def posts(self, token: int) -> list[Post]:
        return await self._reads.call_in_group(mail.posts, token)

    async def owned(self) -> Mapping[int, bool]:
        return await self._reads.call(mail.owned)

    async def load_blob(self, digest: str) -> bytes | None:
        return await self._reads.call(blobs.load, digest)

    async def load_checkpoint(self, token: int, key: str) -> bytes | None:
        return await self._reads.call(checkpoints.load_checkpoint, token, key)

    async def save_checkpoint(self, token: int, key: str, checkpoint: bytes, known: int) -> None:
        await self._writes.call(checkpoints.save_checkpoint, token, key, checkpoint, known)

    async def lengths(self, tokens: Sequence[int]) -> dict[int, int]:
        return await self._reads.call(index.lengths, tokens)

    async def pack(self, token: int) -> list[Packed]:
        packing = await self._reads.call(logs.make_pages, token)
        return packing.pages and await self._writes.call(logs.pack, token, packing)

    async def read_runs(self, token: int, start: int, stop: int) -> tuple[list[Packed | Rows], int]:
        return await self._reads.call(logs.read_runs, token, start, stop)

    async def list_due(self, labels: Labels, share_by: str | None, limit: int) -> Due:
        return await self._reads.call(scheduling.list_due, labels, share_by, limit, self.now())

    async def count_due(self, labels: Labels) -> Backlog:
        return await self._reads.call(scheduling.count_due, labels, self.now())

    async def claim_due(self, candidates: Sequence[Candidate], limit: int) -> list[tuple[SessionInfo, Claim]]:
        return await self._writes.call(scheduling.claim_due, candidates, limit)

    async def heartbeat(self, seconds: float) -> None:
        await self._writes.call(scheduling.heartbeat, seconds)

    async def set_budget(self, token: int, budget: Budget, notice: bytes) -> None:
        await self._writes.call(budgets.set_budget, token, budget, notice)

    async def is_spent(self, token: int) -> bool:
        return await self._reads.call(budgets.is_spent, token)

    async def update(self, token: int, title: str | None, labels: LabelChanges) -> None:
        await self._writes.call(captions.update, token, title, labels)

    async def search(self, text: str, labels: Labels, within: int | None, limit: int) -> list[Hit]:
        search, can_store = (
            searching.Search(Query(text), labels, within, limit),
            not self._writes.db.is_read_only,
        )

        async def keep(step: words.Step) -> None:
            nonlocal can_store
            try:
                if can_store:
                    return await _in_time(self._writes, words.store, step)
            except StoreError:  # As on a standby, or a full disk.
                can_store = False
            return search.scan(step)

        backlog, step, failure = await _in_time(self._reads, search.begin), None, None
        while backlog.left or step is not None:
            async with trio.open_nursery() as nursery:  # One step is stored while the next is read.
                if step is not None:
                    nursery.start_soon(keep, step)
                try:
                    step = await _in_time(self._reads, backlog.next_step) if backlog.left else None
                except StoreError as error:
                    failure = error
            if failure is not None:
                raise failure
        return await _in_time(self._reads, search.hits)

    async def rewrite(self, rewrites: Sequence[Rewrite]) -> bool:
        is_done = await self._writes.call(rewriting.rewrite, rewrites)
        await self._wipe()
        return is_done
