"""The migration from each format to the next.

A released migration never changes, and calls nothing that may: each has its own SQL, and its own reading of
records. A new database goes through them all, so that it cannot differ from an upgraded one. Each renames the
tables, so that a host of an earlier release which is still connected fails, and cannot misread.
"""

from tether_actors.errors import SessionBusyError, UnsupportedFormatError
from tether_actors.stores.sql.database import Database
from tether_actors.stores.sql.migrations import format_1, format_2, format_3

_MIGRATIONS = (format_1, format_2, format_3)
LATEST = len(_MIGRATIONS)


def migrate(db: Database, version: int) -> None:
    """Bring a database from this format, which is 0 if it is empty, to the latest, in a transaction."""
    if version:
        _refuse_live_owners(db, _MIGRATIONS[version - 1].SESSIONS)
    for migration in _MIGRATIONS[version:]:
        migration.apply(db)


def _refuse_live_owners(db: Database, sessions: str) -> None:
    if db.dialect == "postgres":
        db.query(f"LOCK TABLE {sessions}")
    for (owner,) in db.query(f"SELECT DISTINCT owner FROM {sessions}"):
        if db.is_held(owner):
            raise SessionBusyError("the database cannot be upgraded while a live host has a session open")


def refuse_newer(place: str, version: int) -> None:
    if version > LATEST:
        raise UnsupportedFormatError(
            f"{place} has format {version}, from a newer release; this one reads up to {LATEST}"
        )


def needs_upgrade(place: str, version: int) -> UnsupportedFormatError:
    return UnsupportedFormatError(
        f"{place} has format {version}, and this release runs on format {LATEST}: stop the hosts of"
        " earlier releases, and run 'tether-actors upgrade STORE'"
    )
