"""Sessions in one SQLite file, which several processes on one machine may share."""

import os
import sqlite3
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path

from tether_actors.errors import StoreError
from tether_actors.stores.protocol import Connection, Notify
from tether_actors.stores.sql.threaded import connected, from_any_thread
from tether_actors.stores.sqlite.database import SqliteDatabase
from tether_actors.stores.sqlite.opening import set_up
from tether_actors.stores.sqlite.polling import Poller

_OLDEST_SQLITE = (3, 35)  # For RETURNING.


class SqliteStore:
    """`read_only` creates and changes nothing. `lock_timeout` is how long to wait for another writer.

    With `upgrade`, a file of an earlier format is upgraded if no host of an earlier release has it open.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        read_only: bool = False,
        lock_timeout: float = 5,
        upgrade: bool = True,
    ) -> None:
        self._path = Path(path).absolute()
        self._read_only = read_only
        self._lock_timeout = lock_timeout
        self._upgrade = upgrade

    def connect(self, host_id: int, notify: Notify) -> AbstractAsyncContextManager[Connection]:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            found = ".".join(map(str, sqlite3.sqlite_version_info))
            raise StoreError(f"{self._path}: this Python has SQLite {found}, and we need 3.35 or later")
        writer, reader = (
            SqliteDatabase(self._path, self._read_only, self._lock_timeout, host_id) for _ in "wr"
        )
        relay = from_any_thread(notify)
        opening = partial(set_up, upgrade=self._upgrade, before_upgrade=lambda: relay(None))
        return connected(writer, reader, opening, Poller(writer, relay).ticker())

    def __repr__(self) -> str:
        return f"SqliteStore({str(self._path)!r})"
