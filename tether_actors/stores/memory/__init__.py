"""A store that lasts as long as its object. Several hosts in one trio run may share it."""

import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from tether_actors.errors import StoreError
from tether_actors.log.values.identity import SessionId, now_ms
from tether_actors.stores.memory.blobs import Blobs
from tether_actors.stores.memory.connection import MemoryConnection
from tether_actors.stores.memory.session import StoredSession
from tether_actors.stores.protocol import Connection, Notify


class MemoryStore:
    """Its time follows trio's clock, so that a test with a mock clock passes a day at once."""

    def __init__(self) -> None:
        self._by_token: dict[int, StoredSession] = {}
        self._by_ref: dict[SessionId | str | None, StoredSession] = {}
        self._children: dict[SessionId | None, dict[int, StoredSession]] = {}
        # The tokens of the sessions that may have a time at which they are due, or posts.
        self._active: set[int] = set()
        self._blobs = Blobs()
        self._stalls_at: dict[int, float] = {}
        self._hosts: dict[int, Notify] = {}
        self._serial = itertools.count(1)
        self._run: trio.lowlevel.TrioToken | None = None
        # Our time, less trio's, in milliseconds.
        self._clock_offset = 0.0

    @asynccontextmanager
    async def connect(self, host_id: int, notify: Notify) -> AsyncIterator[Connection]:
        run = trio.lowlevel.current_trio_token()
        if run is not self._run:
            if self._hosts:
                raise StoreError(
                    "a MemoryStore serves one event loop at a time; share one host, or use a SQLite file"
                )
            self._run, self._clock_offset = run, now_ms() - 1000 * trio.current_time()
        self._hosts[host_id] = notify
        try:
            yield MemoryConnection(self, host_id)
        finally:
            del self._hosts[host_id]
            self._stalls_at.pop(host_id, None)
            for notify_other in self._hosts.values():  # What it owned is now free.
                notify_other(None)
