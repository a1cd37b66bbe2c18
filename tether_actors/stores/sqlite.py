"""Sessions in one SQLite file, which several processes on one machine may share."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

import trio

from tether_actors.errors import StoreError
from tether_actors.stores.file_locks import CAN_LOCK, HostLocks, Presence, WriteLock
from tether_actors.stores.protocol import Connection, Notify, NotStoredError
from tether_actors.stores.sql.database import Database, RowsRefusedError, Write
from tether_actors.stores.sql.schema import SCHEMA_VERSION, check_version, table_statements
from tether_actors.stores.sql.threaded import ThreadedConnection, from_any_thread

_APPLICATION_ID = int.from_bytes(b"Teth")
_OLDEST_SQLITE = (3, 35)  # For RETURNING.
_POLL_SECONDS = 0.02
_ROWS_A_STATEMENT = 256
_ALWAYS_REBUILT_BYTES = 4 * 2**20
_NEVER_REBUILT_BYTES = 256 * 2**20

# After these, SQLite has rolled back for certain.
_REFUSALS: dict[int, tuple[type[StoreError], str]] = {
    sqlite3.SQLITE_BUSY: (NotStoredError, "the database is locked by another connection"),
    sqlite3.SQLITE_READONLY: (NotStoredError, "the database is read-only"),
    sqlite3.SQLITE_NOTADB: (NotStoredError, "the file is not a tether_actors database"),
    sqlite3.SQLITE_CANTOPEN: (NotStoredError, "the file cannot be opened"),
    sqlite3.SQLITE_FULL: (RowsRefusedError, "the disk is full"),
    sqlite3.SQLITE_IOERR_WRITE: (
        RowsRefusedError,
        "the disk refused a write; it may be full or over a quota",
    ),
    sqlite3.SQLITE_CONSTRAINT: (RowsRefusedError, "the database holds rows that it should not"),
    sqlite3.SQLITE_CORRUPT: (RowsRefusedError, "the database is damaged"),
}


class SqliteStore:
    """`read_only` creates and changes nothing. `lock_timeout` is how long to wait for another writer."""

    def __init__(
        self, path: str | os.PathLike[str], *, read_only: bool = False, lock_timeout: float = 5
    ) -> None:
        self._path = Path(path).absolute()
        self._read_only = read_only
        self._lock_timeout = lock_timeout

    def connect(self, host_id: int, notify: Notify) -> AbstractAsyncContextManager[Connection]:
        if not CAN_LOCK:
            raise StoreError(f"{self._path}: the SQLite store needs POSIX file locks (the fcntl module)")
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            found = ".".join(map(str, sqlite3.sqlite_version_info))
            raise StoreError(f"{self._path}: this Python has SQLite {found}, and we need 3.35 or later")
        writer, reader = _SqliteDatabase(self, host_id), _SqliteDatabase(self, host_id)
        relay = from_any_thread(notify)

        def poll() -> None:
            with contextlib.suppress(StoreError):
                if writer.changed_by_others():
                    relay(None)
                writer.wipe()

        return _SqliteConnection(writer, reader, poll, _POLL_SECONDS).opened(writer.set_up)

    def __repr__(self) -> str:
        return f"SqliteStore({str(self._path)!r})"


class _SqliteConnection(ThreadedConnection):
    _writer: "_SqliteDatabase"

    async def delete(self, token: int, cascade: bool) -> list[int]:
        tokens = await super().delete(token, cascade)
        # The wait for readers is out here, so that the writer's thread goes on serving.
        store = self._writer._store
        deadline = time.monotonic() + 2 * store._lock_timeout
        while not await self._writes.call(self._writer.wipe):
            if time.monotonic() > deadline:
                raise StoreError(
                    f"{store._path}: the session is deleted, but its text stays in the WAL until another"
                    " connection's long read ends"
                )
            await trio.sleep(_POLL_SECONDS)
        return tokens


class _SqliteDatabase(Database):
    # Damage can change a value's type, and the checksum should be the one to say so.
    record_column = "CAST(record AS BLOB)"

    def __init__(self, store: SqliteStore, host_id: int) -> None:
        super().__init__(host_id)
        self._store = store
        self._connection: sqlite3.Connection | None = None
        self._data_version: int | None = None
        self._is_durable = True
        self._write_lock: WriteLock | None = None
        self._is_guarded = False
        self._wal_holds_deleted = False

    def _failure(self, error: sqlite3.Error | OSError) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0)
        kind, cause = _REFUSALS.get(code) or _REFUSALS.get(code & 0xFF) or (StoreError, "it failed")
        return kind(f"{self._store._path}: {cause} ({error})")

    def _connect(self) -> sqlite3.Connection:
        # Resolved, so that hosts that come by different links find each other's locks.
        path = self._store._path.resolve()
        self._locks = HostLocks(path)
        with Presence.lock:
            self._presence = Presence.join(path)
            try:
                self._connection = connection = sqlite3.connect(
                    f"{path.as_uri()}?mode=rw",
                    uri=True,
                    isolation_level=None,
                    timeout=self._store._lock_timeout,
                )
            except BaseException:
                with self._presence.leaving():
                    raise
        # On macOS a plain fsync stops at the disk's cache.
        for pragma in (
            "synchronous=FULL",
            "fullfsync=ON",
            "secure_delete=ON",
            f"query_only={self._store._read_only}",
        ):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def _guard(self) -> None:
        """Take our own locks, which needs SQLite to have made its files."""
        path = self._store._path.resolve()
        if self.query("SELECT journal_mode FROM pragma_journal_mode, pragma_user_version") == [("wal",)]:
            try:
                self._is_guarded = self._presence.show(path)
                self._write_lock = WriteLock(path, self._store._lock_timeout)
            except OSError as error:
                raise self._failure(error) from error
            self._write_lock.check_wal(StoreError)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        if (lock := self._write_lock) is None:
            raise NotStoredError(f"{self._store._path}: the database is read-only")
        with lock:
            if not self._is_guarded:
                lock.check_wal(NotStoredError)
            yield
            if not self._is_guarded:
                lock.check_wal(StoreError)

    def _execute(self, sql: str, parameters: Any = ()) -> sqlite3.Cursor:
        try:
            return (self._connection or self._connect()).execute(sql, parameters)
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error

    def query(self, sql: str, *parameters: object) -> list[Any]:
        try:
            return self._execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    @contextlib.contextmanager
    def transaction(self, durable: bool = True) -> Iterator[None]:
        # Only a crash of the machine loses a commit that is not synced, and that ends every host too.
        if durable != self._is_durable:
            self._execute(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
            self._is_durable = durable
        with self._writing():
            try:
                self._execute("BEGIN IMMEDIATE")
                yield
                self._execute("COMMIT")
            except OSError as error:
                raise self._failure(error) from error
            finally:
                if self._connection is not None and self._connection.in_transaction:
                    self._execute("ROLLBACK")

    def set_up(self) -> None:
        self._check_file()
        is_empty = self._is_empty()
        if not self._store._read_only:
            self._use_wal()  # Also for a backup, which may have been made without it.
        elif is_empty:
            raise StoreError(f"{self._store._path}: the file is empty, not a tether_actors database")
        self._guard()
        if is_empty:
            with self.transaction():
                if self._is_empty():
                    for statement in table_statements("INTEGER PRIMARY KEY AUTOINCREMENT", "TEXT", "BLOB"):
                        self.query(statement)
                    self.query("CREATE TABLE reclaimable AS SELECT 0 AS bytes")
                    self.query(f"PRAGMA application_id={_APPLICATION_ID}")
                    self.query(f"PRAGMA user_version={SCHEMA_VERSION}")
        self._data_version = self.query("PRAGMA data_version")[0][0]

    def _check_file(self) -> None:
        path, read_only = self._store._path, self._store._read_only
        try:
            if not path.parent.is_dir():
                raise StoreError(f"{path}: the folder {path.parent} does not exist")
            if not read_only:
                with Presence.lock, contextlib.suppress(FileExistsError):
                    os.close(os.open(path.resolve(), os.O_CREAT | os.O_EXCL, 0o600))
            if not path.is_file():
                raise StoreError(
                    f"{path}: {'it is not a file' if path.exists() else 'there is no such file'}"
                )
            if not read_only and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
                raise StoreError(f"{path}: the file is read-only")
        except OSError as error:
            raise StoreError(f"{path}: {error.strerror}") from error

    def _is_empty(self) -> bool:
        """Refuses a file that is neither empty nor ours."""
        ((application, version, tables, pages),) = self.query(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master), page_count"
            " FROM pragma_application_id, pragma_user_version, pragma_page_count"
        )
        if application == _APPLICATION_ID:
            check_version(str(self._store._path), version)
            return False
        # SQLite takes a file of one byte for an empty database.
        if application or version or tables or (not pages and self._store._path.stat().st_size == 1):
            raise StoreError(f"{self._store._path}: the file is not a tether_actors database")
        return True

    def _use_wal(self) -> None:
        # This switch does not wait for a lock as other statements do, and hosts may start together.
        deadline = time.monotonic() + self._store._lock_timeout
        while True:
            try:
                ((mode,),) = self.query("PRAGMA journal_mode=WAL")
                break
            except NotStoredError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        if mode != "wal":
            raise StoreError(f"{self._store._path}: the file system does not support SQLite's WAL mode")

    def changed_by_others(self) -> bool:
        if self._data_version is None:
            return False
        last, self._data_version = self._data_version, self.query("PRAGMA data_version")[0][0]
        return bool(last != self._data_version)

    def _with_values(self, sql: str, width: int, values: list[object]) -> int:
        """Many rows a statement: each step of SQLite's gives up the GIL, and must win it back from trio."""
        changed, row = 0, f"({','.join('?' * width)})"
        for at in range(0, len(values), width * _ROWS_A_STATEMENT):
            part = values[at : at + width * _ROWS_A_STATEMENT]
            changed += self._execute(sql.format(",".join([row] * (len(part) // width))), part).rowcount
        return changed

    def advance(self, writes: list[Write]) -> int:
        values: list[object] = []
        for token, epoch, start, records in writes:
            values += token, epoch, start, len(records)
        return self._with_values(
            "UPDATE sessions SET next_offset = column3 + column4 FROM (VALUES {})"
            f" WHERE token = column1 AND epoch = column2 AND next_offset = column3"
            f" AND +owner = {self.host_id}",
            4,
            values,
        )

    def insert(self, writes: list[Write]) -> None:
        values: list[object] = []
        for token, _, start, records in writes:
            for seq, record in enumerate(records, start):
                values += token, seq, record
        self._with_values("INSERT INTO events VALUES {}", 3, values)

    def is_live(self, host_id: int) -> bool:
        return self._locks.is_live(host_id)

    def become_live(self) -> None:
        self._locks.hold(self.host_id)

    def announce(self, tokens: list[int]) -> None:
        """Other hosts poll `data_version` instead."""

    def erase_events(self, token: int) -> None:
        # Emptied, not deleted. A deletion makes SQLite move other sessions' rows between pages, and even
        # with secure_delete it leaves stray copies of them, which would outlive their own deletion.
        size = "SELECT total(length(record)) FROM events WHERE session = ?"
        self.query(f"UPDATE reclaimable SET bytes = bytes + ({size})", token)
        self.query("UPDATE events SET record = x'' WHERE session = ?", token)

    def _reclaim(self) -> None:
        """Rebuild the file when that is cheap, or has been paid for by what was deleted."""
        ((dead, size),) = self.query(
            "SELECT bytes, page_count * page_size FROM reclaimable, pragma_page_count, pragma_page_size"
        )
        if size - dead <= min(max(dead, _ALWAYS_REBUILT_BYTES), _NEVER_REBUILT_BYTES):
            self.query("DELETE FROM events WHERE record = x''")
            self.query("VACUUM")
            self.query("UPDATE reclaimable SET bytes = 0")

    def erase(self, tokens: list[int]) -> None:
        self._wal_holds_deleted = True
        # Locked, or short of space: the next delete tries again.
        with contextlib.suppress(NotStoredError), self._writing():
            self._reclaim()

    def wipe(self) -> bool:
        """Empty the WAL of what was deleted, unless that means waiting. Gives whether none is left."""
        if self._wal_holds_deleted:
            self.query("PRAGMA busy_timeout=0")
            try:
                with self._writing():
                    self._wal_holds_deleted = bool(self.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0])
            finally:
                self.query(f"PRAGMA busy_timeout={int(self._store._lock_timeout * 1000)}")
        return not self._wal_holds_deleted

    def close(self) -> None:
        if self._connection is not None:
            self._locks.release()
            if self._write_lock is not None:
                self._write_lock.close()
            with self._presence.leaving():
                self._connection.close()
