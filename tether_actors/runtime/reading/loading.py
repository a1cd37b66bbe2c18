"""Reading logs from the store, a page at a time so that other sessions keep running, and the cache."""

import itertools
from collections import OrderedDict
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Sequence
from contextlib import aclosing, suppress
from typing import TypeVar

import trio

from tether_actors.errors import CorruptSessionError, EventError, SessionNotFoundError, StoreError
from tether_actors.log.fold import checkpoint
from tether_actors.log.fold.journal import Journal, decoded_seed
from tether_actors.log.values.event import Event, unseal
from tether_actors.log.values.identity import SessionId
from tether_actors.log.values.records import has_type
from tether_actors.log.values.vocabulary import ERASURE
from tether_actors.runtime.common.context import Context
from tether_actors.stores.values import Page, SessionInfo

T = TypeVar("T")

PAGE = 1024
_FEW_EVENTS = 256
_CACHED_LOGS = 1024
_BYTES_OF_A_MESSAGES_OBJECTS = 300


class HistoryLostError(StoreError):
    """The store has lost events that were read from it, as when a standby that lagged is promoted."""

    def __init__(self, session_id: object, offset: int) -> None:
        super().__init__(
            f"the store no longer has the {offset} events that were read of session {session_id}"
        )


async def read_after(
    context: Context, id: SessionId, token: int, start: int, limit: int, last: bytes | None
) -> Page:
    """Up to `limit` records from `start`, if the one before them is still `last`.

    A record holds its time to the millisecond, so a history that was written anew does not have the same one.
    """
    overlap = last is not None
    records, length = await context.ask(context.store.read, token, start - overlap, limit + overlap)
    if length < start or (overlap and (not records or records[0] != last)):
        raise HistoryLostError(id, start)
    if limit and start < length and len(records) == overlap:
        raise CorruptSessionError(id, start, "the record is missing")
    return Page(records[overlap:], length)


async def read_pages(
    context: Context, info: SessionInfo, start: int, stop: int, last: bytes | None = None
) -> AsyncGenerator[Sequence[bytes], None]:
    """The records from `start` to `stop`. It looks for `last` even if there are none."""
    while start < stop or last is not None:
        records, length = await read_after(
            context, info.id, info.token, start, max(0, min(PAGE, stop - start)), last
        )
        if length < stop:
            raise HistoryLostError(info.id, stop)
        if records:
            yield records
        start += len(records)
        last = records[-1] if start < stop else None
        await trio.lowlevel.checkpoint()


async def is_stored(context: Context, token: int, journal: Journal, length: int) -> bool:
    """Whether the store has the journal's first events."""
    try:
        await read_after(context, journal.header.id, token, length, 0, journal.record_before(length))
    except (HistoryLostError, SessionNotFoundError):
        return False
    return True


async def erased_since(context: Context, info: SessionInfo, offset: int) -> set[int]:
    """The seqs that `erase_text` has changed since the log had this length."""
    seqs: set[int] = set()
    while True:
        records, length = await context.ask(context.store.read, info.token, offset, PAGE)
        for seq, record in enumerate(records, offset):
            if has_type(record, ERASURE.name):
                seqs.update(unseal(record, seq, info.id)[0].read(ERASURE).seqs)
        if not records or (offset := offset + len(records)) >= length:
            break
    return seqs


async def with_pauses(
    work: Generator[None, None, T], pause: Callable[[], Awaitable[None]] = trio.lowlevel.checkpoint
) -> T:
    """Do long work on a log, letting other sessions run at each of its pauses."""
    while True:
        try:
            next(work)
        except StopIteration as done:
            result: T = done.value
            return result
        await pause()


async def load_events(journal: Journal, events: Iterable[Event], max_bytes: int | None = None) -> None:
    decoded = decoded_seed(events, journal.fold.length, max_bytes)
    while page := list(itertools.islice(decoded, PAGE)):
        journal.load(itertools.starmap(journal.as_stored, page))
        await trio.lowlevel.checkpoint()


async def _read_and_fold(context: Context, journal: Journal, info: SessionInfo, stop: int) -> None:
    start = journal.fold.length
    async with aclosing(read_pages(context, info, start, stop, journal.record_before(start))) as pages:
        async for records in pages:
            journal.load(
                map(unseal, records, itertools.count(journal.fold.length), itertools.repeat(info.id))
            )


async def _read_as_kept(context: Context, journal: Journal, info: SessionInfo, stop: int) -> None:
    """Every page is checked, and held as it is. With a checkpoint, few of them are unpacked."""
    events, saved = journal.events, None
    if is_cold := not len(events):
        with suppress(StoreError):
            saved = await context.ask(context.store.load_checkpoint, info.token, checkpoint.KEY)
    while (start := len(events)) < stop:
        runs, length = await context.ask(context.store.read_runs, info.token, max(0, start - 1), stop)
        for run in runs:
            run._check(info.id)
        if length < stop or (start and runs and runs[0]._record(start - 1) != events.record(start - 1)):
            raise HistoryLostError(info.id, start)
        if not runs or runs[-1].stop <= start:
            raise CorruptSessionError(info.id, start, "the record is missing")
        for run in runs:
            events.attach(run)
    if is_cold:
        checkpoint.adopt(journal, saved)
    await with_pauses(journal.replay())


class LogCache:
    """Closed logs by token, least recently used first. One that is in use is out of the cache."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._cached: OrderedDict[int, tuple[Journal, int]] = OrderedDict()
        self.cached_bytes = 0

    def __len__(self) -> int:
        return len(self._cached)

    def take(self, token: int) -> Journal | None:
        journal, weight = self._cached.pop(token, (None, 0))
        self.cached_bytes -= weight
        return journal

    def keep(self, token: int, journal: Journal) -> None:
        self.take(token)
        limit = self._context.settings.cache_bytes
        weight = journal.events.weight + _BYTES_OF_A_MESSAGES_OBJECTS * journal.fold.nodes.size
        weight += sum(map(len, journal.held.values()))
        if limit and weight <= limit:
            self._cached[token] = journal, weight
            self.cached_bytes += weight
        while self.cached_bytes > limit or len(self._cached) > _CACHED_LOGS:
            self.take(next(iter(self._cached)))

    def clear(self) -> None:
        self._cached.clear()
        self.cached_bytes = 0

    async def load(self, info: SessionInfo, stop: int, last: bytes | None = None) -> Journal:
        """The log up to at least `stop`, reading only what the cache lacks. `last` is its last record.

        An erasure is logged in every session that it changes, so a cached log is read on to the end.
        """
        journal = self.take(info.token)
        if journal is not None and not journal.is_stale and journal.header == info.header:
            if last is not None and journal.fold.length == stop and journal.record_before(stop) == last:
                return journal
            erased_at, end = journal.fold.latest.get(ERASURE.name), max(stop, info.next_offset)
            # What lies past `stop` is no bar, however bad it is.
            past_stop = (EventError, CorruptSessionError) if end > stop else ()
            with suppress(HistoryLostError, *past_stop):
                await self._extend(journal, info, end)
                if journal.fold.latest.get(ERASURE.name) == erased_at:
                    return journal
        return await self._extend(Journal(info.header, self._context.catalog), info, stop)

    async def _extend(self, journal: Journal, info: SessionInfo, stop: int) -> Journal:
        is_long = stop - journal.fold.length > _FEW_EVENTS
        try:
            await (_read_as_kept if is_long else _read_and_fold)(self._context, journal, info, stop)
        except EventError as error:
            error.add_note(f"while reading session {info.id}")
            raise
        return journal
