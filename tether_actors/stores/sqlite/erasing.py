"""Leaving none of a deleted session's text in the file.

When a row is deleted, SQLite moves its neighbours between pages, and even with secure_delete it leaves stray
copies of them, which would outlive their own deletion. So a deleted session's rows, pages and captions are
emptied in place. Packing and delivering posts do delete rows, so those tables are kept small, and an erasure
writes them anew.
"""

import time

from tether_actors.errors import SessionNotFoundError
from tether_actors.stores.sql import records
from tether_actors.stores.sql.database import TABLES_OF_EVENTS, Database

_ALWAYS_REBUILT_BYTES = 4 * 2**20
_NEVER_REBUILT_BYTES = 256 * 2**20
# Rows are packed, however few their session has, once this much has been written after them.
_ROWS_KEPT = 32_768
_BYTES_KEPT = 16 * 2**20
_SWEEP_SECONDS = 0.01
_PAGES_A_MERGE = 200
_POSTS = "id, session, record, inputs, posted_at, is_stop, key"
_EVENTS = "rowid, session, seq, record"


def empty_events(db: Database, token: int) -> None:
    for table, column in TABLES_OF_EVENTS.items():
        size = f"SELECT total(length({column})) FROM {table} WHERE session = ?"
        db.query(f"UPDATE reclaimable SET bytes = bytes + ({size})", token)
        db.query(f"UPDATE {table} SET {column} = x'' WHERE session = ?", token)
    _write_anew(db, "posts_3", _POSTS, f"session != {int(token)}")
    if db.query("UPDATE reclaimable SET strays = 0 WHERE strays RETURNING 1"):
        _write_anew(db, "events_3", _EVENTS, "record != x''")


def empty_page(db: Database, token: int, first: int) -> None:
    page = "session = ? AND first = ?"
    db.query(
        f"UPDATE reclaimable SET bytes = bytes + (SELECT length(data) FROM pages_3 WHERE {page})",
        token,
        first,
    )
    db.query(f"UPDATE pages_3 SET data = x'', session = -rowid WHERE {page}", token, first)


def empty_blob(db: Database, digest: str) -> None:
    size = "SELECT total(length(data)) FROM blobs_3 WHERE digest = ?"
    db.query(f"UPDATE reclaimable SET bytes = bytes + ({size})", digest)
    db.query("UPDATE blobs_3 SET data = x'', digest = NULL WHERE digest = ?", digest)


def write_all_anew(db: Database) -> None:
    """For the tables whose rows a rewrite changes where they stand."""
    _write_anew(db, "posts_3", _POSTS, "TRUE")
    _write_anew(db, "events_3", _EVENTS, "record != x''")
    _write_anew(db, "checkpoints_3", "session, reducer, state", "TRUE")


def merge_words(db: Database) -> bool:
    """FTS5 only marks a row as deleted, until it merges all its segments. Gives whether that needs more."""
    ((before,),) = db.query("SELECT total_changes()")
    db.query("INSERT INTO words_3 (words_3, rank) VALUES ('merge', ?)", -_PAGES_A_MERGE)
    return bool(db.query("SELECT total_changes()")[0][0] - before > 1)


def _write_anew(db: Database, table: str, columns: str, kept: str) -> None:
    db.query(f"CREATE TEMP TABLE kept AS SELECT {columns} FROM {table} WHERE {kept}")
    db.query(f"DELETE FROM {table}")
    db.query(f"INSERT INTO {table} ({columns}) SELECT * FROM kept")
    db.query("DROP TABLE kept")


def reclaim(db: Database, has_words: bool) -> None:
    """Rebuild the file when that is cheap, or has been paid for by what was deleted."""
    ((dead, size),) = db.query(
        "SELECT bytes, page_count * page_size FROM reclaimable, pragma_page_count, pragma_page_size"
    )
    if size - dead <= min(max(dead, _ALWAYS_REBUILT_BYTES), _NEVER_REBUILT_BYTES):
        for table, column in TABLES_OF_EVENTS.items():
            db.query(f"DELETE FROM {table} WHERE {column} = x''")
        db.query("DELETE FROM blobs_3 WHERE digest IS NULL")
        db.query("DELETE FROM captions_3 WHERE session IS NULL")
        if has_words:
            db.query("INSERT INTO words_3 (words_3) VALUES ('optimize')")
        db.query("VACUUM")
        db.query("UPDATE reclaimable SET bytes = 0")


class Sweeper:
    """Packs the oldest rows a little at a time, so that writing the table anew stays quick."""

    def __init__(self) -> None:
        self._seen = self._marked_at = 0
        self._mark = self._done = self._due = 0

    def sweep(self, db: Database, bytes_written: int) -> None:
        if bytes_written != self._seen:
            ((newest,),) = db.query("SELECT coalesce(max(rowid), 0) FROM events_3")
            if newest < self._mark:  # The table was emptied, and its rowids have begun again.
                self._mark = self._done = self._due = 0
            self._seen, self._due = bytes_written, max(self._due, newest - _ROWS_KEPT)
            if bytes_written - self._marked_at > _BYTES_KEPT:
                self._due, self._mark, self._marked_at = max(self._due, self._mark), newest, bytes_written
        if self._done < self._due:
            with db.transaction(durable=False):
                self._pack_some(db)

    def _pack_some(self, db: Database) -> None:
        deadline = time.monotonic() + _SWEEP_SECONDS
        while time.monotonic() < deadline:
            oldest = (
                "SELECT rowid, session FROM events_3 WHERE rowid > ? AND rowid <= ? ORDER BY rowid LIMIT 1"
            )
            if not (found := db.query(oldest, self._done, self._due)):
                self._done = self._due
                return
            ((place, token),) = found
            try:
                packing = records.make_pages(db, token, even_short=True)
            except SessionNotFoundError:
                db.drop_rows("session = ?", token)
            else:
                if not (packing.pages and records.store_pages(db, token, packing)):
                    self._done = place  # It is damaged, and stays as it is.
