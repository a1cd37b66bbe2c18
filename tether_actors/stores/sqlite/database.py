"""One connection to the file: SQLite's dialect, and our locks around its transactions."""

import contextlib
import math
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any
from urllib.parse import quote

from tether_actors.errors import StoreError
from tether_actors.stores.protocol import NotStoredError
from tether_actors.stores.sql.database import Database, RowsRefusedError, Write
from tether_actors.stores.sqlite import erasing
from tether_actors.stores.sqlite.locks import HostLocks, Presence, WriteLock

_ROWS_A_STATEMENT = 256
_ADVANCE = (
    "UPDATE sessions_3 SET updated_at = coalesce(?, updated_at), next_offset = ?"
    " WHERE token = ? AND epoch = ? AND next_offset = ? AND +owner = ?"
    " AND last_post <= ? AND NOT (posted_stops > 0 AND ?)"
)
# Made by the first search, so that a SQLite without FTS5 can do everything else.
_WORDS = (
    "CREATE VIRTUAL TABLE IF NOT EXISTS words_3 USING fts5(terms, tokenize=ascii, detail=none, columnsize=0)"
)

# After those that are a `NotStoredError`, SQLite has rolled back for certain.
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
    sqlite3.SQLITE_IOERR: (StoreError, "the disk failed; it may be full or over a quota"),
    sqlite3.SQLITE_CONSTRAINT: (RowsRefusedError, "the database holds rows that it should not"),
    sqlite3.SQLITE_CORRUPT: (RowsRefusedError, "the database is damaged"),
}


