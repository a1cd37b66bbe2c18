"""Making, checking and upgrading the file."""

import contextlib
import os
import time

from tether_actors.errors import SessionBusyError, StoreError
from tether_actors.stores.protocol import NotStoredError
from tether_actors.stores.sql import schema
from tether_actors.stores.sqlite.database import SqliteDatabase
from tether_actors.stores.sqlite.locks import Presence

_APPLICATION_ID = int.from_bytes(b"Teth")


def set_up(db: SqliteDatabase, upgrade: bool) -> None:
    _check_file(db)
    is_empty = _is_empty(db)
    if db._read_only:
        if is_empty:
            raise StoreError(f"{db._path}: the file is empty, not a tether_actors database")
    else:
        _use_wal(db)  # Also for a backup, which may have been made without it.
        if upgrade and not is_empty and db.version < schema.LATEST:
            _upgrade_if_alone(db)
    db.guard()
    if is_empty:
        with db.transaction():
            if _is_empty(db):
                schema.create(db)
                db.query("CREATE TABLE reclaimable AS SELECT 0 AS bytes")
                db.query(f"PRAGMA application_id={_APPLICATION_ID}")
                db.query("PRAGMA user_version=1")
                schema.upgrade(db)
    db.changed_by_others()


def _upgrade_if_alone(db: SqliteDatabase) -> None:
    """Every connection to a file in WAL mode holds a lock, so an exclusive one is had only when alone."""
    try:
        with contextlib.suppress(NotStoredError, SessionBusyError):
            for statement in ("PRAGMA busy_timeout=0", "PRAGMA locking_mode=EXCLUSIVE", "BEGIN IMMEDIATE"):
                db.query(statement)
            schema.upgrade(db)
            db.query("COMMIT")
    finally:
        db.close()  # Which also frees the part of a lock that it may have got.
    _is_empty(db)


def _check_file(db: SqliteDatabase) -> None:
    path, read_only = db._path, db._read_only
    try:
        if not path.parent.is_dir():
            raise StoreError(f"{path}: the folder {path.parent} does not exist")
        if not read_only and not path.exists():
            with Presence.lock, contextlib.suppress(FileExistsError):
                os.close(os.open(path.resolve(), os.O_CREAT | os.O_EXCL, 0o600))
        if not path.is_file():
            raise StoreError(f"{path}: {'it is not a file' if path.exists() else 'there is no such file'}")
        if not read_only and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
            raise StoreError(f"{path}: the file is read-only")
    except OSError as error:
        raise StoreError(f"{path}: {error.strerror}") from error


def _is_empty(db: SqliteDatabase) -> bool:
    """Refuses a file that is neither empty nor ours."""
    ((application, version, tables, pages),) = db.query(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master), page_count"
        " FROM pragma_application_id, pragma_user_version, pragma_page_count"
    )
    if application == _APPLICATION_ID:
        schema.check_version(str(db._path), version)
        db.version = version
        return False
    # SQLite takes a file of one byte for an empty database.
    if application or version or tables or (not pages and db._path.stat().st_size == 1):
        raise StoreError(f"{db._path}: the file is not a tether_actors database")
    return True


def _use_wal(db: SqliteDatabase) -> None:
    # This switch does not wait for a lock as other statements do, and hosts may start together.
    deadline = time.monotonic() + db._lock_timeout
    while True:
        try:
            ((mode,),) = db.query("PRAGMA journal_mode=WAL")
            break
        except NotStoredError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    if mode != "wal":
        raise StoreError(f"{db._path}: the file system does not support SQLite's WAL mode")
