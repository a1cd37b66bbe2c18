"""What is kept for a session beside its log: posts and checkpoints."""

from collections.abc import Sequence
from typing import NamedTuple

from tether_actors.log.values.identity import now_ms
from tether_actors.stores.protocol import Post, gone
from tether_actors.stores.sql.database import Database


class Letter(NamedTuple):
    token: int
    record: bytes
    # For a post that makes its session due, the number of messages in it.
    inputs: int | None = None


def post(db: Database, letters: list[Letter]) -> Sequence[Exception | None]:
    return db.together(_post, letters)


def _post(db: Database, letters: list[Letter]) -> list[Exception | None]:
    tokens = [letter.token for letter in letters]
    found = f"SELECT token FROM sessions$ WHERE token IN ({', '.join('?' * len(tokens))}) ORDER BY token"
    existing = {token for (token,) in db.query(found + db.for_update, *tokens)}
    for token, record, inputs in letters:
        if token in existing and inputs is None:
            db.query("INSERT INTO posts$ (session, record) VALUES (?, ?)", token, record)
        elif token in existing:
            columns = "session, record, inputs, posted_at"
            db.query(f"INSERT INTO posts$ ({columns}) VALUES (?, ?, ?, ?)", token, record, inputs, now_ms())
    db.announce(tokens)
    return [None if token in existing else gone() for token in tokens]


def posts(db: Database) -> list[Post]:
    sql = "SELECT p.id, session, record FROM posts$ p CROSS JOIN sessions$ WHERE token = session"
    return [Post(*row) for row in db.query(f"{sql} AND owner = ? ORDER BY p.id", db.host_id)]


def posts_for(db: Database, token: int) -> list[Post]:
    sql = "SELECT id, session, record FROM posts$ WHERE session = ? ORDER BY id"
    return [Post(*row) for row in db.query(sql, token)]


def drop_post(db: Database, ids: list[int]) -> list[None]:
    # If this is lost, the post's key makes a second delivery harmless.
    with db.transaction(durable=False):
        db.query(f"DELETE FROM posts$ WHERE id IN ({', '.join('?' * len(ids))})", *ids)
    return [None] * len(ids)


def load_checkpoint(db: Database, token: int, key: str) -> bytes | None:
    rows = db.query("SELECT state FROM checkpoints$ WHERE session = ? AND reducer = ?", token, key)
    return rows[0][0] if rows else None


def save_checkpoint(db: Database, token: int, key: str, checkpoint: bytes) -> None:
    with db.transaction():
        db.locked(token, "1")
        db.query(
            "INSERT INTO checkpoints$ VALUES (?, ?, ?)"
            " ON CONFLICT (session, reducer) DO UPDATE SET state = excluded.state",
            token,
            key,
            checkpoint,
        )
