"""The tables that SQLite and PostgreSQL share, and their version."""

from tether_actors.errors import UnsupportedFormatError

SCHEMA_VERSION = 1

_SCHEMA = """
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


def table_statements(serial: str, text: str, bytes: str) -> list[str]:
    """The arguments are a dialect's column types."""
    return _SCHEMA.format(serial=serial, text=text, bytes=bytes).split(";")


def check_version(place: str, version: int) -> None:
    if version > SCHEMA_VERSION:
        raise UnsupportedFormatError(
            f"{place} has format {version}, from a newer release; this one reads up to {SCHEMA_VERSION}"
        )
