"""Format 3: times to wake, counts of posts, budgets, heartbeats and blobs."""

from tether_actors.stores.sql.database import Database

SESSIONS = "sessions_3"

# The search index is made anew, since combining marks now belong to their words. 2**62 stands for "never".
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
ALTER TABLE sessions_3 ADD COLUMN erased_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions_3 ADD COLUMN is_served INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions_3 ADD COLUMN is_stopping INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions_3 ADD COLUMN is_budgeted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions_3 ADD COLUMN work_at BIGINT NOT NULL DEFAULT 4611686018427387904;
ALTER TABLE sessions_3 ADD COLUMN wake_at BIGINT NOT NULL DEFAULT 4611686018427387904;
ALTER TABLE sessions_3 ADD COLUMN woken_at BIGINT NOT NULL DEFAULT 4611686018427387904;
ALTER TABLE sessions_3 ADD COLUMN last_post BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions_3 ADD COLUMN posted_inputs BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions_3 ADD COLUMN posted_stops BIGINT NOT NULL DEFAULT 0;
ALTER TABLE posts_3 ADD COLUMN is_stop INTEGER NOT NULL DEFAULT 0;
ALTER TABLE posts_3 ADD COLUMN key {text};
DROP INDEX posts_by_session;
CREATE INDEX posts_by_session ON posts_3 (session, id);
CREATE INDEX posts_by_key ON posts_3 (session, key) WHERE key IS NOT NULL;
CREATE TABLE budgets_3 (
    session BIGINT PRIMARY KEY, tokens BIGINT, steps BIGINT,
    spent_tokens BIGINT NOT NULL DEFAULT 0, spent_steps BIGINT NOT NULL DEFAULT 0
);
CREATE TABLE blobs_3 (digest {text}, data {bytes} NOT NULL);
CREATE TABLE holders_3 (session BIGINT NOT NULL, digest {text} NOT NULL, PRIMARY KEY (session, digest));
CREATE INDEX holders_by_digest ON holders_3 (digest);
CREATE TABLE hosts_3 (id BIGINT PRIMARY KEY, stalls_at BIGINT NOT NULL);
DROP INDEX sessions_with_work;
CREATE INDEX sessions_by_status ON sessions_3 (status) WHERE status != 'idle';
CREATE INDEX sessions_attended ON sessions_3 (owner) WHERE is_served = 1 OR last_post > 0
"""
_SUM_UP_POSTS = """
UPDATE sessions_3 SET (last_post, posted_inputs, posted_stops, woken_at) = (
    SELECT max(id), coalesce(sum(inputs), 0), sum(is_stop),
    coalesce(min(CASE WHEN inputs IS NOT NULL THEN posted_at END), 4611686018427387904)
    FROM posts_3 WHERE session = token
) WHERE token IN (SELECT session FROM posts_3)
"""
# A worker opens these once, which applies today's rules of a Stop and corrects their status. Format 2 left
# imported and upgraded sessions marked as idle, whatever their logs said. A packed log is not looked into.
_MARK_DOUBTFUL = """
UPDATE sessions_3 SET work_at = marked_at
WHERE status IN ('due', 'running', 'stopped') OR marked_at = 0 AND (
    packed > 0 OR EXISTS (
        SELECT 1 FROM events_3 WHERE session = token
        AND substr({record}, 5, 12) IN (?, ?, ?)
    )
)
"""
_DUE_AT = "ALTER TABLE sessions_3 ADD COLUMN due_at BIGINT GENERATED ALWAYS AS"

# Every write updates its session's row. The fill factor leaves PostgreSQL room to do that within the page.
_OF_DIALECT = {
    "sqlite": f"""
        {_DUE_AT} (min(work_at, wake_at, woken_at));
        CREATE UNIQUE INDEX blobs_by_digest ON blobs_3 (digest);
        PRAGMA user_version=3
    """,
    # Every search reads the index's pending list through, and every flush of it holds up a step.
    "postgres": f"""
        {_DUE_AT} (least(work_at, wake_at, woken_at)) STORED;
        CREATE TABLE words_3 (id BIGINT PRIMARY KEY, terms TEXT COLLATE "C" NOT NULL);
        CREATE INDEX words_by_term ON words_3 USING gin (string_to_array(terms, ' '))
        WITH (gin_pending_list_limit = 256);
        ALTER TABLE blobs_3 ADD PRIMARY KEY (digest), ALTER COLUMN data SET STORAGE EXTERNAL;
        ALTER TABLE sessions_3 SET (fillfactor = 50);
        ALTER TABLE tether_format ADD PRIMARY KEY (version);
        UPDATE tether_format SET version = 3
    """,
}


def apply(db: Database) -> None:
    db.run_script(_TABLES)
    record = db.as_bytes("record")
    db.query("UPDATE posts_3 SET posted_at = 0 WHERE posted_at IS NULL")
    db.query(f"UPDATE posts_3 SET is_stop = 1 WHERE substr({record}, 5, 15) = ?", b'["tether/rest",')
    db.query(_SUM_UP_POSTS)
    db.query(_MARK_DOUBTFUL.format(record=record), b'["tool/park"', b'["tether/res', b'["turn/start')
    db.run_script(_OF_DIALECT[db.dialect])
    db.query("CREATE INDEX sessions_by_due ON sessions_3 (due_at, token) WHERE due_at < 4611686018427387904")