class SqliteDatabase(Database):
    dialect = "sqlite"
    types = MappingProxyType({"serial": "INTEGER PRIMARY KEY AUTOINCREMENT", "text": "TEXT", "bytes": "BLOB"})
    is_among = "IN (SELECT value FROM json_each(?))"
    as_object = "json_group_object({})"

    def __init__(self, path: Path, read_only: bool, lock_timeout: float, host_id: int) -> None:
        super().__init__(host_id)
        self._path, self._read_only, self._lock_timeout = path, read_only, lock_timeout
        self._connection: sqlite3.Connection | None = None
        self._data_version: int | None = None
        self._is_durable = True
        self._write_lock: WriteLock | None = None
        self._wal_holds_erased = self._may_reclaim = False
        self.bytes_written = 0
        self.last_claimed_at = -math.inf
        self.is_read_only = read_only
        self._index_holds_erased = False

    def as_bytes(self, column: str) -> str:
        # Damage can change a value's type, and the checksum should be the one to say so.
        return f"CAST({column} AS BLOB)"

    def _failure(self, error: sqlite3.Error | OSError) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0)
        kind, cause = _REFUSALS.get(code) or _REFUSALS.get(code & 0xFF) or (StoreError, "it failed")
        return kind(f"{self._path}: {cause} ({error})")

    def _connect(self) -> sqlite3.Connection:
        # Resolved, so that hosts that come by different links find each other's locks.
        path = self._path.resolve()
        self._locks = HostLocks(path)
        with Presence.lock:
            self._presence = Presence.join(path)
            try:
                self._connection = connection = sqlite3.connect(
                    # Not `as_uri`, whose form of Windows' long and UNC paths SQLite refuses.
                    f"file:{quote(bytes(path))}?mode=rw",
                    uri=True,
                    isolation_level=None,
                    timeout=self._lock_timeout,
                )
            except BaseException:
                with self._presence.leaving():
                    raise
        # On macOS a plain fsync stops at the disk's cache.
        for pragma in (
            "synchronous=FULL",
            "fullfsync=ON",
            "secure_delete=ON",
            f"query_only={self._read_only}",
        ):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def guard(self) -> None:
        """Take our own locks, which needs SQLite to have made its files."""
        path = self._path.resolve()
        if self.query("SELECT journal_mode FROM pragma_journal_mode, pragma_user_version") == [("wal",)]:
            try:
                self._write_lock = WriteLock(path, self._lock_timeout, self._presence.show(path))
            except OSError as error:
                raise self._failure(error) from error
            self._write_lock.check_wal(StoreError)

    def writing(self) -> WriteLock:
        if self._write_lock is None:
            raise NotStoredError(f"{self._path}: the database is read-only")
        return self._write_lock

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
        with self.writing():
            try:
                self._execute("BEGIN IMMEDIATE")
                yield
                self._execute("COMMIT")
            except OSError as error:
                raise self._failure(error) from error
            finally:
                if self._connection is not None and self._connection.in_transaction:
                    self._execute("ROLLBACK")

    def changed_by_others(self) -> bool:
        if self._connection is None:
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
        if len(writes) == 1:  # The join below would build a table for it.
            token, epoch, start, records, effects = write = writes[0]
            stop, guard = start + len(records), (effects.seen_post, effects.heeds_stop)
            return self._execute(
                _ADVANCE, (write.time, stop, token, epoch, start, self.host_id, *guard)
            ).rowcount
        values: list[object] = []
        for write in writes:
            values += write.token, write.epoch, write.start, len(write.records), write.time
            values += write.effects.seen_post, write.effects.heeds_stop
        return self._with_values(
            "UPDATE sessions_3 SET next_offset = column3 + column4,"
            " updated_at = coalesce(column5, updated_at) FROM (VALUES {})"
            " WHERE token = column1 AND epoch = column2 AND next_offset = column3"
            f" AND +owner = {self.host_id} AND last_post <= column6 AND NOT (posted_stops > 0 AND column7)",
            7,
            values,
        )

    def insert(self, writes: list[Write]) -> None:
        values: list[object] = []
        for token, _, start, records, _ in writes:
            for seq, record in enumerate(records, start):
                values += token, seq, record
                self.bytes_written += len(record)
        self._with_values("INSERT INTO events_3 VALUES {}", 3, values)

    def add_words(self, rows: Sequence[tuple[int, str]]) -> None:
        self.query(_WORDS)
        self.insert_rows("words_3 (rowid, terms)", rows)

    @property
    def has_words(self) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = 'words_3'"))

    def find_words(self, terms: Sequence[str], one_of: Sequence[str], below: int, limit: int) -> list[Any]:
        wanted = " AND ".join(terms)
        if one_of:
            wanted += f" AND ({' OR '.join(one_of)})"
        sql = (
            "SELECT rowid, terms FROM words_3 WHERE words_3 MATCH ? AND rowid < ? ORDER BY rowid DESC LIMIT ?"
        )
        return self.query(sql, wanted, below, limit) if self.has_words else []

    def drop_words(self, start: int, stop: int) -> None:
        self.query("DELETE FROM words_3 WHERE rowid >= ? AND rowid < ?", start, stop)

    def erase_captions(self, condition: str, *parameters: object) -> None:
        self.query(f"UPDATE captions_3 SET session = NULL, text = '' WHERE {condition}", *parameters)

    def erase_blob(self, digest: str) -> None:
        erasing.empty_blob(self, digest)

    def erase_page(self, token: int, first: int) -> None:
        erasing.empty_page(self, token, first)

    def note_rewrite(self) -> None:
        erasing.write_all_anew(self)
        self._index_holds_erased = self.has_words
        self._may_reclaim = self._wal_holds_erased = True

    def is_live(self, host_id: int) -> bool:
        return self._locks.is_live(host_id)

    def become_live(self) -> None:
        self._locks.hold(self.host_id)
        self.last_claimed_at = time.monotonic()

    def announce(self, tokens: list[int], *, only_records: bool = False) -> None:
        """Other hosts poll `data_version` instead."""

    def drop_rows(self, condition: str, *parameters: object) -> None:
        super().drop_rows(condition, *parameters)
        self.query("UPDATE reclaimable SET strays = 1 WHERE NOT strays")

    def erase_events(self, token: int) -> None:
        erasing.empty_events(self, token)
        self._may_reclaim = True
        self._wal_holds_erased = True

    def wipe(self, waited: float) -> bool:
        if self._index_holds_erased:
            with self.transaction(durable=False):
                self._index_holds_erased = erasing.merge_words(self)
            return False
        if self._may_reclaim:
            self._may_reclaim = False
            # Locked, or short of space: the next delete tries again.
            with contextlib.suppress(NotStoredError), self.writing():
                erasing.reclaim(self, self.has_words)
        if self._wal_holds_erased:
            self.query("PRAGMA busy_timeout=0")
            try:
                with self.writing():
                    self._wal_holds_erased = bool(self.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0])
            finally:
                self.query(f"PRAGMA busy_timeout={int(self._lock_timeout * 1000)}")
        if self._wal_holds_erased and waited > 2 * self._lock_timeout:
            raise StoreError(
                f"{self._path}: it is deleted, but its text stays in the WAL until a long read ends"
            )
        return not self._wal_holds_erased

    def close(self) -> None:
        if self._connection is not None:
            self._locks.release()
            if self._write_lock is not None:
                self._write_lock.close()
            with self._presence.leaving():
                self._connection.close()
            self._connection = None
