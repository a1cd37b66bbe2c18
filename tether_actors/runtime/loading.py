"""Reading logs from the store, a page at a time so that other sessions keep running, and the cache."""

import itertools
from collections import OrderedDict
from collections.abc import Iterable, Sequence

import trio

from tether_actors.errors import CorruptSessionError, EventError
from tether_actors.log.event import Event, unseal
from tether_actors.log.journal import Journal, decoded_seed
from tether_actors.runtime.context import Context
from tether_actors.stores.protocol import SessionInfo

PAGE = 1024
_CACHED_LOGS = 1024
_BYTES_OF_AN_EVENTS_OBJECTS = 400


async def read_page(context: Context, info: SessionInfo, start: int, stop: int) -> Sequence[bytes]:
    """At least one record from `start`, which is known to be before the end of the log."""
    records, _ = await context.ask(context.store.read, info.token, start, min(PAGE, stop - start))
    if not records:
        raise CorruptSessionError(info.id, start, "the record is missing")
    return records


async def load_events(journal: Journal, events: Iterable[Event], max_bytes: int | None = None) -> None:
    decoded = decoded_seed(events, journal.fold.length, max_bytes)
    while page := list(itertools.islice(decoded, PAGE)):
        journal.load(page)
        await trio.lowlevel.checkpoint()


def _weight(journal: Journal) -> int:
    # Text is held twice: in the record, and in the message.
    return 2 * journal.fold.record_bytes + _BYTES_OF_AN_EVENTS_OBJECTS * journal.fold.length


class Logs:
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
        if journal is None or journal.is_stale or journal.header != info.header:
            journal = Journal(info.header, self._context.catalog)
        while (start := journal.fold.length) < stop:
            records = await read_page(self._context, info, start, stop)
            try:
                journal.load(map(unseal, records, itertools.count(start), itertools.repeat(info.id)))
            except EventError as error:
                error.add_note(f"while reading session {info.id}")
                raise
            await trio.lowlevel.checkpoint()
        return journal
