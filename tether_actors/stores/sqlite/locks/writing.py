"""One of our hosts at a time writes or checkpoints."""

import os
import sys
from pathlib import Path

from tether_actors.errors import StoreError
from tether_actors.stores.protocol import NotStoredError
from tether_actors.stores.sqlite.locks import system

# SQLite never locks the WAL, so we can. But a lock of Windows would also keep SQLite from writing to it.
_HAS_OWN_FILE = sys.platform == "win32"


class WriteLock:
    """It stands in when SQLite's write lock is lost.

    And before SQLite 3.51.3, a checkpoint that overlaps another process's write can lose that write.
    """

    def __init__(self, database: Path, timeout: float, is_guarded: bool) -> None:
        """Unless the WAL `is_guarded` against removal, it is looked for around every write."""
        self._is_guarded = is_guarded
        self._database = database
        self._timeout = timeout
        self._path = Path(f"{database}-lock" if _HAS_OWN_FILE else f"{database}-wal")
        self._descriptor = system.open_file(self._path, create=_HAS_OWN_FILE)

    def __enter__(self) -> None:
        if not self._is_guarded:
            self.check_wal(NotStoredError)
        if not system.lock_within(self._descriptor, self._timeout):
            raise NotStoredError(f"{self._database}: the database is locked by another host")

    def __exit__(self, *exc_info: object) -> None:
        system.unlock(self._descriptor)
        if not self._is_guarded:
            self.check_wal(StoreError)

    def check_wal(self, kind: type[StoreError]) -> None:
        if not os.fstat(self._descriptor).st_nlink:
            raise kind(
                f"{self._database}: its WAL was removed under this host, as can happen once this process has"
                " opened the file by other means; open a new host"
            )

    def close(self) -> None:
        system.close_file(self._descriptor)
        if _HAS_OWN_FILE:
            system.remove_file(self._path)  # Only the last host to close it succeeds.
