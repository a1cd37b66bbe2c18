"""The tables that SQLite and PostgreSQL share, and the migration from each format to the next.

A new database is made as format 1 and then migrated, so that it cannot differ from an upgraded one.
"""

from collections.abc import Callable

from tether_actors.errors import SessionBusyError, UnsupportedFormatError
from tether_actors.stores.sql.database import Database
from tether_actors.stores.sql.filling import fill_in

_FORMAT_1 = """
CREATE TABLE sessions (
    token {serial}, id {text} NOT NULL UNIQUE, name {text} UNIQUE, created_at BIGINT NOT NULL,
    parent_id {text}, origin TEXT, base BIGINT, shared BIGINT NOT NULL,
    next_offset BIGINT NOT NULL, epoch BIGINT NOT NULL, owner BIGINT, header {bytes} NOT NULL
);
CREATE INDEX sessions_by_age ON sessions (created_at, id);
CREATE INDEX sessions_by_parent ON sessions (parent_id, created_at, id) WHERE parent_id IS NOT NULL;
CREATE INDEX sessions_by_owner ON sessions (owner) WHERE owner IS NOT NULL;
CREATE TABLE events (
    session BIGINT NOT NULL, seq BIGINT NOT NULL, record {bytes} NOT NULL, PRIMARY KEY (session, seq)
);
CREATE TABLE posts (id {serial}, session BIGINT NOT NULL, record {bytes} NOT NULL);
CREATE INDEX posts_by_session ON posts (session);
CREATE TABLE checkpoints (
    session BIGINT NOT NULL, reducer {text} NOT NULL, state {bytes} NOT NULL, PRIMARY KEY (session, reducer)
)
"""

# An append changes no indexed column. So `rested_at` is `updated_at` as of the last release, and `is_behind`
# is set by each claim: it says that the search index may lack some of the session's events.
_FORMAT_2 = """
ALTER TABLE sessions RENAME TO sessions_2;
ALTER TABLE events RENAME TO events_2;
ALTER TABLE posts RENAME TO posts_2;
ALTER TABLE checkpoints RENAME TO checkpoints_2;
ALTER TABLE sessions_2 ADD COLUMN packed BIGINT NOT NULL DEFAULT 0;
CREATE TABLE pages_2 (
    session BIGINT NOT NULL, first BIGINT NOT NULL, stop BIGINT NOT NULL, data {bytes} NOT NULL,
    PRIMARY KEY (session, first)
);
ALTER TABLE sessions_2 ADD COLUMN status TEXT NOT NULL DEFAULT 'idle';
ALTER TABLE sessions_2 ADD COLUMN inbox_size BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions_2 ADD COLUMN marked_at BIGINT NOT NULL DEFAULT 0;
CREATE INDEX sessions_with_work ON sessions_2 (marked_at) WHERE status IN ('due', 'running');
ALTER TABLE posts_2 ADD COLUMN inputs BIGINT;
ALTER TABLE posts_2 ADD COLUMN posted_at BIGINT;
CREATE TABLE labels_2 (
    session BIGINT NOT NULL, name {text} NOT NULL, value {text} NOT NULL, PRIMARY KEY (session, name)
);
CREATE INDEX labels_by_value ON labels_2 (name, value, session);
CREATE TABLE captions_2 (
    id {serial}, session BIGINT, kind TEXT NOT NULL, seq BIGINT NOT NULL, text TEXT NOT NULL
);
CREATE INDEX captions_by_session ON captions_2 (session, kind, seq);
ALTER TABLE sessions_2 ADD COLUMN updated_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions_2 ADD COLUMN rested_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions_2 ADD COLUMN cwd_digest {text};
ALTER TABLE sessions_2 ADD COLUMN indexed BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions_2 ADD COLUMN is_behind INTEGER NOT NULL DEFAULT 1;
ALTER TABLE sessions_2 ADD COLUMN rewrites BIGINT NOT NULL DEFAULT 0;
CREATE INDEX sessions_by_rest ON sessions_2 (rested_at, id);
CREATE INDEX sessions_by_cwd ON sessions_2 (cwd_digest) WHERE cwd_digest IS NOT NULL;
CREATE INDEX sessions_by_origin ON sessions_2 (origin) WHERE origin IS NOT NULL;
CREATE INDEX sessions_at_roots ON sessions_2 (token) WHERE parent_id IS NULL;
CREATE INDEX sessions_behind ON sessions_2 (token) WHERE is_behind = 1
"""


def _run(db: Database, script: str) -> None:
    for statement in script.format_map(db.types).split(";"):
        db.query(statement)


def create(db: Database) -> None:
    """Make the tables of format 1. Call it, as `upgrade`, in a transaction."""
    _run(db, _FORMAT_1)


def _to_format_2(db: Database) -> None:
    _run(db, _FORMAT_2)
    fill_in(db)


_MIGRATIONS: dict[int, Callable[[Database], None]] = {2: _to_format_2}
LATEST = max(_MIGRATIONS)


def upgrade(db: Database) -> None:
    for (owner,) in db.query("SELECT DISTINCT owner FROM sessions$"):
        if db.is_held(owner):
            raise SessionBusyError("the database cannot be upgraded while a live host has a session open")
    while db.version < LATEST:
        db.version += 1
        _MIGRATIONS[db.version](db)
        db.migrated()


def check_version(place: str, version: int) -> None:
    if version > LATEST:
        raise UnsupportedFormatError(
            f"{place} has format {version}, from a newer release; this one reads up to {LATEST}"
        )
