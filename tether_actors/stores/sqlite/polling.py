"""Looking for other processes' commits, of which SQLite sends no word."""

import contextlib
import time

from tether_actors.errors import StoreError
from tether_actors.stores.protocol import Notify
from tether_actors.stores.sql.worker import Ticker
from tether_actors.stores.sqlite.database import SqliteDatabase
from tether_actors.stores.sqlite.erasing import Sweeper

_SHORTEST_PAUSE = 0.002
_LONGEST_PAUSE = 0.02
_SHARE_OF_THE_QUIET = 0.01


class Poller:
    """A host that has just had work is likely to get more, so it looks often. An idle one spares the CPU."""

    def __init__(self, db: SqliteDatabase, notify: Notify) -> None:
        self._db = db
        self._notify = notify
        self._sweeper = Sweeper()
        self._had_news = False
        self._next_tidying = 0.0

    def ticker(self) -> Ticker:
        return Ticker(self._tick, _LONGEST_PAUSE, self._pause)

    def _pause(self) -> float:
        if self._had_news:  # Each piece of news costs the host a few queries, so it must not be flooded.
            return _LONGEST_PAUSE
        quiet = time.monotonic() - self._db.last_claimed_at
        return min(max(_SHORTEST_PAUSE, quiet * _SHARE_OF_THE_QUIET), _LONGEST_PAUSE)

    def _tick(self) -> None:
        db = self._db
        with contextlib.suppress(StoreError):
            self._had_news = db.changed_by_others()
            if self._had_news:
                self._notify(None)
            if time.monotonic() >= self._next_tidying:
                self._tidy()

    def _tidy(self) -> None:
        try:
            self._db.wipe(0)
            self._sweeper.sweep(self._db, self._db.bytes_written)
        finally:
            self._next_tidying = time.monotonic() + _LONGEST_PAUSE
