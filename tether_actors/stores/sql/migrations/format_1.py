"""Format 1: sessions, their events, posts and checkpoints. Released, and frozen."""

from tether_actors.stores.sql.database import Database

SESSIONS = "sessions"

_TABLES = """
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
_OF_DIALECT = {
    "sqlite": """
        CREATE TABLE reclaimable AS SELECT 0 AS bytes;
        PRAGMA application_id=1415935080;
        PRAGMA user_version=1
    """,
    "postgres": """
        CREATE TABLE tether_format AS SELECT 1 AS version
    """,
}


def apply(db: Database) -> None:
    db.run_script(_TABLES)
    db.run_script(_OF_DIALECT[db.dialect])
