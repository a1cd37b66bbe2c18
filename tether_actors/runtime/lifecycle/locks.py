"""A lock for each session, which opening, closing and deleting it take in turn."""

from weakref import WeakValueDictionary

import trio

from tether_actors.log.values.identity import SessionId


class SessionLocks:
    def __init__(self) -> None:
        self._locks: WeakValueDictionary[SessionId, trio.Lock] = WeakValueDictionary()

    def __getitem__(self, id: SessionId) -> trio.Lock:
        return self._locks.setdefault(id, trio.Lock())

    def is_taken(self, id: SessionId) -> bool:
        lock = self._locks.get(id)
        return lock is not None and lock.locked()
