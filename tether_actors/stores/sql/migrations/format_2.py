"""Format 2: pages, marks, labels, captions and the search index. Released, and frozen."""

import contextlib
from hashlib import blake2b
from typing import Any
from zlib import crc32

import orjson

from tether_actors.stores.sql.database import Database

SESSIONS = "sessions_2"

# An append changes no indexed column. So `rested_at` is `updated_at` as of the last release, and `is_behind`
# is set by each claim: it says that the search index may lack some of the session's events.
_TABLES = """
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
_OF_DIALECT = {
    "sqlite": """
        ALTER TABLE reclaimable ADD COLUMN strays INTEGER NOT NULL DEFAULT 0;
        PRAGMA user_version=2
    """,
    # Pages are compressed already. The format's table has no key yet, and under a publication an UPDATE of it
    # would be refused.
    "postgres": """
        ALTER TABLE pages_2 ALTER COLUMN data SET STORAGE EXTERNAL;
        CREATE TABLE words_2 (id BIGINT PRIMARY KEY, terms TEXT COLLATE "C" NOT NULL);
        CREATE INDEX words_by_term ON words_2 USING gin (string_to_array(terms, ' '))
        WITH (gin_pending_list_limit = 256);
        TRUNCATE tether_format;
        INSERT INTO tether_format VALUES (2)
    """,
}
_BATCH = 1000
# What reading a damaged record or header raises. Such a session is upgraded as far as it can be read.
_DAMAGE = ValueError, LookupError, TypeError, AttributeError


def apply(db: Database) -> None:
    db.run_script(_TABLES)
    db.run_script(_OF_DIALECT[db.dialect])
    # A session's base has a lower token, so what it inherits is filled in before it.
    columns = f"token, base, shared, next_offset, created_at, {db.as_bytes('header')}"
    batch_after = f"SELECT {columns} FROM sessions_2 WHERE token > ? ORDER BY token LIMIT {_BATCH}"
    token = 0
    while batch := db.query(batch_after, token):
        for token, base, shared, length, created_at, header in batch:
            time = _time_of_event(db, token, length - 1)
            if time is None:
                time = created_at
            db.query(
                "UPDATE sessions_2 SET updated_at = ?, rested_at = ?, cwd_digest = ? WHERE token = ?",
                *(time, time, _cwd_digest(header), token),
            )
            _add_captions(db, token, base, shared)


def _cwd_digest(header: bytes) -> str | None:
    with contextlib.suppress(*_DAMAGE):
        if crc32(header[4:]).to_bytes(4) == header[:4]:
            cwd: str = orjson.loads(header[4:])["cwd"]
            return blake2b(cwd.encode(errors="surrogatepass"), digest_size=16).hexdigest()
    return None


def _time_of_event(db: Database, token: int, seq: int) -> int | None:
    with contextlib.suppress(*_DAMAGE):
        while base := db.query("SELECT base FROM sessions_2 WHERE token = ? AND shared > ?", token, seq):
            token = base[0][0]
        record = f"SELECT {db.as_bytes('record')} FROM events_2 WHERE session = ? AND seq = ?"
        return int(orjson.loads(db.query(record, token, seq)[0][0][4:])[1])
    return None


def _add_captions(db: Database, token: int, base: int | None, shared: int) -> None:
    inherited = "SELECT kind, seq, text FROM captions_2 WHERE session = ? AND seq < ?"
    captions = db.query(inherited, base, shared) if shared else []
    if not any(kind == "preview" for kind, _, _ in captions):
        for seq, message in _payloads(db, token, "user/message", 1):
            with contextlib.suppress(*_DAMAGE):
                captions.append(("preview", seq, _preview(message)))
    for seq, payload in _payloads(db, token, "session/title", 2**62):
        with contextlib.suppress(*_DAMAGE):
            captions.append(("title", seq, payload["title"][:512].replace("\0", "\ufffd")))
    for caption in captions:
        db.query("INSERT INTO captions_2 (session, kind, seq, text) VALUES (?, ?, ?, ?)", token, *caption)


def _payloads(db: Database, token: int, type_name: str, limit: int) -> list[tuple[int, Any]]:
    head = f'["{type_name}",'.encode()
    column = db.as_bytes("record")
    of_type = f"SELECT seq, {column} FROM events_2 WHERE session = ? AND substr({column}, 5, {len(head)}) = ?"
    payloads = []
    for seq, record in db.query(f"{of_type} ORDER BY seq LIMIT ?", token, head, limit):
        with contextlib.suppress(*_DAMAGE):
            payloads.append((seq, orjson.loads(record[4:])[2]))
    return payloads


def _preview(message: Any) -> str:
    texts = [block if type(block) is str else block.get("text", "") for block in message.get("content", ())]
    words = " ".join(texts).lstrip()[:1600].split()
    return " ".join(words)[:200].replace("\0", "\ufffd")
