"""What is kept for a session beside its log: posts and checkpoints."""

from collections.abc import Sequence
from typing import NamedTuple

from tether_actors.log.values.identity import now_ms
from tether_actors.stores.protocol import gone
from tether_actors.stores.sql.database import Database
from tether_actors.stores.values import Post


class Letter(NamedTuple):
    token: int
    record: bytes
    # For a post that makes its session due, the number of messages in it.
    inputs: int | None = None


def post(db: Database, letters: list[Letter]) -> Sequence[Exception | None]:
    return db.together(_post, letters)


def _post(db: Database, letters: list[Letter]) -> list[Exception | None]:
    tokens = [letter.token for letter in letters]
    found = f"SELECT token FROM sessions_3 WHERE token IN ({', '.join('?' * len(tokens))}) ORDER BY token"
    existing = {token for (token,) in db.query(found + db.for_update, *tokens)}
    for token, record, inputs in letters:
        if token in existing and inputs is None:
            db.query("INSERT INTO posts_3 (session, record) VALUES (?, ?)", token, record)
        elif token in existing:
            columns = "session, record, inputs, posted_at"
            db.query(f"INSERT INTO posts_3 ({columns}) VALUES (?, ?, ?, ?)", token, record, inputs, now_ms())
    db.announce(tokens)
    return [None if token in existing else gone() for token in tokens]


def posts(db: Database, token: int | None) -> list[Post]:
    column, value = ("owner", db.host_id) if token is None else ("token", token)
    sql = "SELECT p.id, session, record FROM posts_3 p CROSS JOIN sessions_3 WHERE token = session"
    return [Post(*row) for row in db.query(f"{sql} AND {column} = ? ORDER BY p.id", value)]


def drop_post(db: Database, ids: list[int]) -> list[None]:
    # If this is lost, the post's key makes a second delivery harmless.
    with db.transaction(durable=False):
        db.query(f"DELETE FROM posts_3 WHERE id IN ({', '.join('?' * len(ids))})", *ids)
    return [None] * len(ids)


def load_checkpoint(db: Database, token: int, key: str) -> bytes | None:
    rows = db.query("SELECT state FROM checkpoints_3 WHERE session = ? AND reducer = ?", token, key)
    return rows[0][0] if rows else None


def save_checkpoint(db: Database, token: int, key: str, checkpoint: bytes, known: int) -> None:
    with db.transaction():
        (erased_at,) = db.locked(token, "erased_at")
        if known < erased_at:
            return
        db.query(
            "INSERT INTO checkpoints_3 VALUES (?, ?, ?)"
            " ON CONFLICT (session, reducer) DO UPDATE SET state = excluded.state",
            token,
            key,
            checkpoint,
        )
