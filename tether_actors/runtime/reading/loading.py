"""Reading logs from the store, a page at a time so that other sessions keep running, and the cache."""

import itertools
from collections import OrderedDict
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing, suppress

import trio

from tether_actors.errors import CorruptSessionError, EventError, SessionNotFoundError, StoreError
from tether_actors.log.fold.journal import Journal, decoded_seed
from tether_actors.log.values.event import Event, unseal
from tether_actors.log.values.identity import SessionId
from tether_actors.runtime.common.context import Context
from tether_actors.stores.protocol import Page, SessionInfo

PAGE = 1024
_CACHED_LOGS = 1024
_BYTES_OF_AN_EVENTS_OBJECTS = 400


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


async def load_events(journal: Journal, events: Iterable[Event], max_bytes: int | None = None) -> None:
    decoded = decoded_seed(events, journal.fold.length, max_bytes)
    while page := list(itertools.islice(decoded, PAGE)):
        journal.load(page)
        await trio.lowlevel.checkpoint()


def _weight(journal: Journal) -> int:
    # Text is held twice: in the record, and in the message.
    return 2 * journal.fold.record_bytes + _BYTES_OF_AN_EVENTS_OBJECTS * journal.fold.length


class LogCache:
    """Closed logs by token, least recently used first. One that is in use is out of the cache."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._cached: OrderedDict[int, Journal] = OrderedDict()
        self.cached_bytes = 0

    def __len__(self) -> int:
        return len(self._cached)

    def take(self, token: int) -> Journal | None:
        journal = self._cached.pop(token, None)
        if journal is not None:
            self.cached_bytes -= _weight(journal)
        return journal

    def keep(self, token: int, journal: Journal) -> None:
        self.take(token)
        limit = self._context.settings.cache_bytes
        if limit and _weight(journal) <= limit:
            self._cached[token] = journal
            self.cached_bytes += _weight(journal)
        while self.cached_bytes > limit or len(self._cached) > _CACHED_LOGS:
            self.take(next(iter(self._cached)))

    def clear(self) -> None:
        self._cached.clear()
        self.cached_bytes = 0

    async def load(self, info: SessionInfo, stop: int) -> Journal:
        """The log up to at least `stop`, reading only what the cache lacks."""
        journal = self.take(info.token)
        if journal is not None and not journal.is_stale and journal.header == info.header:
            with suppress(HistoryLostError):
                return await self._extend(journal, info, stop)
        return await self._extend(Journal(info.header, self._context.catalog), info, stop)

    async def _extend(self, journal: Journal, info: SessionInfo, stop: int) -> Journal:
        length = journal.fold.length
        async with aclosing(
            read_pages(self._context, info, length, stop, journal.record_before(length))
        ) as pages:
            async for records in pages:
                try:
                    journal.load(
                        map(unseal, records, itertools.count(journal.fold.length), itertools.repeat(info.id))
                    )
                except EventError as error:
                    error.add_note(f"while reading session {info.id}")
                    raise
        return journal
