"""Making, checking and upgrading the file."""

import contextlib
import os
import time
from collections.abc import Callable

from tether_actors.errors import SessionBusyError, StoreError
from tether_actors.stores.protocol import NotStoredError
from tether_actors.stores.sql import migrations
from tether_actors.stores.sql.database import RowsRefusedError
from tether_actors.stores.sqlite.database import SqliteDatabase
from tether_actors.stores.sqlite.locks import Presence, upgrade_lock, wait_for_upgrade

_APPLICATION_ID = int.from_bytes(b"Teth")


def set_up(db: SqliteDatabase, upgrade: bool, before_upgrade: Callable[[], None]) -> None:
    _check_file(db)
    version = _format_when_free(db, before_upgrade)
    if db._read_only and not version:
        raise StoreError(f"{db._path}: the file is empty, not a tether_actors database")
    if 0 < version < migrations.LATEST:
        if db._read_only or not upgrade:
            raise migrations.needs_upgrade(str(db._path), version)
        before_upgrade()
        _upgrade(db)
    if not db._read_only:
        _use_wal(db)  # Also for a backup, which may have been made without it.
    db.guard()
    if not version:
        with db.transaction():
            if not _format(db):
                migrations.migrate(db, 0)
    db.changed_by_others()


def _format_when_free(db: SqliteDatabase, before_waiting: Callable[[], None]) -> int:
    """A host that is upgrading the file locks it, for as long as that takes."""
    wait_for_upgrade(db._path, before_waiting)
    try:
        return _format(db)
    except NotStoredError:
        db.close()
        wait_for_upgrade(db._path, before_waiting)
        return _format(db)


def _upgrade(db: SqliteDatabase) -> None:
    """Every connection to a file in WAL mode holds a lock, so an exclusive one is had only when alone.

    New hosts wait for their turn with no connection, so one that stays is an older host's.
    """
    db.close()
    with upgrade_lock(db._path):
        deadline = time.monotonic() + db._lock_timeout
        while _format(db) < migrations.LATEST:
            _use_wal(db)
            if _upgrade_if_alone(db):
                return
            if time.monotonic() > deadline:
                raise SessionBusyError(
                    f"{db._path} has an earlier format, and cannot be upgraded while another process has it"
                    " open: stop that, and open it again or run 'tether-actors upgrade STORE'"
                )
            time.sleep(0.01)


def _upgrade_if_alone(db: SqliteDatabase) -> bool:
    try:
        try:
            for statement in ("PRAGMA busy_timeout=0", "PRAGMA locking_mode=EXCLUSIVE", "BEGIN IMMEDIATE"):
                db.query(statement)
        except RowsRefusedError:
            raise
        except NotStoredError:
            return False
        migrations.migrate(db, _format(db))
        db.query("COMMIT")
        return True
    finally:
        db.close()  # Which also frees the part of a lock that it may have got.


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


def _format(db: SqliteDatabase) -> int:
    """0 for an empty file. Refuses a file that is neither empty nor ours."""
    ((application, version, tables, pages),) = db.query(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master), page_count"
        " FROM pragma_application_id, pragma_user_version, pragma_page_count"
    )
    if application == _APPLICATION_ID:
        migrations.refuse_newer(str(db._path), version)
        return int(version)
    # SQLite takes a file of one byte for an empty database.
    if application or version or tables or (not pages and db._path.stat().st_size == 1):
        raise StoreError(f"{db._path}: the file is not a tether_actors database")
    return 0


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
