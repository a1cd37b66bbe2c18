"""Format 3."""

from tether_actors.stores.sql.database import Database

SESSIONS = "sessions_3"

# The search index is made anew, since combining marks now belong to their words.
_TABLES = """
ALTER TABLE sessions_2 RENAME TO sessions_3;
ALTER TABLE events_2 RENAME TO events_3;
ALTER TABLE pages_2 RENAME TO pages_3;
ALTER TABLE posts_2 RENAME TO posts_3;
ALTER TABLE checkpoints_2 RENAME TO checkpoints_3;
ALTER TABLE labels_2 RENAME TO labels_3;
ALTER TABLE captions_2 RENAME TO captions_3;
DROP TABLE IF EXISTS words_2;
UPDATE sessions_3 SET indexed = 0, is_behind = 1 WHERE indexed > 0;
DELETE FROM checkpoints_3 WHERE reducer = 'tether/wanted';
ALTER TABLE sessions_3 ADD COLUMN knocks BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions_3 ADD COLUMN erased_at BIGINT NOT NULL DEFAULT 0
"""
_OF_DIALECT = {
    "sqlite": "PRAGMA user_version=3",
    # Every search reads the index's pending list through, and every flush of it holds up a step.
    "postgres": """
        CREATE TABLE words_3 (id BIGINT PRIMARY KEY, terms TEXT COLLATE "C" NOT NULL);
        CREATE INDEX words_by_term ON words_3 USING gin (string_to_array(terms, ' '))
        WITH (gin_pending_list_limit = 256);
        ALTER TABLE tether_format ADD PRIMARY KEY (version);
        UPDATE tether_format SET version = 3
    """,
}


def apply(db: Database) -> None:
    db.run_script(_TABLES)
    db.run_script(_OF_DIALECT[db.dialect])
