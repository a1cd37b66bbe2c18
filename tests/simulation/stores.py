"""The real stores under the simulation, and a look at what they hold that takes no time."""

import contextlib
import copy
import itertools
import tempfile
from typing import NamedTuple

import tether_actors as ta
from tether_actors.stores import MemoryStore, Packed, Rows, Selection, SqliteStore
from tether_actors.stores.memory.connection import MemoryConnection
from tether_actors.stores.values import NEVER


class Head(NamedTuple):
    """What a store's index has of a session."""

    length: int
    status: str
    inbox_size: int
    wake_at: int | None
    has_work: bool
    has_stop_waiting: bool


class _Paged:
    """Has the host treat a memory store as a database: it is given pages, and saves checkpoints."""

    is_durable = True

    def __init__(self, connection):
        self._connection = connection
        self._has_a_page = itertools.cycle([True, False])

    def __getattr__(self, name):
        return getattr(self._connection, name)

    async def pack(self, token):
        """The host asks until there are none, so give the first page one time in two."""
        if not next(self._has_a_page):
            return []
        runs, _ = await self.read_runs(token, 0, 8)
        return [run for run in runs if isinstance(run, Packed)]

    async def read_runs(self, token, start, stop):
        first = start - start % 8
        records, length = await self._connection.read(token, first, min(stop - first, 20))
        runs = [Packed.pack(first + at, records[at : at + 8]) for at in range(0, len(records) - 7, 8)]
        packed = 8 * len(runs)
        if packed < len(records):
            runs.append(Rows(first + packed, records[packed:]))
        return runs, length


class InMemory:
    can_fail_over = True

    def __init__(self, is_paged):
        self._store = MemoryStore()
        self._is_paged = is_paged
        self._standby = None
        self.onlooker = MemoryConnection(self._store, 0)

    @contextlib.asynccontextmanager
    async def connect(self, host_id, notify):
        async with self._store.connect(host_id, notify) as connection:
            yield _Paged(connection) if self._is_paged else connection

    def stop_replicating(self):
        kept = ("_by_token", "_by_ref", "_children", "_active")
        state = {name: getattr(self._store, name) for name in kept}
        headers = {id(session.header): session.header for session in self._store._by_token.values()}
        self._standby = copy.deepcopy(state, headers)

    def fail_over(self):
        tokens = set(self._store._by_token)
        vars(self._store).update(self._standby)
        for notify in self._store._hosts.values():
            for token in tokens:
                notify(token)

    def owners(self):
        return {session.owner for session in self._store._by_token.values()}

    def heads(self):
        return {
            token: Head(
                session.next_offset,
                session.mark.status,
                session.mark.inbox_size,
                session.mark.wake_at,
                session.mark.has_work,
                session.mail is not None and session.mail.has_stop,
            )
            for token, session in self._store._by_token.items()
        }

    def header(self, token):
        return self._store._by_token[token].header

    def records(self):
        """Each session's whole log, by id, as the store has it now."""
        sessions = self._store._by_token.values()
        return {session.header.id: session.read(0, session.next_offset) for session in sessions}


class InlineWorker:
    """Runs a store's SQL on the calling task. With threads, the clock would jump and no seed would repeat."""

    def __init__(self, ticks, db, ticker=None):
        self.db = db
        self._ticks = ticks
        self._is_closed = False
        if ticker is not None:
            ticks[self] = ticker.tick

    async def call(self, function, *arguments):
        if self._is_closed:
            raise ta.StoreError("the store is closed")
        result = function(self.db, *arguments)
        if self in self._ticks:  # It may have written, and the ticks are how hosts learn of that.
            for tick in self._ticks.values():
                tick()
        return result

    async def call_in_group(self, function, item, *timing):
        (outcome,) = await self.call(function, [item])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def close(self):
        self._is_closed = True
        self._ticks.pop(self, None)
        self.db.close()

    async def wait_closed(self):
        pass


def at_once(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("the store waited, so it is not running on an InlineWorker")


class OnSqlite:
    can_fail_over = False

    def __init__(self, store, onlooker):
        self.connect = store.connect
        self.onlooker = onlooker

    def _infos(self):
        return at_once(self.onlooker.list_sessions(Selection()))

    def owners(self):
        return {info.owner for info in self._infos()}

    def heads(self):
        rows = self.onlooker._reads.db.query(
            f"SELECT token, next_offset, status, inbox_size, nullif(wake_at, {NEVER}), work_at < {NEVER},"
            " posted_stops > 0 FROM sessions_3"
        )
        return {token: Head(*rest) for token, *rest in rows}

    def header(self, token):
        return next(info.header for info in self._infos() if info.token == token)

    def records(self):
        return {
            info.id: list(at_once(self.onlooker.read(info.token, 0, info.next_offset)).records)
            for info in self._infos()
        }


@contextlib.asynccontextmanager
async def in_memory(seed):
    yield InMemory(is_paged=seed % 8 < 2)


@contextlib.asynccontextmanager
async def on_sqlite(folder, seed):
    with tempfile.TemporaryDirectory(dir=folder) as own_folder:
        store = SqliteStore(f"{own_folder}/sessions.db")
        async with store.connect(1, lambda *news: None) as onlooker:
            yield OnSqlite(store, onlooker)
